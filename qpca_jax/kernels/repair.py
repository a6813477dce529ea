"""Shot noise, and ways to make a noisy kernel matrix positive semidefinite again."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
from jaxtyping import Array, Float

from ..runtime.arrays import Tensor, float_dtype, inexact, matmul, namespace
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


def _rebuild(values: Tensor, vectors: Tensor) -> Tensor:
    matrix = matmul(vectors * values, vectors.T)
    return (matrix + matrix.T) / 2


def _clip_slope(spectrum: tuple[Tensor, Tensor], change: Tensor) -> Tensor:
    """Differentiate `_clip` by divided differences, which stay finite when eigenvalues tie."""
    values, vectors = spectrum
    kept, size = jnp.maximum(values, 0), abs(values)
    total = size[:, None] + size
    slopes = (kept[:, None] + kept) / jnp.where(total > 0, total, 1)
    return matmul(matmul(vectors, slopes * matmul(matmul(vectors.T, change), vectors)), vectors.T)


def _clip(matrix: Tensor) -> Tensor:
    values, vectors = namespace(matrix).linalg.eigh(matrix)
    return _rebuild(values.clip(0), vectors)


_traced_clip = jax.custom_jvp(_clip)
_traced_clip.defjvps(lambda change, _, matrix: _clip_slope(jnp.linalg.eigh(matrix), change))


def _with_diagonal(matrix: Tensor, diagonal: Tensor) -> Tensor:
    """Scale rows and columns to reach a diagonal. That keeps a matrix positive semidefinite."""
    xp = namespace(matrix, diagonal)
    is_empty = (matrix.diagonal() <= 0) | (diagonal <= 0)
    ratios = xp.where(is_empty, 1, diagonal) / xp.where(is_empty, 1, matrix.diagonal())
    scales = xp.where(is_empty, 0, ratios**0.5)
    return xp.where(xp.eye(len(matrix), dtype=bool), diagonal, matrix * xp.outer(scales, scales))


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
        repaired = matrix - xp.linalg.eigvalsh(matrix)[0].clip(max=0) * xp.eye(len(matrix))
    else:
        clipped = _clip(matrix) if xp is np else _traced_clip(matrix)
        repaired = clipped if method == "clip" else 2 * clipped - matrix
    if keep_diagonal:
        message = "K has a negative diagonal entry in {row}. Pass keep_diagonal=False."
        diagonal = require(matrix.diagonal(), matrix.diagonal() < 0, message)
        repaired = _with_diagonal(repaired, diagonal)
    return to_jax(repaired)


def _dual_shift(matrix: np.ndarray, diagonal: np.ndarray, steps: int = 500) -> np.ndarray:
    """Return the y for which clipping matrix + diag(y) leaves the wanted diagonal."""

    def dual(shift: np.ndarray) -> tuple[float, np.ndarray]:
        values, vectors = np.linalg.eigh(matrix + np.diag(shift))
        # Written with the negative part, the value is small and keeps its digits.
        lost, gap = values.clip(max=0), matrix.diagonal() - diagonal
        value = shift @ (shift / 2 + gap) - lost @ lost / 2
        return float(value), shift + gap - vectors**2 @ lost

    options = {"maxfun": steps, "ftol": 1e-15, "gtol": 1e-10 * diagonal.max(), "maxcor": 20}
    start = diagonal - matrix.diagonal()
    return scipy.optimize.minimize(dual, start, jac=True, method="L-BFGS-B", options=options).x


def nearest_psd(matrix: np.ndarray, diagonal: np.ndarray, steps: int = 500) -> np.ndarray:
    """Return the nearest positive semidefinite matrix with this diagonal, on the host."""
    if len(matrix) == 1:
        return diagonal[None]
    return _with_diagonal(_clip(matrix + np.diag(_dual_shift(matrix, diagonal, steps))), diagonal)


@jax.custom_jvp
def _correlation(matrix: Tensor, shift: Tensor) -> Tensor:
    return _with_diagonal(_clip(matrix + jnp.diag(shift)), jnp.ones_like(shift))


@_correlation.defjvp
def _correlation_jvp(primals: Any, tangents: Any) -> tuple[Tensor, Tensor]:
    """Move the shift along with the matrix, so that the diagonal stays at one."""
    (matrix, shift), change = primals, tangents[0]
    slope = partial(_clip_slope, jnp.linalg.eigh(matrix + jnp.diag(shift)))
    undo = jax.lax.custom_linear_solve(
        lambda y: slope(jnp.diag(y)).diagonal(),
        slope(change).diagonal(),
        lambda apply, b: jax.scipy.sparse.linalg.cg(apply, b, tol=1e-10)[0],
        symmetric=True,
    )
    return _correlation(matrix, shift), slope(change - jnp.diag(undo))


def nearest_correlation(K: Any) -> Float[Array, "n n"]:
    """Return the positive semidefinite matrix with a unit diagonal that is nearest to `K`.

    This is Higham's problem, in the Frobenius norm. It is solved through its dual, which has one
    variable for each row.

    Examples:
        >>> print(qj.nearest_correlation([[1, 1, 0], [1, 1, 1], [0, 1, 1]]).round(4))
        [[1.     0.7607 0.1573]
         [0.7607 1.     0.7607]
         [0.1573 0.7607 1.    ]]
    """
    matrix = as_symmetric(K)
    ones, like = np.ones(len(matrix)), jax.ShapeDtypeStruct(matrix.shape, float_dtype())

    def on_host(solve: Any, like: Any, matrix: Tensor) -> Tensor:
        return call_on_host(lambda m: solve(m.astype(float), ones), like, without_gradient(matrix))

    def differentiable(matrix: Tensor) -> Tensor:
        return _correlation(matrix, on_host(_dual_shift, like.update(shape=ones.shape), matrix))

    return to_jax(with_derivative_of(differentiable, partial(on_host, nearest_psd, like), matrix))
