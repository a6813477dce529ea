"""Compile the library's own training steps once, however often their closures are made anew.

`jax.jit` finds compiled code by a function's identity. A new closure therefore compiles again,
and an old one hides a changed global. Here the function is traced each time, and the code is
found by what the trace holds.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from .arrays import is_traced
from .host import is_staging

# XLA's older CPU emitters compile the engine in half the time, and its code runs as fast.
QUICK_COMPILE = {"xla_cpu_use_fusion_emitters": False}
_UNOPTIMIZED = QUICK_COMPILE | {"xla_backend_optimization_level": 0}
# Derivative rules are new closures in each trace, and play no part in running it.
_RULES = ("jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees")


def _content(thing: Any) -> Hashable:
    """Return a value that is equal only for parts of a trace that compute the same."""
    if isinstance(thing, ClosedJaxpr):
        return _content(thing.jaxpr), _content(thing.consts)
    if isinstance(thing, Jaxpr):
        return _jaxpr_content(thing)
    if isinstance(thing, tuple | list):
        return tuple(map(_content, thing))
    if isinstance(thing, float | complex) or hasattr(thing, "__array__"):
        if jnp.issubdtype(jax.typeof(thing).dtype, jax.dtypes.prng_key):
            thing = jax.random.key_data(thing)
        array = np.asarray(thing)
        return array.dtype, array.shape, array.tobytes()
    return thing if isinstance(thing, Hashable) else object()


def _jaxpr_content(jaxpr: Jaxpr) -> Hashable:
    numbers: dict[Any, int] = {}

    def names(variables: Any) -> Hashable:
        return tuple(
            (
                v.aval,
                _content(v.val) if isinstance(v, Literal) else numbers.setdefault(v, len(numbers)),
            )
            for v in variables
        )

    return (
        names([*jaxpr.constvars, *jaxpr.invars]),
        *(
            (e.primitive, names(e.invars), names(e.outvars), _settings(e.params))
            for e in jaxpr.eqns
        ),
        names(jaxpr.outvars),
    )


def _settings(params: dict[str, Any]) -> Hashable:
    return tuple((name, _content(value)) for name, value in params.items() if name not in _RULES)


@dataclass(frozen=True)
class _Trace:
    content: Hashable
    jaxpr: Jaxpr = field(compare=False)


@lru_cache(maxsize=16)
def _jitted(trace: _Trace, is_small: bool) -> Callable[..., Any]:
    options = _UNOPTIMIZED if is_small else QUICK_COMPILE
    return jax.jit(partial(jax.core.eval_jaxpr, trace.jaxpr), compiler_options=options)


def compiled(function: Callable[..., Any], *examples: Any, is_small: bool) -> Callable[..., Any]:
    """Return `function` compiled for arguments of the same types as the examples.

    `is_small` says that all its calls together take less time than optimizing it would.
    """
    traced, result = jax.make_jaxpr(function, return_shape=True)(*examples)
    if is_staging() or is_traced(examples, traced.consts):
        return jax.jit(function)
    flat = _jitted(_Trace(_content(traced.jaxpr), traced.jaxpr), is_small)
    constants, structure = jax.device_put(traced.consts), jax.tree.structure(result)
    return lambda *args: structure.unflatten(flat(constants, *jax.tree.leaves(args)))
