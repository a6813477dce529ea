"""What a provider offers, and the one that runs any PennyLane device."""

import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pennylane as qp
from pennylane.operation import Operator
from pennylane.tape import QuantumScript

from ...circuits.decomposition import inverse
from ...circuits.tapes import unrecorded
from ...runtime.checks import as_generator
from ..execution import internals
from ..execution.cache import JobRecord, SampleCache
from ..execution.devices import is_remote, with_float_angles
from ..execution.identity import machine_name
from ..execution.requests import DeviceCircuit, Structure, flattener
from ..execution.sampler import Sampler

_GENERATORS: WeakKeyDictionary[Any, np.random.Generator] = WeakKeyDictionary()
_INVALID = re.compile(
    r"valid|not supported|unsupported|compil|exceed|too (long|large|many)|timed? ?out"
    r"|Error code (15|[37]\d)\d\d\b",
    re.IGNORECASE,
)


class Limits(NamedTuple):
    """What a machine accepts: the shots of one circuit, and the circuits and shots of one job."""

    min_shots: int = 1
    max_shots: int = sys.maxsize
    max_circuits: int = sys.maxsize
    min_total_shots: int = 1
    max_total_shots: int = sys.maxsize

    def split(self, shots: int) -> list[int]:
        """Return the shots of the fewest runs that give at least `shots` in all."""
        n_runs = -(-shots // min(self.max_shots, self.max_total_shots))
        return [max(self.min_shots, (shots + i) // n_runs) for i in range(n_runs)]


class Provider:
    """A device that answers when it is run. Samples have axes (shot, wire)."""

    limits = Limits()

    def __init__(self, sampler: Sampler) -> None:
        self.sampler, self.device, self.simulator = sampler, sampler.device, sampler.simulator
        self.name, self.flatten = machine_name(self.device), flattener()
        self.is_remote = self.simulator is None and is_remote(self.device)

    def refresh(self) -> None:
        """Ask the machine whether it has been calibrated again."""

    def calibration(self) -> str:
        """Name the machine's calibration. One that reports none is taken to change daily."""
        return datetime.now(UTC).date().isoformat() if self.is_remote else ""

    def place(self, structures: Iterable[Structure], n_wires: int, cache: SampleCache) -> Any:
        """Choose the qubits for these circuits, and return what tells the choice from others."""
        return self.sampler.labels(n_wires)

    def readout_qubits(self) -> Any:
        """Return where the wires end up, if routing can move them."""

    def on_device(self, operations: Sequence[Operator], n_wires: int) -> Sequence[Operator]:
        """Return the gates on the device's wires, and under any transforms of the device."""
        tapes = [self.sampler.tape(operations, n_wires, 1)]
        if not hasattr(self.device, "original_device"):
            return tapes[0].operations
        with self._fitted(tapes, None):
            return [op for tape in self.device.preprocess()[0](tapes)[0] for op in tape.operations]

    def size(self, structure: Structure) -> tuple[int, int]:
        """Return the depth of a circuit as it is sent, and its number of two-qubit gates."""
        depths: dict[int, int] = {}
        for _, wires, *_ in structure:
            depths |= dict.fromkeys(wires, 1 + max(depths.get(wire, 0) for wire in wires))
        return max(depths.values(), default=0), sum(len(gate[1]) == 2 for gate in structure)

    def tape(self, circuit: DeviceCircuit) -> QuantumScript:
        operations = circuit.operations
        if circuit.fold > 1:
            folds = ([op, *[inverse(op), op] * (circuit.fold // 2)] for op in operations)
            operations = [op for fold in folds for op in fold]
        if self.simulator is None:
            operations = list(map(with_float_angles, operations))
        tape = self.sampler.tape(operations, circuit.n_wires, circuit.shots)
        if self.simulator is not None:
            return tape
        # Braket's devices cannot sample without an observable.
        return tape.copy(measurements=[qp.sample(qp.Z(w)) for w in tape.measurements[0].wires])

    def run(
        self, circuits: Sequence[DeviceCircuit], rng: np.random.Generator | None
    ) -> list[np.ndarray]:
        """Run one job, and return each circuit's samples."""
        device = self.device
        with unrecorded():  # This also keeps other threads from a simulator that we have changed.
            tapes = list(map(self.tape, circuits))
            if not self.is_remote:
                with self._fitted(tapes, rng):
                    return self._bits(circuits, self.simulate(tapes))
            program, config = device.preprocess()
            tapes, combine = program(tapes)
        return self._bits(circuits, combine(device.execute(tapes, config)))

    def simulate(self, tapes: Sequence[QuantumScript]) -> Any:
        """Return the result of each tape on a local device."""
        return qp.execute(tapes, self.device, diff_method=None, cache=False)

    def _bits(self, circuits: Sequence[DeviceCircuit], results: Any) -> list[np.ndarray]:
        if self.simulator is None:
            results = [np.transpose(result) < 0 for result in results]
        return [
            np.asarray(result, np.uint8).reshape(-1, circuit.n_wires)
            for circuit, result in zip(circuits, results, strict=True)
        ]

    @contextmanager
    def _fitted(
        self, tapes: Sequence[QuantumScript], rng: np.random.Generator | None
    ) -> Iterator[None]:
        """Give a simulator enough wires, and the generator to draw its noise from."""
        simulator = self.simulator
        with ExitStack() as changes:
            if simulator is not None:
                if rng is None and (key := internals.jax_key_of(simulator)) is not None:
                    # A device seeded with a JAX key would repeat its noise in every job.
                    rng = _GENERATORS.setdefault(simulator, as_generator(key))
                if rng is not None:
                    changes.enter_context(internals.drawing_from(simulator, rng))
                widest = max((tape.measurements[0].wires for tape in tapes), key=len)
                if simulator.wires is not None and len(widest) > len(simulator.wires):
                    for device in (simulator, self.device):
                        changes.enter_context(internals.widened(device, widest))
            yield

    def track(self, circuits: Sequence[DeviceCircuit], **entries: Any) -> None:
        """Tell the device's tracker of a job that did not go through its `execute`."""
        if (tracker := self.device.tracker).active:
            tracker.update(batches=1, **entries)
            for circuit in circuits:
                tracker.update(executions=1, shots=circuit.shots)
            tracker.record()


class Outcome(NamedTuple):
    """How a job ended. A circuit that did not run has None for its samples, or no entry."""

    samples: Sequence[np.ndarray | None] = ()
    failure: str = ""
    may_resend: bool = False

    @classmethod
    def failed(cls, reason: str) -> Outcome:
        """A failure passes unless the service blames the job, or the time that it took."""
        return cls((), f"failed: {reason}", not _INVALID.search(reason))


class UnknownJobError(LookupError):
    """The service has no job of this id."""


class QueueProvider(Provider, ABC):
    """A service with a queue, whose jobs have ids and outlive the process that sent them."""

    max_queued: int
    patience = float("inf")  # The seconds to wait for one job.

    @abstractmethod
    def pack(self, circuits: Sequence[DeviceCircuit]) -> Any:
        """Translate circuits of one width and one number of shots for `submit`."""

    @abstractmethod
    def submit(self, circuits: Sequence[DeviceCircuit], packed: Any, tag: str) -> str:
        """Queue a job under a tag, and return its id."""

    @abstractmethod
    def find(self, tag: str, since: float) -> str | None:
        """Return the id of the job with this tag, if the service received it."""

    @abstractmethod
    def poll(self, job_id: str, qubits: list[int]) -> Outcome | None:
        """Return how a job ended, or None if it has not. `qubits` are the measured wires."""

    @abstractmethod
    def ended(self, job_id: str) -> float:
        """Return when a finished job ran, in seconds since the epoch."""

    @abstractmethod
    def calibration_of(self, job_id: str, job: JobRecord) -> str | None:
        """Name the calibration under which a finished job ran, if that can be told."""

    @abstractmethod
    def cancel(self, job_id: str) -> None:
        """Ask the service to cancel a job."""

    @abstractmethod
    def is_refusal(self, error: Exception) -> bool:
        """Tell whether the service turned a request down, and would again."""
