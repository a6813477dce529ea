"""Write gates as chains of small tensors, one on each of their sites."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import scipy.linalg
from jaxtyping import Inexact

from ...circuits.gates import Gate, GateType
from ...linalg.qubits import PAULIS


class Core(NamedTuple):
    """A tensor with axes (left bond, out, in, right bond).

    If it depends on the angle of a `gate`, `terms` holds the three of its `GateType`, and otherwise
    one. If the gate's value is a matrix or a state, `terms` only gives the shape.
    """

    site: int
    terms: Inexact[np.ndarray, "term left 2 2 right"]
    gate: Gate | None = None

    def holding(self, values: Inexact[np.ndarray, "n ..."]) -> np.ndarray:
        """Return the core for each of some matrices, or states, on the gate's own wires."""
        assert self.gate is not None
        matrices = values.reshape(len(values), 2 ** len(self.gate.wires), -1)
        cores = _by_site(matrices, np.argsort(self.gate.wires).tolist())
        cores = cores.reshape(len(values), self.terms.shape[1], 2, -1, self.terms.shape[-1])
        return np.concatenate([cores, 0 * cores], axis=3) if self.gate.prepares else cores


# Cores on rising sites. Each bond passes unchanged over the sites between two of them.
Operator = tuple[Core, ...]


def _by_site(matrices: np.ndarray, order: Sequence[int]) -> np.ndarray:
    """Give each wire's output and input an axis each, side by side, with the wires in order."""
    k, has_inputs = len(order), matrices.shape[2] > 1
    axes = [1 + wire + k * side for wire in order for side in range(1 + has_inputs)]
    return matrices.reshape(len(matrices), *[2] * len(axes)).transpose(0, *axes)


def _table(kind: GateType) -> np.ndarray:
    return np.real(kind.table) if kind.is_real else kind.table


@lru_cache(maxsize=1024)
def _split_type(kind: GateType, order: tuple[int, ...]) -> tuple[int, list[np.ndarray]]:
    """Return which core takes the angle, and the cores with the smallest bonds for all angles."""

    def around(hub: int) -> list[np.ndarray]:
        rest, left, right = _by_site(_table(kind), order).reshape(3, 1, -1, 1), [], []
        for _ in range(hub):
            rest = rest.reshape(3, 4 * rest.shape[1], -1)
            basis = scipy.linalg.orth(np.hstack(list(rest)), 1e-13)
            left.append(basis.reshape(1, -1, 2, 2, basis.shape[1]))
            rest = (basis.conj().T @ rest)[..., None]
        for _ in range(len(order) - 1 - hub):
            rest = rest.reshape(*rest.shape[:2], -1, 4 * rest.shape[3])
            basis = scipy.linalg.orth(rest.reshape(-1, rest.shape[3]).T, 1e-13)
            right.append(basis.T.reshape(1, basis.shape[1], 2, 2, -1))
            rest = rest @ basis.conj()
        return [*left, rest.reshape(3, rest.shape[1], 2, 2, -1), *reversed(right)]

    options = [(hub, around(hub)) for hub in range(len(order))]
    return min(options, key=lambda option: sum(core.shape[-1] for core in option[1]))


def _split_value(n_sites: int, is_state: bool) -> tuple[int, list[np.ndarray]]:
    """Put a whole matrix or state in the middle. The other cores carry their indices to it."""
    hub, units = n_sites // 2, np.eye(4).reshape(4, 2, 2)[:: 1 + is_state]

    def carrier(n_passed: int) -> np.ndarray:
        size = len(units) ** n_passed
        return np.einsum("ab,uts->atsbu", np.eye(size), units)

    left = [c.reshape(1, len(c), 2, 2, -1) for c in map(carrier, range(hub))]
    right = [
        c.T.swapaxes(2, 3).reshape(1, -1, 2, 2, len(c))
        for c in map(carrier, range(n_sites - 1 - hub))
    ]
    shape = 1, len(units) ** len(left), 2, 2, len(units) ** len(right)
    return hub, [*left, np.broadcast_to(0.0, shape), *reversed(right)]


def split(gate: Gate) -> Operator:
    """Split one gate."""
    if gate.type is None:
        hub, cores = _split_value(len(gate.wires), gate.prepares)
    else:
        hub, cores = _split_type(gate.type, tuple(np.argsort(gate.wires).tolist()))
    owners = [gate if gate.parameter and i == hub else None for i in range(len(cores))]
    return tuple(map(Core, sorted(gate.wires), cores, owners, strict=True))


@lru_cache(maxsize=1024)
def _branches(kind: GateType, control: int, axis: int) -> np.ndarray | None:
    """Return what a gate does to its other wire for each eigenvalue of a Pauli on one wire.

    It is None if the gate changes that eigenvalue.
    """
    table = _by_site(_table(kind), (control, 1 - control))
    projectors = _projectors(axis)
    found = np.einsum("zts,cstuv->czuv", projectors, table)
    is_control = np.allclose(np.einsum("zst,czuv->cstuv", projectors, found), table, 0, 1e-13)
    return np.real_if_close(found) if is_control else None


def _projectors(axis: int) -> np.ndarray:
    return np.real_if_close((np.eye(2) + np.multiply.outer([1, -1], PAULIS[axis])) / 2)


def _controls(gate: Gate) -> set[tuple[int, int]]:
    """Return each site and Pauli that a gate on two sites commutes with."""
    if gate.type is None or len(gate.wires) != 2:
        return set()
    options = ((place, axis) for place in range(2) for axis in range(3))
    return {(gate.wires[p], a) for p, a in options if _branches(gate.type, p, a) is not None}


def _fan(gates: list[Gate], control: int, axis: int) -> Operator:
    """Join gates that share a control. The bond holds its value, so it is 2 for any number."""
    parts = {control: (_projectors(axis)[None], None)}
    for gate in gates:
        place = gate.wires.index(control)
        parts[gate.wires[1 - place]] = _branches(gate.type, place, axis), gate.parameter and gate  # pyright: ignore
    cores = []
    for site, (branches, owner) in sorted(parts.items()):
        terms = np.einsum("czts,zy->cztsy", branches, np.eye(2))
        terms = terms.sum(1, keepdims=True) if site == min(parts) else terms
        cores.append(
            Core(site, terms.sum(4, keepdims=True) if site == max(parts) else terms, owner)
        )
    return tuple(cores)


def operators(gates: Sequence[Gate]) -> list[Operator]:
    """Split a circuit's gates, and join those that follow each other on a shared control."""
    groups: list[tuple[list[Gate], set[tuple[int, int]]]] = []
    latest: dict[int, int] = {}
    for gate in gates:
        controls, before = _controls(gate), [latest.get(site, -1) for site in gate.wires]
        place = max(before)
        if before.count(place) == 1 and place >= 0 and (shared := controls & groups[place][1]):
            groups[place] = [*groups[place][0], gate], shared
        else:
            place = len(groups)
            groups.append(([gate], controls))
        latest |= dict.fromkeys(gate.wires, place)
    return [_fan(own, *min(shared)) if len(own) > 1 else split(own[0]) for own, shared in groups]
