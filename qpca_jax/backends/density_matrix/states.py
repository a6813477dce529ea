"""Density matrices of circuits on `default.mixed`, as state vectors on twice the wires."""

from typing import Any

import jax
import numpy as np
import pennylane as qp
from pennylane.operation import Operator

from ...runtime.arrays import AnyArray, is_traced
from ...runtime.host import on_one_cpu, with_derivative_of
from ..base.dense import DenseStates
from ..device.states import DeviceStates, require_states
from ..statevector.states import FusedStates, trace_fused


class DensityMatrices(DenseStates):
    """Rows whose density matrices are the states of the `vectorized` circuit."""

    vectorized: FusedStates
    source: DeviceStates

    @classmethod
    def traced(cls, circuit: qp.QNode, rows: AnyArray, params: Any) -> DensityMatrices:
        """Bind a circuit that JAX can trace, or raise `Untraceable` or `NotUnitary`."""
        vectorized, found = trace_fused(circuit, rows, params, on_lightning=False, mixed=True)
        return cls(vectorized, DeviceStates.traced(circuit, rows, params, found))

    @property
    def like(self) -> jax.ShapeDtypeStruct:
        return self.source.like

    @property
    def runs_on_host(self) -> bool:
        return self.vectorized.runs_on_host and not is_traced(self.source)

    def take(self, rows: Any) -> DensityMatrices:
        return DensityMatrices(self.vectorized.take(rows), self.source.take(rows))

    def operations(self, row: int) -> list[Operator]:
        return self.source.operations(row)

    def fill(self, out: np.ndarray) -> None:
        self.vectorized.fill(out.reshape(len(out), -1))
        require_states(out)

    def evolve(self) -> jax.Array:
        # Noise cannot be undone, so there is no reverse sweep. The device backpropagates.
        if self.source.closes_over_tracers or not on_one_cpu(self):
            return self.source.backpropagated()
        return with_derivative_of(lambda s: s.source.backpropagated(), DenseStates.filled, self)
