"""Trace a QNode once, into a circuit and the values that each row feeds it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qp
from jax.extend.core import ClosedJaxpr, Jaxpr
from pennylane.tape import QuantumScript

from ..runtime.arrays import AnyArray, float_dtype, inexact, is_traced, namespace
from ..runtime.checks import is_unitary, require, require_unit
from .gates import (
    ROW_ANGLES,
    SHARED_ANGLES,
    Circuit,
    Gate,
    GateParameters,
    ParameterGroup,
    ParameterIndex,
)
from .jaxpr_eval import Value, evaluate, gather
from .lowering import Lowered, NotUnitary
from .tapes import record, wire_order
from .trace_check import (
    AS_WRITTEN,
    Expand,
    Run,
    comparisons,
    depends_on_flag,
    is_repeatable,
    lacks_digits,
)

# The number of axes of a value, by kind. "bits" and "unit" are only checked, never applied.
# A "map" is a matrix that need not be unitary.
VALUE_NDIM = {"angle": 0, "state": 1, "matrix": 2, "map": 2, "bits": 1, "unit": 1}


# Whether two runs prepare one state, or None if that cannot be told.
SameState = Callable[[Run, Run], bool | None]


class Untraceable(Exception):
    """The circuit needs its row as concrete numbers."""


class BuiltInQNode(qp.QNode):
    """A circuit of the library's own, whose trace the tests have checked already."""


class Trace(NamedTuple):
    """A circuit's gates and wires, and the values of the gates' parameters for all rows."""

    gates: Sequence[Any]
    wires: list[Any]
    values: list[Value]
    closes_over_tracers: bool
    is_double: bool


class _Recording(NamedTuple):
    """A trace, whose outputs are the tracers of the gates as written and all expanded values."""

    traced: ClosedJaxpr
    written: Run
    expanded: Run
    wires: list[Any]


def trace(
    circuit: qp.QNode,
    rows: AnyArray,
    params: Any,
    expand: Expand = AS_WRITTEN,
    same_state: SameState = lambda *_: None,
    *,
    needs_row: bool = True,
) -> Trace:
    """Trace the gates that `expand` makes of the circuit's tape, and check them on a plain run.

    If the check fails, this raises `Untraceable` for concrete input, which can go row by row, and
    `ValueError` for traced input. Concrete input is traced in double precision if it can be.
    `needs_row` refuses a circuit that ignores its row.
    """
    recording, is_double = None, float_dtype() == np.float64
    if lacks_digits(rows, params):
        with suppress(Untraceable), jax.enable_x64():
            recording = _record(circuit, rows, params, expand)
            is_double = not depends_on_flag(recording.traced)
    with jax.enable_x64(is_double):
        if recording is None or not is_double:
            recording = _record(circuit, rows, params, expand)
        if not isinstance(circuit, BuiltInQNode):
            _check_recording(recording, circuit, rows, params, expand, same_state)
        found = _evaluated(recording, rows, params)
    if needs_row and not any(value.source.per_row for value in found.values):
        raise ValueError(
            "No gate of the circuit depends on the row, so all rows would have one state. If it "
            "comes from qp.from_qiskit, the converter may have dropped a gate that it does not "
            "know: call decompose() on the Qiskit circuit first."
        )
    return found


def _record(circuit: qp.QNode, rows: AnyArray, params: Any, expand: Expand) -> _Recording:
    found: list[Any] = []

    def call(x: jax.Array) -> list[Any]:
        tape = _traced_tape(circuit, x, params)
        written, expanded = Run.of(tape.operations), Run.of(expand(tape))
        found.extend([written, expanded, list(wire_order(circuit.device, tape))])
        return [written.tracers, expanded.values]

    try:
        row = jax.ShapeDtypeStruct(rows.shape[1:], float_dtype(jnp.iscomplexobj(rows)))
        return _Recording(jax.make_jaxpr(call)(row), *found)
    except NotUnitary:
        raise
    except Exception as error:
        # Tracers fail in many ways. A true mistake shows again when the circuit gets numbers.
        raise Untraceable(str(error).splitlines()[0] if str(error) else repr(error)) from error


def _check_recording(
    recording: _Recording,
    circuit: qp.QNode,
    rows: AnyArray,
    params: Any,
    expand: Expand,
    same_state: SameState,
) -> None:
    traced, written, expanded, _ = recording
    n, variables = len(written.tracers), traced.jaxpr.outvars

    def verdicts(expand: Expand, run: Run, outputs: Any, otherwise: SameState) -> list[Any]:
        found = comparisons(circuit, rows, params, expand, run, _returning(traced, outputs))
        return [
            agree or (ours.structure != plain.structure and otherwise(ours, plain))
            for ours, plain, agree in found
        ]

    # Python's own arithmetic is checked every time, since the same trace can hide other code.
    found = verdicts(AS_WRITTEN, written, variables[:n], lambda *_: None)
    if None in found and circuit.compile_pipeline:  # A transform may drop angles that it can see.
        bare = qp.QNode(circuit.func, circuit.device, shots=circuit.shots)
        arguments = bare, rows, params, AS_WRITTEN
        _check_recording(_record(*arguments), *arguments, same_state)
    elif not all(found):
        raise _mismatch(circuit, rows, params, traced)
    # Decompositions are checked once for each structure.
    seen = _checked_structure(written.structure, expanded.structure)
    if not seen and expand is not AS_WRITTEN:
        pairs = zip(expanded.values, variables[n:], strict=True)
        outputs = [var for value, var in pairs if is_traced(value)]
        if False in verdicts(expand, expanded, outputs, same_state):
            raise _mismatch(circuit, rows, params, traced)
        seen.append(True)


