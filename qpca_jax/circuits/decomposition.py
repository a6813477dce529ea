"""Decompose operations, down to gates that every device runs and that have a shift rule."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, cast

import equinox as eqx
import jax
import jax.core
import jax.numpy as jnp
import numpy as np
import pennylane as qp
import scipy.sparse
from pennylane.math import is_abstract
from pennylane.operation import Channel, Operator
from pennylane.ops.functions import bind_new_parameters
from pennylane.ops.op_math import Adjoint, Controlled, Exp, SProd, Sum

from ..runtime.arrays import AnyArray, is_traced, namespace
from ..runtime.checks import is_unit, is_unitary, require

NO_EFFECT = (qp.Identity, qp.Barrier, qp.WireCut, qp.Snapshot)
ROTATIONS = (qp.RX, qp.RY, qp.RZ)
_OWN_INVERSE = (qp.H, qp.X, qp.Y, qp.Z, qp.CNOT, qp.CZ, qp.SWAP)


def innermost(op: Operator) -> Operator:
    """Return an operation without its adjoints and controls."""
    return innermost(op.base) if isinstance(op, Adjoint | Controlled) else op


def require_unitary(name: str, matrix: AnyArray) -> None:
    """Check a gate's concrete matrix."""
    require(None, ~is_unitary(matrix), f"{name} is used as a gate, but its matrix is not unitary.")


def checked(op: Any) -> Operator:
    """Return an operation, checked to be unitary if it is of a kind that need not be."""
    given: Any = innermost(op)
    is_exponential = isinstance(given, Exp) and not is_traced(op.data)
    if is_exponential and np.any(np.real(given.coeff)) and given.base.is_verified_hermitian:
        raise ValueError(
            f"{given} is not unitary: its coefficient must be imaginary, as in 1j * x."
        )
    is_observable = isinstance(given, Sum | SProd | qp.Hermitian)
    if is_observable and not is_traced(op.data) and len(op.wires) <= 10:
        require_unitary(str(given), np.asarray(qp.matrix(given)))
    is_diagonal = isinstance(given, qp.DiagonalQubitUnitary)
    if not (is_diagonal or isinstance(given, qp.QubitUnitary | qp.BasisRotation)):
        return op
    if scipy.sparse.issparse(op.data[0]):
        return op
    values = namespace(op.data).asarray(op.data[0])
    matrices = values[..., None, None] if is_diagonal else values
    if not is_traced(values):
        require_unitary(op.name, matrices)
        return op
    # The NaN angles of a traced matrix that is not unitary are reported with their row.
    return bind_new_parameters(op, [jnp.where(is_unitary(matrices).all(), values, jnp.nan)])


def has_visible_tracer(values: Any) -> bool:
    """Tell whether PennyLane can read a value that JAX differentiates, as outside `jit`."""
    return any(is_traced(value) and not is_abstract(value) for value in values)


def decompose(op: Operator) -> list[Operator]:
    """Return an operation's decomposition, in a form that holds for any value of its tracers.

    PennyLane leaves out a rotation by an angle that it sees to be zero, and its gradient with it.
    """
    op = checked(op) if is_traced(op.data) else op
    if not has_visible_tracer(op.data):
        return _decomposition(op)
    (traced, fixed), parts = eqx.partition(op.data, is_traced), []

    def run(traced: Any) -> Any:
        parts.extend(_decomposition(bind_new_parameters(op, eqx.combine(traced, fixed))))
        return [value for part in parts for value in part.data if is_traced(value)]

    jaxpr = jax.make_jaxpr(run)(traced)
    found = iter(jax.core.eval_jaxpr(jaxpr.jaxpr, jaxpr.consts, *jax.tree.leaves(traced)))
    data = ([next(found) if is_traced(value) else value for value in part.data] for part in parts)
    return list(map(bind_new_parameters, parts, data, strict=True))


def _is_controlled_rotation(op: Any) -> bool:
    """Tell whether this is a traced rotation with controls, which PennyLane cannot decompose."""
    has_many = isinstance(op, Controlled) and len(op.control_wires) > 1
    return has_many and type(op.base) in ROTATIONS and is_traced(op.data)


