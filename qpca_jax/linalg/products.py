"""Hermitian matrix products. NumPy input goes to BLAS, which computes only one triangle."""

from collections.abc import Iterable

import jax.numpy as jnp
import numpy as np
import scipy.linalg
from scipy.linalg import blas

from ..runtime.arrays import Tensor, dagger, matmul, namespace


def mirror_lower(matrix: Tensor) -> Tensor:
    """Return the Hermitian matrix that has this lower triangle."""
    xp = namespace(matrix)
    return xp.where(xp.tri(len(matrix), dtype=bool), matrix, dagger(matrix))


def _rank_k_update(matrix: np.ndarray) -> Tensor:
    return blas.zherk if matrix.dtype.kind == "c" else blas.dsyrk


def inner_products(rows: Tensor) -> Tensor:
    """Return G with G[l, m] = <row l|row m>."""
    if namespace(rows) is not np:
        return matmul(rows.conj(), rows.T)
    return mirror_lower(_rank_k_update(rows)(1.0, rows.T, trans=2, lower=1))


def orthonormal_combinations(weights: Tensor, rows: Tensor) -> Tensor:
    """Orthonormalize the rows of `weights @ rows` in order. Zero rows get unused directions."""
    if namespace(weights, rows) is not np:
        return jnp.linalg.qr(matmul(weights, rows).T)[0].T
    # NumPy and SciPy each have a BLAS, and alternating between them makes their threads compete.
    columns = blas.get_blas_funcs("gemm", (rows, weights))(1.0, rows.T, weights.T)
    return scipy.linalg.qr(columns, mode="economic", check_finite=False)[0].T


def sum_of_outer_products(blocks: Iterable[np.ndarray]) -> np.ndarray:
    """Return the sum of |row><row| over blocks of double-precision rows."""
    total = None
    for block in blocks:
        update = _rank_k_update(block)
        total = update(1.0, block.T, beta=1.0, c=total, lower=1, overwrite_c=1)
    return mirror_lower(total)
