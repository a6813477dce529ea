"""Measure a trained layer's eigenvalues on the device, and how far off they may be."""

import time
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from ...backends.jobs.jobs import BudgetError
from ...runtime.checks import as_key
from ...runtime.memory import total_memory
from .layer import VariationalDiagonalizer, recorded
from .shots.measurements import (
    MeasuredEnsemble,
    PastDeadline,
    basis_measurement,
    purity_measurement,
)
from .training import Limits, Trained

# The shots of the eigenvalues and of the purity, as multiples of the device's.
_VALUE_REPEATS, _PURITY_REPEATS = 30, 10
# The most circuits for each: one for a row, or for a pair of rows.
_MOST_ROWS, _MOST_PAIRS = 10_000, 1000
_STANDARD_ERRORS = 4
# A check adds these to its difference from tomography, and tolerates this much bias.
_CHECK_ERRORS, _DISAGREEMENT = 2, 0.02
# Noise that biases the readout biases tomography too, by up to this share of their difference.
_SHARED_BIAS = 0.2
# What eigenvalues that are within 0.01 of the truth leave unexplained.
_PURITY_SLACK = 0.02
# With fewer, the purity test would pass values that are off by a half.
_LEAST_SHOTS = 100


def _with_shots(rho: MeasuredEnsemble, copies: int) -> MeasuredEnsemble:
    """Return rho with the shots and the draws of the eigenvalues' readout, or of the purity's."""
    repeats, most = (_VALUE_REPEATS, _MOST_ROWS) if copies == 1 else (_PURITY_REPEATS, _MOST_PAIRS)
    shots = repeats * rho.sampler.shots
    n_draws = shots if len(rho.weights) ** copies <= most else min(shots, most)
    return replace(rho, sampler=replace(rho.sampler, shots=shots), n_draws=n_draws)


def readout_seconds(rho: MeasuredEnsemble, copies: int, n_angles: int) -> float:
    """Estimate the time to measure the eigenvalues, on one copy of rho, or the purity, on two."""
    n_circuits = min(len(rho.weights) ** copies, _with_shots(rho, copies).n_draws or 0)
    return n_circuits * rho.circuit_seconds(copies, n_angles)


def _purity(
    layer: VariationalDiagonalizer, rho: MeasuredEnsemble, key: jax.Array
) -> tuple[float, str]:
    """Return the measured Tr rho^2, or its upper bound 1 with what kept it from being measured."""
    n_wires, sampler = 2 * layer.n_qubits, rho.sampler
    if not sampler.has_room(n_wires):
        return 1.0, f"it needs a device with {n_wires} wires"
    if not sampler.is_billed and 32 * 2**n_wires > total_memory():
        return 1.0, f"its {n_wires} wires do not fit in the simulator's memory"
    if sampler.shots < _PURITY_REPEATS * _LEAST_SHOTS:
        return 1.0, f"it needs shots={_LEAST_SHOTS} or more"
    try:
        rho = replace(rho, deadline=rho.deadline - rho.circuit_seconds(2, 0))
        return float(rho.averages([purity_measurement(n_wires // 2)], recorded(layer), key)[0]), ""
    except BudgetError:
        return 1.0, "the budget of jobs does not cover it"
    except PastDeadline:
        return 1.0, "max_seconds left no time for it"


def _frequencies(
    layer: VariationalDiagonalizer, rho: MeasuredEnsemble, key: jax.Array
) -> tuple[np.ndarray, np.ndarray]:
    """Return each bit string's frequency and standard error."""
    rho = _with_shots(rho, 1)
    found = np.asarray(rho.averages([basis_measurement(layer.n_qubits)], recorded(layer), key)[0])
    variances = (found * (1 - found)).clip(0) + 1 / rho.sampler.shots
    return found, np.sqrt(variances / rho.sampler.shots)


def checking_seconds(rho: MeasuredEnsemble) -> float:
    """Estimate the time of `check_on_device`, for a circuit that can reach any state."""
    return 2 * readout_seconds(rho, 1, 2 ** (rho.states.n_wires + 3))


def check_on_device(result: Trained, rho: MeasuredEnsemble, key: Any) -> Trained:
    """Measure the eigenvalues of a circuit that was trained on tomography's estimate of rho.

    That estimate and this readout are independent, so their difference shows the bias of either.
    """
    frequencies, errors = _frequencies(result.layer, rho, as_key(key))
    order = np.argsort(-frequencies[result.outcomes], kind="stable")
    outcomes = result.outcomes[order]
    values, errors = frequencies[outcomes].clip(0, 1), errors[outcomes]
    difference, reason = abs(values - result.values), ""
    if (difference > _STANDARD_ERRORS * errors + _DISAGREEMENT).any():
        reason = "the device's readout disagrees with tomography, so use more shots or fewer gates"
    margins = (1 + _SHARED_BIAS) * difference + _CHECK_ERRORS * errors
    bound = min(1.0, result.error_bound + float(margins.max()))
    vectors = None if result.vectors is None else result.vectors[order]
    return Trained(result.layer, outcomes, values, errors, bound, vectors, reason, result.growth)


def read_out(
    layer: VariationalDiagonalizer, rho: MeasuredEnsemble, limits: Limits, key: jax.Array
) -> Trained:
    """Measure the trained layer's k most frequent outcomes, and how far off they may be."""
    keys, start = jax.random.split(key), time.monotonic()
    frequencies, errors = _frequencies(layer, rho, keys[0])
    outcomes = np.argsort(-frequencies, kind="stable")[: layer.k]
    shots = _VALUE_REPEATS * rho.sampler.shots
    values, errors = frequencies[outcomes].clip(0, 1), errors[outcomes]
    # A job cannot be called back, so the last one must start in time to take as long as these did.
    rho = replace(_with_shots(rho, 2), deadline=limits.deadline - (time.monotonic() - start))
    purity, obstacle = _purity(layer, rho, keys[1])
    # A pair of rows has an overlap between 0 and 1, which bounds the noise of drawing the pairs.
    n_draws, pair_shots = rho.n_draws or rho.sampler.shots, rho.sampler.shots
    of_pairs = 1 / pair_shots + (n_draws < pair_shots) / (4 * n_draws)
    noise = (4 * (abs(frequencies) ** 3).sum() / shots + (not obstacle) * of_pairs) ** 0.5
    # The summed squared error is at most Tr rho^2 minus the summed squared diagonal.
    excess = purity - (frequencies**2).sum() + 1 / shots + _STANDARD_ERRORS * noise
    bound = max(excess, 0) ** 0.5 + _STANDARD_ERRORS * errors.max()
    # Were these the top eigenvalues, no other would exceed the last, which caps the purity.
    most = (values**2).sum() + values[-1] * (1 - values.sum())
    reason = obstacle and f"the purity test that checks the values could not run, as {obstacle}"
    if not obstacle and purity - most > _STANDARD_ERRORS * noise + _PURITY_SLACK:
        reason = "rho is purer than these values allow, so try more depth or another key"
    return Trained(layer, outcomes, values, errors, min(1.0, bound), reason=reason)
