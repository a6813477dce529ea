"""The model K[l, m] = contrast |<z_l|z_m>|^2 + offset, its loss, and L-BFGS on that."""

from typing import NamedTuple

import numpy as np
import scipy.optimize
from jaxtyping import Bool, Complex, Float

from ...runtime.arrays import abs2, spans
from .tuning import TUNING

# The loss takes so many rows at a time, which keeps its arrays in the cache.
_TILE_ROWS = 64


class StateModel(NamedTuple):
    """Unit rows, and the depolarizing noise that maps their fidelities to measured entries."""

    states: Complex[np.ndarray, "n d"]
    contrast: float = 1.0
    offset: float = 0.0

    @property
    def dimension(self) -> int:
        return self.states.shape[1]

    def block(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the entries between two stacks of states."""
        return self.contrast * abs2(rows.conj() @ columns.T) + self.offset

    def pairs(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the entries at the given places."""
        inner = np.vecdot(self.states[rows], self.states[columns])
        return self.contrast * abs2(inner) + self.offset


class Window(NamedTuple):
    """Measured entries among some rows, of which the first `n_fixed` keep their states.

    With `known_chi_square`, the noise was learned from other entries and is not fitted again.
    """

    values: Float[np.ndarray, "n n"]
    mask: Bool[np.ndarray, "n n"]
    n_fixed: int
    shots: int | None
    known_chi_square: float | None = None

    @property
    def noise(self) -> float:
        """The chi-square that shot noise alone gives."""
        return 1 / self.shots if self.shots else 0.0

    @property
    def degree(self) -> float:
        """The mean number of entries of a row that moves."""
        return float(self.mask[self.n_fixed :].sum(1).mean())

    def among(self, rows: np.ndarray | slice) -> Window:
        return self._replace(values=self.values[rows][:, rows], mask=self.mask[rows][:, rows])


def unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True).clip(1e-150)


