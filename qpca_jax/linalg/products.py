"""Hermitian matrix products. NumPy input goes to BLAS, which computes only one triangle."""

from collections.abc import Iterable

import numpy as np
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


def sum_of_outer_products(blocks: Iterable[np.ndarray]) -> np.ndarray:
    """Return the sum of |row><row| over blocks of double-precision rows."""
    total = None
    for block in blocks:
        update = _rank_k_update(block)
        total = update(1.0, block.T, beta=1.0, c=total, lower=1, overwrite_c=1)
    return mirror_lower(total)
