"""Run circuits of a pool's gates on only the amplitudes that they can reach."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Inexact, Int

from .gates import Gate, kind_of
from .sweeps import apply_gates, environments, padded, paired, undo_gates

# From vectors, as columns, to the cost and its derivative by their conjugates.
Cost = Callable[[np.ndarray], tuple[float, np.ndarray]]


def _spread(local: np.ndarray, wires: Sequence[int], n_qubits: int) -> np.ndarray:
    """Return the bit strings that have these values on some wires, and zeros elsewhere."""
    bits = local[..., None] >> np.arange(len(wires))[::-1] & 1
    return bits @ (1 << n_qubits - 1 - np.array(wires))


def mixed_strings(gate: Gate, strings: np.ndarray, n_qubits: int) -> list[np.ndarray]:
    """Return, for each part of a gate, the sets that it mixes and that begin among the strings."""
    mask = sum(1 << n_qubits - 1 - wire for wire in gate.wires)
    parts = [_spread(part, gate.wires, n_qubits) for part in kind_of(gate).parts]
    own = strings & mask
    return [np.vstack([(strings[own == s[0], None] & ~mask) | s for s in part]) for part in parts]


def reachable(pool: Sequence[Gate], strings: np.ndarray, n_qubits: int) -> np.ndarray:
    """Return, in order, the bit strings that a pool's gates can reach from these."""
    moves = {
        (int(_spread(np.array(2 ** len(gate.wires) - 1), gate.wires, n_qubits)), a, b)
        for gate in pool
        for part in kind_of(gate).parts
        for members in _spread(part, gate.wires, n_qubits).tolist()
        for a, b in zip(members, members[1:] + members[:1], strict=True)
    }
    known, size = np.zeros(2**n_qubits, bool), 0
    known[strings] = True
    while size < len(found := np.flatnonzero(known)) < len(known):
        size = len(found)
        for mask, a, b in moves:
            known[found[found & mask == a] ^ a ^ b] = True
    return found


class Circuit(NamedTuple):
    """Gates as places in a pool, with a row of angles each. Rows are padded with zeros."""

    gates: Int[np.ndarray, " gate"]
    angles: Float[np.ndarray, "gate angle"]

    def without(self, places: np.ndarray) -> Circuit:
        return Circuit(np.delete(self.gates, places), np.delete(self.angles, places, 0))

    def inserted(self, places: np.ndarray, new: Circuit) -> Circuit:
        gates = np.insert(self.gates, places, new.gates)
        return Circuit(gates, np.insert(self.angles, places, new.angles, 0))


