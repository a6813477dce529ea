"""State vectors from a traced circuit's gates, on the host or in JAX."""

from dataclasses import replace
from functools import partial
from itertools import chain, repeat
from typing import Any

import equinox as eqx
import jax
import numpy as np
import pennylane as qp
from pennylane.operation import Operator
from pennylane.tape import QuantumScript

from ...circuits.gates import ROW_ANGLES, Circuit, GateParameters, take_rows
from ...circuits.jaxpr_eval import value_of
from ...circuits.lowering import Lowered, as_operation, lower, vectorized
from ...circuits.simplify import factors
from ...circuits.tapes import wire_positions
from ...circuits.trace_check import Run
from ...circuits.tracing import Trace, assemble, trace
from ...runtime.arrays import AnyArray, is_traced
from ...runtime.host import is_staging, on_one_cpu, to_jax
from ...runtime.sharding import mesh_of
from ..base.dense import DenseStates
from ..base.tracking import active_tracker, count_simulations, count_when_run
from . import host_engine
from .evolve import evolve, state_shape

# Under `jit`, the JAX engine is done with this many before a host callback would have returned.
_FEW_AMPLITUDES = 2**10
# The most wires that are simulated only to compare a trace with a plain run.
_COMPARED_WIRES = 22


class FusedStates(DenseStates):
    """A circuit with its gates' parameters for each row."""

    circuit: Circuit = eqx.field(static=True)
    on_lightning: bool = eqx.field(static=True)
    parameters: GateParameters
    tracker: qp.Tracker | None = eqx.field(static=True, default=None)

    @property
    def like(self) -> jax.ShapeDtypeStruct:
        return state_shape(self.circuit, self.parameters)

    def __len__(self) -> int:
        return len(self.parameters[ROW_ANGLES])

    @property
    def runs_on_host(self) -> bool:
        if self.on_lightning:
            return mesh_of(self.parameters) is None
        is_small = self.like.size <= _FEW_AMPLITUDES and is_traced(self.parameters)
        return on_one_cpu(self.parameters) and not (is_small and is_staging())

    @property
    def structure(self) -> Circuit:
        return self.circuit

    def take(self, rows: Any) -> FusedStates:
        parameters = to_jax(self.parameters) if is_traced(rows) else self.parameters
        return replace(self, parameters=take_rows(parameters, rows), kept=None)

    def fill(self, out: np.ndarray) -> None:
        count_simulations(self.tracker, len(self))
        host_engine.simulate(self.circuit, out, self.parameters)

    def evolve(self) -> jax.Array:
        count_when_run(self.tracker, len(self))
        return evolve(self.circuit, self.on_lightning or self.runs_on_host, self.parameters)

    def operations(self, row: int) -> list[Operator]:
        def value(group: Any, position: int) -> AnyArray:
            return self.parameters[group][row * group.per_row, position]

        return [as_operation(g, g.parameter and value(*g.parameter)) for g in self.circuit.gates]

    def factors(self, *, for_overlaps: bool) -> dict[tuple[int, ...], DenseStates]:
        found = factors(self.circuit, for_overlaps).items()
        # A row counts once, however many factors it has.
        trackers = chain([self.tracker], repeat(None))
        return {
            wires: FusedStates(factor, self.on_lightning, self.parameters, tracker)
            for (wires, factor), tracker in zip(found, trackers, strict=False)
        }


def trace_fused(
    circuit: qp.QNode, rows: AnyArray, params: Any, *, on_lightning: bool, mixed: bool = False
) -> tuple[FusedStates, Trace]:
    """Bind a circuit that JAX can trace. If `mixed`, its states are flat density matrices."""

    def lowered(tape: QuantumScript) -> list[Lowered]:
        index = wire_positions(circuit.device, tape)
        gates = lower(tape.operations, index, mixed=mixed)
        return list(vectorized(gates, len(index))) if mixed else gates

    found = trace(circuit, rows, params, lowered, _same_state)
    n_wires = len(found.wires) * (2 if mixed else 1)
    gates, parameters = assemble(n_wires, found.gates, found.values, len(rows))
    return FusedStates(gates, on_lightning, parameters, active_tracker(circuit.device)), found


def _same_state(*runs: Run) -> bool | None:
    n_wires = 1 + max(wire for run in runs for gate in run.gates for wire in gate.wires)
    if n_wires > _COMPARED_WIRES:
        return None
    states = []
    for gates, _, values in runs:
        shared = list(map(partial(value_of, per_row=False), values))
        try:
            circuit, parameters = assemble(n_wires, gates, shared, 1)
        except ValueError:  # The row is no valid input, which is reported with its number.
            return None
        states.append(FusedStates(circuit, True, parameters).on_host())
    return np.allclose(*states, atol=1e-4)
