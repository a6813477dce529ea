"""Make a question to simulations a JAX function of their gates' values.

The bonds depend on the data, so everything from the values to the answer is one call to the host.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from ...circuits.gates import GateParameters, ParameterGroup
from ...runtime.arrays import AnyArray, inexact, is_traced
from ...runtime.derivatives import Arrays, Rules, with_rules
from ...runtime.host import fill_on_host, with_derivative_of
from .simulation import Simulation
from .truncation import Truncation


class Question(NamedTuple):
    """An array that is quadratic in the states of one or two simulations.

    `fill(out, *simulations)` writes it. `pull_back(cotangent, i, varied, *simulations)` returns
    the cotangents of the values of the i-th simulation, given that one with its derivatives.
    """

    like: jax.ShapeDtypeStruct
    fill: Callable[..., None]
    pull_back: Callable[..., GateParameters]


def _no_second_derivative(*_: Any) -> NoReturn:
    raise ValueError(
        "Matrix-product states of a wide circuit have first derivatives only. Use an optimizer "
        "that needs no Hessian, or take finite differences of the gradient."
    )


def answer(question: Question, truncation: Truncation, *operands: Simulation) -> AnyArray:
    """Return the answer for simulations whose values may be traced, and warn of a large error."""
    # Concrete values stay out of the callbacks' arguments, and so keep their double precision.
    names = [
        (i, g) for i, s in enumerate(operands) for g, v in s.parameters.items() if is_traced(v)
    ]

    def values_of(
        i: int, places: Sequence[int], values: Sequence[Any]
    ) -> dict[ParameterGroup, Any]:
        return {names[p][1]: v for p, v in zip(places, values, strict=True) if names[p][0] == i}

    traced: list[Any] = [operands[i].parameters[group] for i, group in names]

    def given(arrays: Sequence[Any]) -> list[Simulation]:
        return [s.on_host(values_of(i, range(len(names)), arrays)) for i, s in enumerate(operands)]

    # Compiled code keeps the callbacks, which must not keep the tracers.
    operands = tuple(given([np.broadcast_to(0.0, array.shape) for array in traced]))

    def fill(out: np.ndarray, arrays: Arrays) -> None:
        question.fill(out, *(simulations := given(arrays)))
        truncation.warn(np.concatenate([each.angles for each in simulations]))

    def fill_tangent(out: np.ndarray, arrays: Arrays, tangents: list[np.ndarray]) -> None:
        """For a quadratic function, the central difference between moved states is exact."""
        size, ends = max(abs(t).max() for t in tangents) or 1.0, []
        for sign in (1, -1):
            changes = [sign * inexact(tangent) / size for tangent in tangents]
            own = [values_of(i, range(len(names)), changes) for i in range(len(operands))]
            moved = [
                s.varied(list(t), t) if t else s for s, t in zip(given(arrays), own, strict=True)
            ]
            ends.append(np.empty(out.shape, np.promote_types(out.dtype, float)))
            question.fill(ends[-1], *moved)
        out[...] = (ends[0] - ends[1]) * (size / 2)

    def fill_cotangents(places: Sequence[int], out: Any, arrays: Arrays, cotangent: Any) -> None:
        simulations = given(arrays)
        for i, simulation in enumerate(simulations):
            if targets := values_of(i, places, out):
                varied = simulation.varied(list(targets))
                found = question.pull_back(inexact(cotangent), i, varied, *simulations)
                for group, target in targets.items():
                    target[...] = found[group] if target.dtype.kind == "c" else found[group].real

    def derivative(fill: Callable[..., None], shapes: Any, *args: Any) -> Any:
        found = with_derivative_of(
            _no_second_derivative, partial(fill_on_host, fill, shapes), *args
        )
        return jax.tree.map(jnp.asarray, found)

    def forward(arrays: Arrays) -> jax.Array:
        return jnp.asarray(fill_on_host(fill, question.like, arrays))

    def reverse(places: tuple[int, ...], arrays: Arrays, _: Any, cotangent: jax.Array) -> Arrays:
        shapes = [jax.ShapeDtypeStruct(arrays[p].shape, arrays[p].dtype) for p in places]
        return derivative(partial(fill_cotangents, places), shapes, arrays, cotangent)

    if not names:
        return fill_on_host(fill, question.like, [])
    plain = jax.custom_jvp(forward)
    plain.defjvp(lambda a, t: (plain(*a), derivative(fill_tangent, question.like, *a, *t)))
    return with_rules(Rules(forward, plain, reverse))(traced)
