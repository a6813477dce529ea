"""States by the device's own execution: for other simulators, and circuits that do not trace."""

from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qp
from pennylane.devices import DefaultMixed, ExecutionConfig
from pennylane.operation import Operator
from pennylane.tape import QuantumScript

from ...circuits.decomposition import relabeled
from ...circuits.tapes import record, unrecorded, wire_order
from ...circuits.trace_check import allows_double
from ...circuits.tracing import Trace
from ...runtime.arrays import AnyArray, float_dtype, inexact, is_traced, spans, squared_norms
from ...runtime.checks import INPUT_TOLERANCE, require
from ...runtime.host import as_numpy_views, with_derivative_of
from ..base.dense import DenseStates
from ..execution import pickling
from ..execution.devices import comes_from, with_float_angles

_TAPES_AT_ONCE = 64


def _backpropagates(device: Any) -> bool:
    config = ExecutionConfig(gradient_method="backprop")
    return device.supports_derivatives(config)


def require_states(states: Any) -> Any:
    """Return state vectors or density matrices, checked for a total probability of 1."""
    weight = states.trace(axis1=1, axis2=2) if states.ndim == 3 else squared_norms(states)
    message = "The circuit gave no valid state for {row}. Look for NaN or an unnormalized state."
    return require(states, ~(abs(weight - 1) <= 2 * INPUT_TOLERANCE), message)


class DeviceStates(DenseStates):
    """Rows that the QNode's device runs itself, one tape each."""

    circuit: qp.QNode = eqx.field(static=True)
    wires: tuple[Any, ...] = eqx.field(static=True)
    traceable: bool = eqx.field(static=True)
    closes_over_tracers: bool = eqx.field(static=True)
    is_double: bool = eqx.field(static=True)
    constants: Any = eqx.field(static=True)
    rows: AnyArray
    arrays: Any

    def __check_init__(self) -> None:
        # Asked for a state, qiskit.remote would run a job with shots of its own, and then fail.
        if comes_from(self.circuit.device, "pennylane_qiskit."):
            raise ValueError(
                "The device qiskit.remote only samples, but the circuit has no shots. Pass "
                "qp.set_shots(circuit, 1024)."
            )

    def __reduce__(self) -> Any:
        return pickling.reduced(self)

    @classmethod
    def traced(cls, circuit: qp.QNode, rows: AnyArray, params: Any, found: Trace) -> DeviceStates:
        """Bind a circuit that JAX has traced."""
        arrays, constants = eqx.partition(as_numpy_views(params), eqx.is_array)
        known = tuple(found.wires), True, found.closes_over_tracers, found.is_double
        return cls(circuit, *known, constants, inexact(rows), arrays)

    @classmethod
    def untraced(cls, circuit: qp.QNode, rows: AnyArray, params: Any) -> DeviceStates:
        """Bind a circuit that needs concrete numbers. A mistake in it raises here."""
        first, stand_ins = jax.tree.map(
            lambda leaf: np.ones(leaf.shape, leaf.dtype) if is_traced(leaf) else leaf,
            (rows[0], as_numpy_views(params)),
        )
        with jax.ensure_compile_time_eval():
            tape = record(circuit, np.asarray(first), stand_ins)
        arrays, constants = eqx.partition(as_numpy_views(params), eqx.is_array)
        wires, closes = wire_order(circuit.device, tape), is_traced(tape.data)
        is_double = allows_double(circuit, rows, params)
        return cls(circuit, tuple(wires), False, closes, is_double, constants, rows, arrays)

    @property
    def like(self) -> jax.ShapeDtypeStruct:
        n_axes = 2 if isinstance(self.circuit.device, DefaultMixed) else 1
        shape = (len(self.rows), *[2 ** len(self.wires)] * n_axes)
        return jax.ShapeDtypeStruct(shape, float_dtype(True))

    @property
    def runs_on_host(self) -> bool:
        return not self.closes_over_tracers and not self._vectorizes

    @property
    def _vectorizes(self) -> bool:
        """Whether to `vmap` the device, which repays its start-up cost on many rows."""
        # In single precision, that would cost concrete rows their digits.
        has_many = len(self) > _TAPES_AT_ONCE and float_dtype() == np.float64
        is_worth_it = has_many or is_traced(self) or self.closes_over_tracers
        return is_worth_it and self.traceable and _backpropagates(self.circuit.device)

    @property
    def is_compilable(self) -> bool:
        return self.traceable

    def take(self, rows: Any) -> DeviceStates:
        source = jnp.asarray(self.rows) if is_traced(rows) else self.rows
        return replace(self, rows=source[rows], kept=None)

    def _tape(self, x: AnyArray) -> QuantumScript:
        tape = record(self.circuit, x, eqx.combine(self.arrays, self.constants))
        if tuple(wire_order(self.circuit.device, tape)) != self.wires:
            raise ValueError(
                "The wires of the circuit change from row to row. Give the device wires=."
            )
        return tape

    def operations(self, row: int) -> list[Operator]:
        index = {label: i for i, label in enumerate(self.wires)}
        return relabeled(self._tape(self.rows[row]).operations, index)

    def fill(self, out: np.ndarray) -> None:
        is_plugin = not comes_from(self.circuit.device, "pennylane.", "pennylane_lightning.")

        def in_double(op: Operator) -> Operator:
            is_double = all(isinstance(value, float) for value in op.data)
            return op if is_double and not is_plugin else with_float_angles(op)

        for span in spans(len(self), _TAPES_AT_ONCE):
            with jax.enable_x64(self.is_double), jax.ensure_compile_time_eval(), unrecorded():
                tapes = [self._tape(x) for x in self.rows[span]]
                tapes = [t.copy(operations=map(in_double, t.operations)) for t in tapes]
                results = np.asarray(qp.execute(tapes, self.circuit.device, diff_method=None))
            if results.size != out[span].size:
                raise ValueError(
                    f"The device {self.circuit.device.name} returns an array of shape "
                    f"{results.shape[1:]} for a state, and no state vector of {len(self.wires)} "
                    "qubits. Give the QNode shots, or use a simulator such as lightning.qubit."
                )
            out[span] = results.reshape(out[span].shape)
        require_states(out)

    def backpropagated(self) -> jax.Array:
        """Return the states from PennyLane's own differentiable simulation."""
        device = self.circuit.device
        if not _backpropagates(device):
            # Lightning and its kin cannot differentiate a state, but an exact one is the same.
            device = qp.device("default.qubit", wires=self.wires)

        @unrecorded()
        def run(x: AnyArray) -> jax.Array:
            (state,) = qp.execute([self._tape(x)], device, "backprop", interface="jax")
            return jnp.reshape(state, self.like.shape[1:]).astype(self.like.dtype)

        if self.traceable:
            return require_states(jax.vmap(run)(self.rows))
        try:
            return require_states(jnp.stack([run(x) for x in self.rows]))
        except jax.errors.JAXTypeError as error:
            raise ValueError(
                "The circuit cannot be differentiated, because it needs concrete numbers. Use "
                "jax.numpy in place of numpy and math, and jnp.where in place of if."
            ) from error

    def evolve(self) -> jax.Array:
        if self._vectorizes or self.closes_over_tracers:
            return self.backpropagated()
        return with_derivative_of(DeviceStates.backpropagated, DenseStates.filled, self)
