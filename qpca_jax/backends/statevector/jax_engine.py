"""Run a program on all rows at once in pure JAX, as one loop over its passes.

States are real arrays with axes (part, amplitude, row). The parts are the real and the imaginary
one, or only the first for a real circuit: XLA multiplies real matrices several times faster than
complex ones. With the rows last, reordering amplitudes copies long runs of memory.
"""

from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Inexact

from ...circuits.gates import ROW_ANGLES, GateParameters
from ...linalg.qubits import kron, partial_traces, times
from ...runtime.arrays import AnyArray, dagger, matmul
from .coefficients import PhaseBasis
from .program import Program
from .schedule import Kind, gather_indices, schedule_of

type States = Inexact[Array, "row d"]
type Parts = Float[Array, "part d row"]

_TIMES_I = np.array([[0.0, -1.0], [1.0, 0.0]])


def _to_parts(states: States, real: bool) -> Parts:
    return states.real.T[None] if real else jnp.stack([states.real, states.imag]).swapaxes(1, 2)


def _from_parts(parts: Parts) -> States:
    return parts[0].T if len(parts) == 1 else jax.lax.complex(parts[0].T, parts[1].T)


def _real_form(matrix: Array, real: bool) -> Array:
    """Return the real matrices that act on (part, amplitude) as these do on amplitudes."""
    if real:
        return matrix
    pairs = ((matrix.real, np.eye(2)), (matrix.imag, _TIMES_I))
    blocks = sum(part[..., None, :, None, :] * unit[:, None, :, None] for part, unit in pairs)
    return jnp.reshape(blocks, (*matrix.shape[:-2], *[2 * matrix.shape[-1]] * 2))


def _matrix(kind: Kind, data: Array, real: bool) -> Array:
    return _real_form(kron(data), real) if kind.form == "kron" else data


def _blocks(parts: Parts, matrix: Array) -> Array:
    """View states as what `matrix` multiplies: one wide matrix, or one for each row."""
    if matrix.ndim == 2:
        return parts.reshape(len(matrix), -1)
    return parts.reshape(-1, len(matrix)).T.reshape(*matrix.shape[:2], -1)


def _unblocked(blocks: Array, shape: tuple[int, ...]) -> Array:
    return (blocks if blocks.ndim == 2 else blocks.reshape(len(blocks), -1).T).reshape(shape)