class Simulator:
    """A pool of gates on a sector, which is a sorted set of bit strings that they never leave.

    Vectors are columns. They have a spare last row of zeros, which fills incomplete groups.
    """

    def __init__(
        self,
        pool: Sequence[Gate],
        sector: np.ndarray,
        starts: np.ndarray,
        n_qubits: int,
        real: bool,
    ) -> None:
        self.n_qubits = n_qubits
        self.pool, self.kinds = pool, [kind_of(gate) for gate in pool]
        self.costs = np.array([len(kind.links) for kind in self.kinds], int)
        real = real and not any(np.iscomplexobj(kind.generators) for kind in self.kinds)
        self.starts = np.zeros((len(sector) + 1, len(starts)), float if real else complex)
        self.starts[np.searchsorted(sector, starts), range(len(starts))] = 1
        width = max((len(kind.rates) for kind in self.kinds), default=1)
        self.generators = np.zeros((len(pool), width, 4, 4), self.starts.dtype)
        self.rates = np.zeros((len(pool), width))
        rows, tables = np.zeros(2**n_qubits, int), []
        rows[sector] = np.arange(len(sector))
        for i, (gate, kind) in enumerate(zip(pool, self.kinds, strict=True)):
            self.generators[i, : len(kind.rates)] = kind.generators
            self.rates[i, : len(kind.rates)] = kind.rates
            parts, place = mixed_strings(gate, sector, n_qubits), 0
            tables.append(np.full((max(map(len, parts)), 4), len(sector), int))
            for part in parts:
                tables[-1][: len(part), place : place + part.shape[1]] = rows[part]
                place += part.shape[1]
        self.groups = np.vstack([np.empty((0, 4), int), *tables])
        self.spans = _spans([len(table) for table in tables])

    @property
    def seconds_per_gate(self) -> float:
        """Estimate what each CZ of a dense circuit adds to a training step."""
        return 3e-6 + 1e-10 * self.starts.nbytes

    def environments(self, both: np.ndarray) -> Inexact[np.ndarray, "pool 4 4"]:
        """Return E for each gate of the pool. A generator G changes the cost by 2 Re Tr(G E)."""
        return environments(self.groups, self.spans, both)

    @cached_property
    def _directions(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each kind, its places in the pool, and each angle's generator in each frame."""
        places: dict[tuple[str, int], list[int]] = {}
        for i, gate in enumerate(self.pool):
            places.setdefault((gate.kind, len(gate.wires)), []).append(i)
        found = []
        for members in places.values():
            frames = self.frames(members[0])
            program = Program(self, np.full(len(frames), members[0]))
            units = np.eye(16, dtype=self.starts.dtype).reshape(16, 1, 4, 4)
            rotations, _ = program.matrices(frames)
            slopes = [program.slopes(rotations, unit.repeat(len(frames), 0)) for unit in units]
            found.append((np.array(members), np.array(slopes).transpose(1, 2, 0)))
        return found

    def frames(self, gate: int) -> Float[np.ndarray, "frame angle"]:
        """Return some angles at which a gate of the pool is the identity."""
        frames = self.kinds[gate].frames
        return np.pad(frames, [(0, 0), (0, self.rates.shape[1] - frames.shape[1])])

    def steepest_frames(self, environments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the squared gradient of each gate in its best frame, and that frame's number."""
        squares, frames = np.empty(len(self.pool)), np.empty(len(self.pool), int)
        for members, directions in self._directions:
            slopes = np.real(directions @ environments[members].reshape(-1, 16).T)
            each = (slopes**2).sum(1)
            squares[members], frames[members] = each.max(0), each.argmax(0)
        return squares, frames


def _spans(sizes: Sequence[int] | np.ndarray) -> np.ndarray:
    ends = np.cumsum(sizes, dtype=int)
    return np.stack([ends - np.array(sizes, int), ends], 1)


class Program:
    """A sequence of a pool's gates, to be run at many angles.

    A gate is itself a circuit of rotations on four amplitudes, so the same sweeps multiply it out.
    """

    def __init__(self, simulator: Simulator, gates: np.ndarray) -> None:
        self.simulator, self.spans = simulator, simulator.spans[gates]
        self.is_used = simulator.rates[gates] > 0
        self._rates = simulator.rates[gates][self.is_used]
        self._generators = simulator.generators[gates][self.is_used]
        powers = [np.linalg.matrix_power(self._generators, n) for n in range(3)]
        self._powers = np.stack(powers, 1).reshape(-1, 3, 16).view(float)
        self._rows = np.arange(4 * len(gates)).reshape(-1, 4)
        self._owners = _spans(np.ones(len(gates), int)).repeat(self.is_used.sum(1), 0)
        self._identities = np.tile(np.eye(4, dtype=simulator.starts.dtype), (len(gates), 1))

    def matrices(self, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the matrix of each rotation, and of each gate."""
        phases = (angles[self.is_used] * self._rates)[:, None]
        weights = np.stack([np.ones_like(phases), np.sin(phases), 1 - np.cos(phases)], -1)
        rotations = (weights @ self._powers).view(self._generators.dtype).reshape(-1, 4, 4)
        matrices = self._identities.copy()
        apply_gates(self._rows, self._owners, rotations, matrices)
        return rotations, matrices.reshape(-1, 4, 4)

    def slopes(self, rotations: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Return half the cost's slope in each angle, as a real part, from gates' environments."""
        both = np.hstack([after.reshape(-1, 4), self._identities])
        inner = undo_gates(self._rows, self._owners, rotations, both)
        slopes = np.zeros(self.is_used.shape, both.dtype)
        slopes[self.is_used] = self._rates * np.einsum("nij,nji->n", self._generators, inner)
        return slopes

    def run(self, matrices: np.ndarray) -> np.ndarray:
        """Return the vectors that the gates make of the starts."""
        vectors = padded(self.simulator.starts)
        apply_gates(self.simulator.groups, self.spans, matrices, vectors)
        return vectors[:, : self.simulator.starts.shape[1]]

    def undo(self, matrices: np.ndarray, both: np.ndarray, part: slice = slice(None)) -> np.ndarray:
        """Undo some gates on the states and duals, in place, and return their environments."""
        return undo_gates(self.simulator.groups, self.spans[part], matrices[part], both)

    def differentiate(self, angles: np.ndarray, cost: Cost) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the cost, its gradient in the angles that are used, and the vectors."""
        rotations, matrices = self.matrices(angles)
        vectors = self.run(matrices)
        value, duals = cost(vectors)
        after = self.undo(matrices, paired(vectors, duals))
        return value, 2 * np.real(self.slopes(rotations, after))[self.is_used], vectors
