"""Fit unit vectors to measured fidelities: K[l, m] = contrast |<z_l|z_m>|^2 + floor."""

from typing import NamedTuple

import numpy as np

from ..runtime.arrays import abs2, spans
from .descent import Loss, minimize

# Below this misfit, the fit has reached the rounding of exact entries.
EXACT = 1e-21
_STEPS, _LEAST_GAIN = 60, 1e-4
_PRIOR = 0.5
_STARTS = 6
_PROJECTIONS = 60
_ROWS_AT_ONCE = 64


class StateModel(NamedTuple):
    """Unit rows, and the depolarizing noise that maps their fidelities to measured entries."""

    states: np.ndarray
    contrast: float = 1.0
    floor: float = 0.0

    @property
    def dimension(self) -> int:
        return self.states.shape[1]

    def block(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the entries between two stacks of states."""
        return self.contrast * abs2(rows.conj() @ columns.T) + self.floor

    def pairs(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the entries at the given places."""
        return self.contrast * abs2(np.vecdot(self.states[rows], self.states[columns])) + self.floor


class Window(NamedTuple):
    """Measured entries among some rows, of which the first `n_fixed` keep their states.

    With `known_misfit`, the noise was learned from other entries and is not fitted again.
    """

    values: np.ndarray
    mask: np.ndarray
    n_fixed: int
    shots: int | None
    in_callback: bool = False
    known_misfit: float | None = None


def unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True).clip(1e-150)


