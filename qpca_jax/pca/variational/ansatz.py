"""The default ansatz, and running any ansatz on the engines."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import pennylane as qp
from jaxtyping import Float, Inexact
from pennylane.tape import make_qscript
from pennylane.typing import TensorLike

from ...backends.bind import bind
from ...circuits.tracing import BuiltInQNode
from ...runtime.arrays import AnyArray
from .growth.gates import GrownCircuit

Ansatz = Callable[..., Any]

# The depth as a multiple of the least, and the most angles. At twice the least depth, exact
# training from a random start meets no false minima in practice. Past the most angles, a step
# takes so long that a shallower circuit gets further.
_EXACT_SIZE, _MEASURED_SIZE = (2, 10_000), (1.3, 1000)


def _pairs(layer: int, n_wires: int) -> range:
    """Return the first wire of each CZ before a layer of rotations."""
    return range((layer + 1) % 2 if n_wires > 2 else 0, n_wires - 1 if layer else 0, 2)


def brickwork(params: Float[AnyArray, "layer wire axis"], wires: Sequence[Any]) -> None:
    """Apply layers of RY, or RY and RZ, with CZ on alternating neighbours between them.

    `params` has shape (depth + 1, wires, 1) for a real circuit, or (depth + 1, wires, 2).
    """
    n_layers, n_wires, n_axes = params.shape
    angles = iter(params.reshape(-1))
    for layer in range(n_layers):
        for first in _pairs(layer, n_wires):
            qp.CZ([wires[first], wires[first + 1]])
        for wire in wires:
            for gate in (qp.RY, qp.RZ)[:n_axes]:
                gate(next(angles), wire)


def needed_angles(shape: tuple[int, ...]) -> np.ndarray:
    """Tell which angles of `brickwork` do more than repeat those before them on an idle wire."""
    n_layers, n_wires, _ = shape
    is_needed = np.full(shape, n_wires == 1)
    is_needed[0] = True
    for layer in range(n_layers):
        for first in _pairs(layer, n_wires):
            is_needed[layer, first : first + 2] = True
    return is_needed


def least_depth(n_qubits: int, n_vectors: int) -> float:
    """Return the depth with just enough free angles to place some orthonormal vectors."""
    freedom = n_vectors * (2**n_qubits - (n_vectors + 1) / 2)
    return (freedom + n_qubits) / max(2, n_qubits - 1)


def near_product_state(
    shape: tuple[int, ...], tilts: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return angles at which `brickwork` does little but undo RY(tilt) on each wire.

    A circuit that is too shallow to be exact gets further from here than from a random start.
    """
    params = rng.normal(0, 0.03, shape)
    params[0, :, 0] -= tilts
    return params


def default_depth(n_qubits: int, n_vectors: int, real: bool, is_measured: bool = False) -> int:
    """Return a multiple of the least depth, within a limit."""
    surplus, most_angles = _MEASURED_SIZE if is_measured else _EXACT_SIZE
    depth = math.ceil(surplus * least_depth(n_qubits, n_vectors))
    return min(depth, most_angles // (n_qubits * (1 if real else 2)))


def _qnode(ansatz: Ansatz, function: Callable[..., None], device: Any) -> qp.QNode:
    is_built_in = ansatz is brickwork or isinstance(ansatz, GrownCircuit)
    return (BuiltInQNode if is_built_in else qp.QNode)(function, device)


def ansatz_circuit(ansatz: Ansatz, n_qubits: int) -> qp.QNode:
    """Return V on wires 0 to n - 1, as a circuit that ignores its row. It is only recorded."""
    wires = list(range(n_qubits))

    def circuit(_: Any, params: Any) -> None:
        qp.Identity(wires)
        ansatz(params, wires=wires)

    return _qnode(ansatz, circuit, qp.device("null.qubit", wires=wires))


def count_angles(ansatz: Ansatz, params: Any, n_qubits: int) -> int:
    """Return the size of a circuit: its angles, or its gates if there are more of those."""
    params = jax.tree.map(np.asarray, params)
    n_angles = sum(leaf.size for leaf in jax.tree.leaves(params))
    if ansatz is brickwork:
        return n_angles
    return max(n_angles, len(make_qscript(ansatz)(params, wires=list(range(n_qubits)))))


def apply_ansatz(
    ansatz: Ansatz, params: Any, states: Inexact[AnyArray, "n d"], device: Any, adjoint: bool
) -> Inexact[AnyArray, "n d"]:
    """Return V, or its adjoint, applied to each unit row of `states`."""
    wires = list(device.wires or range(states.shape[1].bit_length() - 1))
    wires = wires[: states.shape[1].bit_length() - 1]

    def circuit(state: TensorLike, params: Any) -> None:
        qp.StatePrep(state, wires)
        (qp.adjoint(ansatz, lazy=False) if adjoint else ansatz)(params, wires=wires)

    prepared = bind(_qnode(ansatz, circuit, device), states, params)
    if prepared.is_mixed:
        raise ValueError("Without shots, the device must simulate state vectors.")
    return prepared.amplitudes().reshape(len(states), states.shape[1], -1)[:, :, 0]
