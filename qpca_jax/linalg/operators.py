"""Positive semidefinite operators, held as a matrix or as the rows that they are made of."""

from collections.abc import Iterator
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jaxtyping import Array, Float, Inexact, Num

from ..runtime.arrays import (
    AnyArray,
    dagger,
    inexact,
    matmul,
    namespace,
    pad_to,
    spans,
    squared_norms,
)
from ..runtime.sharding import mesh_of
from .products import inner_products, orthonormal_combinations, sum_of_outer_products

Eigenpairs = tuple[Float[AnyArray, " k"], Inexact[AnyArray, "k d"]]
# Rows are converted to double precision in blocks that stay in the cache for their product.
_BLOCK_ENTRIES = 2**20


def _largest(matrix: Inexact[AnyArray, "d d"], k: int) -> Eigenpairs:
    """Return the k largest eigenvalues of a Hermitian matrix, and their vectors as rows."""
    size = len(matrix)
    if namespace(matrix) is not np:
        values, vectors = jnp.linalg.eigh(matrix)
    elif 4 * k > size:
        values, vectors = scipy.linalg.eigh(matrix, driver="evd", check_finite=False)
    else:
        subset = (size - k, size - 1)
        values, vectors = scipy.linalg.eigh(matrix, subset_by_index=subset, check_finite=False)
        if len(values) < k:  # LAPACK's bisection can lose eigenvalues in a large cluster.
            values, vectors = scipy.linalg.eigh(matrix, driver="evd", check_finite=False)
    return values[::-1][:k], vectors.T[::-1][:k]


class Dense(eqx.Module):
    """An operator given by its matrix."""

    entries: Inexact[AnyArray, "d d"]
    origin: ClassVar[None] = None

    @classmethod
    def average(cls, matrices: AnyArray, weights: AnyArray) -> Dense:
        """Return the weighted sum of a stack of density matrices."""
        rho = matmul(weights, matrices.reshape(len(matrices), -1)).reshape(matrices.shape[1:])
        return cls((rho + dagger(rho)) / 2)

    @property
    def width(self) -> int:
        return len(self.entries)

    @property
    def max_rank(self) -> int:
        return self.width

    def matrix(self) -> AnyArray:
        return inexact(self.entries)

    def mean(self) -> AnyArray:
        return namespace(self.entries).zeros(self.width, self.entries.dtype)

    def centered(self) -> Dense:
        return self

    def apply(self, vectors: AnyArray) -> AnyArray:
        """Apply the operator to each row of `vectors`."""
        return matmul(vectors, self.entries.T)

    def largest(self, k: int) -> Eigenpairs:
        return _largest(self.matrix(), k)


