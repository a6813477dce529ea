"""Grow a state fit by rows and by dimensions, refitting only a window of recent rows."""

from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

import numpy as np

from ..runtime.arrays import pad_to, spans
from .reflections import wander
from .states import (
    EXACT,
    StateModel,
    Window,
    gaussian,
    locate,
    misfit,
    polish,
    principal_axes,
    settle,
    unit,
)

WINDOW = 512
_HELD_OUT = 0.03
_ROUNDS = 8
_CHUNK = 128
# Misfits below which more dimensions must earn their cost, and above which a fit explains little.
_FINE, _ROUGH = 1e-5, 5e-4
_EXACT_ENOUGH = 1e-14
_SEARCHES = 4
# An axis with less than this share of an even population is unused.
_IDLE = 1e-3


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


def _window(values: np.ndarray, n_fixed: int, shots: int | None) -> Window:
    return Window(np.nan_to_num(values), ~np.isnan(values), n_fixed, shots)


def _open_window(
    problem: Problem, start: int, stop: int, n_fixed: int
) -> tuple[np.ndarray, Window]:
    """Return the rows from start to stop, after the `n_fixed` earlier ones that they see most."""
    edges = problem.edges(start, stop)
    earlier, counts = np.unique(edges.columns[edges.columns < start], return_counts=True)
    fixed = np.sort(earlier[np.argsort(-counts, kind="stable")[:n_fixed]])
    members = np.concatenate([fixed, np.arange(start, stop)])
    edges = edges.where(np.isin(edges.columns, members))
    values = np.full((len(members),) * 2, np.nan)
    rows, columns = (np.searchsorted(members, ends) for ends in edges[:2])
    values[rows, columns] = values[columns, rows] = edges.values
    window = _window(values, len(fixed), problem.shots)
    return members, window._replace(in_callback=problem.in_callback)


def _place(model: StateModel, window: Window, rng: np.random.Generator) -> StateModel:
    """Give the window's remaining rows a state each, as soon as they have enough anchors."""
    while (n := len(model.states)) < len(window.mask):
        anchors = window.mask[n:, :n].sum(1)
        is_ready = anchors >= min(0.85 * anchors[0], 4 * model.dimension)
        stop = n + (len(anchors) if is_ready.all() else int(is_ready.argmin()))
        if anchors[0]:
            found = locate(
                model, window.values[n:stop, :n], window.mask[n:stop, :n], window.shots, rng
            )
        else:
            found = unit(gaussian(rng, stop - n, model.dimension))
        model = model._replace(states=np.vstack([model.states, found]))
    return model


def _widen(model: StateModel, window: Window, size: int, rng: np.random.Generator) -> StateModel:
    """Add dimensions along the directions in which the loss falls fastest."""
    states, extra = model.states, size - model.dimension
    overlaps = states @ states.conj().T
    pulls = (
        window.mask
        * (window.values - model.block(states, states))
        / np.sqrt(window.values.clip(0) + 0.05)
    )
    gain = pulls * overlaps - np.diag((pulls * abs(overlaps) ** 2).sum(1))
    free = slice(window.n_fixed, None)
    directions = np.linalg.eigh(gain[free, free])[1][:, -extra:]
    directions = unit(
        pad_to(directions, extra)
        + 0.3 * gaussian(rng, len(directions), extra) / len(directions) ** 0.5
    )
    weight = min(0.5, 2 * (pulls**2).sum() ** 0.5 / max(1, window.mask.sum()) ** 0.5)
    wider = pad_to(states, size)
    wider[free, -extra:] = np.sqrt(weight) * directions
    return polish(StateModel(unit(wider)), window, shrink=False, noise=False)


def _is_explained(level: float, shots: int | None) -> bool:
    return level <= (1 / shots if shots else _EXACT_ENOUGH)


def _may_widen(model: StateModel, window: Window, most: int | None) -> bool:
    """Tell whether twice the dimension could help, and the rows have the entries for it."""
    degree, level = window.mask[window.n_fixed :].sum(1).mean(), misfit(model, window)
    if 2 * model.dimension > min(most or np.inf, degree / 2, max(32, degree / 6)):
        return False
    if level < (_FINE if model.dimension >= 32 else _EXACT_ENOUGH):
        return False
    has_idle_axes = principal_axes(model.states)[0][0] < _IDLE / model.dimension
    return not (has_idle_axes and _is_explained(level, window.shots))


def _is_rough(level: float, shots: int | None) -> bool:
    return level > 1.3 / (shots or np.inf) + _ROUGH


def _unstuck(model: StateModel, window: Window, rng: np.random.Generator) -> StateModel:
    """Search the leading rows for a far better fit, if they are too few for descent to find it."""
    n = min(len(window.mask), max(_CHUNK, 8 * model.dimension))
    core = window._replace(values=window.values[:n, :n], mask=window.mask[:n, :n])
    degrees = [part.mask.sum(1).mean() / model.dimension for part in (core, window)]
    level = misfit(model, window)
    is_hard = degrees[0] > 3.5 and degrees[1] < 20 and n <= 2 * _CHUNK
    if window.n_fixed or not is_hard or not _is_rough(level, window.shots):
        return model
    level = misfit(model._replace(states=model.states[:n]), core)
    for candidate in islice(wander(model, core, rng), _SEARCHES):
        candidate = polish(candidate, core, shrink=False)
        if misfit(candidate, core) < level / 3:
            candidate = settle(_place(candidate, window, rng), window, rng, _ROUNDS)
            return min(model, candidate, key=lambda each: misfit(each, window))
    return model


