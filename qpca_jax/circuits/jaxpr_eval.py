"""Evaluate the arithmetic that a traced circuit does on its row, for all rows at once.

A circuit of a thousand gates traces to thousands of scalar operations. Here indexing only
moves indices about, and like operations run as one, so the work is a few array operations
however deep the circuit is. Concrete input stays in NumPy and compiles nothing.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Literal

from ..runtime.arrays import AnyArray, is_traced, namespace, take
from ..runtime.host import as_numpy_views


@dataclass(eq=False)
class Source:
    """Numbers with axes (row, position), known once everything shallower has been evaluated."""

    per_row: bool
    depth: int = 0
    array: Any = None


class Value(NamedTuple):
    """An array for each row, given by the positions of its entries in a source."""

    source: Source
    positions: np.ndarray


class _Call(NamedTuple):
    equation: JaxprEqn
    inputs: list[Value]
    outputs: list[Value]


def _numbered(shape: tuple[int, ...]) -> np.ndarray:
    return np.arange(math.prod(shape)).reshape(shape)


def value_of(array: Any, *, per_row: bool) -> Value:
    """Wrap an array that all rows share, or one whose first axis counts the rows."""
    array = as_numpy_views(array) if isinstance(array, jax.Array) else np.asarray(array)
    flat = array.reshape(len(array) if per_row else 1, -1)
    return Value(Source(per_row, array=flat), _numbered(array.shape[per_row:]))


def gather(values: Sequence[Value]) -> AnyArray:
    """Stack values of one shape, all shared or all per row, with axes (row, value, ...)."""
    # NumPy sources come first and are joined in NumPy, which keeps constants out of the graph.
    sources = sorted(dict.fromkeys(v.source for v in values), key=lambda s: _is_jax(s.array))
    starts = np.cumsum([0, *(source.array.shape[1] for source in sources)])
    start_of = dict(zip(sources, starts, strict=False))
    positions = np.stack([value.positions + start_of[value.source] for value in values])
    arrays = [source.array for source in sources]
    n_numpy = sum(not _is_jax(array) for array in arrays)
    pool = _join([_join(arrays[:n_numpy]), *arrays[n_numpy:]] if n_numpy else arrays)
    return take(pool, positions)


def _is_jax(array: Any) -> bool:
    return isinstance(array, jax.Array)


def _join(arrays: list[AnyArray]) -> AnyArray:
    return arrays[0] if len(arrays) == 1 else namespace(arrays).concatenate(arrays, axis=1)


def _slice(x: np.ndarray, start_indices: Any, limit_indices: Any, strides: Any) -> np.ndarray:
    return x[(*map(slice, start_indices, limit_indices, strides or [1] * x.ndim, strict=True), ...)]


def _broadcast(x: np.ndarray, shape: Any, broadcast_dimensions: Any, **_: Any) -> np.ndarray:
    new_axes = tuple(axis for axis in range(len(shape)) if axis not in broadcast_dimensions)
    return np.broadcast_to(np.expand_dims(x, new_axes), shape)


_REARRANGE: dict[str, Callable[..., np.ndarray]] = {
    "slice": _slice,
    "broadcast_in_dim": _broadcast,
    "squeeze": lambda x, dimensions: x.squeeze(tuple(dimensions)),
    "reshape": lambda x, new_sizes, dimensions, **_: x.transpose(
        dimensions or range(x.ndim)
    ).reshape(new_sizes),
    "transpose": lambda x, permutation: x.transpose(permutation),
    "rev": lambda x, dimensions: np.flip(x, dimensions),
    "copy": lambda x: x,
}

_ELEMENTWISE = {
    **{name: getattr(np, name) for name in ("add", "sin", "cos", "tan", "tanh", "exp", "log")},
    **{name: getattr(np, name) for name in ("sqrt", "abs", "square", "asin", "acos", "atan")},
    **{"sub": np.subtract, "mul": np.multiply, "div": np.divide, "neg": np.negative},
    **{"pow": np.power, "max": np.maximum, "min": np.minimum, "real": np.real, "conj": np.conj},
    **{name: getattr(np, name) for name in ("floor", "ceil", "sign", "atan2", "log1p", "expm1")},
    **{"rem": np.fmod, "imag": np.imag, "select_n": lambda which, *cases: np.choose(which, cases)},
}
_TESTS = {
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
    **{"eq": np.equal, "ne": np.not_equal, "and": np.logical_and, "or": np.logical_or},
}


def _dtype(var: Any) -> Any:
    return getattr(var.aval, "dtype", None)


def _in_numpy(equation: JaxprEqn, arrays: list[Any]) -> np.ndarray | None:
    """Evaluate the common floating-point operations. The arrays have two extra leading axes."""
    name, params = equation.primitive.name, equation.params
    dtype = _dtype(equation.outvars[0])
    is_test = dtype == np.bool_
    if not is_test and not jnp.issubdtype(dtype, jnp.inexact):
        return None
    if function := (_TESTS if is_test else _ELEMENTWISE).get(name):
        if (
            is_test
            or name in ("floor", "ceil", "sign")
            or (name == "rem" and (arrays[1] % 1).any())
        ):
            # A trace in single precision has rounded its constants, so a step's input must match.
            arrays = [a.astype(_dtype(v)) for a, v in zip(arrays, equation.invars, strict=True)]
        ndim = max(array.ndim for array in arrays)
        return function(*(a.reshape(a.shape + (1,) * (ndim - a.ndim)) for a in arrays))
    if name == "integer_pow":
        return arrays[0] ** params["y"]
    if name == "reduce_sum":
        return arrays[0].sum(tuple(axis + 2 for axis in params["axes"]))
    if name == "concatenate":
        n_rows = max(map(len, arrays))
        full = [np.broadcast_to(array, (n_rows, *array.shape[1:])) for array in arrays]
        return np.concatenate(full, params["dimension"] + 2)
    if name == "convert_element_type" and np.can_cast(arrays[0].dtype, dtype, "same_kind"):
        return arrays[0].astype(dtype, copy=False)
    return None


def _in_jax(call: _Call, arrays: list[AnyArray]) -> list[AnyArray]:
    equation = call.equation
    primitive = equation.primitive
    bind = partial(primitive.bind, **primitive.get_bind_params(equation.params))
    dtypes = map(_dtype, equation.invars)
    inputs = [jnp.asarray(array, dtype) for array, dtype in zip(arrays, dtypes, strict=True)]
    axes = [0 if value.source.per_row else None for value in call.inputs]
    inputs = [array if axis == 0 else array[0] for array, axis in zip(inputs, axes, strict=True)]
    if not inputs:
        results = jax.tree.map(lambda result: result[None, None], bind())
    elif 0 in axes:
        results = jax.vmap(jax.vmap(bind), in_axes=axes)(*inputs)
    else:
        results = jax.tree.map(lambda result: result[None], jax.vmap(bind)(*inputs))
    return results if primitive.multiple_results else [results]


def _require_inside(call: _Call, starts: list[AnyArray]) -> None:
    """Refuse a fixed index past the end of an array, which JAX would clamp."""
    shape, sizes = call.inputs[0].positions.shape, call.equation.params["slice_sizes"]
    for value, start, length, size in zip(call.inputs[1:], starts, shape, sizes, strict=True):
        is_fixed = size == 1 and not (value.source.per_row or is_traced(start))
        if is_fixed and ((start < 0) | (start >= length)).any():
            raise ValueError(
                f"The circuit read past the end of an array of shape {shape}: check the feature "
                "count of X, and the shape of params."
            )


def _run(calls: list[_Call]) -> None:
    """Evaluate like calls as one, and fill in the sources that they share."""
    arrays = [gather(column) for column in zip(*(call.inputs for call in calls), strict=True)]
    if calls[0].equation.primitive.name == "dynamic_slice":
        _require_inside(calls[0], arrays[1:])
    with np.errstate(all="ignore"):  # A NaN is reported later, with its row.
        result = _in_numpy(calls[0].equation, arrays) if namespace(arrays) is np else None
    if result is not None:
        results = [result]
    elif is_traced(arrays):
        results = _in_jax(calls[0], arrays)
    else:
        with jax.ensure_compile_time_eval():
            results = as_numpy_views(_in_jax(calls[0], arrays))
    for output, array in zip(calls[0].outputs, results, strict=True):
        output.source.array = array.reshape(len(array), -1)


def _likeness(equation: JaxprEqn, inputs: list[Value]) -> Any:
    """Return a key that is equal for calls which can run as one."""
    params = tuple(equation.params.items())
    if not inputs or any(type(value).__hash__ is None for _, value in params):
        return object()
    signature = tuple(
        (var.aval, value.source.per_row) for var, value in zip(equation.invars, inputs, strict=True)
    )
    return equation.primitive, params, signature


def _plan(jaxpr: Jaxpr, inputs: list[Value], groups: dict[Any, list[_Call]]) -> list[Value]:
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))

    def read(var: Any) -> Value:
        return value_of(var.val, per_row=False) if isinstance(var, Literal) else known[var]

    for equation in jaxpr.eqns:
        name, arguments = equation.primitive.name, [read(var) for var in equation.invars]
        if name in _REARRANGE:
            source, positions = arguments[0]
            outputs = [Value(source, _REARRANGE[name](positions, **equation.params))]
        elif name == "jit":
            inner = equation.params["jaxpr"]
            constants = [value_of(constant, per_row=False) for constant in inner.consts]
            outputs = _plan(inner.jaxpr, constants + arguments, groups)
        else:
            outputs = _enqueue(equation, arguments, groups) if equation.outvars else []
        known.update(zip(equation.outvars, outputs, strict=True))
    return [read(var) for var in jaxpr.outvars]


def _enqueue(
    equation: JaxprEqn, inputs: list[Value], groups: dict[Any, list[_Call]]
) -> list[Value]:
    depth = 1 + max((value.source.depth for value in inputs), default=0)
    per_row = any(value.source.per_row for value in inputs)
    group = groups[depth, _likeness(equation, inputs)]
    outputs = []
    for i, var in enumerate(equation.outvars):
        positions = _numbered(getattr(var.aval, "shape", ()))
        source = group[0].outputs[i].source if group else Source(per_row, depth)
        outputs.append(Value(source, positions + len(group) * positions.size))
    group.append(_Call(equation, inputs, outputs))
    return outputs


def evaluate(jaxpr: Jaxpr, constants: Sequence[Any], rows: AnyArray) -> list[Value]:
    """Evaluate the jaxpr of a function of one row on every row."""
    inputs = [value_of(constant, per_row=False) for constant in constants]
    groups: dict[Any, list[_Call]] = defaultdict(list)
    outputs = _plan(jaxpr, [*inputs, value_of(rows, per_row=True)], groups)
    for key in sorted(groups, key=lambda key: key[0]):
        _run(groups[key])
    return outputs
