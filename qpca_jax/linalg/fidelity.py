"""Fidelities Tr(rho_l rho_m) between two stacks of state vectors or of density matrices."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Inexact

from ..runtime.arrays import abs2, float_dtype, matmul, spans
from ..runtime.derivatives import Arrays, Rules, with_rules
from ..runtime.host import fill_on_host, with_derivative_of
from ..runtime.threads import for_each, n_threads, one_blas_thread
from .blas import add_overlaps, write_product
from .products import mirror_lower

# A tile of complex overlaps stays in the cache while it is squared and stored. Long vectors make
# the product the whole cost, and get tiles twice as wide.
_TILE = 128
# The pairs of numbers that a task multiplies: enough to be worth a thread, but few for Ctrl-C.
_SHORT_TASK, _LONG_TASK = 2**23, 2**28
# Past this many, the threads of BLAS itself are faster, and their spinning afterwards is no matter.
_LONG_PRODUCT = 2**31


def _tile(left: np.ndarray, right: np.ndarray | None, length: int, n_sums: int) -> np.ndarray:
    """Return the overlaps, from pieces of this `length` that `n_sums` tasks add up at a time."""
    shape, pieces = (len(left), len(left if right is None else right)), spans(left.shape[1], length)
    sums = np.zeros((min(len(pieces), n_sums), *shape), left.dtype)

    def add(task: tuple[np.ndarray, slice]) -> None:
        total, piece = task
        add_overlaps(total, left[:, piece], None if right is None else right[:, piece])

    for group in spans(len(pieces), len(sums)):
        for_each(add, list(zip(sums, pieces[group], strict=False)))
    return sums.sum(0) if len(sums) > 1 else sums[0]


def _for_each_tile(
    use: Callable[[slice, slice, np.ndarray], None], left: np.ndarray, right: np.ndarray | None
) -> None:
    """Call `use(rows, columns, overlaps)` on all cores: without `right`, for the lower triangle."""
    others, d = left if right is None else right, left.shape[1]
    is_long = d > 2 * _TILE and len(left) * len(others) * d > _LONG_PRODUCT
    size = _TILE * (4 if is_long else 2 if d > 2 * _TILE else 1)
    tiles = [
        (rows, columns)
        for rows in spans(len(left), size)
        for columns in spans(rows.stop if right is None else len(right), size)
    ]
    splits_vectors = is_long or len(tiles) < 4
    entries = min(size, len(left)) * min(size, len(others))
    length = max(4 * _TILE, (8 * _LONG_TASK if is_long else _SHORT_TASK) // entries)
    pieces = (length if splits_vectors else d), (1 if is_long else 4 * n_threads())

    def run(tile: tuple[slice, slice]) -> None:
        rows, columns = tile
        is_diagonal = right is None and rows == columns
        use(rows, columns, _tile(left[rows], None if is_diagonal else others[columns], *pieces))

    with nullcontext() if is_long else one_blas_thread():
        for group in [[tile] for tile in tiles] if splits_vectors else [tiles]:
            for_each(run, group)


def fill_fidelities(out: np.ndarray, left: np.ndarray, right: np.ndarray | None = None) -> None:
    """Write the fidelities to `out`, with BLAS in double precision.

    Without `right`, only half of the products are computed and the result is exactly symmetric.
    """
    is_mixed, dtype = left.ndim == 3, np.result_type(float, left, left if right is None else right)

    def use(rows: slice, columns: slice, block: np.ndarray) -> None:
        if not is_mixed:
            squares = np.square(block.view(float), out=block.view(float))
            block = squares[:, ::2] + squares[:, 1::2] if dtype.kind == "c" else squares
        if right is None and rows == columns:
            block = mirror_lower(block)
        elif right is None:
            out[columns, rows] = block.T
        out[rows, columns] = block

    def vectors(states: np.ndarray) -> np.ndarray:
        """Flatten density matrices to real vectors, whose dot products are the fidelities."""
        states = np.ascontiguousarray(states, dtype)
        return states.reshape(len(states), -1).view(float) if is_mixed else states

    _for_each_tile(use, vectors(left), None if right is None else vectors(right))


def _overlaps(left: Array, right: Array) -> list[Array]:
    """Return the real and imaginary parts of <right|left>, from real matrix products."""
    if jnp.isrealobj(left) and jnp.isrealobj(right):
        return [matmul(left, right.T)]
    flat = jnp.concatenate([left.real, left.imag], axis=1)
    pairs = ([right.real, right.imag], [-right.imag, right.real])
    return [matmul(flat, jnp.concatenate(pair, axis=1).T) for pair in pairs]


def _dot(left: list[Array], right: list[Array]) -> Array:
    return reduce(jnp.add, map(jnp.multiply, left, right, strict=True))


def _symmetric(matrix: Array) -> Array:
    return (matrix + matrix.T) / 2


@jax.custom_jvp
def _square(states: Inexact[Array, "n d"]) -> Float[Array, "n n"]:
    parts = _overlaps(states, states)
    return _symmetric(_dot(parts, parts))


@_square.defjvp
def _square_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """Vary one side only and add the transpose, which halves the products in reverse mode."""
    (states,), (change,) = primals, tangents
    parts = _overlaps(states, states)
    return _symmetric(_dot(parts, parts)), 4 * _symmetric(_dot(parts, _overlaps(change, states)))


@jax.jit
def fidelities(left: Array, right: Array | None = None) -> Float[Array, "n m"]:
    """Return the fidelities in pure JAX. Without `right` the result is exactly symmetric."""
    if left.ndim == 3:
        flat = [x.reshape(len(x), -1) for x in (left, left if right is None else right)]
        traces = _overlaps(*flat)[0]
        return _symmetric(traces) if right is None else traces
    return _square(left) if right is None else _dot(parts := _overlaps(left, right), parts)


def _fill_product(out: np.ndarray, left: np.ndarray, right: np.ndarray | None = None) -> None:
    def use(rows: slice, columns: slice, block: np.ndarray) -> None:
        out[rows, columns] = block
        if right is None and rows != columns:
            out[columns, rows] = 0

    _for_each_tile(use, left, right)


def _product(operands: Arrays) -> Array:
    """Return left @ right^dagger. For a single operand, only its lower triangle."""
    product = matmul(operands[0], operands[-1].conj().T)
    return jnp.tril(product) if len(operands) == 1 else product


def _product_in_blas(operands: Arrays) -> Array:
    shape = jax.ShapeDtypeStruct((len(operands[0]), len(operands[-1])), operands[0].dtype)
    return fill_on_host(_fill_product, shape, *operands)


def _fill_pull_back(out: list[np.ndarray], weights: np.ndarray, *conjugates: np.ndarray) -> None:
    forms = ["lower"] if len(conjugates) == 1 else ["plain", "dagger"]
    work = weights.size * out[0].shape[1]
    n_tasks = max(min(n_threads(), 1 + work // _SHORT_TASK), work // _LONG_TASK)
    pieces = spans(out[0].shape[1], max(_TILE // 4, -(-out[0].shape[1] // n_tasks)))

    def multiply(piece: slice) -> None:
        for result, other, form in zip(out, conjugates[::-1], forms, strict=True):
            write_product(result[:, piece], weights, other[:, piece], form)

    with one_blas_thread():
        for_each(multiply, pieces)


def _pull_back(varied: tuple[int, ...], operands: Arrays, _: Array, cotangent: Array) -> Arrays:
    """Return the operands' cotangents: for a Gram matrix, from one Hermitian product."""

    def in_jax(operands: Arrays, cotangent: Array) -> Arrays:
        return jax.vjp(_product, operands)[1](cotangent)[0]

    def in_blas(operands: Arrays, cotangent: Array) -> Arrays:
        if len(operands) == 1:  # BLAS mirrors the lower triangle, but counts the diagonal once.
            cotangent = jnp.where(jnp.eye(len(cotangent), dtype=bool), 2 * cotangent, cotangent)
        shapes = [jax.ShapeDtypeStruct(operand.shape, operand.dtype) for operand in operands]
        return fill_on_host(
            _fill_pull_back, shapes, cotangent, *(operand.conj() for operand in operands)
        )

    found = with_derivative_of(in_jax, in_blas, operands, cotangent)
    return [found[i] for i in varied]


@jax.jit
def _differentiable_in_blas(*states: Array) -> Float[Array, "n m"]:
    dtype = jnp.result_type(*states)
    product = with_rules(Rules(_product_in_blas, _product, _pull_back))
    overlaps = product([operand.reshape(len(operand), -1).astype(dtype) for operand in states])
    found = overlaps.real if states[0].ndim == 3 else abs2(overlaps)
    return mirror_lower(found) if len(states) == 1 else found


def fidelities_in_blas(*states: Array) -> Float[Array, "n m"]:
    """Return the fidelities of one or two stacks on a CPU, with their reverse mode in BLAS too."""
    shape = jax.ShapeDtypeStruct((len(states[0]), len(states[-1])), float_dtype())
    on_host = partial(fill_on_host, fill_fidelities, shape)
    return with_derivative_of(_differentiable_in_blas, on_host, *states)
