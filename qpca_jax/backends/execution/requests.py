"""What is asked of a device, and what it costs."""

import hashlib
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pennylane as qp
from pennylane.operation import Operator

from .identity import signature

# The name and wires of each gate. Circuits that differ only in their angles share a structure.
Structure = tuple[tuple[Any, ...], ...]

BASIC_NAMES: dict[Any, str] = {
    kind: kind.__name__
    for kind in (qp.RX, qp.RY, qp.RZ, qp.H, qp.X, qp.Y, qp.Z, qp.CNOT, qp.CZ, qp.SWAP)
}


class SampleRequest(NamedTuple):
    """One circuit to run. Its gates are built only when needed, and `use` takes its samples.

    With `fold=3` each gate G runs as G G^dagger G, which triples its noise. If only the chance of
    all zeros is wanted, the circuit `may_invert`: its inverse serves as well. One that
    `is_readout` runs on the qubits where routing leaves the wires of the other circuits.
    """

    operations: Callable[[], Sequence[Operator]]
    n_wires: int
    shots: int
    use: Callable[[np.ndarray], None]
    fold: int = 1
    may_invert: bool = False
    is_readout: bool = False

    def build(self, shots: int) -> DeviceCircuit:
        return DeviceCircuit(self.operations(), self.n_wires, shots, self.fold, self.is_readout)


class DeviceCircuit(NamedTuple):
    """Gates on wires 0 to n - 1, all of which are then measured."""

    operations: Sequence[Operator]
    n_wires: int
    shots: int
    fold: int = 1
    is_readout: bool = False


class PerGate[T]:
    """A function of gates that is called once for each, since circuits share most of theirs."""

    def __init__(self, function: Callable[[Operator], T]) -> None:
        self._function = function
        self._values: dict[int, T] = {}
        self._gates: list[Operator] = []  # Holding a gate keeps its id from being reused.

    def __call__(self, op: Operator) -> T:
        if id(op) not in self._values:
            if len(self._gates) > 100_000:
                self._values, self._gates = {}, []
            self._values[id(op)] = self._function(op)
            self._gates.append(op)
        return self._values[id(op)]

    def of_all(self, operations: Sequence[Operator]) -> list[T]:
        try:
            return list(map(self._values.__getitem__, map(id, operations)))
        except KeyError:
            return list(map(self, operations))


def _split_gate(op: Operator) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    name = BASIC_NAMES.get(type(op))
    return ((name, op.wires.labels), op.data) if name else (signature(op), ())


def flattener() -> Callable[[Sequence[Operator]], tuple[Structure, list[Any]]]:
    """Return a function that splits a circuit into its structure and its rotations' angles."""
    split = PerGate(_split_gate)

    def flatten(operations: Sequence[Operator]) -> tuple[Structure, list[Any]]:
        gates, angles = zip(*split.of_all(operations), strict=True) if operations else ((), ())
        return gates, list(chain.from_iterable(angles))

    return flatten


@lru_cache(256)
def _both_ways(structure: Structure) -> list[bytes]:
    return [hashlib.sha256(repr(structure[::step]).encode()).digest() for step in (1, -1)]


def circuit_digest(structure: Structure, angles: list[Any], request: SampleRequest) -> bytes:
    """Return a digest of a request's flattened circuit that is the same in every process."""
    values, (forward, backward) = np.array(angles, float), _both_ways(structure)
    text = forward + (values + 0).tobytes()
    if request.may_invert:
        text = min(text, backward + (0 - values[::-1]).tobytes())
    options = f"{request.n_wires} {request.fold} {request.may_invert} {request.is_readout}"
    return hashlib.sha256(text + options.encode()).digest()


def exact_shots(bits: np.ndarray, shots: int) -> np.ndarray:
    """Return just this many shots. A machine may insist on more, and a dry run makes up one."""
    if len(bits) > shots:  # Some devices sort their shots.
        bits = np.random.default_rng(0).permutation(bits)
    return np.resize(bits, (shots, bits.shape[1]))


class Cost(NamedTuple):
    """What was sent to a device, or would be. It is a tuple of two numbers.

    Attributes:
        circuits: the number of circuits.
        shots: the shots of all of them together.

    Examples:
        >>> qj.Jobs().spent
        Cost(circuits=0, shots=0)
    """

    circuits: int = 0
    shots: int = 0

    def plus(self, circuits: int, shots: int) -> Cost:
        """Add to this cost.

        Args:
            circuits: how many more circuits.
            shots: how many more shots, over all of them.

        Returns:
            The sum, as a new `Cost`.
        """
        return Cost(self.circuits + circuits, self.shots + shots)


class Estimate(Cost):
    """The most that a call would send, from `Jobs.estimate`. It unpacks and compares as a `Cost`.

    Attributes:
        circuits: the number of circuits.
        shots: the shots of all of them together.
        depth: the depth of the deepest circuit, after transpiling on a Qiskit backend.
        two_qubit_gates: the most two-qubit gates in a circuit, likewise. Neither counts the
            circuits that calibrate a mitigation.

    Examples:
        >>> circuit = qj.sim_circuit(1, n_wires=1).qnode(shots=100)
        >>> circuits, shots = qj.Jobs().estimate(qj.kernel_matrix, circuit, np.eye(3, 2))
        >>> circuits, shots
        (3, 300)
    """

    depth: int = 0
    two_qubit_gates: int = 0

    def __repr__(self) -> str:
        sizes = f"depth={self.depth}, two_qubit_gates={self.two_qubit_gates}"
        return f"Estimate(circuits={self.circuits}, shots={self.shots}, {sizes})"
