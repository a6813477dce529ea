"""Estimate averages from measured circuits, as a JAX function with parameter-shift gradients."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import numpy as np
from pennylane.operation import Channel

from ...circuits.decomposition import ROTATIONS, basic_gates, shifted_by
from ...circuits.tapes import unrecorded
from ...runtime.arrays import AnyArray, float_dtype, is_traced
from ...runtime.checks import as_key
from ...runtime.host import call_on_host, is_staging, to_jax
from ..base.states import Preparations
from ..execution.identity import signature
from ..execution.requests import SampleRequest, exact_shots
from ..execution.sampler import Sampler
from ..jobs.jobs import Jobs, as_jobs
from .measurement import Gates, Measurement
from .mitigation import Calibration, Mitigation


class CircuitRequest(NamedTuple):
    """One circuit. Its average, times `weight`, is added to each of the `outputs`.

    `rows` has one row of each source for each output. All of them have the same gates.
    """

    measurement: Measurement
    rows: np.ndarray
    outputs: np.ndarray
    shots: int
    weight: float = 1.0


# From the gates of (source, row), a generator and the extra arrays, to the circuits to run.
Plan = Callable[[Callable[[int, int], Gates], np.random.Generator, Any], Iterable[CircuitRequest]]
# What builds a circuit, and what takes the mean of its statistic.
_Term = tuple[Callable[[], Gates], Callable[[np.ndarray], None]]


def _use(add: Any, mean: Any, measurement: Measurement, samples: np.ndarray) -> None:
    add(mean(measurement, samples))


def runnable_gates(source: Preparations, row: int) -> Gates:
    """Return a row's circuit as basic gates, checked before anything is sent."""
    operations = source.operations(row)
    if not all(np.isfinite(np.asarray(value)).all() for op in operations for value in op.data):
        raise ValueError(
            f"Row {row} gives a non-finite angle, or a state that is not a unit vector."
        )
    return list(basic_gates(operations))


def first_alike(gates: Callable[[int, int], Gates], n_rows: int) -> np.ndarray:
    """Return, for each row, the first row that has the same circuit."""
    seen: dict[Any, int] = {}
    return np.array([seen.setdefault(tuple(map(signature, gates(0, i))), i) for i in range(n_rows)])


