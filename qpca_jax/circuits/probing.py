"""Catch the two mistakes that tracing hides, by running the circuit on a made-up NumPy row."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qp
from jax.extend.core import ClosedJaxpr

from ..runtime.arrays import is_traced
from ..runtime.host import localize
from .operands import evaluate, gather
from .tapes import record

# Far above single precision's rounding, and far below the effect of a changed array.
_TOLERANCE = 1e-3


def _holds_numpy_arrays(traced: ClosedJaxpr) -> bool:
    """Tell whether arithmetic reads an array that the trace holds by reference."""
    pairs = zip(traced.jaxpr.constvars, traced.consts, strict=True)
    held = {id(var) for var, value in pairs if not isinstance(value, jax.Array)}
    return any(id(var) in held for equation in traced.jaxpr.eqns for var in equation.invars)


def _stand_in(leaf: Any) -> Any:
    is_unknown = is_traced(leaf) and jnp.issubdtype(leaf.dtype, jnp.inexact)
    return np.full(leaf.shape, 0.5, leaf.dtype) if is_unknown else leaf


def check_trace(
    circuit: qp.QNode, params: Any, like: Any, traced: ClosedJaxpr, places: list[int]
) -> None:
    """Raise for an index that JAX clamped, or an array that changed after the trace had read it.

    `traced` maps a row that is `like` this one to the tape's parameters at `places`.
    """
    indexes = any(eq.primitive.name in ("gather", "dynamic_slice") for eq in traced.jaxpr.eqns)
    compares = _holds_numpy_arrays(traced) and not is_traced(traced.consts, params)
    if not (indexes or compares):
        return
    row = np.random.default_rng(0).uniform(0.3, 0.7, like.shape).astype(like.dtype)
    try:
        with jax.ensure_compile_time_eval(), np.errstate(all="ignore"):
            tape = record(circuit, row, jax.tree.map(_stand_in, localize(params)))
    except Exception as error:
        if isinstance(error.__cause__, IndexError):
            raise
        return  # Any other complaint is about the made-up values.
    given = tape.get_parameters(trainable_only=False)
    if not compares or not places or len(given) <= places[-1]:
        return
    found = [gather([value]) for value in evaluate(traced.jaxpr, traced.consts, row[None])]
    first, second = (
        np.concatenate([np.ravel(localize(value)) for value in values])
        for values in (found, [given[place] for place in places])
    )
    if first.shape == second.shape and (abs(first - second) > _TOLERANCE * (1 + abs(second))).any():
        raise ValueError(
            "The circuit gives other angles when it is traced than when it is called. Look for a "
            "NumPy array that it changes in place (write w = w * 2 for w *= 2), random numbers "
            "that it draws, or constants that need jax_enable_x64."
        )
