"""Shorten a parameterised circuit, for all values of its angles at once.

Qiskit merges gates only where it knows their angles. Here a long run of one-qubit gates becomes
one general gate, and a long block on two qubits at most three CNOTs (the KAK decomposition, in the
form of Vatan and Williams). The new gates are the same for all angles; only their angles differ.
"""

from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Gate, ParameterExpression, ParameterVector
from qiskit.circuit.library import CXGate, RXGate, RYGate, RZGate, UGate
from qiskit.synthesis import TwoQubitWeylDecomposition

_AXES = {
    "rx": np.array([[0, 1], [1, 0]]),
    "ry": np.array([[0, -1j], [1j, 0]]),
    "rz": np.array([[1, 0], [0, -1]]),
}
_RX, _RY, _RZ, _U, _CX = RXGate(0), RYGate(0), RZGate(0), UGate(0, 0, 0), CXGate()


class Step(NamedTuple):
    """An instruction. Each of its `angles`, if any varies, has a value for each circuit."""

    operation: Any
    qubits: tuple[int, ...]
    angles: tuple[np.ndarray, ...] = ()
    clbits: tuple[int, ...] = ()

    @property
    def can_merge(self) -> bool:
        is_known = self.operation.name in _AXES or not self.angles
        return isinstance(self.operation, Gate) and len(self.qubits) <= 2 and is_known

    def matrix(self) -> np.ndarray:
        if not self.angles:
            return self.operation.to_matrix()
        half = self.angles[0][:, None, None] / 2
        return np.cos(half) * np.eye(2) - 1j * np.sin(half) * _AXES[self.operation.name]


def _groups(steps: Iterable[Step], width: int) -> list[list[Step]]:
    """Gather the steps into runs on one qubit or blocks on two, in an order that is equivalent."""
    groups: list[list[Step]] = []
    last: dict[int, list[Step]] = {}
    for step in steps:
        before = [last.get(qubit) for qubit in step.qubits]
        is_open = step.can_merge and len(step.qubits) <= width
        if is_open and before[0] is not None and before[0] is before[-1]:
            before[0].append(step)
            continue
        groups.append([step])
        for qubit in step.qubits:
            last.pop(qubit, None)
            if is_open and len(step.qubits) == width:
                last[qubit] = groups[-1]
    return groups


def _product(matrices: Iterable[np.ndarray], n_circuits: int) -> np.ndarray:
    product = reduce(lambda first, second: second @ first, matrices)
    return np.broadcast_to(product, (n_circuits, *product.shape[-2:]))


def _euler(unitaries: np.ndarray, qubit: int) -> list[Step]:
    u = unitaries / np.sqrt(np.linalg.det(unitaries))[:, None, None]
    mean, gap = np.angle(u[:, 1, 1]), np.angle(u[:, 1, 0])
    tilt = 2 * np.arctan2(abs(u[:, 1, 0]), abs(u[:, 0, 0]))
    parts = [(_RZ, mean - gap), (_RY, tilt), (_RZ, mean + gap)]
    return [Step(gate, (qubit,), (angle,)) for gate, angle in parts]


def _weyl(block: list[Step], n_circuits: int) -> list[Any]:
    """Decompose a block for each circuit. Qiskit's first qubit is the least significant."""
    low = block[0].qubits[0]

    def on_both(step: Step) -> np.ndarray:
        matrix, is_low = step.matrix(), step.qubits[0] == low
        if len(step.qubits) == 2:
            return matrix if is_low else matrix[np.ix_([0, 2, 1, 3], [0, 2, 1, 3])]
        return np.kron(np.eye(2), matrix) if is_low else np.kron(matrix, np.eye(2))

    unitaries = _product(map(on_both, block), n_circuits)
    return [TwoQubitWeylDecomposition(np.array(u), fidelity=None) for u in unitaries]


def _kak(parts: list[Any], n_cnots: int, low: int, high: int) -> list[Step]:
    """Return K1 exp(i (a XX + b YY + c ZZ)) K2. With two CNOTs, c must be 0."""
    a, b, c, k1l, k1r, k2l, k2r = (
        np.array([getattr(part, name) for part in parts])
        for name in ("a", "b", "c", "K1l", "K1r", "K2l", "K2r")
    )
    quarter, forward, back = np.pi / 2, Step(_CX, (low, high)), Step(_CX, (high, low))
    if n_cnots == 2:
        middle = [forward, Step(_RX, (low,), (-2 * a,)), Step(_RZ, (high,), (-2 * b,)), forward]
        ends = [Step(RXGate(sign * quarter), (q,)) for sign in (1, -1) for q in (low, high)]
    else:
        middle = [
            back,
            Step(_RZ, (low,), (quarter - 2 * c,)),
            Step(_RY, (high,), (quarter - 2 * a,)),
            forward,
            Step(_RY, (high,), (2 * b - quarter,)),
            back,
        ]
        shifts = [(0, low), (quarter, high), (-quarter, low), (0, high)]
        ends = [Step(RZGate(angle), (q,)) for angle, q in shifts]
    before, after = [*_euler(k2r, low), *_euler(k2l, high)], [*_euler(k1r, low), *_euler(k1l, high)]
    return [*before, *ends[:2], *middle, *ends[2:], *after]


