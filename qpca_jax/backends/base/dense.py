"""Backends that hold every amplitude: their questions are answered factor by factor, in blocks."""

import math
import operator
from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import replace
from functools import partial, reduce
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Inexact

from ...linalg.fidelity import fidelities, fidelities_in_blas, fill_fidelities
from ...linalg.marginals import Group, flat_marginals, product_marginals
from ...linalg.operators import Dense, Mixture, PsdOperator
from ...linalg.products import mirror_lower
from ...runtime.arrays import AnyArray, abs2, float_dtype, is_traced, matmul, spans
from ...runtime.host import as_numpy_views, fill_on_host, on_one_cpu, to_jax, with_derivative_of
from ...runtime.memory import cache_memory, require_memory, total_memory
from ...runtime.sharding import mesh_of, n_shards
from .states import Preparations, PreparedStates

# The arrays that the JAX engine and its reverse sweep hold for each state.
_JAX_COPIES = 6
# Past this many rows, a larger second block no longer speeds up the product.
_STREAMED_ROWS = 256
# The bytes of states that a product reads, up to which XLA is faster than a call of BLAS.
_XLA_PRODUCT_BYTES = 2**20
# Up to this size of a state, the time goes to passes over the result, which XLA fuses.
_XLA_STATE_BYTES = 2**10
# The states held at once where only a few numbers of each are kept.
_BLOCK_BYTES = 2**28
_WIDE = 'A shallow circuit on many wires runs on qp.device("qpca.mps").'