def _review(
    model: StateModel, window: Window, most: int | None, rng: np.random.Generator
) -> StateModel:
    """Double the dimension for as long as entries that are held out of the fit get better."""
    draws = np.tril(rng.random(window.mask.shape))
    held = window.mask & (draws + draws.T < max(_HELD_OUT, 16 / max(window.mask.sum(), 160)))
    training = window._replace(mask=window.mask & ~held)
    checking = window._replace(mask=held if held.any() else window.mask)
    best = model = _unstuck(settle(model, training, rng, 2), training, rng)
    lowest = misfit(best, checking)
    while _may_widen(model, training, most):
        model = settle(_widen(model, training, 2 * model.dimension, rng), training, rng, 3)
        model = _unstuck(model, training, rng)
        gain = lowest / max(misfit(model, checking), EXACT)
        needed = 2 if lowest < _FINE and not window.shots else 1.03
        # Under shots a tie goes to the wider fit: the prior keeps its weak directions from
        # harming the entries, and predictions from the kernel depend on them.
        if gain > (0.98 if window.shots else needed):
            best, lowest = model, lowest / gain
        # A rough fit goes on, since states that fill their space gain little until the last step.
        is_hopeful = _is_rough(lowest, window.shots) and model.dimension <= 4 * best.dimension
        if gain <= needed and not is_hopeful:
            break
    return best


def _cold_fit(window: Window, most: int | None, rng: np.random.Generator) -> StateModel:
    states = gaussian(rng, len(window.mask), 2) * [1, 0.5] + [1, 0]
    model = polish(StateModel(unit(states)), window, shrink=False, noise=False)
    return settle(_review(model, window, most, rng), window, rng, _ROUNDS)


def _grow(fit: Fit, problem: Problem, stop: int, rng: np.random.Generator) -> Fit:
    """Return the fit of the first `stop` rows, started from the fit of fewer.

    Only the latest rows move. Earlier rows that they were measured against hold the frame still,
    so the work does not grow with the rows so far.
    """
    (n_placed, dimension), most = fit.model.states.shape, problem.max_dimension
    size = max(WINDOW, 12 * dimension)
    start = 0 if stop <= size else min(n_placed, stop - size * 3 // 4)
    members, window = _open_window(problem, start, stop, size // 4)
    if n_placed:
        model = fit.model._replace(states=fit.model.states[members[members < n_placed]])
        model = settle(_place(model, window, rng), window, rng, _ROUNDS)
    else:
        model = _cold_fit(window, most, rng)
    level = misfit(model, window)
    is_due = stop >= 1.3 * fit.n_reviewed or level > 2 * fit.reviewed_misfit
    if n_placed and is_due:
        if stop <= 2 * _CHUNK and _is_rough(level, problem.shots):
            # A fit that began on too few rows is not worth keeping.
            model = _cold_fit(window, most, rng)
        elif _may_widen(model, window, most):
            model = settle(_review(model, window, most, rng), window, rng, _ROUNDS)
        level = misfit(model, window)
    if is_due:
        fit = fit._replace(n_reviewed=stop, reviewed_misfit=level)
    fixed = pad_to(fit.model.states[:start, : model.dimension], model.dimension)
    states = np.vstack([fixed, model.states[window.n_fixed :]])
    return fit._replace(model=model._replace(states=states), misfit=level)


def grow(fit: Fit, problem: Problem, n_rows: int, n_core: int, rng: np.random.Generator) -> Fit:
    """Fit all rows up to `n_rows`. An empty fit starts with the first `n_core` at once."""
    while (n_placed := len(fit.model.states)) < n_rows:
        stop = n_placed + _CHUNK if n_placed else max(n_core, _CHUNK)
        # A few rows left over are not worth a round of their own.
        fit = _grow(
            fit,
            problem,
            n_rows if n_placed and n_rows < stop + _CHUNK // 2 else min(stop, n_rows),
            rng,
        )
    return fit


def fit_outside(
    fit: Fit, anchors: np.ndarray, values: np.ndarray, shots: int | None, rng: np.random.Generator
) -> np.ndarray:
    """Return the states of rows that were measured only against some rows of the fit."""
    known, found = fit.model._replace(states=fit.model.states[anchors]), []
    for span in spans(len(values), _CHUNK // 2):
        entries = np.full((len(anchors) + len(values[span]),) * 2, np.nan)
        entries[len(anchors) :, : len(anchors)] = values[span]
        window = _window(np.fmax(entries, entries.T), len(anchors), shots)
        window = window._replace(known_misfit=fit.misfit)
        found.append(
            settle(_place(known, window, rng), window, rng, _ROUNDS).states[len(anchors) :]
        )
    return np.vstack(found)


def explains(fit: Fit, shots: int | None) -> bool:
    """Tell whether noise alone accounts for what the fit leaves of the measured entries."""
    return _is_explained(fit.misfit / 1.5, shots)


def refit(fit: Fit, problem: Problem, rng: np.random.Generator) -> Fit:
    """Let all rows settle at once, as after entries were added."""
    window = _open_window(problem, 0, len(fit.model.states), 0)[1]
    model = settle(fit.model, window, rng, _ROUNDS)
    return fit._replace(model=model, misfit=misfit(model, window))
