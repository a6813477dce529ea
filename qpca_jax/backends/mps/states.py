"""The answers of rows that are held as matrix-product states."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Complex, Float, Inexact, Int

from ...circuits.gates import Circuit
from ...linalg.marginals import from_expectations
from ...linalg.operators import PsdOperator
from ...runtime.arrays import AnyArray, abs2, float_dtype, is_traced
from ...runtime.host import with_derivative_of
from ...runtime.memory import cache_memory, require_memory, total_memory
from ..base.states import PreparedStates
from ..statevector.states import FusedStates
from .derivatives import Question, answer
from .kernel import Packed
from .layout import layout, site_order, without_shared_tail
from .observables import expectation_cotangents, fill_expectations
from .overlaps import fill_overlaps, ket_cotangents, pair_overlaps
from .simulation import Simulation
from .truncation import Truncation, TruncationReport

# Up to this many wires a state vector is no larger than the tensors can be. It then gives PCA its
# amplitudes, and derivatives of any order.
NARROW_WIRES = 16


@dataclass(frozen=True, eq=False)
class _Kept:
    """The states of the circuit without its shared tail, and their errors."""

    states: Packed
    angles: Float[np.ndarray, " n"]


class MatrixProductStates(PreparedStates):
    """Rows whose states are chains of tensors, one for each wire.

    `dense` holds the gates. `is_traceable` says that JAX found them, and could for other rows.
    """

    dense: FusedStates
    truncation: Truncation = eqx.field(static=True)
    is_traceable: bool = eqx.field(static=True, default=True)
    kept: _Kept | None = eqx.field(static=True, default=None)

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, rows: Any) -> MatrixProductStates:
        kept = None if is_traced(rows) else self.kept
        kept = kept and _Kept(kept.states[rows], kept.angles[rows])
        return replace(self, dense=self.dense.take(rows), kept=kept)

    @property
    def circuits(self) -> FusedStates:
        return self.dense

    @property
    def is_mixed(self) -> bool:
        return False

    @property
    def is_compilable(self) -> bool:
        return self.is_traceable

    @property
    def has_amplitudes(self) -> bool:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.n_wires <= NARROW_WIRES

    def _simulation(self, circuit: Circuit, sites: tuple[int, ...], **options: Any) -> Simulation:
        options = {"truncation": self.truncation, "tracker": self.dense.tracker} | options
        return Simulation(layout(circuit, sites), self.dense.parameters, **options)

    def _for_overlaps(self, **options: Any) -> Simulation:
        circuit = without_shared_tail(self.dense.circuit)
        known = {"kept": self.kept.states, "kept_angles": self.kept.angles} if self.kept else {}
        return self._simulation(circuit, site_order(circuit), **options, **known)

    def _shares_tail(self, other: MatrixProductStates) -> bool:
        """Tell whether the gates that do not depend on the row are known to be the same."""
        ours, theirs = self.dense.parameters, other.dense.parameters
        pairs = ((ours[group], theirs[group]) for group in ours if not group.per_row)
        return self.dense.circuit == other.dense.circuit and all(
            a is b or (not is_traced(a, b) and np.array_equal(a, b)) for a, b in pairs
        )

    def _overlap_dtype(self, other: Any) -> np.dtype:
        return np.promote_types(*(s.dense.like.dtype for s in (self, other or self)))

    def _compared(self, other: Any, max_memory: float | None, *, squared: bool) -> AnyArray:
        operands = [self] if other is None else [self, other]
        counts = [len(self) / 2] if other is None else [len(other) / 2, len(self) / 2]
        options = [{"max_memory": max_memory, "n_partners": count} for count in counts]
        pairs = list(zip(operands, options, strict=True))
        if other is None or self._shares_tail(other):
            simulations = [operand._for_overlaps(**own) for operand, own in pairs]
        else:
            sites = site_order(self.dense.circuit)
            simulations = [
                operand._simulation(operand.dense.circuit, sites, **own) for operand, own in pairs
            ]

        def fill(out: np.ndarray, *both: Simulation) -> None:
            fill_overlaps(out, both[0], both[-1], squared=squared)

        def pull_back(
            cotangent: np.ndarray, operand: int, varied: Simulation, *both: Simulation
        ) -> Any:
            weights = [cotangent.conj(), cotangent.T]
            own = np.add(*weights) if len(both) == 1 else weights[operand]
            return ket_cotangents(both[-1 - operand], varied, own)

        dtype = float_dtype() if squared else self._overlap_dtype(other)
        like = jax.ShapeDtypeStruct((len(self), len(operands[-1])), dtype)
        require_memory("The overlaps", like.shape, like.dtype, "Use fewer rows.")
        return answer(Question(like, fill, pull_back), self.truncation, *simulations)

    def _differentiable(self, in_dense: Any, in_tensors: Any, *others: Any) -> AnyArray:
        """Answer from the tensors, with the derivatives of the state vectors if those are small."""
        if not self.has_amplitudes:
            return in_tensors(self, *others)

        def slow(*operands: Any) -> AnyArray:
            return in_dense(*(None if operand is None else operand.dense for operand in operands))

        return with_derivative_of(slow, in_tensors, self, *others)

    def overlaps(self, other: Any = None) -> Inexact[AnyArray, "n m"]:
        dtype = self._overlap_dtype(other)

        def in_dense(left: FusedStates, right: Any) -> AnyArray:
            return left.overlaps(right).astype(dtype)

        return self._differentiable(
            in_dense, lambda a, b: a._compared(b, None, squared=False), other
        )

    def fidelities(self, other: Any = None, *, max_memory: float | None = None) -> AnyArray:
        def in_tensors(left: MatrixProductStates, right: Any) -> AnyArray:
            if is_traced(left, right):  # The rules for derivatives are those of the overlaps.
                return abs2(left._compared(right, max_memory, squared=False))
            return left._compared(right, max_memory, squared=True)

        in_dense = partial(FusedStates.fidelities, max_memory=max_memory)
        return self._differentiable(in_dense, in_tensors, other)

    def fidelity_pairs(self, pairs: Int[np.ndarray, "p 2"]) -> Float[np.ndarray, " p"]:
        found, differs = np.ones(len(pairs)), pairs[:, 0] != pairs[:, 1]
        if differs.any():
            used, places = np.unique(pairs[differs], return_inverse=True)
            places = np.sort(places.reshape(-1, 2))[:, ::-1]
            order, simulation = places[:, 0].argsort(), self[used]._for_overlaps().on_host()
            overlaps = pair_overlaps(simulation, places[order])
            found[np.flatnonzero(differs)[order]] = np.minimum(abs2(overlaps), 1)
            self.truncation.warn(simulation.angles)
        return found

    def expectations(
        self, words: Int[np.ndarray, "p w"], tolerance: float | None = None
    ) -> Float[AnyArray, "n p"]:
        """Return the expectation values of Pauli words, which have a letter for each wire."""
        sites = site_order(self.dense.circuit)
        rows = np.ascontiguousarray(words[:, np.argsort(sites)], np.int8)
        _, first, places = np.unique(rows.view(f"V{len(sites)}")[:, 0], True, True)
        distinct = rows[first]
        question = Question(
            jax.ShapeDtypeStruct((len(self), len(distinct)), float_dtype()),
            lambda out, simulation: fill_expectations(out, simulation, distinct),
            lambda cotangent, _, varied, __: expectation_cotangents(varied, distinct, cotangent),
        )
        own = (
            self.truncation if tolerance is None else replace(self.truncation, tolerance=tolerance)
        )
        simulation = self._simulation(self.dense.circuit, sites, truncation=own, n_partners=10)
        return answer(question, self.truncation, simulation)[:, places]

    def pauli_table(
        self, groups: Int[np.ndarray, "g k"], letters: Sequence[int] = range(4)
    ) -> Float[AnyArray, "n g p"]:
        """Return the value of every word of these letters on each group of wires."""
        g, choices = len(groups), np.array(list(product(letters, repeat=groups.shape[1])))
        words = np.zeros((g, len(choices), self.n_wires), np.int8)
        np.put_along_axis(words, groups[:, None], choices, axis=2)
        # A projected kernel adds up the errors of all groups.
        found = self.expectations(
            words.reshape(-1, self.n_wires), self.truncation.tolerance / (2 * g**0.5)
        )
        return found.reshape(len(self), g, -1)

    def reduced_states(self, groups: Int[np.ndarray, "g k"]) -> Complex[AnyArray, "n g d d"]:
        def in_tensors(states: MatrixProductStates) -> AnyArray:
            return from_expectations(states.pauli_table(groups)[..., 1:])

        def in_dense(states: FusedStates) -> AnyArray:
            return states.reduced_states(groups).astype(float_dtype(True))

        return self._differentiable(in_dense, in_tensors)

    def amplitudes(self, dtype: Any = None) -> jax.Array:
        if self.dense.state_bytes > total_memory():
            raise self._refusal()
        return self.dense.amplitudes(dtype)

    def average(self, weights: AnyArray) -> PsdOperator | None:
        return self.dense.average(weights) if self.has_amplitudes else None

    def materialize(self) -> MatrixProductStates:
        if self.kept or is_traced(self):
            return self
        simulation, blocks, largest = self._for_overlaps().on_host(), [], 0
        for _, block in simulation.blocks():
            blocks.append(block.tensors)
            largest = max(largest, block.entries[0].nbytes)
            if len(self) * largest > cache_memory():
                return self
        return replace(self, kept=_Kept(Packed.of(*blocks), simulation.angles))

    def report(self) -> TruncationReport:
        """Simulate the rows as a large fidelity kernel would, and say what that took and lost."""
        simulation = self._for_overlaps().on_host()
        bonds, sizes = zip(*simulation.each_block(lambda _, c: (c.bond, c.nbytes)), strict=True)
        return TruncationReport(max(bonds), sum(sizes), simulation.angles)

    def _refusal(self) -> ValueError:
        return ValueError(
            f"A state of {self.n_wires} qubits has 2**{self.n_wires} amplitudes, too many to hold. "
            "Use what a matrix-product state gives without them: kernel_matrix, reduced_states, "
            "expectation values, or principal_components of Ensemble.from_circuit."
        )