class DenseStates(PreparedStates, Preparations):
    """States as arrays: a vector for a pure state, and a matrix for a mixed one."""

    has_amplitudes: ClassVar[bool] = True
    # The states of the factors for overlaps, once they are materialized.
    kept: list[np.ndarray] | None = eqx.field(default=None, kw_only=True)

    @property
    @abstractmethod
    def like(self) -> jax.ShapeDtypeStruct:
        """The shape and dtype of the states."""

    @property
    @abstractmethod
    def runs_on_host(self) -> bool:
        """Whether `fill` is the way to compute the states when no derivative is needed."""

    @abstractmethod
    def take(self, rows: Any) -> Self:
        """Return some of the rows, not yet computed."""

    @abstractmethod
    def fill(self, out: np.ndarray) -> None:
        """Write the states of NumPy fields to `out`."""

    @abstractmethod
    def evolve(self) -> jax.Array:
        """Return the states, in a way that JAX can transform."""

    @property
    def structure(self) -> Hashable:
        """A value that is equal for states whose `factors` correspond."""
        return None

    def factors(self, *, for_overlaps: bool) -> dict[tuple[int, ...], DenseStates]:
        """Return states on sets of wires whose product is these, or has the same overlaps."""
        return {tuple(range(self.n_wires)): self}

    def __len__(self) -> int:
        return self.like.shape[0]

    def __getitem__(self, rows: Any) -> Self:
        return replace(self.take(rows), kept=self.kept and [array[rows] for array in self.kept])

    @property
    def circuits(self) -> Self:
        return self

    @property
    def n_wires(self) -> int:
        return self.like.shape[1].bit_length() - 1

    @property
    def is_mixed(self) -> bool:
        return len(self.like.shape) == 3

    @property
    def is_compilable(self) -> bool:
        return True

    @property
    def state_bytes(self) -> int:
        return math.prod(self.like.shape[1:]) * np.promote_types(self.like.dtype, float).itemsize

    def filled(self) -> jax.Array:
        """Return the states from `fill`, in a host callback if they are traced."""
        return fill_on_host(lambda out, states: states.fill(out), self.like, self)

    def on_host(self) -> np.ndarray:
        """Return the states of NumPy fields in double precision."""
        out = np.empty(self.like.shape, np.promote_types(self.like.dtype, float))
        self.fill(out)
        return out

    def array(self, dtype: Any = None) -> jax.Array:
        """Return the states, after checking that they fit in memory."""
        like = self.like.update(dtype=dtype or self.like.dtype)
        shard = (-(-len(self) // n_shards(self)), *like.shape[1:])
        fix = "Use fewer rows or wires. kernel_matrix works in blocks and needs no such array."
        require_memory("The states", shard, like.dtype, f"{fix} {_WIDE}")
        if self.runs_on_host and not is_traced(self):
            return to_jax(fill_on_host(lambda out: self.fill(out), like))
        return self.evolve().astype(like.dtype)

    def amplitudes(self, dtype: Any = None) -> Inexact[jax.Array, "n d"]:
        if self.is_mixed:
            raise ValueError(
                "A circuit on default.mixed has density matrices, not state vectors. Use "
                "Ensemble.from_circuit or kernel_matrix, which accept them."
            )
        return self.array(dtype)

    def average(self, weights: AnyArray) -> PsdOperator:
        states = as_numpy_views(self.array())
        return Dense.average(states, weights) if self.is_mixed else Mixture(states, weights)

    def materialize(self) -> Self:
        factors = self._overlap_factors()
        size = len(self) * sum(factor.state_bytes for factor in factors)
        if is_traced(self) or size > cache_memory():
            return self
        return replace(self, kept=[np.asarray(factor.array()) for factor in factors])

    def _overlap_factors(self) -> list[DenseStates]:
        if self.kept:
            return [StoredStates(array) for array in self.kept]
        return list(self.factors(for_overlaps=True).values())

    def _paired(self, other: Any) -> list[tuple[DenseStates, DenseStates | None]]:
        if other is None:
            return [(factor, None) for factor in self._overlap_factors()]
        if self.structure != other.structure:
            return [(self, other)]
        return list(zip(self._overlap_factors(), other._overlap_factors(), strict=True))

    def fidelities(self, other: Any = None, *, max_memory: float | None = None) -> AnyArray:
        budget = total_memory() / 2 if max_memory is None else max_memory
        return reduce(operator.mul, (_fidelities(*pair, budget) for pair in self._paired(other)))

    def overlaps(self, other: Any = None) -> AnyArray:
        def product(left: DenseStates, right: DenseStates | None) -> AnyArray:
            kets = as_numpy_views(left.amplitudes())
            return matmul(
                kets.conj(), (kets if right is None else as_numpy_views(right.amplitudes())).T
            )

        return reduce(operator.mul, (product(*pair) for pair in self._paired(other)))

    def fidelity_pairs(self, pairs: np.ndarray) -> np.ndarray:
        found = np.ones(len(pairs))
        for factor in self._overlap_factors():
            for span in spans(len(pairs), max(1, _BLOCK_BYTES // (4 * factor.state_bytes))):
                used, places = np.unique(pairs[span], return_inverse=True)
                states = np.asarray(factor.take(used).array()).reshape(len(used), -1)
                products = np.vecdot(*states[places.reshape(-1, 2).T])
                found[span] *= products.real if self.is_mixed else abs2(products)
        return found

    def reduced_states(self, groups: np.ndarray) -> AnyArray:
        factors = self.factors(for_overlaps=False)
        marginals = {wires: partial(_marginals, factor) for wires, factor in factors.items()}
        return product_marginals(marginals, groups, len(self))


class StoredStates(DenseStates):
    """States that are computed already."""

    states: Any

    @property
    def like(self) -> jax.ShapeDtypeStruct:
        dtype = jax.dtypes.canonicalize_dtype(self.states.dtype)
        return jax.ShapeDtypeStruct(self.states.shape, dtype)

    @property
    def runs_on_host(self) -> bool:
        return on_one_cpu(self)

    def take(self, rows: Any) -> StoredStates:
        return StoredStates((jnp.asarray(self.states) if is_traced(rows) else self.states)[rows])

    def fill(self, out: np.ndarray) -> None:
        out[...] = self.states

    def on_host(self) -> np.ndarray:
        return self.states.astype(np.promote_types(self.states.dtype, float), copy=False)

    def evolve(self) -> jax.Array:
        return jnp.asarray(self.states)

    def operations(self, row: int) -> Any:
        raise TypeError("Only the states that these were kept from have circuits.")


def _blocks(n: int, size: int) -> np.ndarray:
    """Cut the row numbers into equal blocks for a compiled loop, with repeats to fill the last."""
    return np.resize(np.arange(n), (-(-n // size), min(size, n)))


def _marginals(states: DenseStates, groups: list[Group]) -> Inexact[AnyArray, "n entries"]:
    size = max(1, _BLOCK_BYTES // states.state_bytes)
    if len(states) <= size or mesh_of(states) is not None:
        return flat_marginals(as_numpy_views(states.array()), groups)
    if not is_traced(states):
        parts = [_marginals(states.take(span), groups) for span in spans(len(states), size)]
        return np.concatenate(parts)
    block = jax.checkpoint(lambda rows: flat_marginals(states.take(rows).evolve(), groups))
    found = jax.lax.map(block, _blocks(len(states), size))
    return found.reshape(-1, *found.shape[2:])[: len(states)]


def _fidelities(left: DenseStates, right: DenseStates | None, budget: float) -> AnyArray:
    """Return the fidelities of one factor, holding at most `budget` bytes of states."""
    operands = [left] if right is None else [left, right]
    n_states, size = sum(map(len, operands)), max(operand.state_bytes for operand in operands)
    dtype = np.promote_types(left.like.dtype, float)
    require_memory("Two states", (2, *left.like.shape[1:]), dtype, f"Use fewer wires. {_WIDE}")
    room = int(min(budget, total_memory()) // size)
    if room < min(2, n_states):
        raise ValueError(f"max_memory is {budget:,.0f} bytes, but two states take {2 * size:,}.")
    if room < n_states:
        # Leave a share for the simulator's own vectors and for the rest of the process.
        room -= room // 4
    in_jax = partial(_in_jax, room=room * n_shards(operands))
    if not all(operand.runs_on_host for operand in operands):
        return in_jax(*operands)
    shape = jax.ShapeDtypeStruct((len(left), len(operands[-1])), float_dtype())
    on_host = partial(fill_on_host, partial(_on_host, room=room), shape)
    return with_derivative_of(in_jax, on_host, *operands)


def _on_host(out: np.ndarray, *operands: DenseStates, room: int) -> None:
    """Go from angles to fidelities on the host, holding at most `room` states."""
    if sum(map(len, operands)) <= room:
        fill_fidelities(out, *(operand.on_host() for operand in operands))
        return
    # Hold as many rows as possible of the shorter set, and stream the others past them.
    is_square, short, long = len(operands) == 1, operands[0], operands[-1]
    if len(long) < len(short):
        out, short, long = out.T, long, short
    n_streamed = min(_STREAMED_ROWS, max(1, room // 8))
    for held in spans(len(short), room - n_streamed):
        states = short.take(held).on_host()
        if is_square:
            fill_fidelities(out[held, held], states)
        first = held.stop if is_square else 0
        for span in spans(len(long) - first, n_streamed):
            streamed = slice(first + span.start, first + span.stop)
            fill_fidelities(out[held, streamed], states, long.take(streamed).on_host())
            if is_square:
                out[streamed, held] = out[held, streamed].T
        del states


def _in_jax(*operands: DenseStates, room: int) -> Float[jax.Array, "n m"]:
    """Compute fidelities differentiably. Blocks are simulated again in reverse mode, not stored."""
    left, right = operands[0], operands[-1]
    size = right.state_bytes
    is_large = size > _XLA_STATE_BYTES and len(left) * len(right) * size > _XLA_PRODUCT_BYTES
    product = fidelities_in_blas if is_large and on_one_cpu(operands) else fidelities
    if sum(map(len, operands)) <= max(2, room // _JAX_COPIES):
        return product(*(operand.evolve() for operand in operands))
    down, across = (_blocks(len(s), max(1, room // (2 * _JAX_COPIES))) for s in (left, right))

    @jax.checkpoint
    def strip(rows: jax.Array) -> jax.Array:
        states = left.take(rows).evolve()
        block = jax.checkpoint(lambda columns: product(states, right.take(columns).evolve()))
        return jnp.hstack(jax.lax.map(block, across))

    matrix = jax.lax.map(strip, down).reshape(down.size, across.size)[: len(left), : len(right)]
    return jnp.asarray(mirror_lower(matrix)) if len(operands) == 1 else matrix