def positions_of_each(labels: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the positions of each distinct label."""
    order = np.argsort(labels, kind="stable")
    bounds = np.flatnonzero(np.diff(labels[order], prepend=-1, append=-1))
    return (order[start:stop] for start, stop in pairwise(bounds))


class Experiment(NamedTuple):
    """Everything about a measurement that is not an array."""

    plan: Plan
    shape: tuple[int, ...]
    sampler: Sampler
    jobs: Jobs
    mitigate: bool = False

    def _execute(self, inputs: Any, salt: int, expand: Callable[..., Iterable[_Term]]) -> None:
        sources, extra, key = inputs
        seed = None if key is None else [*key.tolist(), salt]
        draws = np.random.SeedSequence(None if key is None else key.tolist())

        @cache
        def gates(source: int, row: int) -> Gates:
            operations = runnable_gates(sources[source], row)
            if self.mitigate and any(isinstance(op, Channel) for op in operations):
                raise ValueError(
                    "mitigate=True undoes a device's noise, but this circuit has noise channels of "
                    "its own, which are part of its states. Remove one or the other."
                )
            return operations

        def runs() -> Iterator[tuple[CircuitRequest, list[Gates]]]:
            for run in self.plan(gates, np.random.default_rng(draws), extra):
                first = zip(run.measurement.sources, run.rows[0].tolist(), strict=True)
                yield run, [gates(*place) for place in first]

        mean, calibration = Measurement.estimate, []
        if self.mitigate:
            with unrecorded():
                shots = min(self.sampler.shots, self.jobs.max_shots)
                mitigation = Mitigation(((run.measurement, parts) for run, parts in runs()), shots)
            mean, calibration = (
                mean if self.jobs.is_dry_run else mitigation.estimate,
                mitigation.requests,
            )

        def requests() -> Iterator[SampleRequest]:
            for run, parts in runs():
                measurement, may_invert = run.measurement, run.measurement.echo is not None
                for operations, add in expand(run, parts):
                    use = partial(_use, add, mean, measurement)
                    yield SampleRequest(
                        operations, measurement.n_wires, run.shots, use, 1, may_invert
                    )

        self.jobs.run(self.sampler, requests, seed, calibration)

    def averages(self, inputs: Any) -> np.ndarray:
        out = np.zeros(self.shape)

        def expand(run: CircuitRequest, parts: list[Gates]) -> Iterator[_Term]:
            def add(mean: np.ndarray) -> None:
                out[run.outputs] += run.weight * mean

            yield partial(run.measurement.join, *parts), add

        self._execute(inputs, 0, expand)
        return out

    def gradients(self, varied: list[set[int]], inputs: Any, cotangent: np.ndarray) -> list[Any]:
        """Return the cotangent of each varied leaf of each source."""
        sources = inputs[0]
        totals = [
            {n: np.zeros(jax.tree.leaves(source)[n].shape) for n in numbers}
            for source, numbers in zip(sources, varied, strict=True)
        ]

        def shifted(
            run: CircuitRequest, parts: list[Gates], part: int, place: int, sign: int
        ) -> _Term:
            source = run.measurement.sources[part]

            def operations() -> Gates:
                changed = list(parts[part])
                changed[place] = shifted_by(changed[place], sign * np.pi / 2)
                return run.measurement.join(*parts[:part], changed, *parts[part + 1 :])

            def add(mean: np.ndarray) -> None:
                slope = sign / 2 * run.weight * mean
                for row, output in zip(run.rows[:, part], run.outputs, strict=True):
                    for number in set(sources[source].leaves(row).get(place, ())) & varied[source]:
                        total = totals[source][number]
                        total[row % len(total)] += np.sum(slope * cotangent[output])

            return operations, add

        def expand(run: CircuitRequest, parts: list[Gates]) -> Iterator[_Term]:
            # A dry run's cotangents come from made-up samples, so their zeros mean nothing.
            if not (self.jobs.is_dry_run or cotangent[run.outputs].any()):
                return
            for part, source in enumerate(run.measurement.sources):
                leaves = (sources[source].leaves(row).items() for row in set(run.rows[:, part]))
                for place in sorted({p for s in leaves for p, ns in s if varied[source] & set(ns)}):
                    if type(parts[part][place]) not in ROTATIONS:
                        raise ValueError(f"{parts[part][place].name} has no parameter-shift rule.")
                    yield from (shifted(run, parts, part, place, sign) for sign in (1, -1))

        self._execute(inputs, 1, expand)
        return totals


def key_data(key: Any) -> AnyArray | None:
    """Return the data of a key, which a compiled call cannot do without."""
    if key is not None:
        return jax.random.key_data(as_key(key))
    if is_staging():
        raise ValueError(
            "Under jit or scan, a circuit with shots needs key=, with a new jax.random key for "
            "each call. Without one, XLA would run it once and reuse the noise."
        )
    return None


def measure(
    experiment: Experiment, sources: Sequence[Preparations], extra: Any, key: Any
) -> jax.Array:
    """Run an experiment. Reverse mode costs two circuits for each varied angle of each circuit."""
    like = jax.ShapeDtypeStruct(experiment.shape, float_dtype())
    key = experiment.sampler.traced_key if key is None else key
    inputs = (list(sources), extra, key_data(key))
    if not is_traced(inputs):
        return to_jax(call_on_host(experiment.averages, like, inputs))

    @jax.custom_vjp
    def function(inputs: Any) -> jax.Array:
        return call_on_host(experiment.averages, like, inputs)

    def forward(wrapped: Any) -> tuple[jax.Array, Any]:
        inputs = jax.custom_derivatives.custom_vjp_primal_tree_values(wrapped)
        varied = [
            {n: None for n, leaf in enumerate(jax.tree.leaves(source)) if leaf.perturbed}
            for source in wrapped[0]
        ]
        lacks_rule = any(ns and not s.is_shiftable for ns, s in zip(varied, sources, strict=True))
        if lacks_rule or any(leaf.perturbed for leaf in jax.tree.leaves(wrapped[1])):
            raise ValueError(
                "With shots, only the angles of circuits that have shots can be differentiated, "
                "not weights, amplitudes or the parameters of an exact circuit."
            )
        return function(inputs), (inputs, varied)

    def backward(residuals: Any, cotangent: Any) -> tuple[Any]:
        inputs, varied = residuals
        leaves = [jax.tree.leaves(source) for source in inputs[0]]
        shapes = [
            {n: jax.ShapeDtypeStruct(own[n].shape, own[n].dtype) for n in numbers}
            for own, numbers in zip(leaves, varied, strict=True)
        ]
        gradients = partial(experiment.gradients, [set(numbers) for numbers in varied])
        found = call_on_host(gradients, shapes, inputs, cotangent)
        filled = [
            jax.tree.unflatten(jax.tree.structure(source), [some.get(n) for n in range(len(own))])
            for source, own, some in zip(inputs[0], leaves, found, strict=True)
        ]
        return ((filled, None, None),)

    function.defvjp(forward, backward, symbolic_zeros=True)
    return function(inputs)


class Samples(NamedTuple):
    """One circuit's shots. `readout[wire, read, prepared]` is from the same calibration."""

    bits: np.ndarray
    readout: np.ndarray | None


def sample_circuits(
    sampler: Sampler,
    circuits: Sequence[Gates],
    n_wires: int,
    *,
    jobs: Any,
    key: Any,
    readout: bool = False,
) -> list[Samples]:
    """Run circuits of basic gates eagerly, and return their bits with axes (shot, wire).

    `readout=True` adds two circuits, which prepare all zeros and all ones.
    """
    data, shots, found = key_data(key), sampler.shots, {}
    with unrecorded():
        calibration = Calibration(n_wires, shots) if readout else None

    def use(place: int, bits: np.ndarray) -> None:
        found[place] = Samples(exact_shots(bits, shots), calibration and calibration.readout())

    requests = [
        SampleRequest(partial(list, gates), n_wires, shots, partial(use, place))
        for place, gates in enumerate(circuits)
    ]
    seed = None if data is None else [*data.tolist(), 0]
    as_jobs(jobs).run(sampler, lambda: requests, seed, calibration.requests if calibration else ())
    return [found[place] for place in range(len(circuits))]
