"""Record what a QNode does for one row, and refuse what has no single right state."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import equinox as eqx
import jax
import jax.core
import jax.numpy as jnp
import numpy as np
import pennylane as qp
from pennylane.measurements import DensityMatrixMP, StateMP
from pennylane.operation import Operator
from pennylane.ops import MidMeasure
from pennylane.ops.functions import bind_new_parameters
from pennylane.queuing import AnnotatedQueue, QueuingManager
from pennylane.tape import QuantumScript, make_qscript
from pennylane.wires import Wires

from ..runtime.arrays import inexact, is_traced
from ..runtime.checks import refuse_autograd
from .decomposition import checked, has_visible_tracer
from .readout_noise import readout_noise, without_readout_rules


@contextmanager
def unrecorded() -> Iterator[None]:
    """Stop recording, and keep other threads from starting to.

    PennyLane has one recorder for all threads, so an operation built here would otherwise join
    the tape that another thread is recording. Opening a queue takes the recorder's lock.
    """
    with AnnotatedQueue(), QueuingManager.stop_recording():
        yield


_ONE_ROW_FORM = """
    @qp.qnode(device)
    def circuit(x):  # or circuit(x, params), called with params=...
        qp.AngleEmbedding(x, wires=range(4))
        return qp.state()"""


def require_circuit(circuit: Any, params: Any) -> None:
    """Check that `circuit` is a QNode that can be called with one row and `params`."""
    if not isinstance(circuit, qp.QNode):
        raise ValueError(
            f"circuit must be a QNode, not a {type(circuit).__name__}. Pass it without jax.jit "
            f"or other wrappers, written for one row:{_ONE_ROW_FORM}"
        )
    refuse_autograd("params", params)
    try:
        inspect.signature(circuit.func).bind(*[None] * (1 if params is None else 2))
    except TypeError as error:
        call = "circuit(x)" if params is None else "circuit(x, params)"
        raise ValueError(
            f"The circuit cannot be called as {call}: {error}. Trainable values go in params=. "
            "If it takes two rows and measures their overlap, keep only the half that prepares "
            f"one state:{_ONE_ROW_FORM}"
        ) from error


def is_number_list(value: Any, kinds: Any = float) -> bool:
    """Tell whether a value is a flat list of numbers, or a rectangular list of such lists."""
    if not isinstance(value, list) or not value:
        return False
    if all(isinstance(item, kinds) for item in value):
        return True
    return (
        all(is_number_list(item, kinds) for item in value) and len(set(map(np.shape, value))) == 1
    )


def plain_params(params: Any) -> Any:
    """Make arrays of float lists and of PennyLane's autograd tensors, which JAX cannot use."""

    def convert(leaf: Any) -> Any:
        if np.ma.is_masked(leaf):
            raise ValueError("params has masked entries. Fill them in.")
        return np.asarray(leaf) if isinstance(leaf, np.ndarray | list) else leaf

    # A pending result may come from a callback that needs the recorder, which `record` will hold.
    jax.block_until_ready(
        [
            leaf
            for leaf in jax.tree.leaves(params)
            if isinstance(leaf, jax.Array) and not is_traced(leaf)
        ]
    )
    return jax.tree.map(convert, params, is_leaf=is_number_list)


def wire_order(device: Any, tape: QuantumScript) -> Wires:
    """Return the wires in the order that `qp.state()` uses on this device."""
    if device.wires is not None:
        return device.wires
    if not (used := Wires.all_wires([op.wires for op in tape.operations])):
        raise ValueError("The circuit has no gates and its device has no wires.")
    return Wires(range(len(used))) if set(used) == set(range(len(used))) else used


def wire_positions(device: Any, tape: QuantumScript) -> dict[Any, int]:
    """Return the place of each wire in `wire_order`."""
    return {label: place for place, label in enumerate(wire_order(device, tape))}


def representative_rows(rows: np.ndarray) -> list[np.ndarray]:
    """Return the rows that best show what a circuit does: an extreme one, and the farthest from it.

    A zero hides what multiplies it, so the first is among the rows with the fewest zeros. If the
    two still leave a column at zero, a made-up row with each column's extreme follows them.
    """
    flat = inexact(rows).reshape(len(rows), -1)
    counts = np.count_nonzero(flat, axis=1)
    fullest = np.flatnonzero(counts == counts.max())
    first = fullest[abs(flat[fullest]).sum(1).argmax()]
    chosen = list(dict.fromkeys([first, abs(flat - flat[first]).sum(1).argmax()]))
    found = [rows[i, ...] for i in chosen]
    if (flat.any(0) > flat[chosen].any(0)).any():
        extremes = np.take_along_axis(rows.reshape(flat.shape), abs(flat).argmax(0)[None], 0)
        found.append(extremes.reshape(rows.shape[1:]))
    return found


