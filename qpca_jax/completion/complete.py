"""Complete a kernel matrix from the entries that a mask marks as known."""

import warnings
from contextlib import nullcontext
from functools import partial
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..kernels.matrices import as_square, as_symmetric
from ..runtime.arrays import float_dtype, is_traced, without_gradient
from ..runtime.checks import INPUT_TOLERANCE, as_count, require, require_choice
from ..runtime.display import show
from ..runtime.host import call_on_host, to_jax
from ..runtime.threads import one_blas_thread
from .accuracy import (
    NEGLIGIBLE,
    TOLERANCE,
    CompletionWarning,
    assess,
    choose_estimate,
    excess_error,
)
from .maxdet import LinearEstimate, linear_estimate
from .patterns import Supernode, as_mask, find_supernodes, missing_chord
from .state_fit.ambiguity import ambiguity
from .state_fit.fit import Fit, Problem, grow, refit
from .state_fit.model import StateModel

_HELD_OUT = 0.05
# On smaller blocks BLAS's threads gain little, and on a busy machine they wait for each other.
_THREADED_ROWS = 512


class Completion(eqx.Module):
    """A completed matrix, and how far to trust it.

    Attributes:
        matrix: the completed matrix. Its known entries may have been repaired or denoised.
        raw: the same, with the known entries as they were given.
        repair: the largest difference between those two.
        error_estimate: an estimate of `completion_error`, made without the true matrix.
        contrast: the factor by which a device's noise shrank the entries, as the state fit found
            it. It is 1 for the linear estimate.
        dimension: the length of the fitted states, or 0 for the linear estimate.
        overlap_too_small: whether the estimated error is above both the shot noise and a tenth of
            the error of filling in the mean.
        fell_back: whether states were asked for, but the linear estimate was clearly better.

    Examples:
        >>> K = qj.kernel_matrix(qj.sim_circuit(1, n_wires=1).qnode(), [[i, 0] for i in range(8)])
        >>> done = qj.complete(K, qj.band_mask(8, 5))
        >>> done.method, bool(done.overlap_too_small), np.allclose(done.matrix, K)
        ('maxdet', False, True)
    """

    matrix: Float[Array, "n n"]
    raw: Float[Array, "n n"]
    repair: Float[Array, ""]
    error_estimate: Float[Array, ""]
    contrast: Float[Array, ""]
    dimension: Int[Array, ""]
    overlap_too_small: Bool[Array, ""]
    fell_back: Bool[Array, ""]

    @property
    def method(self) -> Any:
        """The method that made `matrix`. Inside `jit` or `vmap`, read `dimension` instead."""
        return np.where(np.asarray(self.dimension) > 0, "states", "maxdet").tolist()

    def __repr__(self) -> str:
        n, method = self.matrix.shape[-1], "traced" if is_traced(self) else self.method
        return (
            f"Completion({n} x {n}, method={method}, error_estimate={show(self.error_estimate)}, "
            f"repair={show(self.repair)}, overlap_too_small={show(self.overlap_too_small)})"
        )


def _supernodes(mask: np.ndarray, method: str) -> tuple[list[Supernode], bool]:
    supernodes = find_supernodes(mask)
    chord = missing_chord(mask, supernodes)
    if chord and method == "maxdet":
        raise ValueError(
            "The pattern is not chordal: the known entries form a cycle of four or more rows with "
            f'no shortcut. Measure more, starting with entry {chord}, or pass method="states".'
        )
    return supernodes, chord is None


