"""Grow a state fit by rows and by dimensions, refitting only a window of recent rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..runtime.arrays import pad_to
from .states import EXACT, StateModel, Window, gaussian, locate, misfit, polish, settle, unit

_WINDOW = 512
_HELD_OUT = 0.03
_ROUNDS = 8
LOG = []


class Edges(NamedTuple):
    """Measured entries, each with its row after its column."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    def where(self, keep: np.ndarray | slice) -> "Edges":
        return Edges(*(array[keep] for array in self))


def join_edges(pieces: list[Edges]) -> Edges:
    empty = Edges(np.zeros(0, int), np.zeros(0, int), np.zeros(0))
    return Edges(*map(np.concatenate, zip(empty, *pieces, strict=True)))


class Problem(NamedTuple):
    """What to fit. `edges(start, stop)` returns the entries whose later row is in that range."""

    edges: Callable[[int, int], Edges]
    shots: int | None
    max_dimension: int | None
    in_callback: bool = False


class Fit(NamedTuple):
    """A model, with the rows and the misfit that it had when its dimension was last chosen."""

    model: StateModel
    n_reviewed: int = 0
    reviewed_misfit: float = 0.0
    misfit: float = 0.0


def empty_fit() -> Fit:
    return Fit(StateModel(np.zeros((0, 2), complex)))


def open_window(problem: Problem, start: int, stop: int, n_fixed: int) -> tuple[np.ndarray, Window]:
    """Return the rows from start to stop, after the `n_fixed` earlier ones that they see most."""
    edges = problem.edges(start, stop)
    earlier, counts = np.unique(edges.columns[edges.columns < start], return_counts=True)
    fixed = np.sort(earlier[np.argsort(-counts, kind="stable")[:n_fixed]])
    members = np.concatenate([fixed, np.arange(start, stop)])
    edges = edges.where(np.isin(edges.columns, members))
    values = np.full((len(members),) * 2, np.nan)
    rows, columns = (np.searchsorted(members, ends) for ends in edges[:2])
    values[rows, columns] = values[columns, rows] = edges.values
    mask = ~np.isnan(values)
    return members, Window(np.where(mask, values, 0), mask, len(fixed), problem.shots, problem.in_callback)


def _place(model: StateModel, window: Window, rng: np.random.Generator) -> StateModel:
    """Give the window's remaining rows a state each, as soon as they have enough anchors."""
    while (n := len(model.states)) < len(window.mask):
        anchors = window.mask[n:, :n].sum(1)
        is_ready = anchors >= min(0.85 * anchors[0], 4 * model.dimension)
        stop = n + (len(anchors) if is_ready.all() else int(is_ready.argmin()))
        if anchors[0]:
            found = locate(model, window.values[n:stop, :n], window.mask[n:stop, :n], window.shots, rng)
        else:
            found = unit(gaussian(rng, stop - n, model.dimension))
        model = model._replace(states=np.vstack([model.states, found]))
    return model


def _widen(model: StateModel, window: Window, size: int, rng: np.random.Generator) -> StateModel:
    """Add dimensions along the directions in which the loss falls fastest."""
    states, extra = model.states, size - model.dimension
    overlaps = states @ states.conj().T
    pulls = window.mask * (window.values - model.block(states, states)) / np.sqrt(window.values.clip(0) + 0.05)
    gain = pulls * overlaps - np.diag((pulls * abs(overlaps) ** 2).sum(1))
    free = slice(window.n_fixed, None)
    directions = np.linalg.eigh(gain[free, free])[1][:, -extra:]
    directions = unit(pad_to(directions, extra) + 0.3 * gaussian(rng, len(directions), extra) / len(directions) ** 0.5)
    weight = min(0.5, 2 * (pulls**2).sum() ** 0.5 / max(1, window.mask.sum()) ** 0.5)
    wider = pad_to(states, size)
    wider[free, -extra:] = np.sqrt(weight) * directions
    return polish(StateModel(unit(wider)), window, shrink=False, noise=False)


def _is_explained(level: float, shots: int | None) -> bool:
    return level <= (1 / shots if shots else 1e-14)


def _review(
    model: StateModel, window: Window, most: int | None, rng: np.random.Generator, is_warm: bool
) -> StateModel:
    """Double the dimension for as long as entries that are held out of the fit get better."""
    draws = np.tril(rng.random(window.mask.shape))
    held = window.mask & (draws + draws.T < _HELD_OUT)
    training = window._replace(mask=window.mask & ~held)
    checking = window._replace(mask=held if held.any() else window.mask)
    limit = min(most or np.inf, max(2, window.mask[window.n_fixed :].sum(1).mean() / 2))
    best = model = settle(model, training, rng, 2)
    lowest = misfit(best, checking)
    while model.dimension < limit and not _is_explained(1.1 * misfit(model, training), window.shots):
        model = settle(_widen(model, training, 2 * model.dimension, rng), training, rng, 2)
        error = misfit(model, checking)
        LOG.append((model.dimension, f"{misfit(model, training):.2e}", f"{error:.2e}", round(model.contrast, 3)))
        if error < 0.97 * lowest:
            best, lowest = model, error
        elif error > 1.5 * lowest or model.dimension > 2 * best.dimension or window.shots:
            break
    return best


def _cold_start(window: Window, rng: np.random.Generator) -> StateModel:
    states = gaussian(rng, len(window.mask), 2) * [1, 0.5] + [1, 0]
    return polish(StateModel(unit(states)), window, shrink=False, noise=False)


def grow(fit: Fit, problem: Problem, stop: int, rng: np.random.Generator) -> Fit:
    """Return the fit of the first `stop` rows, started from the fit of fewer.

    Only the latest rows move. Earlier rows that they were measured against hold the frame still,
    so the work does not grow with the rows so far.
    """
    n_placed, dimension = fit.model.states.shape
    size = max(_WINDOW, 12 * dimension)
    start = 0 if stop <= size else min(n_placed, stop - size * 3 // 4)
    members, window = open_window(problem, start, stop, size // 4)
    if n_placed:
        model = fit.model._replace(states=fit.model.states[members[members < n_placed]])
        model = settle(_place(model, window, rng), window, rng, _ROUNDS)
    else:
        model = _cold_start(window, rng)
    level = misfit(model, window)
    is_due = stop >= 1.4 * fit.n_reviewed or level > 2 * fit.reviewed_misfit
    if not n_placed or (is_due and not _is_explained(level, problem.shots)):
        if not n_placed or model.dimension < (problem.max_dimension or np.inf):
            model = _review(model, window, problem.max_dimension, rng, bool(n_placed))
            model = settle(model, window, rng, _ROUNDS)
        level = misfit(model, window)
        fit = fit._replace(n_reviewed=stop, reviewed_misfit=level)
    LOG.append((stop, model.dimension, f"{level:.1e}"))
    states = np.vstack([pad_to(fit.model.states[:start], model.dimension), model.states[window.n_fixed :]])
    return fit._replace(model=model._replace(states=states), misfit=level)
