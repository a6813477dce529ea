"""Helpers that let one copy of the arithmetic run on both NumPy and JAX arrays."""

from functools import reduce
from typing import Any, TypeVar, overload

import jax
import jax.core
import jax.numpy as jnp
import numpy as np

type AnyArray = np.ndarray[Any, Any] | jax.Array
# For a function that answers in the library of its argument.
ArrayT = TypeVar("ArrayT", np.ndarray[Any, Any], jax.Array, AnyArray)


def namespace(*trees: Any) -> Any:
    """Return `jax.numpy` if any leaf is a JAX array, and `numpy` otherwise."""
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees)) else np


def is_traced(*trees: Any) -> bool:
    """Tell whether any leaf is being traced by `jit`, `vmap` or `grad`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def float_dtype(is_complex: bool = False) -> np.dtype:
    """Return the real or complex dtype that JAX's x64 flag selects."""
    return np.dtype(jax.dtypes.canonicalize_dtype(complex if is_complex else float))


def tolerance() -> float:
    """Return the relative error above which a value is wrong, not rounded."""
    return float(np.finfo(float_dtype()).eps) ** 0.5


def inexact(array: ArrayT) -> ArrayT:
    """Convert to floating point: double on the host, the working precision in JAX."""
    return array.astype(complex if jnp.iscomplexobj(array) else float, copy=False)


def without_gradient(array: ArrayT) -> ArrayT:
    """Stop derivatives, and leave NumPy arrays in double precision."""
    return jax.lax.stop_gradient(array) if isinstance(array, jax.Array) else array


@overload
def matmul(left: jax.Array, right: AnyArray) -> jax.Array: ...
@overload
def matmul(left: AnyArray, right: AnyArray) -> AnyArray: ...
def matmul(left: AnyArray, right: AnyArray) -> AnyArray:
    """Multiply matrices at full precision, which is not the default on a GPU."""
    if namespace(left, right) is np:
        return left @ right
    return jnp.matmul(left, right, precision="highest")


def abs2(array: ArrayT) -> ArrayT:
    """Return |array|^2, in a form whose derivative exists at zero."""
    return array.real**2 + array.imag**2 if jnp.iscomplexobj(array) else array**2


def squared_norms(rows: ArrayT) -> ArrayT:
    """Return the squared length of each row."""
    if isinstance(rows, np.ndarray):
        # Not vecdot: it wakes NumPy's BLAS threads, which then compete with SciPy's.
        parts = (rows.real, rows.imag) if rows.dtype.kind == "c" else (rows,)
        return reduce(np.add, (np.einsum("...i,...i->...", part, part) for part in parts))
    return abs2(rows).sum(-1)


def dagger(matrices: ArrayT) -> ArrayT:
    """Return the conjugate transpose over the last two axes."""
    return matrices.swapaxes(-1, -2).conj()


def pad_to(array: ArrayT, *sizes: int) -> ArrayT:
    """Append zeros until the last axes have the given sizes."""
    shape = (*array.shape[: array.ndim - len(sizes)], *sizes)
    if shape == array.shape:
        return array
    widths = [(0, new - old) for new, old in zip(shape, array.shape, strict=True)]
    return namespace(array).pad(array, widths)


def take(array: ArrayT, indices: np.ndarray) -> ArrayT:
    """Return `array[:, indices]` for valid indices, without the checks that XLA would compile."""
    if indices.size == array.shape[1] and (indices.ravel() == np.arange(indices.size)).all():
        return array.reshape(len(array), *indices.shape, *array.shape[2:])
    if not isinstance(array, jax.Array):
        return array[:, indices]
    places = array.at[:, indices.astype(np.int32)]
    return places.get(mode="promise_in_bounds", wrap_negative_indices=False)


def spans(length: int, size: int) -> list[slice]:
    """Cut `range(length)` into slices of at most `size`."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]
