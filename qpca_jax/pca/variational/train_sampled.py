"""Train a layer on a device, from measured counts alone."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from ...backends.sampled.measurement import Measurement
from ...backends.sampled.recording import Recorded
from ...runtime.checks import as_generator, as_key
from ...runtime.host import as_numpy_views
from ...runtime.memory import require_memory
from .ansatz import brickwork, near_product_state, needed_angles
from .costs import Cost
from .layer import VariationalDiagonalizer, objective, recorded
from .readout import read_out, readout_seconds
from .shots.counts import Counts
from .shots.measurements import MeasuredEnsemble, PastDeadline
from .shots.slopes import Draws, Levels, NaturalGradient, Slopes, measure_slopes
from .shots.survey import N_BASES, Survey
from .training import Limits, OnStep, Trained

# The rows behind a step's cost. The natural gradient shifts the angles on only a quarter of them.
_DRAWS = 8
# The survey covers this many times the rows that training will shift, to choose from.
_CHOICE = 2


def _n_shifted(rho: MeasuredEnsemble, copies: int, optimizer: Any) -> int:
    """Return on how many rows, or pairs of rows, a step shifts the angles."""
    n_draws = min(int(np.count_nonzero(rho.weights)) ** copies, _DRAWS)
    return copies * max(1, (n_draws + 2) // 4) if optimizer is None else n_draws


def sampled_seconds(
    rho: MeasuredEnsemble,
    optimizer: Any,
    layer: VariationalDiagonalizer,
    n_angles: int,
    n_steps: int,
) -> float:
    """Estimate the time of some steps and the readout. A remote device's queue comes on top."""
    copies, n_rows = 2 if layer.method == "vqsd" else 1, len(rho.weights)
    n_terms = layer.n_qubits if copies == 2 and layer.variant != "global" else 1
    n_draws = min(n_rows**copies, _DRAWS)
    n_circuits = n_steps * n_terms * (n_draws + _n_shifted(rho, copies, optimizer) * 2 * n_angles)
    survey = N_BASES * min(n_rows, 200) * rho.circuit_seconds(1, 0)
    steps = n_circuits * rho.circuit_seconds(copies, n_angles)
    return survey + steps + readout_seconds(rho, 1, n_angles)


def _draws(
    survey: Survey, n_steps: int, n_shifted: int, copies: int, rng: np.random.Generator
) -> Iterator[Draws]:
    """Yield each step's rows, in the survey's order. A second copy takes another step's."""
    order, n_rows = survey.order(n_steps * n_shifted + _DRAWS), len(survey.weights)
    starts = n_shifted * np.arange(n_steps)
    for start, other in zip(starts, rng.permutation(starts), strict=True):
        # The order repeats itself, so the second copy's shifted rows, and its rest, are shuffled.
        shuffle = np.argsort(rng.random(_DRAWS) + (np.arange(_DRAWS) >= n_shifted))
        rows = np.stack([order[start : start + _DRAWS], order[other + shuffle]][:copies], 1)
        shifted, weights = rows[:n_shifted], np.full(_DRAWS, 1 / _DRAWS)
        if n_rows**copies <= _DRAWS:
            rows = np.array(list(np.ndindex(*[n_rows] * copies)))
            weights = survey.weights[rows].prod(1)
        distinct, places = np.unique(np.vstack([rows, shifted]), axis=0, return_inverse=True)
        for_cost = np.bincount(places[: len(rows)], weights, len(distinct))
        for_slopes = np.bincount(places[len(rows) :], minlength=len(distinct)) / len(shifted)
        yield Draws(distinct, np.stack([for_cost, for_slopes]))


def _terms(cost: Cost) -> list[tuple[Measurement, Levels]]:
    """Return the cost's measurements, each with the way from its counts to its term."""
    measurements = cost.measurements()

    def energy(counts: Counts, frequencies: np.ndarray) -> tuple[float, np.ndarray]:
        probabilities = np.bincount(counts.outcomes, frequencies, 2**cost.n_qubits)
        value, levels = jax.value_and_grad(cost.energy)(probabilities)
        return float(value), np.asarray(levels)[counts.outcomes]

    def purity(i: int, counts: Counts, frequencies: np.ndarray) -> tuple[float, np.ndarray]:
        coefficient = float(cost.measured(np.eye(len(measurements))[i]))
        levels = coefficient * measurements[i].statistic(counts.bits)
        return float(frequencies @ levels), levels

    is_energy = cost.method == "vqse"
    return [(m, energy if is_energy else partial(purity, i)) for i, m in enumerate(measurements)]


