"""A fused circuit, and the arithmetic from its angles to the matrices and phases of its steps.

The arithmetic is batched over all steps, so it is a few array operations at any depth, and it
runs on NumPy and JAX arrays alike.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, lru_cache, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..runtime.arrays import Tensor, float_dtype, matmul, namespace, take
from .fusion import Step, fuse
from .gates import IDENTITY, ROW_ANGLES, SHARED_ANGLES, Bank, Banks, Circuit, Gate
from .phases import PhaseBasis, monomials

_NO_GATE = Gate(IDENTITY, (), None)


class _Table:
    """A nested list of typed gates as arrays, ready to be evaluated at their angles."""

    def __init__(self, gates: Sequence[Sequence[Gate]]) -> None:
        length = max(1, *map(len, gates))
        flat = [gate for row in gates for gate in [*row, *[_NO_GATE] * (length - len(row))]]
        shape = (len(gates), length)
        types: list[Any] = [gate.type for gate in flat]
        terms: Tensor = np.stack([kind.table for kind in types])
        terms = terms if terms.imag.any() else terms.real
        self.terms = terms.reshape(*shape, *terms.shape[1:], 1)
        self.frequencies = np.reshape([kind.frequency for kind in types], shape)
        self.positions = np.reshape([g.slot.position if g.slot else 0 for g in flat], shape)

    def matrices(self, angles: Tensor, terms: Tensor = None) -> Tensor:
        """Return each gate's matrix, with axes (list, gate, out, in, row).

        With the rows last, the innermost loop is long enough to vectorize.
        """
        terms = self.terms if terms is None else terms
        constant, cosine, sine = (terms[:, :, i] for i in range(3))
        if not self.frequencies.any():
            return namespace(terms).broadcast_to(constant, (*constant.shape[:-1], len(angles)))
        xp = namespace(angles)
        turn = xp.moveaxis(take(angles, self.positions) * self.frequencies, 0, -1)[:, :, None, None]
        return constant + cosine * xp.cos(turn) + sine * xp.sin(turn)


def _rows_first(array: Tensor) -> Tensor:
    return namespace(array).moveaxis(array, -1, 0)


def times(left: Tensor, right: Tensor) -> Tensor:
    """Multiply 2 x 2 matrices with axes (..., out, in, row), where matmul is mostly overhead."""
    return left[..., :1, :] * right[..., :1, :, :] + left[..., 1:, :] * right[..., 1:, :, :]


def _chain_product(matrices: Tensor) -> Tensor:
    """Multiply out each list of a table's matrices, and put the rows first."""
    in_order = matrices.swapaxes(0, 1)
    if isinstance(in_order, np.ndarray) or len(in_order) <= 2:
        return _rows_first(reduce(lambda earlier, later: times(later, earlier), in_order))
    # A loop compiles much sooner than the unrolled products and their transposes.
    identity = jnp.broadcast_to(jnp.eye(2, dtype=in_order.dtype)[..., None], in_order.shape[1:])
    scanned = jax.lax.scan(lambda earlier, later: (times(later, earlier), None), identity, in_order)
    return _rows_first(scanned[0])


class _Chains:
    """The 2 x 2 matrices of all local steps.

    The shared gates between two data-dependent rotations are multiplied once, not once per row.
    """

    def __init__(self, shared: list[list[Gate]], per_row: list[list[Gate]]) -> None:
        runs = [*shared, []]
        blank = len(shared)
        rotations, first, after = [], [], []
        for chain in per_row:
            places = [i for i, gate in enumerate(chain) if gate.per_row]
            rotations.append([chain[i] for i in places])
            first.append(len(runs))
            after.append(range(len(runs) + 1, len(runs) + 1 + len(places)))
            bounds = zip([-1, *places], [*places, len(chain)], strict=True)
            runs += [chain[start + 1 : stop] for start, stop in bounds]
        self._n_shared = len(shared)
        self._runs = _Table(runs)
        self._rotations = _Table(rotations) if per_row else None
        if self._rotations:
            self._before = np.full(self._rotations.positions.shape, blank)
            self._after = self._before.copy()
            self._before[:, 0] = first
            for row, indices in zip(self._after, after, strict=True):
                row[: len(indices)] = indices

    def evaluate(self, operands: Banks) -> Banks:
        runs = _chain_product(self._runs.matrices(operands[SHARED_ANGLES]))
        banks = {Bank("local", 1, False): runs[:, : self._n_shared]} if self._n_shared else {}
        if self._rotations:
            before, after = (
                take(runs, indices)[0, :, :, None, :, :, None]
                for indices in (self._before, self._after)
            )
            terms = times(after, times(self._rotations.terms, before))
            matrices = self._rotations.matrices(operands[ROW_ANGLES], terms)
            banks[Bank("local", 1, True)] = _chain_product(matrices)
        return banks


