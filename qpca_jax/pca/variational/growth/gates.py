"""The gates that a circuit grows from, and the ansatz that they make."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
import pennylane as qp
from jaxtyping import Float, Inexact
from pennylane.operation import Operation, Operator
from scipy.sparse.csgraph import connected_components

from ....circuits.decomposition import basic_gates
from ....circuits.tapes import unrecorded
from ....runtime.arrays import AnyArray

# From angles and wires to operations, which are the identity when all angles are zero.
Template = Callable[[Any, Sequence[Any]], list[Operator]]
_EULER = (qp.RZ, qp.RY, qp.RZ)


class Gate(NamedTuple):
    """A kind of gate, such as "DoubleExcitation" or "PauliRot XY", on some wires."""

    kind: str
    wires: tuple[int, ...]


def _rotation(angles: Any, wires: Sequence[Any]) -> list[Operator]:
    return [axis(angle, wires[0]) for axis, angle in zip(_EULER, angles, strict=True)]


def _two_qubit(axes: Sequence[Any], angles: Any, wires: Sequence[Any]) -> list[Operator]:
    """Return the most general gate with two CZs, between rotations about these axes."""
    outer, remaining = list(product(axes, wires)), iter(angles)

    def rotations(places: Any) -> list[Operator]:
        return [axis(next(remaining), wire) for axis, wire in places]

    before = [*rotations(outer), qp.CZ(wires), *rotations(product([qp.RY], wires))]
    return [*before, qp.CZ(wires), *rotations(outer[::-1])]


def _signed_excitation(angles: Any, wires: Sequence[Any]) -> list[Operator]:
    """Return a single excitation whose direction depends on a third wire."""
    first, second, control = wires
    sign = partial(qp.CZ, [control, second])
    return [sign(), qp.SingleExcitation(angles[0], [first, second]), sign()]


def _phased(inner: Template, angles: Any, wires: Sequence[Any]) -> list[Operator]:
    return [qp.RZ(angles[0], wires[0]), *inner(angles[1:2], wires), qp.RZ(angles[2], wires[0])]


def _template(kind: str) -> tuple[Template, int, int]:
    """Return a kind's template, its angles, and how many of the first the last ones can undo."""
    name, _, detail = kind.partition(" ")
    if name == "Phased":
        return partial(_phased, _template(detail)[0]), 3, 1
    own = {
        "Rotation": (_rotation, 3, 1),
        "RealTwoQubit": (partial(_two_qubit, [qp.RY]), 6, 2),
        "TwoQubit": (partial(_two_qubit, _EULER), 14, 6),
        "SignedExcitation": (_signed_excitation, 1, 0),
    }
    if name in own:
        return own[name]
    gate: Any = getattr(qp, name, None)
    if not (isinstance(gate, type) and issubclass(gate, Operation) and gate.num_params == 1):
        raise ValueError(f"A circuit grows from PennyLane's gates with one angle, not from {name}.")
    options = {"pauli_word": detail} if detail else {}
    return lambda angles, wires: [gate(angles[0], wires=wires, **options)], 1, 0


def two_qubit_wires(operations: Sequence[Operator]) -> list[tuple[Any, ...]]:
    """Return the wires of each CNOT and CZ that is left after decomposing."""
    with unrecorded():
        gates = [op for op in basic_gates(operations) if len(op.wires) == 2]
    return [tuple(op.wires) for op in gates for _ in range(3 if op.name == "SWAP" else 1)]


class Kind(NamedTuple):
    """A kind of gate as rotations of four amplitudes. It leaves the others alone.

    Attributes:
        generators: the gate is the product of exp(angle * rate * generator), with G^3 = -G.
        rates: the factor on each angle.
        parts: for each run of the four places, the sets of local bit strings that take it.
        frames: some angles at which the gate is the identity.
        links: the local wires of each of its two-qubit gates.
    """

    generators: Inexact[np.ndarray, "angle 4 4"]
    rates: Float[np.ndarray, " angle"]
    parts: list[np.ndarray]
    frames: Float[np.ndarray, "frame angle"]
    links: list[tuple[int, ...]]