class Mixture(eqx.Module):
    """The sum of weights[i] |v_i><v_i|, where v_i = scales[i] rows[i] - origin.

    The origin is None or the mean. The scales let small integers, such as pixels, stay small.
    """

    rows: Num[AnyArray, "n d"]
    weights: Float[AnyArray, " n"]
    scales: Float[AnyArray, " n"] | None = None
    origin: Inexact[AnyArray, " d"] | None = None

    @property
    def width(self) -> int:
        return self.rows.shape[1]

    @property
    def max_rank(self) -> int:
        return min(self.rows.shape)

    def vectors(self) -> Inexact[AnyArray, "n d"]:
        """Return every v_i."""
        rows = inexact(self.rows)
        rows = rows if self.scales is None else rows * self.scales[:, None]
        return rows if self.origin is None else rows - self.origin

    def _blocks(self) -> Iterator[np.ndarray]:
        """Yield the rows sqrt(weights[i]) v_i of NumPy fields, through one reused buffer."""
        roots = np.sqrt(inexact(self.weights))[:, None]
        factors = roots if self.scales is None else roots * self.scales[:, None]
        size = min(len(roots), max(256, _BLOCK_ENTRIES // self.width))
        buffer = np.empty((size, self.width), np.promote_types(self.rows.dtype, float))
        for span in spans(len(roots), size):
            block = buffer[: span.stop - span.start]
            np.multiply(self.rows[span], factors[span], out=block)
            if self.origin is not None:
                block -= roots[span] * self.origin
            yield block

    def _is_small(self, mean: AnyArray) -> bool:
        """Tell whether subtracting |mu><mu| afterwards, to save a pass, loses at most a digit."""
        trace = 1 if self.scales is not None else (self.weights * squared_norms(self.rows)).sum()
        return bool(squared_norms(mean) <= 0.9 * trace)

    def matrix(self) -> AnyArray:
        if namespace(self) is np:
            is_plain = self.scales is None and self.origin is None and np.ptp(self.weights) == 0
            if is_plain and self.rows.dtype in (float, complex):
                return sum_of_outer_products([np.asarray(self.rows)]) * self.weights[0]
            if self.origin is None or not self._is_small(self.origin):
                return sum_of_outer_products(self._blocks())
            moment = Mixture(self.rows, self.weights, self.scales).matrix()
            return moment - np.outer(self.origin, self.origin.conj())
        vectors = self.vectors()
        product = matmul(vectors.T * self.weights, vectors.conj())
        return (product + product.T.conj()) / 2

    def mean(self) -> AnyArray:
        """Return the weighted mean of the rows, scaled but not shifted."""
        weights = inexact(self.weights if self.scales is None else self.weights * self.scales)
        if namespace(self) is np:
            return np.einsum("i,ij->j", weights, self.rows)  # It converts rows piece by piece.
        return matmul(weights, inexact(self.rows))

    def centered(self) -> Mixture:
        return Mixture(self.rows, self.weights, self.scales, self.mean())

    def apply(self, vectors: AnyArray) -> AnyArray:
        """Apply the operator to each row of `vectors`."""
        own = self.vectors()
        return matmul(matmul(vectors, own.conj().T) * self.weights, own)

    def largest(self, k: int) -> Eigenpairs:
        """Return the k largest eigenpairs, from the smaller of the two Gram matrices."""
        n = len(self.rows)
        if n >= self.width or (mesh_of(self) is not None and 2 * n >= self.width):
            return _largest(self.matrix(), k)
        vectors, roots = self.vectors(), inexact(self.weights) ** 0.5
        values, mixing = _largest(inner_products(vectors) * roots * roots[:, None], min(k, n))
        return pad_to(values, k), orthonormal_combinations(pad_to(mixing * roots, k, n), vectors)


PsdOperator = Dense | Mixture


@jax.jit
def pivoted_cholesky(matrix: Array) -> tuple[Array, Array]:
    """Return unit rows and weights whose mixture is the matrix. Weights past the rank are zero."""
    rounding = 4 * jnp.finfo(matrix.dtype).eps * matrix.diagonal().real.max()

    def eliminate(rest: Array) -> tuple[Array, tuple[Array, Array]]:
        column, pivot = rest[:, rest.diagonal().real.argmax()], rest.diagonal().real.max()
        size = (column * column.conj()).real.sum()
        return rest - jnp.outer(column, column.conj()) / pivot, (column / size**0.5, size / pivot)

    def skip(rest: Array) -> tuple[Array, tuple[Array, Array]]:
        return rest, (jnp.zeros_like(rest[0]).at[0].set(1), 0 * rounding)

    def step(rest: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        return jax.lax.cond(rest.diagonal().real.max() > rounding, eliminate, skip, rest)

    return jax.lax.scan(step, matrix, length=len(matrix))[1]


def export_operator(operator: PsdOperator) -> dict[str, np.ndarray]:
    """Return an operator's arrays by name."""
    return {name: np.asarray(array) for name, array in vars(operator).items() if array is not None}


def restore_operator(arrays: dict[str, np.ndarray]) -> PsdOperator:
    """Undo `export_operator`."""
    return (Dense if "entries" in arrays else Mixture)(**arrays)
