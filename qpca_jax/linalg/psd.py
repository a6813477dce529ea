"""Project symmetric matrices on the positive semidefinite ones, with or without a set diagonal."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from scipy.sparse.linalg import LinearOperator, cg

from ..runtime.arrays import AnyArray, ArrayT, matmul, namespace

# The diagonal is met to this share of its size before it is rescaled, and then exactly.
_TOLERANCE = 1e-10
_STEPS = 200


def _positive_part(values: AnyArray, vectors: AnyArray) -> AnyArray:
    if namespace(values) is np:
        roots = vectors[:, values > 0] * np.sqrt(values[values > 0])
        return roots @ roots.T  # NumPy computes one triangle of this, and mirrors it.
    matrix = matmul(vectors * values.clip(0), vectors.T)
    return (matrix + matrix.T) / 2


def _slopes(values: AnyArray) -> AnyArray:
    """Return the divided differences of max(., 0), which stay finite when eigenvalues tie."""
    kept, size = jnp.maximum(values, 0), abs(values)
    total = size[:, None] + size
    return (kept[:, None] + kept) / jnp.where(total > 0, total, 1)


def _clip_slope(spectrum: tuple[AnyArray, AnyArray], change: AnyArray) -> AnyArray:
    values, vectors = spectrum
    in_eigenbasis = matmul(matmul(vectors.T, change), vectors)
    return matmul(matmul(vectors, _slopes(values) * in_eigenbasis), vectors.T)


def _clip(matrix: AnyArray) -> AnyArray:
    return _positive_part(*namespace(matrix).linalg.eigh(matrix))


_traced_clip = jax.custom_jvp(_clip)
_traced_clip.defjvps(lambda change, _, matrix: _clip_slope(jnp.linalg.eigh(matrix), change))


def clip(matrix: Float[AnyArray, "n n"]) -> Float[AnyArray, "n n"]:
    """Set the negative eigenvalues to zero."""
    return _clip(matrix) if namespace(matrix) is np else _traced_clip(matrix)


def with_diagonal(matrix: ArrayT, diagonal: Float[AnyArray, " n"]) -> ArrayT:
    """Scale rows and columns to reach a diagonal. That keeps a matrix positive semidefinite."""
    xp = namespace(matrix, diagonal)
    is_empty = (matrix.diagonal() <= 0) | (diagonal <= 0)
    ratios = xp.where(is_empty, 1, diagonal) / xp.where(is_empty, 1, matrix.diagonal())
    scales = xp.where(is_empty, 0, ratios**0.5)
    return xp.where(xp.eye(len(matrix), dtype=bool), diagonal, matrix * xp.outer(scales, scales))


class _Dual(NamedTuple):
    """The dual problem at `shift`. Its gradient is how far the clipped diagonal is off."""

    shift: np.ndarray
    values: np.ndarray
    vectors: np.ndarray
    objective: float
    gradient: np.ndarray

    @classmethod
    def at(cls, matrix: np.ndarray, diagonal: np.ndarray, shift: np.ndarray) -> _Dual:
        values, vectors = np.linalg.eigh(matrix + np.diag(shift))
        # Written with the negative part, the objective is small and keeps its digits.
        lost, gap = values.clip(max=0), matrix.diagonal() - diagonal
        objective = float(shift @ (shift / 2 + gap) - lost @ lost / 2)
        return cls(shift, values, vectors, objective, shift + gap - vectors**2 @ lost)

    def newton_step(self, accuracy: float) -> np.ndarray:
        """Solve for the step of Qi and Sun (2006). Single precision suffices for a direction."""
        is_kept = self.values > 0
        kept, lost = (self.vectors[:, side].astype(np.float32) for side in (is_kept, ~is_kept))
        above, below = self.values[is_kept, None], self.values[~is_kept]
        slopes = (2 * above / (above - below)).astype(np.float32)
        within = (kept @ kept.T) ** 2
        ridge = 1e-4 * accuracy  # The Hessian is singular where a whole row is clipped.

        def hessian(change: np.ndarray) -> np.ndarray:
            change = change.astype(np.float32)
            across = kept @ (slopes * ((kept.T * change) @ lost))
            return within @ change + np.vecdot(across, lost) + ridge * change

        scales = within.diagonal() + np.vecdot(kept**2 @ slopes, lost**2) + ridge
        operator: Any = partial(LinearOperator, within.shape, dtype=float)
        size = abs(self.gradient).max()
        options: Any = {"M": operator(lambda r: r / scales), "rtol": accuracy, "maxiter": 200}
        return -size * cg(operator(hessian), self.gradient / size, **options)[0]


def _solve_dual(matrix: np.ndarray, diagonal: np.ndarray, steps: int) -> _Dual:
    """Find the shift of the diagonal after which clipping leaves `diagonal`, in `steps` eigh."""
    unit = max(diagonal.max(), np.finfo(float).tiny)
    goal = max(_TOLERANCE * unit, 1e-14 * np.linalg.norm(matrix))
    best, step = _Dual.at(matrix, diagonal, diagonal - matrix.diagonal()), None
    for _ in range(steps - 1):
        error = abs(best.gradient).max()
        if error <= goal:
            break
        if step is None:
            step = best.newton_step(float(np.clip(max(error / unit, goal / error), 1e-5, 1e-2)))
        trial = _Dual.at(matrix, diagonal, best.shift + step)
        # Near the solution the objective's change is lost in rounding, but the gradient's is not.
        descends = trial.objective <= best.objective + 1e-4 * best.gradient @ step
        if descends or abs(trial.gradient).max() < error / 2:
            best, step = trial, None
        else:
            step = step / 2
    return best


def dual_shift(matrix: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    """Return the y for which clipping matrix + diag(y) leaves the wanted diagonal."""
    return _solve_dual(matrix, diagonal, _STEPS).shift


def nearest_psd(matrix: np.ndarray, diagonal: np.ndarray, steps: int = _STEPS) -> np.ndarray:
    """Return the nearest positive semidefinite matrix with this diagonal, on the host."""
    dual = _solve_dual(matrix, diagonal, steps)
    return with_diagonal(np.asarray(_positive_part(dual.values, dual.vectors)), diagonal)


@jax.custom_jvp
def correlation(matrix: Float[AnyArray, "n n"], shift: Float[AnyArray, " n"]) -> AnyArray:
    """Return the nearest correlation matrix from its `dual_shift`, differentiably in `matrix`."""
    return with_diagonal(_clip(matrix + jnp.diag(shift)), jnp.ones_like(shift))


@correlation.defjvp
def _correlation_jvp(primals: Any, tangents: Any) -> tuple[AnyArray, AnyArray]:
    """Move the shift along with the matrix, so that the diagonal stays at one."""
    (matrix, shift), change = primals, tangents[0]
    values, vectors = jnp.linalg.eigh(matrix + jnp.diag(shift))
    slopes, squares = _slopes(values), vectors**2
    scales = (matmul(squares, slopes) * squares).sum(1)

    def in_eigenbasis(diagonal: AnyArray) -> AnyArray:
        return matmul(vectors.T * diagonal, vectors)

    def diagonal_of(in_eigenbasis: AnyArray) -> AnyArray:
        return (matmul(vectors, slopes * in_eigenbasis) * vectors).sum(1)

    def solve(apply: Any, target: AnyArray) -> AnyArray:
        accuracy = max(_TOLERANCE, 10 * float(jnp.finfo(target.dtype).eps))
        return jax.scipy.sparse.linalg.cg(apply, target, tol=accuracy, M=lambda r: r / scales)[0]

    change = matmul(matmul(vectors.T, change), vectors)
    undo = jax.lax.custom_linear_solve(
        lambda y: diagonal_of(in_eigenbasis(y)), diagonal_of(change), solve, symmetric=True
    )
    moved = matmul(matmul(vectors, slopes * (change - in_eigenbasis(undo))), vectors.T)
    return correlation(matrix, shift), moved
