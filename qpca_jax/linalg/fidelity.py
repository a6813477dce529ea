"""Fidelities Tr(rho_l rho_m) between two stacks of state vectors or of density matrices."""

import jax
import jax.numpy as jnp
import numpy as np

from ..runtime.arrays import Tensor, matmul, spans
from .products import blas_routines, mirror_lower

# A tile of complex overlaps stays in the cache while it is squared and stored.
_TILE = 256


def fill_fidelities(out: np.ndarray, left: np.ndarray, right: np.ndarray | None = None) -> None:
    """Write the fidelities of double-precision states to `out`, with BLAS.

    Without `right`, only half of the products are computed and the result is exactly symmetric.
    """
    is_mixed, is_square = left.ndim == 3, right is None
    left, right = (_as_vectors(x) for x in (left, left if right is None else right))
    is_complex = left.dtype.kind == "c"
    general, hermitian = blas_routines(left)
    # Long vectors make the product the whole cost, and BLAS prefers it in large pieces.
    tile = _TILE if left.shape[1] <= _TILE else 2 * _TILE
    for rows in spans(len(left), tile):
        for columns in spans(rows.stop if is_square else len(right), tile):
            on_diagonal = is_square and rows == columns
            if on_diagonal:
                block = hermitian(1.0, left[rows].T, trans=2).T
            else:
                block = general(1.0, right[columns].T, left[rows].T, trans_a=2).T
            if not is_mixed:
                squares = np.square(block.view(float), out=block.view(float))
                block = squares[:, ::2] + squares[:, 1::2] if is_complex else squares
            out[rows, columns] = mirror_lower(block) if on_diagonal else block
            if is_square and not on_diagonal:
                out[columns, rows] = block.T


def _as_vectors(states: np.ndarray) -> np.ndarray:
    """Flatten density matrices to real vectors, whose dot products are the fidelities."""
    return states.reshape(len(states), -1).view(float) if states.ndim == 3 else states


def _overlaps(left: Tensor, right: Tensor) -> list[Tensor]:
    """Return the real and imaginary parts of <right|left>, from real matrix products."""
    if not jnp.iscomplexobj(left):
        return [matmul(left, right.T)]
    flat = jnp.concatenate([left.real, left.imag], axis=1)
    pairs = ([right.real, right.imag], [-right.imag, right.real])
    return [matmul(flat, jnp.concatenate(pair, axis=1).T) for pair in pairs]


def _symmetric(matrix: Tensor) -> Tensor:
    return (matrix + matrix.T) / 2


@jax.custom_jvp
def _square(states: Tensor) -> Tensor:
    return _symmetric(sum(part**2 for part in _overlaps(states, states)))


@_square.defjvp
def _square_jvp(primals: tuple[Tensor], tangents: tuple[Tensor]) -> tuple[Tensor, Tensor]:
    """Vary one side only and add the transpose, which halves the products in reverse mode."""
    (states,), (change,) = primals, tangents
    parts = _overlaps(states, states)
    half = sum(a * b for a, b in zip(parts, _overlaps(change, states), strict=True))
    return _symmetric(sum(part**2 for part in parts)), 4 * _symmetric(half)


@jax.jit
def fidelities(left: Tensor, right: Tensor | None = None) -> Tensor:
    """Return the fidelities in pure JAX. Without `right` the result is exactly symmetric."""
    if left.ndim == 3:
        flat = [x.reshape(len(x), -1) for x in (left, left if right is None else right)]
        traces = _overlaps(*flat)[0]
        return _symmetric(traces) if right is None else traces
    return _square(left) if right is None else sum(part**2 for part in _overlaps(left, right))
