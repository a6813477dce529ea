"""Choose how a QNode's rows are run. The device decides."""

import warnings
from typing import Any

import equinox as eqx
import jax
import numpy as np
import pennylane as qp
from jaxtyping import Array, Complex
from pennylane.devices import DefaultQubit
from pennylane_lightning.lightning_qubit import LightningQubit

from ..runtime.arrays import Tensor, float_dtype, inexact, is_traced, namespace
from ..runtime.checks import as_rows
from ..runtime.host import localize
from ..runtime.sharding import any_sharding
from .batches import Batch, FusedBatch
from .device_route import DeviceBatch
from .plugin import JaxDevice
from .sampling.devices import shots_of
from .tapes import plain_params, record, require_circuit, wire_order
from .tracing import Untraceable, trace


class SlowCircuitWarning(UserWarning):
    """The circuit cannot be traced, so its device runs it one row at a time."""


def bind(circuit: Any, rows: Tensor, params: Any) -> Batch:
    """Bind a QNode, as it is now, to checked rows."""
    require_circuit(circuit, params)
    if shots_of(circuit):
        raise ValueError(
            "The circuit has shots, and samples do not give its state. Pass "
            "qp.set_shots(circuit, None) on a simulator, or use what can be measured: "
            "kernel_matrix, or Ensemble.from_circuit with diagonalize."
        )
    rows, params = inexact(rows), plain_params(params)
    # Subclasses are left out on purpose: noise inserted on a device makes one.
    engine = type(circuit.device)
    if engine not in (LightningQubit, DefaultQubit, JaxDevice):
        return _bind_to_device(circuit, rows, params, None)
    try:
        gates, operands = trace(circuit, rows, params)
    except Untraceable as error:
        reason = str(error)
    else:
        return FusedBatch(gates, engine is LightningQubit, operands)
    return _bind_to_device(circuit, rows, params, reason)


def _bind_to_device(circuit: qp.QNode, rows: Tensor, params: Any, reason: str | None) -> Batch:
    def stand_in(leaf: Any) -> Any:
        return np.full(leaf.shape, 1, leaf.dtype) if is_traced(leaf) else leaf

    params = localize(params)
    tapes = []
    if reason is None:
        try:
            row = jax.ShapeDtypeStruct(rows.shape[1:], float_dtype(rows.dtype.kind == "c"))
            jax.eval_shape(lambda x: tapes.append(record(circuit, x, params)), row)
        except Exception:  # The concrete call below raises again if the mistake is the user's.
            tapes = []
    traceable = bool(tapes)
    first = stand_in(rows[0]) if is_traced(rows) else np.asarray(rows[0])
    try:
        with jax.ensure_compile_time_eval():
            tape = record(circuit, first, jax.tree.map(stand_in, params))
        closes_over_tracers = is_traced([op.data for op in tape.operations])
    except ValueError:
        if not traceable:
            raise
        tape, closes_over_tracers = tapes[0], True
    if reason is not None:
        warnings.warn(
            f"The circuit cannot be traced ({reason}), so its device runs it row by row. To make "
            "it many times faster, use jax.numpy in place of numpy and math, leave out float(), "
            "and replace `if` with jnp.where.",
            SlowCircuitWarning,
            stacklevel=4,
        )
    wires = tuple(wire_order(circuit.device, tape))
    arrays, constants = eqx.partition(params, lambda p: isinstance(p, jax.Array | np.ndarray))
    return DeviceBatch(circuit, wires, traceable, closes_over_tracers, constants, rows, arrays)


def stack_rows(X: Any, Y: Any) -> tuple[Tensor, int]:
    """Check X and Y, and return their rows in one array with the number that came from X."""
    rows = as_rows("X", X)
    if Y is None:
        return rows, len(rows)
    others = as_rows("Y", Y)
    if rows.shape[1:] != others.shape[1:]:
        raise ValueError(
            f"X and Y must have the same features, but a row of X has shape {rows.shape[1:]} and "
            f"a row of Y has shape {others.shape[1:]}."
        )
    if hasattr(X, "columns") and hasattr(Y, "columns") and list(X.columns) != list(Y.columns):
        raise ValueError(
            f"X and Y must have the same columns in the same order, but X has {list(X.columns)} "
            f"and Y has {list(Y.columns)}."
        )
    return namespace(rows, others).concatenate([inexact(rows), inexact(others)]), len(rows)


@any_sharding
def states(circuit: qp.QNode, X: Any, *, params: Any = None) -> Complex[Array, "n d"]:
    """Return the state that `circuit` prepares for each row of `X`, with shape (N, 2**w).

    `circuit` is a QNode for one row, called as `circuit(x)` or `circuit(x, params)`. What it
    measures is ignored. Amplitudes follow the device's wire order, as in `qp.state()`.

    >>> @qp.qnode(qp.device("lightning.qubit", wires=1))
    ... def circuit(x):
    ...     qp.RY(x[0], wires=0)
    >>> print(qj.states(circuit, [[0.0], [np.pi / 3]]).real.round(3))
    [[1.    0.   ]
     [0.866 0.5  ]]
    """
    batch = bind(circuit, as_rows("X", X), params)
    if batch.is_mixed:
        raise ValueError(
            "A circuit on default.mixed has density matrices, not state vectors. Use "
            "Ensemble.from_circuit or kernel_matrix, which accept them."
        )
    return batch.states(float_dtype(True))
