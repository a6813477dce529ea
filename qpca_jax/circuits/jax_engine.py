"""Run a program on all rows at once in pure JAX, as one loop over its passes.

States are real arrays with axes (row, amplitude, part). The last axis holds the real and
imaginary parts, or only the first for a real circuit: XLA multiplies real matrices several times
faster than complex ones.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from ..runtime.arrays import Tensor, matmul
from .gates import ROW_ANGLES, Banks
from .program import Program, kron
from .schedule import Kind, gather_indices, schedule_of


def _to_parts(states: Tensor, real: bool) -> Tensor:
    return states.real[..., None] if real else jnp.stack([states.real, states.imag], axis=-1)


def _from_parts(parts: Tensor) -> Tensor:
    return parts[..., 0] if parts.shape[-1] == 1 else jax.lax.complex(parts[..., 0], parts[..., 1])


def _real_matrix(kind: Kind, real: bool, data: Tensor) -> Tensor:
    """Return M, such that `parts @ M` applies the pass's gates to the last wires."""
    matrix = (kron(data) if kind.form == "kron" else data).swapaxes(1, 2)
    if not real:
        size = matrix.shape[-1]
        matrix = _to_parts(jnp.stack([matrix, 1j * matrix], axis=2), False)
        matrix = matrix.reshape(-1, 2 * size, 2 * size)
    return matrix


def _blocks(parts: Tensor, matrix: Tensor) -> Tensor:
    """View states as one tall matrix for each of the given matrices."""
    return parts.reshape(len(matrix), -1, matrix.shape[-1])


def _rotate(parts: Tensor, vector: Tensor) -> Tensor:
    if parts.shape[-1] == 1:
        return parts * vector[..., None]
    return _to_parts(_from_parts(parts) * vector, False)


def _gather(parts: Tensor, table: Tensor) -> Tensor:
    indices = gather_indices(table, parts.shape[1].bit_length() - 1)
    return parts.at[:, indices].get(
        unique_indices=True, mode="promise_in_bounds", wrap_negative_indices=False
    )


def _apply(program: Program, kind: Kind, parts: Tensor, data: Tensor) -> Tensor:
    real = parts.shape[-1] == 1
    if kind.form == "phase":
        return _rotate(parts, program.phase_basis.vector(data, real=real))
    matrix = _real_matrix(kind, real, data)
    return matmul(_blocks(parts, matrix), matrix).reshape(parts.shape)


def _undo(
    program: Program, kind: Kind, parts: Tensor, adjoint: Tensor, data: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the states and their cotangents before a pass, and the cotangent of its data."""
    real = parts.shape[-1] == 1
    if kind.form == "phase":
        vector = program.phase_basis.vector(-data, real=real)
        cotangent = jnp.zeros_like(data)
        if not real:
            weights = adjoint[..., 1] * parts[..., 0] - adjoint[..., 0] * parts[..., 1]
            moments = program.phase_basis.moments(weights)
            cotangent = moments if kind.per_row else moments.sum(0, keepdims=True)
        return _rotate(parts, vector), _rotate(adjoint, vector), cotangent
    matrix, pull_back = jax.vjp(partial(_real_matrix, kind, real), data)
    inverse = matrix.swapaxes(1, 2)
    before, after = matmul(_blocks(parts, matrix), inverse), _blocks(adjoint, matrix)
    (cotangent,) = pull_back(matmul(before.swapaxes(1, 2), after))
    return before.reshape(parts.shape), matmul(after, inverse).reshape(parts.shape), cotangent


def inputs(program: Program, operands: Banks) -> tuple[Tensor, list[Tensor]]:
    """Return the start states and the data of the passes."""
    coefficients = program.coefficients(operands)
    start = jnp.asarray(program.start_state(coefficients))
    start = jnp.broadcast_to(start, (len(operands[ROW_ANGLES]), start.shape[1]))
    parts = _to_parts(start, program.circuit.is_real(operands))
    return parts, schedule_of(program).data(coefficients)


def simulate(program: Program, operands: Banks) -> Tensor:
    """Return each row's state, which is real if the program is."""
    schedule = schedule_of(program)
    parts, data = inputs(program, operands)

    def branch(i: int, parts: Tensor, slot: Tensor, table: Tensor) -> Tensor:
        return _apply(program, schedule.kinds[i], _gather(parts, table), data[i][slot])

    def one_pass(parts: Tensor, this: Any) -> tuple[Tensor, None]:
        which, slot, tables = this
        branches = [partial(branch, i) for i in range(len(data))]
        return jax.lax.switch(which, branches, parts, slot, tables[0]), None

    if data:
        passes = (schedule.branches, schedule.slots, schedule.tables)
        parts, _ = jax.lax.scan(one_pass, parts, passes)
    return _from_parts(_gather(parts, schedule.final_table[0]) if program.steps else parts)


def reverse(
    program: Program, data: list[Tensor], states: Tensor, cotangents: Tensor
) -> tuple[Tensor, list[Tensor]]:
    """Return the cotangents of `inputs`. It undoes the passes, so it stores no states."""
    schedule = schedule_of(program)
    real = not jnp.iscomplexobj(states)
    pair = [_to_parts(states, real), _to_parts(cotangents.conj(), real)]
    if program.steps:
        pair = [_gather(parts, schedule.final_table[1]) for parts in pair]
    if not data:
        return pair[1], []

    def branch(i: int, pair: list[Tensor], slot: Tensor, table: Tensor) -> Any:
        *pair, cotangent = _undo(program, schedule.kinds[i], pair[0], pair[1], data[i][slot])
        found = [cotangent if j == i else jnp.zeros_like(d[0]) for j, d in enumerate(data)]
        return [_gather(parts, table) for parts in pair], found

    def one_pass(carry: Any, this: Any) -> tuple[Any, None]:
        (pair, totals), (which, slot, tables) = carry, this
        branches = [partial(branch, i) for i in range(len(data))]
        pair, found = jax.lax.switch(which, branches, pair, slot, tables[1])
        # The other kinds write their zeros to a spare last slot.
        totals = [
            jax.lax.dynamic_update_index_in_dim(t, f, jnp.where(which == i, slot, len(t) - 1), 0)
            for i, (t, f) in enumerate(zip(totals, found, strict=True))
        ]
        return (pair, totals), None

    totals = [jnp.zeros((len(d) + 1, *d.shape[1:]), d.dtype) for d in data]
    passes = (schedule.branches, schedule.slots, schedule.tables)
    (pair, totals), _ = jax.lax.scan(one_pass, (pair, totals), passes, reverse=True)
    return pair[1], [total[:-1] for total in totals]