def _call(circuit: qp.QNode, x: Any, params: Any) -> QuantumScript:
    """Call the circuit on copies, which it may change, and with the row in floating point."""

    def on(row: Any) -> QuantumScript:
        arguments = (row,) if params is None else (row, params)
        copies = jax.tree.map(lambda a: a.copy() if isinstance(a, np.ndarray) else a, arguments)
        try:
            return make_qscript(circuit.func)(*copies)
        except AttributeError as error:
            if error.name != "at":
                raise
        # The circuit is written for JAX arrays.
        copies = jax.tree.map(lambda a: jnp.array(a) if eqx.is_array(a) else a, arguments)
        return make_qscript(circuit.func)(*copies)

    if x.dtype.kind not in "biu":
        return on(inexact(x))
    with suppress(TypeError, IndexError, ValueError):
        tape = on(inexact(x))
        if not any(isinstance(label, float) for label in tape.wires):
            return tape
    # The circuit uses the row as indices, wires or bits.
    return on(x if x.dtype == bool else x.astype(int))


@unrecorded()
def record(circuit: qp.QNode, x: Any, params: Any) -> QuantumScript:
    """Return the tape for one row, after the user's transforms, measuring the whole state."""
    try:
        tape = _call(circuit, x, params)
    except Exception as error:
        is_qiskit = type(error).__module__.startswith("qiskit.")
        if not (is_qiskit or isinstance(error, IndexError)):
            raise
        fault = "refused its values" if is_qiskit else "read past the end of an array"
        raise ValueError(
            f"The circuit {fault} ({error}). Each row of X has shape {np.shape(x)}: check the "
            "feature count, and the shape of params."
        ) from error
    wires = wire_order(circuit.device, tape)
    _require_wires(tape, circuit.device.wires)
    _refuse_ambiguous(tape, wires)
    if not circuit.shots and readout_noise(circuit, wires, lambda: tape):
        raise ValueError(
            "The circuit has readout noise, which acts on measurements, and without shots nothing "
            "is measured. Give the QNode shots, or remove that noise."
        )
    if circuit.compile_pipeline:
        tape = _transformed(circuit, tape, wires)
    return QuantumScript(tape.operations, [StateMP()])


def _transformed(circuit: Any, tape: Any, wires: Wires) -> QuantumScript:
    # Inside a trace a copy hides its value, so that no transform drops a trained angle of zero.
    operations = [
        bind_new_parameters(op, [jnp.copy(v) if is_traced(v) else v for v in op.data])
        if has_visible_tracer(op.data)
        else op
        for op in tape.operations
    ]
    pipeline = qp.CompilePipeline(*map(without_readout_rules, circuit.compile_pipeline))
    # Naming the wires shows whether a transform moves them.
    tapes = pipeline((QuantumScript(operations, [StateMP(wires=wires)]),))[0]
    if len(tapes) != 1:
        raise ValueError(
            f"A transform turns the circuit into {len(tapes)} circuits, so a row has no single "
            "state. Pass the QNode without that transform."
        )
    if [m.wires for m in tapes[0].measurements] != [wires]:
        raise ValueError(
            "A transform remaps the circuit's wires, so the order of the amplitudes is ambiguous. "
            "Pass the QNode without that transform."
        )
    _require_wires(tapes[0], circuit.device.wires)
    return tapes[0]


def _require_wires(tape: QuantumScript, wires: Wires | None) -> None:
    if wires and (missing := set().union(*(op.wires for op in tape.operations)) - set(wires)):
        raise ValueError(f"The circuit uses wires {missing} that its device does not have.")


@unrecorded()
def record_readout_noise(circuit: qp.QNode, wires: Any, x: Any, params: Any) -> list[Operator]:
    """Return the noise that precedes the measurement of some wires of a circuit with shots."""
    return readout_noise(circuit, Wires(wires), lambda: _call(circuit, x, params))


def _refuse_ambiguous(tape: QuantumScript, wires: Wires) -> None:
    refuse_autograd("A gate parameter", [op.data for op in tape.operations])
    for op in tape.operations:
        if not any(isinstance(value, jax.core.Tracer) for value in op.data):
            checked(op)
        if isinstance(op, MidMeasure | qp.Projector):
            raise ValueError(
                "The circuit has a mid-circuit measurement or a postselection, so a row has no "
                "single state. Replace it with controlled gates."
            )
        has_axes = any(getattr(value, "shape", None) != () for value in op.data)
        if has_axes and op.batch_size not in (None, 1):
            raise ValueError(
                f"A gate got {op.batch_size} values at once. The circuit must prepare one state "
                "from one row: check the feature count of X, and index the row, as in "
                "qp.RY(x[0], 0)."
            )
    for measurement in tape.measurements:
        if isinstance(measurement, DensityMatrixMP) and set(measurement.wires) < set(wires):
            raise ValueError(
                "The circuit returns the density_matrix of a subsystem, but qpca_jax would use "
                "the state of all wires. Return qp.state(), or pass the reduced matrices to "
                "Ensemble.from_density_matrices."
            )
