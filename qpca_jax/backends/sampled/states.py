"""Fidelities and reduced states from measured circuits: one circuit for each pair of rows."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import equinox as eqx
import numpy as np

from ...circuits.decomposition import ROTATIONS, inverse, shifted_by
from ...circuits.simplify import shared_tail
from ...linalg.marginals import from_expectations
from ...runtime.arrays import AnyArray
from ...runtime.host import as_numpy_views
from ...runtime.memory import require_memory
from ..base.noise import Noise
from ..base.states import PreparedStates
from ..execution.identity import signature
from ..execution.requests import PerGate
from ..jobs.jobs import Jobs, as_jobs
from .experiments import CircuitRequest, Experiment, first_alike, measure, positions_of_each
from .marginals import measure_expectations
from .measurement import Gates, Measurement
from .recording import Recorded
from .swap_test import swap_parity, swap_test

# The angles of an echo are changed by this much in all, which lowers its ideal
# result by at most (0.1 / 2)^2 and keeps a transpiler from cancelling its two halves.
_ECHO_SHIFT = 0.1
# The indices and results that are held for each entry of a kernel while it is measured.
_NUMBERS_PER_ENTRY = 12


class _ComputeUncompute:
    """Join U(x) and U(y)^dagger, without the last gates that they have in common."""

    def __init__(self) -> None:
        self._inverse, self._signature = PerGate(inverse), PerGate(signature)

    def _common_tail(self, first: Gates, second: Gates) -> int:
        (short, long), sign = sorted((first, second), key=len), self._signature
        offset = len(long) - len(short)
        return len(shared_tail(short, lambda i: sign(short[i]) != sign(long[i + offset])))

    def __call__(self, first: Gates, second: Gates) -> Gates:
        tail = self._common_tail(first, second)
        return [*first[: len(first) - tail], *self._inverse.of_all(second[::-1][tail:])]

    def echo(self, own: Gates, other: Gates) -> Gates:
        """Return the gates of the overlap of the two, with the first one's angles on both sides."""
        gates = own[: len(own) - self._common_tail(own, other)]
        shift = _ECHO_SHIFT / max(1, sum(type(op) in ROTATIONS for op in gates))
        return gates + [inverse(shifted_by(op, shift) if op.data else op) for op in reversed(gates)]


def _missed(samples: np.ndarray) -> np.ndarray:
    return 1.0 - (1 - samples).prod(1)


def _entries(
    circuits: Recorded, pairs: np.ndarray, jobs: Any, key: Any, mitigate: bool
) -> AnyArray:
    """Estimate K[l, m] for each (l, m) in `pairs`, with one circuit per distinct pair of states."""
    n_wires, shots, is_mixed = circuits.n_wires, circuits.sampler.shots, circuits.has_channels
    if is_mixed:
        measurement = Measurement(
            (0, 0), 2 * n_wires, partial(swap_test, n_wires), lambda s: 1 - swap_parity(s)
        )
    else:
        circuits = circuits.without_shared_tail()
        join = _ComputeUncompute()
        measurement = Measurement((0, 0), n_wires, join, _missed, join.echo)
    has_noisy_diagonal = is_mixed or (circuits.sampler.readout_noise and not mitigate)
    find_alike = cache(first_alike)  # A plan is gone through several times.

    def plan(gates: Callable[[int, int], Gates], *_: Any) -> Iterator[CircuitRequest]:
        alike = find_alike(gates, len(circuits))
        ordered = np.take_along_axis(pairs, alike[pairs].argsort(1), axis=1)
        first, second = alike[ordered].T
        for group in positions_of_each(first * len(circuits) + second):
            if has_noisy_diagonal or first[group[0]] != second[group[0]]:
                yield CircuitRequest(measurement, ordered[group], group, shots)

    experiment = Experiment(plan, (len(pairs),), circuits.sampler, as_jobs(jobs), mitigate)
    entries = 1 - as_numpy_views(measure(experiment, [circuits], None, key))
    # Mitigation can overshoot what is possible.
    return entries.clip(0, 1) if mitigate else entries


def require_room_for_pairs(n: int, m: int) -> None:
    """Refuse a block of entries whose circuits could not even be listed."""
    fix = "Measure the kernel in pieces, X against Y."
    require_memory("The list of circuits", (_NUMBERS_PER_ENTRY, n, m), int, fix)


class SampledStates(PreparedStates):
    """Circuits that are sent to their device, as `jobs` says, whenever a question is asked."""

    recorded: Recorded
    key: Any
    jobs: Jobs | None = eqx.field(static=True)
    mitigate: bool = eqx.field(static=True)

    def __len__(self) -> int:
        return len(self.recorded)

    def __getitem__(self, rows: Any) -> SampledStates:
        return replace(self, recorded=self.recorded[rows])

    @property
    def circuits(self) -> Recorded:
        return self.recorded

    @property
    def is_mixed(self) -> bool:
        return self.recorded.has_channels

    @property
    def noise(self) -> Noise:
        return Noise(self.recorded.sampler.shots)

    def reseed(self, key: Any) -> SampledStates:
        return replace(self, key=key)

    def fidelity_pairs(self, pairs: np.ndarray) -> AnyArray:
        used, places = np.unique(pairs, return_inverse=True)
        circuits = self.recorded[used]
        return _entries(circuits, places.reshape(-1, 2), self.jobs, self.key, self.mitigate)

    def fidelities(self, other: Any = None, *, max_memory: float | None = None) -> AnyArray:
        n, m = len(self), len(self if other is None else other)
        require_room_for_pairs(n, m)
        if other is None:
            circuits, pairs = self.recorded, np.transpose(np.triu_indices(n))
            places = np.empty((n, n), int)
            places[*pairs.T] = places[*pairs.T[::-1]] = np.arange(len(pairs))
        else:
            circuits, places = self.recorded.joined(other.recorded), np.arange(n * m).reshape(n, m)
            pairs = np.indices((n, m), np.int32).reshape(2, -1).T + np.array([0, n])
        return _entries(circuits, pairs, self.jobs, self.key, self.mitigate)[places]

    @property
    def measured_wires(self) -> tuple[Any, ...]:
        return self.recorded.sampler.first_labels

    def reduced_states(self, groups: np.ndarray) -> AnyArray:
        return self.estimate_reduced_states(groups)[0]

    def estimate_reduced_states(self, groups: np.ndarray) -> tuple[AnyArray, AnyArray]:
        options = self.jobs, self.key, self.mitigate
        means, variances = measure_expectations(self.recorded, groups, *options)
        return from_expectations(means), variances.sum((1, 2)) / 2 ** groups.shape[1]