@cache
@unrecorded()
def describe(kind: str, n_wires: int) -> Kind:
    """Work out a kind's rotations from PennyLane's matrices."""
    template, n_angles, n_outer = _template(kind)
    wires = list(range(n_wires))

    def matrix(angles: np.ndarray) -> np.ndarray:
        factors = [np.asarray(op.matrix(wires)) for op in template(angles, wires)]
        return np.linalg.multi_dot([np.eye(2**n_wires), *factors[::-1]])

    # Half the difference between a rotation and its inverse is sin(rate * angle) G.
    rotations = np.array([matrix(angles) for angles in np.eye(n_angles)])
    odd = (rotations - rotations.conj().swapaxes(1, 2)) / 2
    sines = np.linalg.norm(odd, axis=2).max(1)
    full = np.real_if_close((odd / sines.clip(1e-9)[:, None, None]).round(14))
    n_sets, labels = connected_components(abs(full).sum(0) > 1e-9)
    parts: dict[bytes, list[np.ndarray]] = {}
    for members in (np.flatnonzero(labels == label) for label in range(n_sets)):
        if (block := full[:, members[:, None], members]).any():
            parts.setdefault((block + 0.0).tobytes(), []).append(members)
    chosen = np.concatenate([sets[0] for sets in parts.values()] or [[]])
    if not 0 < len(chosen) <= 4 or not np.allclose(full @ full @ full, -full):
        raise ValueError(f"A circuit cannot grow from {kind}. Use rotations or excitations.")
    generators = np.zeros((n_angles, 4, 4), full.dtype)
    generators[:, : len(chosen), : len(chosen)] = full[:, chosen[:, None], chosen]
    outer = np.array(list(product([0, np.pi / 2], repeat=n_outer)))
    frames = np.hstack([outer, np.zeros((len(outer), n_angles - 2 * n_outer)), -outer[:, ::-1]])
    links = two_qubit_wires(template(np.ones(n_angles), wires))
    rates = np.arcsin(sines).round(12)
    return Kind(generators, rates, list(map(np.array, parts.values())), frames, links)


def kind_of(gate: Gate) -> Kind:
    """Describe a gate's kind."""
    return describe(gate.kind, len(gate.wires))


@dataclass(frozen=True, repr=False)
class GrownCircuit:
    """An ansatz V. Its adjoint applies `gates` in order, and takes `starts` to the components.

    Its `params` are `GrownParams`, or only their angles.
    """

    gates: tuple[Gate, ...]
    starts: tuple[int, ...]
    n_qubits: int

    def __call__(self, params: Any, wires: Sequence[Any]) -> None:
        operations, angles = [], list(_bare(params))[::-1]
        with unrecorded():
            for kind, places in self.gates:
                template, n_angles, _ = _template(kind)
                # Every operation is a rotation or its own inverse.
                own = [-angles.pop() for _ in range(n_angles)]
                operations += template(own, [wires[place] for place in places])
        for op in reversed(operations):
            qp.apply(op)

    @property
    def two_qubit_gates(self) -> int:
        """The number of CNOT and CZ gates after decomposing."""
        return sum(len(kind_of(gate).links) for gate in self.gates)

    def checked(self, params: Any, n_qubits: int) -> GrownParams:
        """Return the parameters as this circuit's own, if they and the qubits fit it."""
        n_angles = sum(_template(gate.kind)[1] for gate in self.gates)
        if np.shape(params) != (n_angles,):
            raise ValueError(f"params must have shape ({n_angles},), not {np.shape(params)}.")
        if n_qubits != self.n_qubits:
            raise ValueError(f"The circuit was grown on {self.n_qubits} qubits, not {n_qubits}.")
        return GrownParams(_bare(params), self)

    def __repr__(self) -> str:
        return f"GrownCircuit({len(self.gates)} gates)"


class GrownParams(eqx.Module):
    """The angles of a grown circuit's gates, in turn, with the circuit that gives them meaning.

    So `params=fit.params` is enough to go on from a fit. NumPy reads it as the array of angles.
    """

    angles: Float[AnyArray, " angle"]
    circuit: GrownCircuit = eqx.field(static=True)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.angles.shape

    @property
    def size(self) -> int:
        return self.angles.size

    @property
    def dtype(self) -> Any:
        return self.angles.dtype

    def __len__(self) -> int:
        return len(self.angles)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.angles, dtype)

    def __add__(self, change: Any) -> GrownParams:
        return GrownParams(self.angles + _bare(change), self.circuit)

    def __sub__(self, change: Any) -> GrownParams:
        return GrownParams(self.angles - _bare(change), self.circuit)

    def __mul__(self, factor: Any) -> GrownParams:
        return GrownParams(self.angles * factor, self.circuit)

    __rmul__ = __mul__


def _bare(params: Any) -> Any:
    return params.angles if isinstance(params, GrownParams) else params