def _normalized(given: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the matrix scaled to a unit diagonal, and the factors that scale it back."""
    diagonal = given.diagonal()
    require(None, diagonal < 0, "K has a negative diagonal entry in {row}, as no kernel can.")
    scales = np.sqrt(np.outer(diagonal, diagonal))
    if (impossible := np.argwhere(abs(given) > scales * (1 + INPUT_TOLERANCE))).size:
        i, j = impossible[0]
        raise ValueError(
            f"K[{i}, {j}] = {given[i, j]:.6g} is impossible: no kernel has an entry larger than "
            f"sqrt(K[{i}, {i}] K[{j}, {j}]) = {scales[i, j]:.6g}. Correct it, or mask it out."
        )
    measured = given / np.where(scales > 0, scales, 1)
    np.fill_diagonal(measured, 1)
    return measured, scales


def _fit_states(
    measured: np.ndarray,
    mask: np.ndarray,
    supernodes: list[Supernode],
    linear: LinearEstimate,
    shots: int | None,
    max_dimension: int | None,
) -> tuple[StateModel, float, float]:
    """Fit states without some entries, score the fit on those, and then take them in too.

    Return the fit, and what `choose_estimate` makes of it.
    """
    rng, held = np.random.default_rng(0), np.zeros(mask.shape, bool)
    for rows, shared in supernodes:
        if len(shared) > 2:
            # Whole columns are held out, since an unknown entry has none of its column measured.
            chosen = rng.choice(shared, round(_HELD_OUT * len(shared) + 0.5), replace=False)
            held[np.ix_(rows, chosen)] = True
    held &= ~np.isnan(linear.residuals)
    order = np.concatenate([rows for rows, _ in supernodes])
    ordered, back = np.ix_(order, order), np.argsort(order)
    training = np.where(mask & ~held & ~held.T, measured, np.nan)[ordered]
    problem = Problem(lambda a, b: (np.arange(b), training[a:b, :b]), shots, max_dimension)
    model = grow(Fit(), problem, len(mask), len(supernodes[0].rows), rng).model
    validation = (
        measured[held],
        model.pairs(*back[np.argwhere(held).T]),
        (measured - linear.residuals)[held],
    )
    if held.any():
        model = refit(model, np.where(mask, measured, np.nan)[ordered], shots, rng)

    known = np.tril(mask[ordered], -1)
    fitted, values = model.block(model.states, model.states)[known], measured[ordered][known]
    # Without a shot count, the repair shows how much noise there is.
    repairs = 0 if shots else 4 * float(np.mean((linear.matrix - measured)[mask] ** 2))
    excess = max(0, excess_error(fitted, values, shots) - repairs)
    share, mse = choose_estimate(*validation, excess, linear.mse, shots)
    if share < 1:
        starts = np.cumsum([len(rows) for rows, _ in supernodes])[:-1]
        noise = excess_error(fitted, values, None) + NEGLIGIBLE**2
        mse = max(mse, ambiguity(model, mask[ordered], starts, noise, rng))
    return model._replace(states=model.states[back]), share, mse


def _complete(
    K: np.ndarray, mask: np.ndarray, *, method: str, shots: int | None, max_dimension: int | None
) -> Completion:
    supernodes, is_chordal = _supernodes(mask, method)
    given = as_symmetric(np.where(mask, K, 0))
    measured, scales = _normalized(np.asarray(given))
    is_narrow = max(len(rows) + len(shared) for rows, shared in supernodes) < _THREADED_ROWS
    with one_blas_thread() if is_narrow else nullcontext():
        linear = linear_estimate(measured, mask, supernodes, shots, is_chordal)
    matrix, mse, dimension, contrast, fell_back = linear.matrix, linear.mse, 0, 1.0, False
    if method == "states":
        model, share, mse = _fit_states(measured, mask, supernodes, linear, shots, max_dimension)
        fitted = model.block(model.states, model.states)
        fitted = np.where(np.eye(len(mask), dtype=bool), 1, (fitted + fitted.T) / 2)
        if share < 1:
            # Mixing in the linear estimate serves a stream's predictions, but not the entries.
            matrix, dimension, contrast = fitted, model.dimension, model.contrast
        fell_back = share == 1 and np.mean((fitted - matrix) ** 2) > NEGLIGIBLE
    accuracy = assess(0 if mask.all() else mse, matrix[~mask], shots)
    matrix = np.where(mask & (matrix == measured), given, matrix * scales)
    raw = np.where(mask, given, matrix)
    numbers = abs(matrix - raw).max(), accuracy.error, contrast, dimension
    return Completion(matrix, raw, *numbers, accuracy.is_poor(TOLERANCE), fell_back)  # pyright: ignore


def _warn(done: Completion) -> None:
    if done.fell_back:
        message = (
            "Fitted states predicted held-out entries worse than the linear estimate, which is "
            "returned instead. The states may be mixed, the overlap too small, or K no fidelity "
            "kernel."
        )
        warnings.warn(message, CompletionWarning, stacklevel=3)
    if done.overlap_too_small:
        message = (
            "The overlap looks too small: the completed entries have a relative error of about "
            f"{float(done.error_estimate):.2g}. Measure more entries."
        )
        warnings.warn(message, CompletionWarning, stacklevel=3)


def complete(
    K: Any,
    mask: Any,
    *,
    method: str = "maxdet",
    shots: int | None = None,
    n_qubits: int | None = None,
) -> Completion:
    """Fill in the entries of `K` where `mask` is false. What `K` holds there is ignored.

    Args:
        K: a square matrix with the known entries in place.
        mask: true where an entry is known. It must be symmetric, and include the diagonal.
        method: `"maxdet"` predicts each unknown entry linearly from known ones, as in
            [Naveh et al.](https://arxiv.org/abs/2112.08449) It needs a chordal mask, such as a
            band or overlapping blocks, and is exact once their overlap reaches the rank of `K`. It
            changes known entries only if a block is not positive semidefinite. `"states"` fits a
            state vector to each row. It takes any mask that links all rows, and needs an overlap
            of only about `3 * 2**n_qubits`.
        shots: the shots behind each entry, if the entries were sampled.
        n_qubits: the circuit's width, if you know it. The fitted states then have at most
            `2**n_qubits` dimensions.

    Returns:
        A `Completion`. Its matrix is positive semidefinite, keeps the diagonal, and has no
        gradient.

    Raises:
        ValueError: if a known entry is impossible for a kernel, or the mask does not suit the
            method.

    Warns:
        CompletionWarning: outside `jit`, if the completion is poor or the state fit was not used.

    Examples:
        >>> K = [[1, 0.8, np.nan], [0.8, 1, 0.5], [np.nan, 0.5, 1]]
        >>> with warnings.catch_warnings(action="ignore"):
        ...     print(qj.complete(K, qj.band_mask(3, 1)).matrix)
        [[1.  0.8 0.4]
         [0.8 1.  0.5]
         [0.4 0.5 1. ]]
    """
    require_choice("method", method, ("maxdet", "states"))
    matrix = without_gradient(as_square("K", K))
    known = as_mask(mask, matrix.shape)
    is_callback = is_traced(matrix, known)
    if is_callback and not is_traced(known):
        _supernodes(np.asarray(known), method)
    on_host = partial(
        _complete,
        method=method,
        shots=None if shots is None else as_count("shots", shots),
        max_dimension=None if n_qubits is None else 2 ** as_count("n_qubits", n_qubits),
    )
    kinds = [(matrix.shape, float_dtype())] * 2 + [((), float_dtype())] * 3
    kinds += [((), np.int32), ((), bool), ((), bool)]
    shapes = Completion(*(jax.ShapeDtypeStruct(*kind) for kind in kinds))  # pyright: ignore
    done = call_on_host(on_host, shapes, matrix, known)
    if not is_callback:
        _warn(done)
    return to_jax(done)