class _Phases:
    """The coefficients of the monomials in some phase steps, which are linear in the angles."""

    def __init__(self, steps: list[Step], bases: dict[bool, PhaseBasis]) -> None:
        basis = bases[steps[0].per_row]
        column = {mask: i for i, mask in enumerate(basis.masks.tolist())}
        width = max(len(step.gates) for step in steps)
        self._fixed = np.zeros((1, len(steps), len(column)))
        self._linear: dict[Bank, Any] = defaultdict(
            lambda: (np.zeros((len(steps), width), int), np.zeros((len(steps), width, len(column))))
        )
        for s, step in enumerate(steps):
            for g, gate in enumerate(step.gates):
                target = self._fixed[0, s]
                if gate.slot:
                    positions, weights = self._linear[gate.slot.bank]
                    positions[s, g], target = gate.slot.position, weights[s, g]
                for mask, weight in monomials(gate, basis.n_wires).items():
                    if weight:
                        target[column[mask]] += weight

    def evaluate(self, operands: Banks) -> Tensor:
        parts = (
            matmul(take(operands[bank], positions).swapaxes(0, 1), weights).swapaxes(0, 1)
            for bank, (positions, weights) in self._linear.items()
        )
        return sum(parts, self._fixed)


class _Dense:
    """The matrices of dense steps of one width: first the typed gates, then the given ones."""

    def __init__(self, steps: list[Step]) -> None:
        gates = [step.gates[0] for step in steps]
        typed = [[gate] for gate in gates if gate.type]
        self._table = _Table(typed) if typed else None
        self._angles = ROW_ANGLES if steps[0].per_row else SHARED_ANGLES
        self._given = [gate.slot for gate in gates if gate.slot and not gate.type]

    def evaluate(self, operands: Banks) -> Tensor:
        angles = operands[self._angles]
        parts = [_rows_first(self._table.matrices(angles)[:, 0])] if self._table else []
        if self._given:
            positions = np.array([slot.position for slot in self._given])
            parts.append(take(operands[self._given[0].bank], positions))
        return namespace(parts).concatenate(parts, axis=1)