def _phases(basis: PhaseBasis, data: Array, real: bool) -> list[Any]:
    """Return the factors of the phase vectors, each as parts with the rows last."""
    terms = basis.angles(data)
    angles = jnp.concatenate([term.reshape(len(data), -1) for term in terms], axis=1).T
    functions = (jnp.cos,) if real else (jnp.cos, jnp.sin)
    # XLA would take these sines again for every amplitude, but no fusion crosses a conditional.
    parts = jax.lax.cond(
        jnp.isnan(data[0, 0]),
        lambda: [angles] * len(functions),
        lambda: [function(angles) for function in functions],
    )
    stops = np.cumsum([term.size // len(data) for term in terms])
    pieces = zip(terms, *(jnp.split(part, stops[:-1]) for part in parts), strict=True)
    return [[part.reshape(*term.shape[1:], -1) for part in own] for term, *own in pieces]


def _rotate(parts: Parts, factors: list[Any], shape: tuple[int, ...]) -> Parts:
    """Multiply the states by the product of the factors."""
    split = parts.reshape(len(parts), *shape, -1)
    if len(parts) == 1:
        return reduce(lambda state, factor: state * factor[0], factors, split).reshape(parts.shape)
    cosine, sine = factors[0]
    for c, s in factors[1:]:
        cosine, sine = cosine * c - sine * s, cosine * s + sine * c
    times_i = split[::-1] * np.array([-1.0, 1.0]).reshape(2, 1, 1, 1, 1)
    return (split * cosine + times_i * sine).reshape(parts.shape)


def _gather(parts: Array, table: Array) -> Array:
    size = parts.shape[1]
    indices = gather_indices(table, size.bit_length() - 1) + size * np.arange(len(parts))[:, None]
    flat = parts.reshape(-1, parts.shape[2]).at[indices.reshape(-1)]
    options: Any = dict(unique_indices=True, mode="promise_in_bounds", wrap_negative_indices=False)
    return flat.get(**options).reshape(parts.shape)


def _apply(program: Program, kind: Kind, parts: Parts, data: Array) -> Parts:
    real = len(parts) == 1
    if kind.form == "phase":
        basis = program.phase_bases[kind.per_row]
        return _rotate(parts, _phases(basis, data, real), basis.shape)
    matrix = _matrix(kind, data, real)
    return _unblocked(matmul(matrix, _blocks(parts, matrix)), parts.shape)


def _undo(
    program: Program, kind: Kind, parts: Parts, adjoint: Parts, data: Array
) -> tuple[Parts, Parts, AnyArray]:
    """Return the states and their cotangents before a pass, and the cotangent of its data."""
    real = len(parts) == 1
    if kind.form == "phase":
        basis = program.phase_bases[kind.per_row]
        factors, shape = _phases(basis, -data, real), basis.shape
        cotangent = jnp.zeros_like(data)
        if not real:
            weights = (adjoint[1] * parts[0] - adjoint[0] * parts[1]).T
            weights = weights if kind.per_row else weights.sum(0, keepdims=True)
            cotangent = basis.moments(weights)
        return _rotate(parts, factors, shape), _rotate(adjoint, factors, shape), cotangent
    if kind.form == "kron":
        inverse = _matrix(kind, dagger(data), real)
    else:
        # XLA would fold the transpose into the products, and then pick a slower kernel for them.
        inverse = jax.lax.optimization_barrier(data.swapaxes(-1, -2))
    after, bras = _blocks(parts, inverse), _blocks(adjoint, inverse)
    before = matmul(inverse, after)
    if kind.form == "kron":
        cotangent = _kron_cotangent(matmul(bras, after.swapaxes(-1, -2)), data)
    else:
        cotangent = matmul(bras, before.swapaxes(-1, -2))
    adjoint = _unblocked(matmul(inverse, bras), parts.shape)
    return _unblocked(before, parts.shape), adjoint, cotangent


def _kron_cotangent(environment: Array, data: Array) -> Array:
    """Trace |adjoint><state| down to each wire, and turn that into its gate's cotangent."""
    n_rows, n_wires = data.shape[:2]
    size = 2**n_wires
    traces = partial_traces(n_wires).reshape(1, size, 1, size, -1)
    units = (np.eye(1),) if environment.shape[1] == size else (np.eye(2), -_TIMES_I)
    table = np.concatenate([traces * unit[:, None, :, None, None] for unit in units], axis=-1)
    found = matmul(environment.reshape(n_rows, -1), table.reshape(-1, table.shape[-1]))
    found = found.reshape(n_rows, len(units), n_wires, 2, 2)
    is_complex = jnp.iscomplexobj(data)
    reduced = jax.lax.complex(found[:, 0], found[:, 1]) if is_complex else found[:, 0]
    return times(reduced[..., None], data.conj()[..., None])[..., 0]


def inputs(program: Program, parameters: GateParameters) -> tuple[Parts, list[Array]]:
    """Return the start states and the data of the passes."""
    coefficients, real = program.coefficients(parameters), program.circuit.is_real(parameters)
    start = _to_parts(jnp.asarray(program.start_state(coefficients)), real)
    start = jnp.broadcast_to(start, (*start.shape[:2], len(parameters[ROW_ANGLES])))
    schedule = schedule_of(program)
    data = [
        _real_form(d if kind.per_row else d[:, 0], real) if kind.form == "matrix" else d
        for kind, d in zip(schedule.kinds, schedule.data(coefficients), strict=True)
    ]
    return start, data


def simulate(program: Program, parameters: GateParameters) -> States:
    """Return each row's state, which is real if the program is."""
    schedule = schedule_of(program)
    parts, data = inputs(program, parameters)

    def branch(i: int, parts: Array, offset: Array) -> Array:
        return _apply(program, schedule.kinds[i], parts, data[i][offset])

    def one_pass(parts: Array, this: Any) -> tuple[Array, None]:
        which, offset, tables = this
        branches = [partial(branch, i) for i in range(len(data))]
        return jax.lax.switch(which, branches, _gather(parts, tables[0]), offset), None

    if data:
        passes = (schedule.branches, schedule.offsets, schedule.tables)
        parts, _ = jax.lax.scan(one_pass, parts, passes)
    return _from_parts(_gather(parts, schedule.final_table[0]) if program.steps else parts)


def reverse(
    program: Program, data: list[Array], states: States, cotangents: States
) -> tuple[Parts, list[Array]]:
    """Return the cotangents of `inputs`. It undoes the passes, so it stores no states."""
    schedule = schedule_of(program)
    real = not jnp.iscomplexobj(states)
    pair = [_to_parts(states, real), _to_parts(cotangents.conj(), real)]
    if program.steps:
        pair = [_gather(parts, schedule.final_table[1]) for parts in pair]
    if not data:
        return pair[1], []

    def branch(i: int, pair: list[Array], offset: Array) -> Any:
        *pair, cotangent = _undo(program, schedule.kinds[i], pair[0], pair[1], data[i][offset])
        found = [cotangent if j == i else jnp.zeros_like(d[0]) for j, d in enumerate(data)]
        return pair, found

    def one_pass(carry: Any, this: Any) -> tuple[Any, None]:
        (pair, totals), (which, offset, tables) = carry, this
        branches = [partial(branch, i) for i in range(len(data))]
        pair, found = jax.lax.switch(which, branches, pair, offset)
        pair = [_gather(parts, tables[1]) for parts in pair]
        # The other kinds write their zeros to a spare last offset.
        totals = [
            jax.lax.dynamic_update_index_in_dim(t, f, jnp.where(which == i, offset, len(t) - 1), 0)
            for i, (t, f) in enumerate(zip(totals, found, strict=True))
        ]
        return (pair, totals), None

    totals = [jnp.zeros((len(d) + 1, *d.shape[1:]), d.dtype) for d in data]
    passes = (schedule.branches, schedule.offsets, schedule.tables)
    (pair, totals), _ = jax.lax.scan(one_pass, (pair, totals), passes, reverse=True)
    return pair[1], [total[:-1] for total in totals]