def _slopes(
    layer: VariationalDiagonalizer,
    progress: float,
    rho: MeasuredEnsemble,
    survey: Survey,
    draws: Draws,
    key: jax.Array,
) -> Slopes:
    """Measure the slopes in the angles of V's basic gates, and return those in its parameters."""
    flat, unravel = ravel_pytree(layer)

    def angles(flat: jax.Array) -> tuple[jax.Array, Recorded]:
        gates = recorded(unravel(flat))
        values = [gates.values[numbers[0]].ravel()[:1] for numbers in gates.leaves(0).values()]
        return jnp.concatenate([flat[:0], *values]), gates

    jacobian, circuit = as_numpy_views(jax.jacfwd(angles, has_aux=True)(flat))
    if layer.ansatz is brickwork:
        jacobian = jacobian * needed_angles(layer.params.shape).ravel()
    is_varied = jacobian.any(1)
    places, jacobian = (
        np.array(list(circuit.leaves(0)), int)[is_varied].tolist(),
        jacobian[is_varied],
    )
    terms, gates = _terms(objective(layer, progress)), circuit.operations(0)
    cost, gradient, metric = measure_slopes(rho, terms, survey.gates, draws, gates, places, key)
    return Slopes(cost, gradient @ jacobian, jacobian.T @ metric @ jacobian)


def train_sampled(
    layer: VariationalDiagonalizer,
    rho: MeasuredEnsemble,
    optimizer: Any,
    is_shallow: bool,
    limits: Limits,
    key: Any,
    on_step: OnStep,
) -> Trained:
    """Take `limits.steps` steps, or as many as leave time for the readout, and then read out.

    A brickwork layer that `is_shallow` starts from the survey's product state.
    """
    flat, unravel = ravel_pytree(layer)
    require_memory("The metric", (4, len(flat), len(flat)), float, "Use fewer angles.")
    objective(layer).measurements()  # Refuse a cost that cannot be measured before paying.
    reserve = min(2 * readout_seconds(rho, 2, 0), limits.seconds_left / 6)
    deadline = limits.deadline - reserve - readout_seconds(rho, 1, len(flat))
    survey_key, readout_key, *keys = jax.random.split(as_key(key), limits.steps + 2)
    copies, rng = 2 if layer.method == "vqsd" else 1, as_generator(readout_key)
    n_shifted = _n_shifted(rho, copies, optimizer)
    natural, state = NaturalGradient(limits.steps), optimizer and optimizer.init(layer)
    history, seconds = [], 0.0

    def in_time() -> MeasuredEnsemble:
        """A request gets half of the time left, since a queue may delay the readout as much."""
        return replace(rho, deadline=(time.monotonic() + deadline) / 2)

    with suppress(PastDeadline):
        survey = Survey(in_time(), _CHOICE * n_shifted * limits.steps + _DRAWS, survey_key)
        if is_shallow:
            angles = near_product_state(layer.params.shape, survey.tilts(), rng)
            layer = unravel(jnp.ravel(angles))
        for step, draws in enumerate(_draws(survey, limits.steps, n_shifted, copies, rng)):
            start, progress = time.monotonic(), min(1.0, 2 * step / limits.steps)
            if start + seconds > in_time().deadline:
                break
            slopes = _slopes(layer, progress, in_time(), survey, draws, keys[step])
            if optimizer is None:
                updates = unravel(jnp.asarray(natural.update(slopes)))
            else:
                updates, state = optimizer.update(
                    unravel(jnp.asarray(slopes.gradient)), state, layer
                )
            layer, seconds = eqx.apply_updates(layer, updates), time.monotonic() - start
            history.append(slopes.cost)
            on_step(layer.variant, slopes.cost)
    result = read_out(layer, rho, limits, readout_key)
    if _has_converged(history):
        return result
    reason = "the cost was not seen to settle, which takes 20 steps or more"
    return result._replace(reason=" and ".join(filter(None, [reason, result.reason])))


def _has_converged(history: list[float]) -> bool:
    """Tell whether the last tenth of the costs is, within noise, no lower than the one before."""
    if len(history) < 20:
        return False
    size = max(4, len(history) // 10)
    earlier, later = np.array(history[-2 * size :]).reshape(2, size)
    noise = np.diff(history[-2 * size :]).std() / size**0.5
    return bool(earlier.mean() - later.mean() <= max(2 * noise, 0.01))
