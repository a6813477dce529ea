"""Chosen entries of a fidelity kernel."""

from typing import Any

import numpy as np
import pennylane as qp

from ..circuits.routes import bind
from ..runtime.arrays import Tensor, abs2


def shots_of(circuit: qp.QNode) -> int | None:
    """Return the shots behind each entry of a circuit's kernel, or None if it is exact."""
    return (circuit.shots or circuit.device.shots).total_shots


def kernel_entries(
    circuit: qp.QNode,
    rows: Tensor,
    pairs: np.ndarray,
    *,
    params: Any = None,
    jobs: Any = None,
    key: Any = None,
) -> Tensor:
    """Return K[l, m] for each (l, m) in `pairs`. With shots, each costs at most one circuit."""
    used, places = np.unique(pairs, return_inverse=True)
    batch = bind(circuit, rows[used], params)
    states = np.asarray(batch.states()).reshape(len(used), -1)
    overlaps = np.vecdot(*states[places.reshape(-1, 2).T])
    return overlaps.real if batch.is_mixed else abs2(overlaps)