def gaussian(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.normal(size=(*shape, 2)).view(complex)[..., 0]


def _variance_shape(entries: np.ndarray, shots: int | None, softness: float = 0.0) -> np.ndarray:
    """Return shots times the variance of each entry. Exact entries get a softer version."""
    least = 2 / shots if shots else 0.05
    return (entries * (1 - entries)).clip(0) + least + softness


def row_misfits(model: StateModel, window: Window) -> np.ndarray:
    """Return each row's mean squared residual, scaled so that shot noise gives 1 / shots."""
    fitted = model.block(model.states, model.states)
    squares = (fitted - window.values) ** 2 / _variance_shape(
        (fitted + window.values) / 2, window.shots
    )
    return (squares * window.mask).sum(1) / window.mask.sum(1).clip(1)


def misfit(model: StateModel, window: Window) -> float:
    return float(row_misfits(model, window)[window.n_fixed :].mean())


def principal_axes(states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights and axes of the states' density matrix, lightest first."""
    weights, axes = np.linalg.eigh(states.conj().T @ states / len(states))
    return weights.clip(1e-12), axes


def polish(
    model: StateModel, window: Window, *, shrink: bool = True, noise: bool = True
) -> StateModel:
    """Run one round of L-BFGS, with weights and a preconditioner from the present fit.

    `shrink` adds a Gaussian prior with the states' own density matrix. It settles what the entries
    leave open, and it fades as the residuals do. `noise` frees the contrast and the floor.
    """
    populations, axes = principal_axes(model.states)
    states = model.states @ axes
    fidelities = abs2(states.conj() @ states.T)
    fitted = model.contrast * fidelities + model.floor
    residuals = (fitted - window.values) * window.mask
    count = max(1, window.mask.sum())
    excess = (residuals**2 - window.mask * (fitted * (1 - fitted)) / (window.shots or np.inf)).sum()
    softness = max(0, excess / count) ** 0.5
    weights = window.mask / _variance_shape(fitted, window.shots, softness)
    level = max((weights * residuals**2).sum() / count, 1 / (window.shots or np.inf), EXACT)
    level = max(level, window.known_misfit or 0)
    noise = noise and window.known_misfit is None
    weights /= level
    prior = shrink * _PRIOR / (populations + 1e-3 * np.sqrt(level))
    curvature = 2 * (weights * (fidelities + 1e-3)) @ (abs2(states) + 1e-5) + 2 * prior + 1
    scales = np.vstack([np.tile(curvature**-0.5, 2), np.zeros(2 * model.dimension)])
    scales[: window.n_fixed] = 0
    start = np.vstack([np.hstack([states.real, states.imag]), scales[-1]])
    start[-1, :2] = 1 - model.contrast - model.floor, model.floor
    for place, slopes in enumerate((-fidelities, 1 - fidelities)):
        # A number that rests on its bound of zero is freed only if the loss pulls it inward.
        if noise and (start[-1, place] > 1e-12 or (weights * residuals * slopes).sum() < 0):
            scales[-1, place] = ((weights * slopes**2).sum() / 2 + 1) ** -0.5
    loss = Loss(start, scales, window.values, weights, np.tile(prior, 2))
    found = minimize(loss, _STEPS, _LEAST_GAIN, in_callback=window.in_callback)
    real, imaginary = np.hsplit(found[:-1], 2)
    gap, floor = found[-1, :2].clip(0, [0.95, 0.5])
    floor = min(floor, 0.97 - gap)
    return StateModel(
        unit(real + 1j * imaginary) @ axes.conj().T, float(1 - gap - floor), float(floor)
    )


def locate(
    model: StateModel,
    values: np.ndarray,
    mask: np.ndarray,
    shots: int | None,
    rng: np.random.Generator,
    current: np.ndarray | None = None,
) -> np.ndarray:
    """Find a state for each row of entries against the model's states: phase retrieval.

    Several starts are drawn from the linear estimate of the row's density matrix and improved by
    alternating projections. The best wins, unless the `current` state is better still.
    """
    found = []
    for span in spans(len(values), _ROWS_AT_ONCE):
        most = min(mask[span].sum(1).max(), 6 * model.dimension + 32)
        chosen = np.argsort(~mask[span] + rng.random(mask.shape[1]) / 2, axis=1)[:, :most]
        used, entries = (np.take_along_axis(a[span], chosen, 1) for a in (mask, values))
        anchors = model.states[chosen] * used[..., None]
        targets = ((entries - model.floor) / model.contrast).clip(0, 1) * used
        starts = _project(anchors, targets, _starts(anchors, targets, shots, rng))
        if current is not None:
            starts = np.concatenate([current[span, None], starts], axis=1)
        fitted = model.block(starts, model.states)
        shape = _variance_shape((fitted + values[span, None]) / 2, shots)
        losses = ((fitted - values[span, None]) ** 2 / shape * mask[span, None]).sum(2)
        found.append(starts[np.arange(len(starts)), losses.argmin(1)])
    return np.concatenate(found)


def _starts(
    anchors: np.ndarray, targets: np.ndarray, shots: int | None, rng: np.random.Generator
) -> np.ndarray:
    """Return likely states, with axes (row, start, amplitude)."""
    bras = anchors.conj()
    gram = abs2(bras @ anchors.swapaxes(1, 2))
    ridge = (1e-3 + 0.5 / (shots or np.inf) ** 0.5) * np.eye(gram.shape[1])
    mixture = np.linalg.solve(gram + ridge, targets[..., None])
    weights, axes = np.linalg.eigh((anchors * mixture).swapaxes(1, 2) @ bras)
    draws = gaussian(rng, len(anchors), _STARTS, anchors.shape[2]) * weights.clip(1e-9)[:, None]
    draws[:, 0, :-1] = 0
    return unit(draws @ axes.swapaxes(1, 2))


def _project(anchors: np.ndarray, targets: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Alternate between the measured amplitudes and the nearest state, with momentum."""
    bras = anchors.conj().swapaxes(1, 2)
    inverse = np.linalg.solve(bras @ anchors + 1e-2 * np.eye(anchors.shape[2]), bras)
    inverse, amplitudes = inverse.conj().swapaxes(1, 2), np.sqrt(targets)[:, None]
    previous = states
    for _ in range(_PROJECTIONS):
        overlaps = (states + 0.8 * (states - previous)) @ bras
        overlaps *= amplitudes / (abs(overlaps) + 1e-30)
        previous, states = states, unit(overlaps @ inverse)
    # A row that is orthogonal to all its anchors projects to nothing.
    return np.where(abs2(states).sum(2, keepdims=True) > 0.5, states, states.shape[2] ** -0.5)


def restart_stuck(model: StateModel, window: Window, rng: np.random.Generator) -> StateModel:
    """Locate afresh the rows that fit much worse than the rest, from the rows that fit well."""
    misfits = row_misfits(model, window)
    usual = np.quantile(misfits, 0.4) if window.known_misfit is None else window.known_misfit
    limit = max(3 * usual, 2 / (window.shots or np.inf), 1e-9)
    order = window.n_fixed + np.argsort(-misfits[window.n_fixed :])[:_ROWS_AT_ONCE]
    if not (stuck := order[misfits[order] > limit]).size:
        return model
    mask = window.mask[stuck]
    trusted = mask & (misfits <= np.maximum(limit, misfits[stuck, None] / 2))
    mask = np.where(trusted.sum(1, keepdims=True) >= mask.sum(1, keepdims=True) / 3, trusted, mask)
    states = model.states.copy()
    states[stuck] = locate(model, window.values[stuck], mask, window.shots, rng, states[stuck])
    return model._replace(states=states)


def settle(model: StateModel, window: Window, rng: np.random.Generator, rounds: int) -> StateModel:
    """Polish and restart in turn, until that no longer lowers the misfit."""
    model = polish(model, window)
    before = misfit(model, window)
    for _ in range(rounds - 1):
        if before <= EXACT:
            break
        model = polish(restart_stuck(model, window, rng), window)
        after = misfit(model, window)
        if after > 0.9 * before:
            break
        before = after
    return model
