"""What a backend must answer about the states of some rows."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

import equinox as eqx
import numpy as np
from jaxtyping import Array, Complex, Float, Inexact, Int
from pennylane.operation import Operator

from ...circuits.lowering import state_preparation
from ...linalg.operators import PsdOperator
from ...runtime.arrays import AnyArray
from .noise import Noise


class Preparations(eqx.Module):
    """A circuit for each of some states, on wires 0 to n - 1, that a device can run."""

    # Whether the leaves are all angles, which `leaves` locates.
    is_shiftable: ClassVar[bool] = False
    # The device and the shots of circuits that can only be measured.
    sampler: ClassVar[Any] = None

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def n_wires(self) -> int:
        """The number of wires."""

    @abstractmethod
    def operations(self, row: int) -> list[Operator]:
        """Return the circuit of a row."""

    def leaves(self, row: int) -> dict[int, list[int]]:
        """Return which leaves of this pytree each gate of a row takes its parameters from."""
        return {}

    @property
    def has_channels(self) -> bool:
        """Whether circuits that can only be measured have noise channels."""
        return False

    @property
    def is_real(self) -> bool:
        """Whether the gates alone show that every amplitude is real."""
        return False

    def export(self) -> dict[str, Any]:
        """Return circuits that can only be measured as plain data."""
        raise TypeError("Only circuits with shots are stored. Bind the others again.")


class Amplitudes(Preparations):
    """Amplitude encoding of unit vectors whose length is a power of two."""

    states: Inexact[AnyArray, "n d"]

    def __len__(self) -> int:
        return len(self.states)

    @property
    def n_wires(self) -> int:
        return self.states.shape[1].bit_length() - 1

    def operations(self, row: int) -> list[Operator]:
        return [state_preparation(self.states[row], range(self.n_wires))]


class PreparedStates(eqx.Module):
    """Rows bound to a backend. Unless it has `measurements`, nothing is run until it is asked.

    The abstract members are enough for kernels, streams and the kernel estimators. PCA also needs
    `overlaps`, or `average` and `amplitudes`. Under `jit` or `grad` the fields hold tracers, which
    `fidelities` and `reduced_states` must accept for a kernel to be trained. A backend that holds
    every amplitude should subclass `DenseStates`, which gives all of these answers.

    `other` always holds rows of the same circuit, on the same backend. A wire is named by its
    position in the device's order, and the first is the most significant bit.
    """

    has_amplitudes: ClassVar[bool] = False

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, rows: slice | AnyArray) -> Self:
        """Return the states of a slice of the rows, or of an array of row numbers."""

    @property
    @abstractmethod
    def circuits(self) -> Preparations:
        """The gates that prepare each state, such as the `FusedStates` from `trace_fused`."""

    @property
    @abstractmethod
    def is_mixed(self) -> bool:
        """Whether the states are density matrices."""

    @property
    def n_wires(self) -> int:
        return self.circuits.n_wires

    @property
    def measured_wires(self) -> tuple[Any, ...] | None:
        """The label of each position, if the backend leaves out the device's idle wires.

        Its `reduced_states` then takes any later position for an idle wire.
        """
        return None

    @property
    def noise(self) -> Noise:
        """The noise in the fidelities."""
        return Noise()

    @property
    def measurements(self) -> Any:
        """The record of a backend that pays for each row once, when it is bound, or else None.

        Whoever keeps these rows must keep it. As a `protocol`, it measures more rows alike.
        """
        return None

    @property
    def is_compilable(self) -> bool:
        """Whether a training step on this backend should be put under `jit`."""
        return False

    @abstractmethod
    def fidelities(
        self, other: Any = None, *, max_memory: float | None = None
    ) -> Float[AnyArray, "n m"]:
        """Return Tr(rho_l sigma_m) against `other`, or the exactly symmetric Gram matrix.

        `max_memory` bounds the bytes of states held at once. None leaves that to the backend.
        """

    @abstractmethod
    def fidelity_pairs(self, pairs: Int[np.ndarray, "p 2"]) -> Float[AnyArray, " p"]:
        """Return Tr(rho_l rho_m) for each (l, m) in `pairs`."""

    @abstractmethod
    def reduced_states(self, groups: Int[np.ndarray, "g k"]) -> Complex[AnyArray, "n g d d"]:
        """Return the density matrix of each group of one or two wires, given by position.

        A pair may come in either order. Its first wire is the more significant bit of the matrix.
        """

    def estimate_reduced_states(
        self, groups: Int[np.ndarray, "g k"]
    ) -> tuple[Complex[AnyArray, "n g d d"], Float[AnyArray, " n"] | None]:
        """Return `reduced_states`, and each row's expected squared error, or None if exact."""
        return self.reduced_states(groups), None

    def overlaps(self, other: Any = None) -> Inexact[AnyArray, "n m"]:
        """Return <psi_l|phi_m>, or raise `ValueError` if the backend cannot know the phases."""
        raise self._refusal()

    def amplitudes(self, dtype: Any = None) -> Inexact[Array, "n d"]:
        """Return the state vectors, or raise `ValueError` with the reason that there are none."""
        raise self._refusal()

    def average(self, weights: Float[AnyArray, " n"]) -> PsdOperator | None:
        """Return rho = sum_i weights[i] rho_i, or None if it cannot be held.

        Then `circuits.sampler` can measure it, or else `overlaps` stands for it.
        """
        return None

    def materialize(self) -> Self:
        """Return the same states, with whatever is worth keeping for later questions."""
        return self

    def reseed(self, key: Any) -> Self:
        """Return the same states, with another seed for whatever they have yet to sample."""
        return self

    def _refusal(self) -> ValueError:
        """Return why there are no amplitudes or overlaps."""
        if self.noise.is_exact:
            return ValueError(
                f"This needs amplitudes or overlaps, and {type(self).__name__} has neither. Use "
                "a device that has them, such as lightning.qubit."
            )
        return ValueError(
            "The circuit has shots, and samples do not give its state. Pass "
            "qp.set_shots(circuit, None) on a simulator, or use what can be measured: "
            "measure_states, kernel_matrix, or Ensemble.from_circuit."
        )