def _evaluated(recording: _Recording, rows: AnyArray, params: Any) -> Trace:
    traced, written, expanded, wires = recording
    names = [gate.name for gate in expanded.gates for _ in gate.data]
    outputs = [
        _before_cast(traced.jaxpr, var) if name == "bits" else var
        for name, var in zip(names, traced.jaxpr.outvars[len(written.tracers) :], strict=True)
    ]
    values = evaluate(traced.jaxpr.replace(outvars=outputs), traced.consts, inexact(rows))
    given = {id(leaf) for leaf in jax.tree.leaves(params)}
    closes = is_traced([constant for constant in traced.consts if id(constant) not in given])
    return Trace(expanded.gates, wires, values, closes, float_dtype() == np.float64)


def _traced_tape(circuit: qp.QNode, x: jax.Array, params: Any) -> QuantumScript:
    with suppress(TypeError):
        return record(circuit, x, params)
    # `qp.from_qiskit` hands Qiskit every array that is no tracer, but in a trace its entries are.
    as_tracers = jax.tree.map(lambda a: jnp.copy(a) if isinstance(a, jax.Array) else a, params)
    return record(circuit, x, as_tracers)


@lru_cache(maxsize=256)
def _checked_structure(*_structures: Any) -> list[bool]:
    """Return the one list for these structures, which is empty until they pass their check."""
    return []


def _returning(traced: ClosedJaxpr, outputs: list[Any]) -> ClosedJaxpr:
    """Return the trace with other outputs, cut off after the last equation that gives one."""
    equations, wanted = list(traced.jaxpr.eqns), set(map(id, outputs))
    while equations and wanted.isdisjoint(map(id, equations[-1].outvars)):
        equations.pop()
    return traced.replace(jaxpr=traced.jaxpr.replace(outvars=outputs, eqns=equations))


def _mismatch(circuit: qp.QNode, rows: AnyArray, params: Any, traced: ClosedJaxpr) -> Exception:
    if not is_repeatable(circuit, rows, params, traced):
        return ValueError(
            "The circuit gives other gates each time it is called, so a row has no single state. "
            "Draw its random numbers once, outside it, and change no array that outlives a call."
        )
    if not is_traced(rows, traced.consts):
        return Untraceable(
            "its trace differs from a plain run, as when it changes an array in place"
        )
    return ValueError(
        "The circuit gives other gates when it is traced than when it is called. Look for an "
        "array that it changes in place (write w = w * 2 for w *= 2), or for large numbers that "
        "need jax_enable_x64."
    )


def _before_cast(jaxpr: Jaxpr, var: Any) -> Any:
    """Step back over BasisState's cast to int, which would hide a feature such as 0.5."""
    for equation in jaxpr.eqns:
        if equation.primitive.name == "convert_element_type" and equation.outvars[0] is var:
            return equation.invars[0]
    return var


def assemble(
    n_wires: int, lowered: Sequence[Lowered], values: Sequence[Value], n_rows: int
) -> tuple[Circuit, GateParameters]:
    """Sort the gates' values into checked groups. Both angle groups always exist."""
    members: dict[Any, list[Value]] = defaultdict(list)
    gates = []
    remaining = iter(values)
    for gate_type, wires, kind, _ in lowered:
        parameter = None
        if kind:
            source, positions = next(remaining)
            shape = positions.shape[positions.ndim - VALUE_NDIM[kind] :]
            group = ParameterGroup(kind, 0 if kind == "angle" else len(wires), source.per_row)
            parameter = ParameterIndex(group, len(members[group]))
            members[group].append(Value(source, positions.reshape(shape)))
        if kind not in ("bits", "unit"):
            gates.append(Gate(gate_type, wires, parameter))
    groups: GateParameters = {SHARED_ANGLES: np.zeros((1, 1)), ROW_ANGLES: np.zeros((n_rows, 1))}
    groups |= {group: inexact(gather(found)) for group, found in members.items()}
    return Circuit(n_wires, tuple(gates)), _checked(groups)


def _checked(groups: GateParameters) -> GateParameters:
    kept = {
        group: _check(group, values) for group, values in groups.items() if group.kind != "bits"
    }
    for group, values in groups.items():
        if group.kind in ("bits", "unit"):
            # These values are not used again, so a traced check must hang on some that are.
            angles = ROW_ANGLES if group.per_row else SHARED_ANGLES
            kept[angles] = kept[angles] + 0 * _check(group, values).real.sum()
    return {group: values for group, values in kept.items() if group.kind != "unit"}


def _check(group: ParameterGroup, values: AnyArray) -> AnyArray:
    where = "for {row} of the data" if group.per_row else "from params or a constant"
    if group.kind == "angle":
        bad = ~namespace(values).isfinite(values)
        if jnp.iscomplexobj(values):
            bad, values = bad | (values.imag != 0), values.real
        return require(values, bad, f"A gate's angle is NaN, infinite or complex {where}.")
    if group.kind == "matrix":
        return require(values, ~is_unitary(values), f"A gate's matrix is not unitary {where}.")
    if group.kind == "map":
        bad = ~namespace(values).isfinite(values)
        return require(values, bad, f"A gate or a noise channel has NaN in its matrix {where}.")
    if group.kind == "bits":
        bad = (values != 0) & (values != 1)
        return require(values, bad, f"A basis state is not made of 0 and 1 {where}.")
    fix = "Pass normalize=True to the embedding, and drop rows that are all zero."
    return require_unit("The amplitudes that the circuit prepares", values, fix)
