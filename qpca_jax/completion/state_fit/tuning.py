"""Every tuned number of the state fit. docs/state-fit.md has the algorithm and its ablation."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """The numbers by stage. Here d is the dimension, and a row's degree counts its entries."""

    # The variance of an exact entry is taken as K (1 - K) + slope * mean(K) + least.
    variance_slope: float = 0.1
    least_variance: float = 0.003
    # The weight of the prior, and the least population that it assumes, in units of the residual.
    prior: float = 0.5
    least_population: float = 1e-3
    # The least fidelity and population that the preconditioner assumes.
    damping: tuple[float, float] = (1e-3, 1e-5)
    # Depolarizing noise may lift the entries by this much, and must leave this contrast.
    most_offset: float = 0.5
    least_contrast: float = 0.03
    # One descent: its L-BFGS steps and memory, and the relative gain at which it stops. New axes
    # start near a saddle, where a looser rule takes the first slow step for the end.
    n_steps: int = 60
    memory: int = 8
    least_gain: float = 1e-8

    # Descent ends at a chi-square of `exact`, and doubling at `converged`. It is that of a local
    # minimum above `poor` plus `poor_noise` times what the shots account for.
    exact: float = 1e-21
    converged: float = 1e-14
    poor: float = 5e-4
    poor_noise: float = 1.3

    # Phase retrieval waits for 4 d anchors, and uses at most 6 d + 32.
    enough_anchors: int = 4
    most_anchors: tuple[int, int] = (6, 32)
    # A row is also ready once it has this share of the next row's anchors.
    ready_share: float = 0.9
    n_starts: int = 10
    n_projections: int = 60
    momentum: float = 0.8
    projection_ridge: float = 1e-2
    # Refinement goes on while a round leaves at most this share of the chi-square.
    n_rounds: int = 8
    n_trial_rounds: int = 3
    progress: float = 0.9
    # A row is restarted if its chi-square is this many times the usual one.
    n_restarted: int = 64
    outlier: float = 3.0
    usual_quantile: float = 0.4
    least_outlier: float = 1e-9
    # New rows are fitted block by block, until that has failed this often in a row.
    least_block: int = 3
    n_failures: int = 3

    # Reflections search new rows if their unknowns leave this share of their entries to spare.
    least_spare: float = 0.25
    # They search the first 16 d rows, and the dense ones among them, if their degree is above
    # d (2 + d / 4). From a degree of 20 d on, descent needs no help.
    searched_rows: int = 16
    dense_share: float = 0.7
    search_degree_slope: float = 0.25
    descent_degree: int = 20
    # A search has a round of reflections for every few rows that move, up to `n_searches`.
    rows_per_search: int = 4
    n_searches: int = 10
    n_reflections: int = 300
    power_shift: float = 0.3
    # The relaxation is 1 - d / 400. The step is 1 from a degree of 10 d on.
    relaxation_slope: float = 0.0025
    step: float = 0.7
    full_step_degree: int = 10

    # The dimension doubles while the held-out chi-square falls by this factor, or by `fine_gain`
    # below `fine`. Under shots a tie goes to the wider fit, whose weak axes predictions need.
    gain: float = 1.03
    fine: float = 1e-5
    fine_gain: float = 2.0
    tie: float = 0.98
    # So many entries are held out, within these shares of all.
    n_held_out: int = 16
    held_out: tuple[float, float] = (0.03, 0.1)
    # New axes get a weight in proportion to the residuals over sqrt(K + damping).
    doubling_damping: float = 0.05
    # States that fill their space gain little until the last doubling, so a poor fit goes on.
    always_tried: int = 16
    # A row needs this degree for each dimension: up to `large_dimension`, and beyond it.
    large_dimension: int = 32
    least_degrees: tuple[int, int] = (2, 6)
    # The dimension is selected again once the rows or the chi-square have grown by these factors.
    reselect: tuple[float, float] = (1.3, 2.0)
    # Up to this many rows, a poor fit then starts again from nothing.
    restart_rows: int = 256

    # The rows that are added at once, and that move at once: 512, or 12 d if that is more.
    chunk: int = 128
    window: int = 512
    window_per_dimension: int = 12
    # The largest share of the linear estimate in a fit to sampled entries.
    most_linear_share: float = 0.2


TUNING = Tuning()
