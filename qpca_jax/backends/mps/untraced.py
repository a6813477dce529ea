"""The gates of a circuit that JAX cannot trace, recorded one row at a time."""

from typing import Any

import jax
import pennylane as qp

from ...circuits.jaxpr_eval import value_of
from ...circuits.lowering import Lowered, lower
from ...circuits.tapes import record, wire_positions
from ...circuits.trace_check import allows_double
from ...circuits.tracing import assemble
from ...runtime.arrays import AnyArray, is_traced, namespace
from ...runtime.host import as_numpy_views
from ..base.tracking import active_tracker
from ..statevector.states import FusedStates


def record_fused(circuit: qp.QNode, rows: AnyArray, params: Any) -> FusedStates | None:
    """Bind a circuit whose gates differ between rows only in their values, or else return None."""
    if is_traced(rows):
        return None

    def lowered(x: AnyArray) -> tuple[int, list[Lowered]]:
        tape = record(circuit, x, as_numpy_views(params))
        index = wire_positions(circuit.device, tape)
        return len(index), lower(tape.operations, index)

    with jax.enable_x64(allows_double(circuit, rows, params)), jax.ensure_compile_time_eval():
        n_wires, gates = lowered(rows[0, ...])
        structure, values = [gate[:3] for gate in gates], []
        for count, own in map(lowered, rows):
            if count != n_wires or [gate[:3] for gate in own] != structure:
                return None
            values.append(as_numpy_views([gate.value for gate in own if gate.kind]))
    columns = [namespace(column).stack(column) for column in zip(*values, strict=True)]
    fused, parameters = assemble(
        n_wires, gates, [value_of(c, per_row=True) for c in columns], len(rows)
    )
    return FusedStates(fused, False, parameters, active_tracker(circuit.device))
