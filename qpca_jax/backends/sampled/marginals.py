"""Reduced states from measured circuits: a few Pauli settings serve all groups of wires at once."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, product
from typing import Any

import numpy as np
import pennylane as qp
from jaxtyping import Float, Int

from ...circuits.tapes import unrecorded
from ...linalg.qubits import kron
from ...runtime.arrays import AnyArray, namespace, without_gradient
from ...runtime.host import as_numpy_views
from ..jobs.jobs import as_jobs
from .experiments import CircuitRequest, Experiment, first_alike, measure, positions_of_each
from .measurement import Gates, Measurement
from .recording import Recorded


def pauli_settings(groups: Int[np.ndarray, "g k"], n_wires: int) -> Int[np.ndarray, "s w"]:
    """Return each wire's axis in each circuit, with 0, 1 and 2 for X, Y and Z.

    Each group gets all its combinations of axes equally often. The circuits are the vectors of
    GF(3)^m, and a wire's axis is their product with a direction of its own. Wires share a direction
    unless they share a group. That makes 3 circuits for single wires, 9 for a chain or for all
    pairs of 4 wires, 27 for all pairs of 13, and 81 for all pairs of 40.
    """
    neighbours: dict[int, set[int]] = defaultdict(set)
    for group in groups.tolist():
        for wire in group:
            neighbours[wire].update(group)
    colors: list[int] = []
    for wire in range(n_wires):
        taken = {colors[other] for other in neighbours[wire] if other < wire}
        colors.append(next(color for color in count() if color not in taken))
    m = next(m for m in count(1) if (3**m - 1) // 2 > max(colors))
    vectors = np.array(list(product(range(3), repeat=m)))
    directions = np.array([vector for vector in vectors[1:] if vector[vector > 0][0] == 1])
    return vectors @ directions[colors].T % 3


def _parities(terms: Int[np.ndarray, "t k"], bits: np.ndarray) -> np.ndarray:
    """Return each shot's product of signs on the wires of each term, in which -1 is no wire."""
    return np.column_stack([1.0 - 2.0 * bits, np.ones(len(bits))])[:, terms].prod(2)


def _measurement(axes: np.ndarray, terms: np.ndarray) -> Measurement:
    with unrecorded():
        rotations = [qp.RX(np.pi / 2, w) if a else qp.H(w) for w, a in enumerate(axes) if a < 2]
    parities = partial(_parities, terms)
    return Measurement((0,), len(axes), lambda gates: gates + rotations, parities, has_columns=True)


def _weights(settings: np.ndarray, groups: np.ndarray) -> Float[np.ndarray, "s g subsets p"]:
    """Return what a circuit's parity on each subset of a group adds to each Pauli expectation."""
    n_settings, n_wires = settings.shape
    # Axes: setting, wire, whether the wire is in the subset, and I, X, Y or Z.
    shares = np.zeros((n_settings, n_wires + 1, 2, 4))
    shares[:, :, 0, 0] = shares[:, n_wires, 0, 3] = 1  # An idle wire has Z = 1 without a reading.
    shares[:, :n_wires, 1, 1:] = 3 * np.eye(3)[settings]
    return kron(shares[:, groups.clip(max=n_wires)])[..., 1:] / n_settings


def measure_expectations(
    circuits: Recorded, groups: Int[np.ndarray, "g k"], jobs: Any, key: Any, mitigate: bool
) -> tuple[Float[AnyArray, "n g p"], Float[AnyArray, "n g p"]]:
    """Estimate the groups' Pauli expectations, and the variance of each estimate."""
    n_wires, shots, k = circuits.n_wires, circuits.sampler.shots, groups.shape[1]
    is_read = np.array(list(product([False, True], repeat=k))) & (groups < n_wires)[:, None]
    subsets = np.sort(np.where(is_read, groups[:, None], -1)).reshape(-1, k)
    # The first term is the empty one, whose parity is 1.
    terms, places = np.unique(subsets, axis=0, return_inverse=True)
    settings = pauli_settings(groups, n_wires)
    measurements = [_measurement(axes, terms[1:]) for axes in settings]

    def plan(gates: Callable[[int, int], Gates], *_: Any) -> Iterator[CircuitRequest]:
        for rows in positions_of_each(first_alike(gates, len(circuits))):
            for i, measurement in enumerate(measurements if len(terms) > 1 else ()):
                yield CircuitRequest(measurement, rows[:, None], len(settings) * rows + i, shots)

    shape = len(circuits) * len(settings), 2, len(terms) - 1
    experiment = Experiment(plan, shape, circuits.sampler, as_jobs(jobs), mitigate)
    found = as_numpy_views(measure(experiment, [circuits], None, key))
    xp, weights = namespace(found), _weights(settings, groups)

    def combined(values: AnyArray, empty: float, weights: np.ndarray) -> AnyArray:
        padded = xp.pad(values, ((0, 0), (1, 0)), constant_values=empty)
        by_subset = padded[:, places.ravel()].reshape(len(circuits), *weights.shape[:3])
        return xp.einsum("nsgu,sgup->ngp", by_subset, weights)

    means = combined(found[:, 0], 1, weights)
    # Mitigation can overshoot what is possible.
    means = means.clip(-1, 1) if mitigate else means
    return means, combined(without_gradient(found[:, 1]), 0, weights**2)
