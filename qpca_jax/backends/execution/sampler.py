"""A user's device, with its shots and the wires that circuits run on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pennylane.devices import DefaultMixed, DefaultQubit
from pennylane.measurements import SampleMP
from pennylane.operation import Operator
from pennylane.tape import QuantumScript
from pennylane.wires import Wires
from pennylane_lightning.lightning_qubit import LightningQubit

from ...circuits.decomposition import relabeled
from ...runtime.arrays import is_traced, spans
from ..statevector.plugin import JaxDevice
from . import internals, pickling
from .devices import unwrapped

_SIMULATORS = (DefaultQubit, DefaultMixed, LightningQubit, JaxDevice)


@dataclass(frozen=True, eq=False, repr=False)
class Sampler:
    """A device with its shots. Circuits are written on wires 0, 1, ..., which mean `labels`."""

    device: Any
    shots: int
    first_labels: tuple[Any, ...] = ()
    # What the user's noise model puts before a measurement of those first wires.
    readout_noise: tuple[Operator, ...] = ()

    def __reduce__(self) -> Any:
        return pickling.reduced(self)

    def __copy__(self) -> Sampler:
        return self

    def __deepcopy__(self, _: Any) -> Sampler:
        return self

    def __repr__(self) -> str:  # A plugin's own repr may show its key.
        return f"Sampler({self.device.name}, shots={self.shots})"

    @property
    def simulator(self) -> Any:
        """The simulator inside the device, under any transforms, or None for hardware."""
        device = unwrapped(self.device)
        return device if isinstance(device, _SIMULATORS) else None

    @property
    def traced_key(self) -> Any:
        """The key of a simulator that was created under `jit` or `vmap`, or else None."""
        key = internals.jax_key_of(self.simulator)
        return key if is_traced(key) else None

    @property
    def is_billed(self) -> bool:
        """Whether the device may be hardware, whose samples are worth keeping."""
        return self.simulator is None

    @property
    def may_misread(self) -> bool:
        """Whether a wire can be read wrongly, so that readout is worth calibrating."""
        is_ideal = type(self.device) in (DefaultQubit, LightningQubit, JaxDevice)
        return bool(self.readout_noise) or not is_ideal

    def has_room(self, n_wires: int) -> bool:
        """Tell whether a circuit fits. A simulator is given the extra wires that it needs."""
        wires = self.device.wires
        return wires is None or n_wires <= len(wires) or self.simulator is not None

    def require_room(self, n_wires: int) -> None:
        if not self.has_room(n_wires):
            raise ValueError(
                f"These circuits need {n_wires} wires, but the device has "
                f"{len(self.device.wires)}. Create it with wires={n_wires}."
            )

    def labels(self, n_wires: int) -> list[Any]:
        known = dict.fromkeys([*self.first_labels, *(self.device.wires or ())])
        spare = (wire for wire in range(n_wires + len(known)) if wire not in known)
        return [*known, *spare][:n_wires]

    def tape(self, operations: Sequence[Operator], n_wires: int, shots: int) -> QuantumScript:
        """Return the tape that samples the first n wires after the operations."""
        labels = self.labels(n_wires)
        operations = relabeled(operations, dict(enumerate(labels)))
        for register in spans(n_wires, len(self.first_labels)) if self.readout_noise else ():
            moved = dict(zip(self.first_labels, labels[register], strict=False))
            noise = (op for op in self.readout_noise if moved.keys() >= set(op.wires))
            operations = [*operations, *relabeled(noise, moved)]
        return QuantumScript(operations, [SampleMP(wires=Wires(labels))], shots=shots)