def _merge_runs(steps: list[Step], n_circuits: int) -> Iterator[Step]:
    for run in _groups(steps, 1):
        # An RZ is free, and any other rotation by a varying angle takes two pulses, as U does.
        pulses = sum(1 + bool(step.angles) for step in run if step.operation.name != "rz")
        if pulses >= 2 and len(run) > 2 and any(step.angles for step in run):
            unitaries = _product(map(Step.matrix, run), n_circuits)
            first, tilt, last = (step.angles[0] for step in _euler(unitaries, 0))
            yield Step(_U, run[0].qubits, (tilt, last, first))
            continue
        for is_rz, like in groupby(run, lambda step: step.operation.name == "rz"):
            some = list(like)
            if is_rz and any(step.angles for step in some):
                total: Any = sum((step.angles or step.operation.params)[0] for step in some)
                some = [Step(_RZ, run[0].qubits, (total,))]
            yield from some


def _affine(parameter: Any, n_angles: int) -> np.ndarray:
    """Return a gate parameter's slope in each angle, and last its value where all are 0."""
    row = np.zeros(n_angles + 1)
    if isinstance(parameter, ParameterExpression):
        symbols: Any = parameter.parameters
        for symbol in symbols:
            row[symbol.index] = float(parameter.gradient(symbol))
        parameter = parameter.bind(dict.fromkeys(symbols, 0.0))
    row[-1] = float(parameter)
    return row


class Resynthesis:
    """A transpiled circuit, whose gates' parameters are affine in the original `n_angles`.

    As in Qiskit, runs are merged from optimization level 1 and blocks from level 2.
    """

    def __init__(self, circuit: QuantumCircuit, n_angles: int, level: int) -> None:
        self._shape, self._level = (circuit.num_qubits, circuit.num_clbits), level
        self._steps = [
            Step(
                gate.operation,
                tuple(circuit.find_bit(qubit).index for qubit in gate.qubits),
                tuple(_affine(p, n_angles) for p in gate.params if gate.is_parameterized()),
                tuple(circuit.find_bit(clbit).index for clbit in gate.clbits),
            )
            for gate in circuit.data
        ]
        self._n_cnots: dict[int, int] = {}
        # What holds at random angles holds at all, so these decide how many CNOTs a block needs.
        self._generic = self._rewritten(np.random.default_rng(0).uniform(0, 6, (2, n_angles)))

    def circuit(self) -> QuantumCircuit:
        """Return the shorter circuit. Parameter i takes column i of `values`."""
        circuit = QuantumCircuit(*self._shape)
        parameters = iter(ParameterVector("p", sum(len(step.angles) for step in self._generic)))
        for step in self._generic:
            operation = step.operation
            if step.angles:
                operation = operation.base_class(*(next(parameters) for _ in step.angles))
            circuit.append(operation, step.qubits, step.clbits, copy=False)
        return circuit

    def values(self, angles: np.ndarray) -> np.ndarray:
        return np.stack([angle for step in self._rewritten(angles) for angle in step.angles], 1)

    def _rewritten(self, angles: np.ndarray) -> list[Step]:
        points = np.pad(angles, [(0, 0), (0, 1)], constant_values=1)
        steps = [s._replace(angles=tuple(points @ row for row in s.angles)) for s in self._steps]
        if self._level >= 2:
            steps = list(self._merge_blocks(steps, len(angles)))
        return list(_merge_runs(steps, len(angles))) if self._level else steps

    def _merge_blocks(self, steps: list[Step], n_circuits: int) -> Iterator[Step]:
        for i, block in enumerate(_groups(steps, 2)):
            count = sum(len(step.qubits) == 2 for step in block)
            if count > 2 and i not in self._n_cnots:
                self._n_cnots[i] = 2 + any(abs(w.c) > 1e-9 for w in _weyl(block, n_circuits))
            if count > self._n_cnots.get(i, 2):
                yield from _kak(_weyl(block, n_circuits), self._n_cnots[i], *block[0].qubits)
            else:
                yield from block
