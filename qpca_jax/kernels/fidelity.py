"""The fidelity kernel K[l, m] = Tr(rho_l rho_m)."""

import numbers
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pennylane as qp
from jaxtyping import Array, Float

from ..backends.base.noise import Noise
from ..backends.base.states import PreparedStates
from ..backends.jobs.jobs import Jobs
from ..backends.sampled.states import require_room_for_pairs
from ..backends.tomography.protocol import Tomography
from ..backends.tomography.record import StateRecord
from ..backends.tomography.states import TomographyStates, as_protocol
from ..runtime.arrays import AnyArray
from ..runtime.host import to_jax
from ..runtime.sharding import any_sharding
from .base import CircuitKernel


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FidelityKernel(CircuitKernel[PreparedStates]):
    r"""The kernel $|\langle \psi(x) | \psi(y) \rangle|^2$, which `kernel="fidelity"` stands for.

    For mixed states it is $\operatorname{Tr}(\rho(x) \rho(y))$.

    Args:
        circuit: a QNode that prepares the state of one row, or `"states"` if the rows are states.
            Leave it out to take the circuit of the model or stream that gets this kernel.
        params: the circuit's second argument, if it has one.
        max_memory: the most bytes of states to hold at once, as in `kernel_matrix`.
        jobs: how circuits with shots are sent.
        mitigate: whether to undo a device's readout error and gate noise.
        protocol: `"pairs"`, `"tomography"` or a `Tomography`, as in `kernel_matrix`.

    Raises:
        ValueError: `circuit` is no QNode, `protocol` is unknown, or `max_memory` is not positive.

    Examples:
        >>> @qp.qnode(qp.device("lightning.qubit", wires=1))
        ... def circuit(x):
        ...     qp.RY(x[0], wires=0)
        >>> print(qj.FidelityKernel(circuit)([0.0], [np.pi / 2]).round(3))
        0.5
    """

    max_memory: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        limit = self.max_memory
        if limit is not None and not (isinstance(limit, numbers.Real) and limit > 0):
            raise ValueError(f"max_memory must be a positive number of bytes, not {limit!r}.")

    def require_room(self, n: int, m: int) -> None:
        super().require_room(n, m)
        if self.shots and as_protocol(self.protocol) is None:
            require_room_for_pairs(n, m)

    def embed(self, rows: AnyArray, *, key: Any = None) -> PreparedStates:
        return self.prepare(rows, key)

    def gram(self, rows: PreparedStates) -> AnyArray:
        return rows.fidelities(max_memory=self.max_memory)

    def cross(self, rows: PreparedStates, columns: PreparedStates) -> AnyArray:
        return rows.fidelities(columns, max_memory=self.max_memory)

    def pairs(self, rows: PreparedStates, pairs: np.ndarray) -> AnyArray:
        return rows.fidelity_pairs(pairs)

    def noise(self, rows: PreparedStates) -> Noise:
        return rows.noise

    def keep(self, rows: PreparedStates) -> PreparedStates:
        return rows.materialize()

    def reseed(self, rows: PreparedStates, key: Any) -> PreparedStates:
        return rows.reseed(key)

    def record(self, rows: PreparedStates) -> StateRecord | None:
        return rows.measurements

    def resume(self, record: StateRecord) -> tuple[FidelityKernel, PreparedStates]:
        return replace(self, protocol=record), TomographyStates(record)


@any_sharding
def kernel_matrix(
    circuit: qp.QNode | str,
    X: Any,
    Y: Any = None,
    *,
    params: Any = None,
    max_memory: float | None = None,
    jobs: Jobs | None = None,
    key: Any = None,
    mitigate: bool = False,
    protocol: str | Tomography = "pairs",
) -> Float[Array, "n m"]:
    r"""Return the fidelity kernel $K_{lm} = |\langle \psi(x_l) | \psi(y_m) \rangle|^2$.

    An exact simulator runs each row once. For mixed states, such as those of `default.mixed`, an
    entry is $\operatorname{Tr}(\rho_l \rho_m)$. With shots, each distinct pair of rows costs one
    circuit, and the result holds the raw frequencies. It works under `jit`, `vmap` and `grad`.

    Args:
        circuit: a QNode that prepares the state of one row. Pass `"states"` if the rows are states
            already: unit vectors, density matrices or an `Ensemble`.
        X: the rows, as an array, a list, a data frame or a sparse matrix. They may be complex.
        Y: the rows to compare with, such as the training rows. The default is `X`.
        params: the circuit's second argument, if it has one.
        max_memory: the most bytes of states to hold at once. The default is half of the machine's
            memory. Past it, the work is done in blocks and some rows are simulated again.
        jobs: how circuits with shots are sent.
        key: seeds a simulator's shot noise. Shots under `jit` require it.
        mitigate: whether to undo readout error and gate noise, for at most 50 more circuits.
        protocol: `"tomography"`, or a `Tomography`, measures each row alone in a few bases instead
            of each pair. It always undoes the device's noise, its Gram matrix is positive
            semidefinite, and it has no gradient. An exact simulator ignores it.

    Returns:
        A matrix with a row for each row of `X` and a column for each row of `Y`. Without `Y` it is
        exactly symmetric.

    Raises:
        ValueError: the circuit does not prepare one state from one row, the rows are empty or not
            finite, or `X` and `Y` have other features.
        MemoryError: the matrix, or two states, are larger than the machine's memory.

    Examples:
        >>> @qp.qnode(qp.device("lightning.qubit", wires=1))
        ... def circuit(x):
        ...     qp.RY(x[0], wires=0)
        >>> print(qj.kernel_matrix(circuit, [[0.0], [np.pi / 2], [np.pi]]).round(3))
        [[1.  0.5 0. ]
         [0.5 1.  0.5]
         [0.  0.5 1. ]]
    """
    kernel = FidelityKernel(
        circuit, params, jobs=jobs, mitigate=mitigate, protocol=protocol, max_memory=max_memory
    )
    return to_jax(kernel.matrix(X, Y, key=key))