def _decomposition(op: Any) -> list[Operator]:
    """Decompose, also where PennyLane cannot for a tracer, or gets it wrong."""
    if any(isinstance(label, tuple) for label in op.wires):  # It would count as several wires.
        labels: dict[Any, Any] = {object(): label for label in op.wires}
        parts = _decomposition(op.map_wires({label: name for name, label in labels.items()}))
        return [part.map_wires(labels) for part in parts]
    if _is_controlled_rotation(op):
        half, back = (type(op.base)(sign * op.data[0] / 2, op.base.wires) for sign in (1, -1))
        pauli = qp.Z if isinstance(op.base, qp.RX) else qp.X
        flip: Any = qp.ctrl(pauli(op.base.wires), op.control_wires, op.control_values)
        return [half, flip, back, flip]
    is_rotation = isinstance(innermost(op), qp.BasisRotation)
    if not (is_rotation and is_traced(op.data) and jnp.isrealobj(op.data[0])):
        return op.decomposition()
    if isinstance(op, Adjoint):
        return [qp.adjoint(part) for part in reversed(_decomposition(op.base))]
    if isinstance(op, Controlled):
        return [qp.ctrl(p, op.control_wires, op.control_values) for p in _decomposition(op.base)]
    # PennyLane takes a traced determinant for -1, and then forgets the phase that this needs.
    matrix = jnp.asarray(op.data[0])
    sign = jnp.sign(jnp.linalg.det(matrix))
    reflection, angle = cast(Any, (matrix.at[:, 0].multiply(-sign), np.pi * (sign < 0)))
    rest = qp.BasisRotation(op.wires, reflection).decomposition()
    return [qp.PhaseShift(angle, op.wires[0]), *rest]


@jax.custom_vjp
def _with_finite_gradient(state: jax.Array) -> jax.Array:
    return state


def _check_gradient(_: None, cotangent: jax.Array) -> tuple[jax.Array]:
    message = (
        "With shots, an amplitude embedding has no gradient where an amplitude is zero, padding "
        "included. Use an angle embedding, or leave the amplitudes out of the gradient."
    )
    return (require(cotangent, ~jnp.isfinite(cotangent), message),)


_with_finite_gradient.defvjp(lambda state: (state, None), _check_gradient)


def basic_gates(operations: Iterable[Operator]) -> Iterator[Operator]:
    """Yield the same circuit, up to a global phase. Noise channels stay as they are."""
    for op in operations:
        if type(op) in ROTATIONS and op.batch_size == 1:
            yield type(op)(op.data[0][0], op.wires)  # pyright: ignore
        elif type(op) in ROTATIONS + _OWN_INVERSE or isinstance(op, Channel):
            yield op
        elif isinstance(op, qp.StatePrep) and is_traced(op.data):
            # The NaN angles of a wrong norm are reported with their row, before anything is sent.
            state = jnp.where(is_unit(op.data[0]), op.data[0], jnp.nan)  # pyright: ignore
            yield from basic_gates(decompose(qp.StatePrep(_with_finite_gradient(state), op.wires)))
        elif isinstance(op, (*NO_EFFECT, qp.GlobalPhase)):
            continue
        elif op.has_decomposition or _is_controlled_rotation(op):
            yield from basic_gates(decompose(op))
        else:
            raise ValueError(
                f"{op.name} has no decomposition into basic gates, so it cannot be run."
            )


def shifted_by(op: Operator, change: float) -> Operator:
    """Return a rotation with its angle changed."""
    return type(op)(op.data[0] + change, op.wires)  # pyright: ignore


def inverse(op: Operator) -> Operator:
    """Return the inverse of a basic gate."""
    return op.adjoint() if op.data else op


def relabeled(operations: Iterable[Operator], labels: Mapping[Any, Any]) -> list[Operator]:
    """Return the operations with a new label for each of these wires."""
    if all(old == new for old, new in labels.items()):
        return list(operations)
    return [op.map_wires(dict(labels)) for op in operations]


def moved(operations: Sequence[Operator], offset: int) -> list[Operator]:
    """Return the operations on wires that are `offset` further on."""
    if not offset:
        return list(operations)
    return [op.map_wires({w: w + offset for w in cast(Any, op.wires)}) for op in operations]