def _kron_halves(matrices: Tensor) -> list[Tensor]:
    """Return the Kronecker products of the two halves of the third axis from the end."""
    *batch, count, height, width = matrices.shape
    if count == 1:
        return [matrices[..., 0, :, :]]
    odd = count % 2
    halves = kron(matrices[..., odd:, :, :].reshape(*batch, 2, count // 2, height, width))
    left, right = halves[..., 0, :, :], halves[..., 1, :, :]
    return [_kron_pair(matrices[..., 0, :, :], left) if odd else left, right]


def _kron_pair(left: Tensor, right: Tensor) -> Tensor:
    product = left[..., :, None, :, None] * right[..., None, :, None, :]
    return product.reshape(*left.shape[:-2], left.shape[-2] * right.shape[-2], -1)


def kron(matrices: Tensor) -> Tensor:
    """Return the Kronecker product over the third axis from the end, in few array operations."""
    return reduce(_kron_pair, _kron_halves(matrices))


@cache
def partial_traces(n_wires: int) -> np.ndarray:
    """Return the matrix that takes a flat operator on n wires to its n one-wire reductions."""
    units = np.eye(4).reshape(4, 2, 2)
    columns = [
        np.kron(np.kron(np.eye(2**i), unit), np.eye(2 ** (n_wires - 1 - i))).ravel()
        for i in range(n_wires)
        for unit in units
    ]
    return np.array(columns).T


class Program:
    """What both engines run: a start state, then `steps` with their `coefficients`."""

    def __init__(self, circuit: Circuit, rows_as_phases: bool) -> None:
        self.circuit, self.n_wires = circuit, circuit.n_wires
        self.prepared = [gate for gate in circuit.gates if gate.prepares]
        self.start, *self.steps = fuse(circuit, rows_as_phases)

        by_bank: dict[Bank, list[Step]] = defaultdict(list)
        for step in [self.start, *self.steps]:
            if step.kind != "permutation" and (step.gates or step.chains):
                width = len(step.wires) if step.kind == "dense" else 1
                by_bank[Bank(step.kind, width, step.per_row)].append(step)
        self.places: dict[Step, tuple[Bank, slice]] = {}
        for bank, steps in by_bank.items():
            steps.sort(key=lambda step: step.kind == "dense" and step.gates[0].type is None)
            stop = 0
            for step in steps:
                start, stop = stop, stop + (len(step.chains) or 1)
                self.places[step] = bank, slice(start, stop)

        self._chains = _Chains(
            *(
                [s.chains[wire] for s in by_bank[Bank("local", 1, per_row)] for wire in s.wires]
                for per_row in (False, True)
            )
        )
        # Keyed by `per_row`, so that no row pays for the sines of a monomial that all share.
        self.phase_bases = {
            bank.per_row: PhaseBasis([gate for s in steps for gate in s.gates], self.n_wires)
            for bank, steps in by_bank.items()
            if bank.kind == "phase"
        }
        self._others = {
            bank: _Dense(steps) if bank.kind == "dense" else _Phases(steps, self.phase_bases)
            for bank, steps in by_bank.items()
            if bank.kind != "local"
        }

    def coefficients(self, operands: Banks) -> Banks:
        """Return the numbers that the steps apply; `places` says which belong to each."""
        others = {bank: recipe.evaluate(operands) for bank, recipe in self._others.items()}
        given = {gate.bank: operands[gate.bank] for gate in self.prepared}
        return self._chains.evaluate(operands) | others | given

    def select(self, step: Step, coefficients: Banks) -> Tensor:
        """Return a step's coefficients, with axes (row, matrix or phase vector, ...)."""
        bank, positions = self.places[step]
        return coefficients[bank][:, positions]

    def start_factors(self, coefficients: Banks) -> list[Tensor]:
        """Return one or two states whose product is the state before `steps`.

        A factor has one row if the data plays no part in it.
        """
        factors = [coefficients[g.slot.bank][:, g.slot.position] for g in self.prepared if g.slot]
        if self.start.chains:
            columns = self.select(self.start, coefficients)[..., :1]
            factors += [half[..., 0] for half in _kron_halves(columns)]
        order = [wire for gate in self.prepared for wire in gate.wires] + list(self.start.wires)
        if len(factors) <= 2 and order == sorted(order):
            return factors
        return [reorder(reduce(_outer, factors), np.argsort(order).tolist())]

    def start_state(self, coefficients: Banks) -> Tensor:
        """Return the state before `steps`."""
        return reduce(_outer, self.start_factors(coefficients))


def _outer(left: Tensor, right: Tensor) -> Tensor:
    product = matmul(left[:, :, None], right[:, None, :])
    return product.reshape(len(product), -1)


def reorder(states: Tensor, order: Sequence[int]) -> Tensor:
    """Rearrange the wires of states (n, 2**w), so that wire `order[i]` comes i-th."""
    if list(order) == sorted(order):
        return states
    split = states.reshape(len(states), *[2] * len(order))
    return split.transpose(0, *(wire + 1 for wire in order)).reshape(states.shape)


def compile_program(circuit: Circuit, on_lightning: bool) -> Program:
    """Return the one `Program` for this structure, whose identity then keys JAX's caches."""
    return _program(circuit, on_lightning, float_dtype())


@lru_cache(maxsize=64)
def _program(circuit: Circuit, on_lightning: bool, _precision: np.dtype) -> Program:
    # JAX remembers the dtype it gave a NumPy array, so each precision needs its own tables.
    has_real_gates = all(gate.type.is_real for gate in circuit.gates if gate.type)
    return Program(circuit, rows_as_phases=not (on_lightning or has_real_gates))
