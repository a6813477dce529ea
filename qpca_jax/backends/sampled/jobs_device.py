"""Send an ordinary QNode's tapes through `Jobs`."""

from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import pennylane as qp
from pennylane.devices import Device, preprocess
from pennylane.tape import QuantumScript
from pennylane.transforms import split_non_commuting
from pennylane.wires import Wires

from ...circuits.decomposition import basic_gates, relabeled
from ...circuits.tapes import unrecorded
from ..execution.requests import SampleRequest, exact_shots
from ..execution.sampler import Sampler
from ..jobs.jobs import Jobs, as_jobs


@qp.transform
def _split_by_basis(tape: QuantumScript) -> Any:
    """Give each basis a tape. Without observables there is one, and grouping would take longest."""
    if all(measurement.obs is None for measurement in tape.measurements):
        return [tape], itemgetter(0)
    return split_non_commuting(tape, grouping_strategy="qwc")


class JobsDevice(Device):
    """A device that samples on another, under a budget and a cache, and does the statistics."""

    def __init__(self, device: Device, jobs: Jobs | None, seed: list[int] | None) -> None:
        self.inner, self.jobs, self.seed, tracker = device, jobs, seed, device.tracker
        super().__init__(wires=device.wires)
        device.tracker = tracker  # The base class has just replaced it.

    @property
    def name(self) -> str:
        return self.inner.name

    @property
    def tracker(self) -> Any:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.inner.tracker

    @tracker.setter
    def tracker(self, tracker: Any) -> None:  # pyright: ignore[reportIncompatibleVariableOverride]
        self.inner.tracker = tracker

    def preprocess_transforms(self, execution_config: Any = None) -> Any:
        transforms: Any = qp.transforms
        pipeline = qp.CompilePipeline()
        pipeline.add_transform(preprocess.validate_device_wires, self.wires, name=self.name)
        pipeline.add_transform(qp.defer_measurements, allow_postselect=False)
        pipeline.add_transform(transforms.broadcast_expand)
        pipeline.add_transform(_split_by_basis)
        return pipeline

    def execute(self, circuits: Any, execution_config: Any = None) -> Any:  # pyright: ignore
        if not all(tape.shots for tape in circuits):
            return qp.execute(circuits, self.inner, diff_method=None)
        touched = Wires.all_wires([tape.wires for tape in circuits])
        own = list(self.wires or ())
        if not own and set(touched) == set(range(len(touched))):
            touched = sorted(touched)  # That is how PennyLane orders a device without wires.
        # A simulator is widened for the wires of deferred measurements only if it is full.
        is_spilling = bool(own) and not set(touched) <= set(own)
        labels = [w for w in dict.fromkeys([*own, *touched]) if w in touched or is_spilling]
        sampler, results = Sampler(self.inner, 1, tuple(labels)), {}

        def use(place: int, tape: QuantumScript, bits: np.ndarray) -> None:
            samples = exact_shots(bits, tape.shots.total_shots or 0).astype(int)
            order = Wires(labels)
            found = tuple(m.process_samples(samples, order) for m in tape.measurements)  # pyright: ignore
            results[place] = found[0] if len(found) == 1 else found

        with unrecorded():
            requests = [
                SampleRequest(
                    partial(list, _gates(tape, sampler)),
                    len(labels),
                    tape.shots.total_shots,
                    partial(use, place, tape),
                )
                for place, tape in enumerate(circuits)
            ]
        as_jobs(self.jobs).run(sampler, lambda: requests, self.seed)
        return tuple(results[place] for place in range(len(circuits)))


def _gates(tape: QuantumScript, sampler: Sampler) -> Sequence[Any]:
    """Return the gates up to the measurement's basis. A simulator loads states without gates."""
    index = {label: i for i, label in enumerate(sampler.first_labels)}
    gates = relabeled([*tape.operations, *tape.diagonalizing_gates], index)
    return list(basic_gates(gates)) if sampler.is_billed else gates
