"""Grow a state fit by dimensions and by rows, refitting only a window of recent rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...runtime.arrays import pad_to, spans
from ...runtime.threads import one_blas_thread
from .model import StateModel, Window, chi_square, descend, gaussian, is_poor_fit, unit
from .retrieval import refine
from .search import add_rows, escape_local_minimum
from .tuning import TUNING


class Problem(NamedTuple):
    """What to fit.

    `entries(start, stop)` returns sorted columns that end with that range of rows and include
    every earlier row that they have met, and the entries there, with NaN for the unknown.
    """

    entries: Callable[[int, int], tuple[np.ndarray, np.ndarray]]
    shots: int | None
    max_dimension: int | None


class Fit(NamedTuple):
    """A model, with the rows and the chi-square that it had when its dimension was selected."""

    model: StateModel = StateModel(np.zeros((0, 2), complex))
    n_selected: int = 0
    selected_chi_square: float = 0.0
    chi_square: float = 0.0


def _doubled(model: StateModel, window: Window, rng: np.random.Generator) -> StateModel:
    """Add as many dimensions again, at random, with more weight the poorer the fit is."""
    states, extra, free = model.states, model.dimension, slice(window.n_fixed, None)
    residuals = window.mask * (window.values - model.block(states, states))
    residuals /= np.sqrt(window.values.clip(0) + TUNING.doubling_damping)
    weight = min(0.5, 2 * np.linalg.norm(residuals) / max(1, window.mask.sum()) ** 0.5)
    wider = pad_to(states, 2 * extra)
    wider[free, -extra:] = np.sqrt(weight) * unit(gaussian(rng, len(states[free]), extra))
    return descend(StateModel(unit(wider)), window, prior=False, fit_noise=False)


def _may_double(model: StateModel, window: Window, most: int | None) -> bool:
    """Tell whether twice the dimension could help, and the rows have the entries for it."""
    d, score = model.dimension, chi_square(model, window)
    is_large = d >= TUNING.large_dimension
    if 2 * d > min(most or np.inf, window.degree / TUNING.least_degrees[is_large]):
        return False
    return score > (TUNING.fine if is_large else TUNING.converged)


def _select_dimension(
    model: StateModel, window: Window, most: int | None, rng: np.random.Generator
) -> StateModel:
    """Double the dimension for as long as entries that are held out of the fit get better."""
    draws = np.tril(rng.random(window.mask.shape))
    share = np.clip(TUNING.n_held_out / max(1, window.mask.sum()), *TUNING.held_out)
    held = window.mask & (draws + draws.T < share)
    training = window._replace(mask=window.mask & ~held)
    validation = window._replace(mask=held if held.any() else window.mask)

    def trained(start: StateModel) -> StateModel:
        refined = refine(start, training, rng, TUNING.n_trial_rounds)
        return escape_local_minimum(refined, training, rng)

    best = model = trained(model)
    while _may_double(model, training, most):
        model, lowest = trained(_doubled(model, training, rng)), chi_square(best, validation)
        gain = lowest / max(chi_square(model, validation), TUNING.exact)
        needed = TUNING.fine_gain if lowest < TUNING.fine and not window.shots else TUNING.gain
        if gain > (TUNING.tie if window.shots else needed):
            best = model
        is_early = model.dimension <= max(TUNING.always_tried, best.dimension)
        if gain <= needed and not (is_early and is_poor_fit(best, validation)):
            break
    return refine(best, window, rng)


def _as_window(entries: np.ndarray, shots: int | None) -> Window:
    """Return the window of some rows, given against fixed rows and then against themselves."""
    n_fixed = entries.shape[1] - len(entries)
    values = np.block([[np.full((n_fixed, n_fixed), np.nan), entries[:, :n_fixed].T], [entries]])
    np.fill_diagonal(values, np.nan)
    return Window(np.nan_to_num(values), ~np.isnan(values), n_fixed, shots)


def _add_chunk(fit: Fit, problem: Problem, stop: int, rng: np.random.Generator) -> Fit:
    """Return the fit of the first `stop` rows, started from the fit of fewer.

    Only the latest rows move. Earlier rows that they were measured against hold the frame still,
    so the work does not grow with the rows so far.
    """
    (n_fitted, dimension), most = fit.model.states.shape, problem.max_dimension
    size = max(TUNING.window, TUNING.window_per_dimension * dimension)
    start = 0 if stop <= size else min(n_fitted, stop - size * 3 // 4)
    columns, entries = problem.entries(start, stop)
    links = (~np.isnan(entries[:, columns < start])).sum(0)
    most_linked = np.argsort(-links, kind="stable")[: min(size // 4, np.count_nonzero(links))]
    used = np.append(np.sort(most_linked), range(len(links), len(columns)))
    members, window = columns[used], _as_window(entries[:, used], problem.shots)
    model = fit.model._replace(states=fit.model.states[members[members < n_fitted]])
    model = add_rows(model, window, rng) if n_fitted else model
    if (
        stop >= TUNING.reselect[0] * fit.n_selected
        or chi_square(model, window) > TUNING.reselect[1] * fit.selected_chi_square
    ):
        if not n_fitted or (stop <= TUNING.restart_rows and is_poor_fit(model, window)):
            states = unit(gaussian(rng, len(members), 2) * [1, 0.5] + [1, 0])
            model = descend(StateModel(states), window, prior=False, fit_noise=False)
            model = _select_dimension(model, window, most, rng)
        elif _may_double(model, window, most):
            model = _select_dimension(model, window, most, rng)
        fit = fit._replace(n_selected=stop, selected_chi_square=chi_square(model, window))
    fixed = pad_to(fit.model.states[:start, : model.dimension], model.dimension)
    states = np.vstack([fixed, model.states[window.n_fixed :]])
    return fit._replace(model=model._replace(states=states), chi_square=chi_square(model, window))


def grow(fit: Fit, problem: Problem, n_rows: int, n_first: int, rng: np.random.Generator) -> Fit:
    """Fit all rows up to `n_rows`. An empty fit starts with `n_first` of them at once."""
    while (n_fitted := len(fit.model.states)) < n_rows:
        stop = (
            n_fitted + TUNING.chunk if n_fitted else max(min(n_first, TUNING.window), TUNING.chunk)
        )
        # A few rows left over are not worth a round of their own.
        if n_rows < stop + TUNING.chunk // 2 * bool(n_fitted):
            stop = n_rows
        with one_blas_thread():
            fit = _add_chunk(fit, problem, stop, rng)
    return fit


def refit(
    model: StateModel, entries: np.ndarray, shots: int | None, rng: np.random.Generator
) -> StateModel:
    """Refine all rows at once, as after entries were added."""
    with one_blas_thread():
        return refine(model, _as_window(entries, shots), rng)


def fit_test_rows(
    fit: Fit, anchors: np.ndarray, values: np.ndarray, shots: int | None, rng: np.random.Generator
) -> np.ndarray:
    """Return the states of rows that were measured only against some rows of the fit."""
    known, found, n = fit.model._replace(states=fit.model.states[anchors]), [], len(anchors)
    for span in spans(len(values), TUNING.chunk // 2):
        entries = np.pad(values[span], [(0, 0), (0, len(values[span]))], constant_values=np.nan)
        window = _as_window(entries, shots)._replace(known_chi_square=fit.chi_square)
        with one_blas_thread():
            found.append(add_rows(known, window, rng).states[n:])
    return np.vstack(found)