def gaussian(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.normal(size=(*shape, 2)).view(complex)[..., 0]


def nearest_rotation(states: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the unitary U that takes `states @ U` nearest to the targets, or a stack of them."""
    left, _, right = np.linalg.svd(states.conj().T @ targets)
    return left @ right


def variance(entries: np.ndarray, shots: int | None) -> np.ndarray:
    """Return the variance of one shot of each entry. Exact entries get a flatter version."""
    least = 2 / shots if shots else TUNING.variance_slope * entries.mean() + TUNING.least_variance
    return (entries * (1 - entries)).clip(0) + least


def row_chi_squares(model: StateModel, window: Window) -> np.ndarray:
    """Return each row's mean squared residual over `variance`, so shot noise gives 1 / shots."""
    fitted = model.block(model.states, model.states)
    squares = (fitted - window.values) ** 2 / variance((fitted + window.values) / 2, window.shots)
    return (squares * window.mask).sum(1) / window.mask.sum(1).clip(1)


def chi_square(model: StateModel, window: Window) -> float:
    return float(row_chi_squares(model, window)[window.n_fixed :].mean())


def is_poor_fit(model: StateModel, window: Window, spare: float = 1.0) -> bool:
    """Tell whether the residuals are those of a local minimum, or of far too few dimensions.

    Only the `spare` share of the entries, which the unknowns cannot absorb, leaves any residual.
    """
    return chi_square(model, window) > spare * (TUNING.poor_noise * window.noise + TUNING.poor)


class Loss:
    """The sum of weights residuals^2 / 2 over the pairs of rows, plus that of prior |z|^2."""

    def __init__(self, values: np.ndarray, weights: np.ndarray, prior: np.ndarray) -> None:
        self.prior, self.tiles = prior, []
        lower = np.tril(weights, -1)
        for rows in spans(len(values), _TILE_ROWS):
            columns = np.flatnonzero(lower[rows].any(0))
            tile = (array[rows].take(columns, 1) for array in (values, lower))
            self.tiles.append((rows, columns, *tile))

    def __call__(
        self, vectors: np.ndarray, noise: np.ndarray
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the value, and its gradient in both arguments.

        The states are `vectors` over their lengths. `noise` holds what depolarizing takes off a
        fidelity of 1, and what it adds to a fidelity of 0.
        """
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-30)
        states, contrast = vectors / lengths, 1 - noise.sum()
        value, total, slope = (self.prior * abs2(states)).sum(), 0.0, np.zeros_like(states)
        bras = states.conj()
        for rows, columns, values, weights in self.tiles:
            others = bras[columns]
            inner = states[rows] @ others.T
            residuals = contrast * abs2(inner) + noise[1] - values
            weighted = weights * residuals
            value, total = value + np.vdot(weighted, residuals) / 2, total + weighted.sum()
            inner *= weighted
            slope[rows] += inner @ others.conj()
            slope[columns] += (inner.T @ bras[rows]).conj()
        by_contrast = np.vdot(states, slope).real / 2
        slope = 2 * contrast * slope + 2 * self.prior * states
        slope = (slope - states * np.vecdot(states, slope).real[:, None]) / lengths
        return float(value), slope, np.array([-by_contrast, total - by_contrast])


def _minimize(
    loss: Loss, states: np.ndarray, noise: np.ndarray, steps: np.ndarray, noise_steps: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Run L-BFGS on the changes, in units of the steps. A step of zero holds its number fixed."""

    def moved(change: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shift = change[2:].view(complex).reshape(states.shape)
        return states + steps * shift, noise + noise_steps * change[:2]

    def objective(change: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope, noise_slope = loss(*moved(change))
        return value, np.append(noise_steps * noise_slope, (steps * slope).view(float))

    options = {"maxiter": TUNING.n_steps, "maxcor": TUNING.memory, "ftol": TUNING.least_gain}
    start = np.zeros(2 + 2 * states.size)
    found = scipy.optimize.minimize(
        objective, start, jac=True, method="L-BFGS-B", options=options | {"gtol": 0}
    )
    return moved(found.x)


def descend(
    model: StateModel, window: Window, *, prior: bool = True, fit_noise: bool = True
) -> StateModel:
    """Minimize the loss once, with weights and a preconditioner from the present fit.

    `prior` adds a Gaussian prior with the states' own density matrix. It decides what the entries
    leave open, and it fades as the residuals do. `fit_noise` frees the contrast and the offset.
    """
    populations, axes = np.linalg.eigh(model.states.conj().T @ model.states / len(model.states))
    populations, states = populations.clip(1e-12), model.states @ axes
    fidelities = abs2(states.conj() @ states.T)
    fitted = model.contrast * fidelities + model.offset
    residuals, count = (fitted - window.values) * window.mask, max(1, window.mask.sum())

    # Until the residuals are down to the shot noise, no entry is trusted far more than the rest.
    excess = (residuals**2 - window.mask * fitted * (1 - fitted) * window.noise).sum() / count
    weights = window.mask / (variance(fitted, window.shots) + max(0, excess) ** 0.5)
    scale = (weights * residuals**2).sum() / count
    scale = max(scale, window.noise, TUNING.exact, window.known_chi_square or 0)
    weights /= scale

    curvature = (
        2 * (weights * (fidelities + TUNING.damping[0])) @ (abs2(states) + TUNING.damping[1]) + 1
    )
    # Fitted states are shrunken, so the prior adds back what each row leaves uncertain.
    populations += (2 / (curvature + 2 / (populations + 2 / curvature.mean(0)))).mean(0)
    precision = prior * TUNING.prior / (populations + TUNING.least_population * scale**0.5)
    steps = (curvature + 2 * precision) ** -0.5
    steps[: window.n_fixed] = 0

    noise, noise_steps = np.array([1 - model.contrast - model.offset, model.offset]), np.zeros(2)
    if fit_noise and window.known_chi_square is None:
        for i, slopes in enumerate((-fidelities, 1 - fidelities)):
            # A number that rests on its bound of zero is freed only if the loss pulls it inward.
            if noise[i] > 1e-12 or (weights * residuals * slopes).sum() < 0:
                noise_steps[i] = ((weights * slopes**2).sum() / 2 + 1) ** -0.5

    loss = Loss(window.values, weights, precision)
    states, noise = _minimize(loss, states, noise, steps, noise_steps)
    offset = float(np.clip(noise[1], 0, TUNING.most_offset))
    contrast = float(np.clip(1 - noise[0] - offset, TUNING.least_contrast, 1 - offset))
    return StateModel(unit(states) @ axes.conj().T, contrast, offset)
