"""The default ansatz, and running any ansatz on the engines."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import pennylane as qp

from ...circuits.routes import bind
from ...runtime.arrays import Tensor

Ansatz = Callable[..., Any]

# Past this many angles, a training step takes so long that a shallower circuit gets further.
_MOST_ANGLES = 10_000


def bricks(params: Tensor, wires: Sequence[Any]) -> None:
    """Apply layers of RY, or RY and RZ, with CZ on alternating neighbours between them.

    `params` has shape (depth + 1, wires, 1) for a real circuit, or (depth + 1, wires, 2).
    """
    n_layers, n_wires, n_axes = params.shape
    angles = iter(params.reshape(-1))
    for layer in range(n_layers):
        for first in range((layer + 1) % 2 if n_wires > 2 else 0, n_wires - 1 if layer else 0, 2):
            qp.CZ([wires[first], wires[first + 1]])
        for wire in wires:
            for gate in (qp.RY, qp.RZ)[:n_axes]:
                gate(next(angles), wire)


def default_depth(n_qubits: int, n_vectors: int, real: bool, surplus: float) -> int:
    """Return the depth with `surplus` times as many free angles as it takes to place the vectors.

    With twice as many, training from a random start meets no false minima in practice.
    """
    if n_qubits == 1:
        return 1
    needed = n_vectors * (2**n_qubits - (n_vectors + 1) / 2)
    depth = math.ceil(surplus * (needed + n_qubits) / (n_qubits - 1))
    return min(depth, _MOST_ANGLES // (n_qubits * (1 if real else 2)))


def apply_ansatz(
    ansatz: Ansatz, params: Any, states: Tensor, device: Any, *, adjoint: bool = False
) -> Tensor:
    """Return V, or its adjoint, applied to each unit row of `states`."""
    wires = list(device.wires or range(states.shape[1].bit_length() - 1))
    wires = wires[: states.shape[1].bit_length() - 1]

    def circuit(state: Tensor, params: Any) -> None:
        qp.StatePrep(state, wires)
        (qp.adjoint(ansatz, lazy=False) if adjoint else ansatz)(params, wires=wires)

    batch = bind(qp.QNode(circuit, device), states, params)
    if batch.is_mixed:
        raise ValueError("Without shots, the device must simulate state vectors.")
    return batch.states().reshape(len(states), states.shape[1], -1)[:, :, 0]
