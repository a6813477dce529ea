"""Choose what new rows are measured against: the shared rows, and probes to check the result."""

from collections.abc import Callable

import numpy as np

from ...backends.jobs.modes import is_dry_run
from ..accuracy import Accuracy
from .state import StreamState

_LARGEST_POOL = 1024
# A landmark is well determined by now, so a newcomer must be clearly better to replace it.
_INCUMBENCY = 1.5

# Single entries, as the numbers of new rows and the positions of old ones.
Pairs = tuple[np.ndarray, np.ndarray]


def _pivots(matrix: np.ndarray, count: int, ridge: float, bonus: np.ndarray) -> np.ndarray:
    """Return the pivots of a Cholesky factorization: each row is the least explained so far."""
    factor, left = np.zeros((count, len(matrix))), matrix.diagonal() + ridge
    chosen = np.zeros(count, int)
    for k in range(count):
        chosen[k] = row = (left * bonus).argmax()
        factor[k] = (matrix[row] - factor[:k, row] @ factor[:k]) / max(left[row], ridge) ** 0.5
        left = left - factor[k] ** 2
        left[row] = -np.inf
    return chosen


def _choose_shared(state: StreamState, overlap: int) -> np.ndarray:
    """Return the sorted positions of the shared rows. A larger set contains every smaller one.

    Landmarks are pivots among the present landmarks and the latest batch. All entries among those
    rows are measured already, so a swap costs no circuits. Only if they are too few, after a
    `drop` or when the overlap grows fast, do other rows join.
    """
    n = len(state)
    if overlap == n or state.settings.method == "maxdet":
        return np.arange(n - overlap, n)
    last, rng = state.blocks[-1], state.rng(0)
    pool = np.flatnonzero(np.isin(state.nodes, last.clique))
    is_landmark = state.nodes < last.start
    if len(pool) > (most := max(_LARGEST_POOL, overlap)):
        pool = np.sort(pool[np.argsort(rng.random(len(pool)) - is_landmark[pool])[:most]])
    if overlap >= len(pool):
        others = rng.permutation(np.setdiff1d(np.arange(n), pool))
        return np.sort(np.concatenate([pool, others[: overlap - len(pool)]]))
    matrix = (state.fitted if state.uses_states else state.linear)(pool, pool)
    bonus = np.where(is_landmark[pool], _INCUMBENCY, 1)
    return np.sort(pool[_pivots(matrix, overlap, 1 / (state.settings.shots or 1e9), bonus)])


def count_probes(state: StreamState, n_new: int, overlap: int) -> int:
    wanted = state.settings.n_probes
    if wanted is None:
        wanted = min(max(8, 2 * n_new), 64)
    # The probes must leave most of the saving.
    return min(wanted, n_new * (len(state) - overlap) // 2)


def _draw_probes(state: StreamState, n_new: int, shared: np.ndarray) -> np.ndarray:
    """Return distinct unknown entries, spread evenly over the new rows and over the old ones."""
    rng, count = state.rng(1), count_probes(state, n_new, len(shared))
    others = np.setdiff1d(np.arange(len(state)), shared)
    rows = np.resize(rng.permutation(n_new), count)
    shares = (np.arange(count) + rng.random(count)) / max(count, 1)
    return np.unique([rows, others[(shares * len(others)).astype(int)]], axis=1)


def widen_to_tolerance[Result](
    state: StreamState,
    n_new: int,
    most: int,
    attempt: Callable[[np.ndarray, Pairs], tuple[Result, Accuracy]],
) -> tuple[Result, np.ndarray, Pairs, Accuracy]:
    """Call `attempt(shared, probes)`. With `"auto"`, repeat it until it meets the tolerance.

    Each repeat shares more rows, up to `most`. The last attempt comes back with its arguments.
    """
    settings = state.settings
    is_auto = settings.overlap == "auto"
    overlap = state.auto_overlap if is_auto else settings.overlap or most
    shared = _choose_shared(state, min(overlap, most))
    rows, columns = _draw_probes(state, n_new, shared)
    while True:
        is_unknown = ~np.isin(columns, shared)
        probes = rows[is_unknown], columns[is_unknown]
        result, accuracy = attempt(shared, probes)
        # A dry run's samples are made up, so it counts what the worst rows would cost.
        is_enough = accuracy.relative_error <= settings.tolerance and not is_dry_run()
        if not is_auto or is_enough or len(shared) >= most:
            return result, shared, probes, accuracy
        shared = _choose_shared(state, min(int(1.4 * len(shared)) + 1, most))
