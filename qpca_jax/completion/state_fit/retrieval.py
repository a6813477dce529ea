"""Find the states of single rows from the others: for new rows, and for those that fit badly."""

import numpy as np

from ...runtime.arrays import abs2, spans
from .model import (
    StateModel,
    Window,
    chi_square,
    descend,
    gaussian,
    row_chi_squares,
    unit,
    variance,
)
from .tuning import TUNING

_ROWS_AT_ONCE = 64


def phase_retrieve(
    model: StateModel, window: Window, rows: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Find a state for each of these rows from its anchors: the model's rows that it has met.

    Several starts are improved by alternating projections, and the best wins. A row that has a
    state already keeps it if that is better still.
    """
    found, n = [], len(model.states)
    limit = TUNING.most_anchors[0] * model.dimension + TUNING.most_anchors[1]
    for group in (rows[span] for span in spans(len(rows), _ROWS_AT_ONCE)):
        values, mask = window.values[group, :n], window.mask[group, :n]
        chosen = np.argsort(~mask + rng.random(n) / 2, axis=1)[:, : min(mask.sum(1).max(), limit)]
        used, entries = (np.take_along_axis(array, chosen, 1) for array in (mask, values))
        anchors = model.states[chosen] * used[..., None]
        targets = ((entries - model.offset) / model.contrast).clip(0, 1) * used
        starts = _project(anchors, targets, _starts(anchors, targets, rng))
        if group[0] < n:
            starts = np.concatenate([model.states[group, None], starts], axis=1)
        fitted, values = model.block(starts, model.states), values[:, None]
        squares = (fitted - values) ** 2 / variance((fitted + values) / 2, window.shots)
        found.append(starts[np.arange(len(starts)), (squares * mask[:, None]).sum(2).argmin(1)])
    return np.concatenate(found)


def _starts(anchors: np.ndarray, targets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return each row's spectral estimate, and random draws around it: (row, start, amplitude)."""
    weights, axes = np.linalg.eigh((anchors * targets[..., None]).swapaxes(1, 2) @ anchors.conj())
    draws = gaussian(rng, len(anchors), TUNING.n_starts, anchors.shape[2])
    draws[:, 0, :-1] = 0
    return unit(draws * weights.clip(1e-9)[:, None] @ axes.swapaxes(1, 2))


def _project(anchors: np.ndarray, targets: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Alternate between the measured magnitudes and the nearest state, with momentum."""
    bras = anchors.conj().swapaxes(1, 2)
    ridge = TUNING.projection_ridge * np.eye(anchors.shape[2])
    inverse = np.linalg.solve(bras @ anchors + ridge, bras).conj().swapaxes(1, 2)
    previous, magnitudes = states, np.sqrt(targets)[:, None]
    for _ in range(TUNING.n_projections):
        inner = (states + TUNING.momentum * (states - previous)) @ bras
        inner *= magnitudes / (abs(inner) + 1e-30)
        previous, states = states, unit(inner @ inverse)
    # A row that is orthogonal to all its anchors projects to nothing.
    return np.where(abs2(states).sum(2, keepdims=True) > 0.5, states, states.shape[2] ** -0.5)


def restart_outliers(model: StateModel, window: Window, rng: np.random.Generator) -> StateModel:
    """Retrieve afresh the rows that fit much worse than the rest."""
    scores = row_chi_squares(model, window)
    usual = window.known_chi_square or float(np.quantile(scores, TUNING.usual_quantile))
    limit = max(TUNING.outlier * usual, 2 * window.noise, TUNING.least_outlier)
    worst = window.n_fixed + np.argsort(-scores[window.n_fixed :])[: TUNING.n_restarted]
    if not (rows := worst[scores[worst] > limit]).size:
        return model
    states = model.states.copy()
    states[rows] = phase_retrieve(model, window, rows, rng)
    return model._replace(states=states)


def refine(
    model: StateModel, window: Window, rng: np.random.Generator, n_rounds: int = TUNING.n_rounds
) -> StateModel:
    """Descend and restart outliers in turn, until that no longer lowers the chi-square."""
    model = descend(model, window)
    before = chi_square(model, window)
    for _ in range(n_rounds - 1):
        if before <= TUNING.exact:
            break
        model = descend(restart_outliers(model, window, rng), window)
        after = chi_square(model, window)
        if after > TUNING.progress * before:
            break
        before = after
    return model
