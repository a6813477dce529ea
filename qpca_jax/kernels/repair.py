"""Shot noise, and ways to make a noisy kernel matrix positive semidefinite again."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..linalg.eigen import eigenvalues
from ..linalg.psd import clip, correlation, dual_shift, nearest_psd, with_diagonal
from ..runtime.arrays import Tensor, float_dtype, inexact, namespace
from ..runtime.checks import (
    INPUT_TOLERANCE,
    as_array,
    as_count,
    as_key,
    require,
    require_choice,
    require_finite,
)
from ..runtime.host import call_on_host, to_jax, with_derivative_of


def as_square(name: str, value: Any) -> Tensor:
    """Convert to a real, square, non-empty matrix."""
    matrix = as_array(name, value)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.size == 0:
        raise ValueError(f"{name} must be a square matrix, but its shape is {matrix.shape}.")
    if jnp.iscomplexobj(matrix):
        raise ValueError(f"{name} must be real. For overlaps of states, pass abs({name}) ** 2.")
    return matrix


def as_symmetric(K: Any) -> Tensor:
    """Convert to a finite Gram matrix that is exactly symmetric."""
    matrix = inexact(require_finite("K", as_square("K", K)))
    message = (
        "K must be symmetric, but {row} differs from its column. If the two halves were measured "
        "separately, pass (K + K.T) / 2. A block of test rows against training rows is no Gram "
        "matrix: use it as it is."
    )
    matrix = require(matrix, abs(matrix - matrix.T) > INPUT_TOLERANCE * abs(matrix).max(), message)
    return (matrix + matrix.T) / 2


def shot_variance(frequencies: Tensor, shots: int | None) -> Tensor:
    """Return the binomial variance of measured entries, or zeros if they are exact."""
    return (frequencies * (1 - frequencies)).clip(0) * (1 / shots if shots else 0)


def add_shot_noise(K: Any, shots: int, *, key: Any) -> Float[Array, "n n"]:
    """Return an exact Gram matrix as a device would measure it, with `shots` for each entry.

    Each pair is drawn once from the binomial distribution, and the diagonal is kept.

    Examples:
        >>> noisy = qj.add_shot_noise([[1, 0.5], [0.5, 1]], 100, key=0)
        >>> bool(noisy[0, 1] == noisy[1, 0]), float(noisy[0, 0])
        (True, 1.0)
    """
    shots, matrix = as_count("shots", shots), as_symmetric(K)
    outside = abs(matrix - 0.5) > 0.5 + INPUT_TOLERANCE
    matrix = require(matrix, outside, "K must hold probabilities, but {row} leaves [0, 1].")

    def draw(exact: np.ndarray, seed: np.ndarray) -> np.ndarray:
        counts = np.random.default_rng(seed).binomial(shots, np.tril(exact, -1).clip(0, 1))
        return (counts + counts.T) / shots + np.diag(exact.diagonal())

    like = jax.ShapeDtypeStruct(matrix.shape, float_dtype())
    return to_jax(
        call_on_host(draw, like, without_gradient(matrix), jax.random.bits(as_key(key), (4,)))
    )


def without_gradient(array: Tensor) -> Tensor:
    """Stop derivatives, and leave NumPy arrays in double precision."""
    return jax.lax.stop_gradient(array) if isinstance(array, jax.Array) else array


def repair_psd(K: Any, method: str = "clip", *, keep_diagonal: bool = True) -> Float[Array, "n n"]:
    """Remove the negative eigenvalues of a Gram matrix.

    `"clip"` sets them to zero, `"flip"` changes their sign, and `"shift"` adds a multiple of the
    identity. Each raises the diagonal, which `keep_diagonal` scales back to what it was.

    Examples:
        >>> print(qj.repair_psd([[1, 1, 0], [1, 1, 1], [0, 1, 1]], "shift").round(3))
        [[1.    0.707 0.   ]
         [0.707 1.    0.707]
         [0.    0.707 1.   ]]
    """
    require_choice("method", method, ("clip", "flip", "shift"))
    matrix = as_symmetric(K)
    xp = namespace(matrix)
    if method == "shift":
        repaired = matrix - eigenvalues(matrix)[0].clip(max=0) * xp.eye(len(matrix))
    else:
        clipped = clip(matrix)
        repaired = clipped if method == "clip" else 2 * clipped - matrix
    if keep_diagonal:
        message = "K has a negative diagonal entry in {row}. Pass keep_diagonal=False."
        diagonal = require(matrix.diagonal(), matrix.diagonal() < 0, message)
        repaired = with_diagonal(repaired, diagonal)
    return to_jax(repaired)


def nearest_correlation(K: Any) -> Float[Array, "n n"]:
    """Return the positive semidefinite matrix with a unit diagonal that is nearest to `K`.

    This is Higham's problem, in the Frobenius norm. Newton's method on its dual takes about
    seven eigendecompositions.

    Examples:
        >>> print(qj.nearest_correlation([[1, 1, 0], [1, 1, 1], [0, 1, 1]]).round(4))
        [[1.     0.7607 0.1573]
         [0.7607 1.     0.7607]
         [0.1573 0.7607 1.    ]]
    """
    matrix = as_symmetric(K)
    message = "K has an entry above 1,000 in {row}, so it is no noisy correlation. Rescale it."
    matrix = require(matrix, abs(matrix) > 1000, message)
    ones, like = np.ones(len(matrix)), jax.ShapeDtypeStruct(matrix.shape, float_dtype())

    def on_host(solve: Any, like: Any, matrix: Tensor) -> Tensor:
        return call_on_host(lambda m: solve(m.astype(float), ones), like, without_gradient(matrix))

    def differentiable(matrix: Tensor) -> Tensor:
        return correlation(matrix, on_host(dual_shift, like.update(shape=ones.shape), matrix))

    return to_jax(with_derivative_of(differentiable, partial(on_host, nearest_psd, like), matrix))
