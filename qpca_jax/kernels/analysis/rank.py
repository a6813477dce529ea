"""The rank of a kernel matrix, which is the overlap that a linear completion needs."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from ...backends.base.noise import Noise
from ...linalg.eigen import eigenvalues
from ...runtime.arrays import AnyArray
from ...runtime.checks import as_array, as_count
from ...runtime.host import to_jax
from ..matrices import as_symmetric


def rank_bound(n_rows: int, n_qubits: int) -> int:
    """Return the largest rank that a fidelity kernel can have. Haar-random states reach it.

    Args:
        n_rows: the number of rows.
        n_qubits: the number of qubits that hold each state.

    Returns:
        The smaller of `n_rows` and `4**n_qubits`.

    Raises:
        ValueError: an argument is no positive integer.

    Examples:
        >>> qj.rank_bound(500, 3)
        64
    """
    return min(as_count("n_rows", n_rows), 4 ** as_count("n_qubits", n_qubits))


def rounding_floor(given: AnyArray, matrix: AnyArray, values: AnyArray) -> AnyArray:
    """Return the largest eigenvalue that rounding gives a matrix that was stored as `given`."""
    stored = np.finfo(given.dtype if jnp.issubdtype(given.dtype, jnp.floating) else matrix.dtype)
    # Errors in the entries add up at random, and those of the eigensolver scale with the norm.
    rounding = (
        8 * stored.eps * abs(matrix).max() + 2 * np.finfo(matrix.dtype).eps * abs(values).max()
    )
    return rounding * len(matrix) ** 0.5


def numerical_rank(K: Any, *, shots: int | None = None) -> Int[Array, ""]:
    """Count the eigenvalues of a Gram matrix that stand above its rounding and its shot noise.

    Args:
        K: a symmetric matrix.
        shots: the shots behind each entry of a measured fidelity kernel, or None if it is exact.

    Returns:
        The number of those eigenvalues.

    Raises:
        ValueError: `K` is not symmetric, or `shots` is no positive integer.

    Examples:
        >>> x = np.arange(10.0)
        >>> int(qj.numerical_rank(np.cos((x[:, None] - x) / 2) ** 2))
        3
    """
    given = as_array("K", K)
    matrix = as_symmetric(given)
    values = eigenvalues(matrix)
    floor = 0 if shots is None else Noise(as_count("shots", shots)).spectral_floor(matrix)
    return to_jax((values > rounding_floor(given, matrix, values) + floor).sum())
