"""Pickle what holds a QNode: with its function by value, and without any credential."""

import dataclasses
import io
import pickle
from functools import partial
from typing import Any

import cloudpickle
from pennylane.devices import Device
from pennylane_lightning.lightning_qubit import LightningQubit

from . import internals
from .devices import DetachedDevice, comes_from, is_remote

# A circuit's closure or globals may reach a provider's own objects, past its device.
_CLIENTS = ("qiskit_ibm_runtime.", "braket.aws.", "boto3.", "botocore.", "pennylane_ionq.")
_OFFLINE = ("qiskit_ibm_runtime.fake_provider.", "qiskit_ibm_runtime.options.")


class _Pickler(cloudpickle.Pickler):
    def persistent_id(self, obj: Any) -> Any:
        if isinstance(obj, DetachedDevice):
            return "device", obj.stands_for, obj.wires
        if isinstance(obj, Device) and is_remote(obj):
            return "device", str(obj.name), obj.wires
        is_client = comes_from(obj, *_CLIENTS) and not comes_from(obj, *_OFFLINE)
        return ("client", None, None) if is_client else None

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, LightningQubit):
            return object.__new__, (type(obj),), internals.lightning_attributes(obj)
        if comes_from(obj, "dataclasses."):
            # cloudpickle 2 copies this module's sentinels, which leaves a dataclass without fields.
            for name in (name for name, value in vars(dataclasses).items() if value is obj):
                return getattr, (dataclasses, name)
        return super().reducer_override(obj)


def dumps(thing: Any) -> bytes:
    """Pickle anything. A remote device leaves only its name and its wires."""
    _Pickler(file := io.BytesIO()).dump(thing)
    return file.getvalue()


def loads(pickled: bytes, device: Device | None = None) -> Any:
    """Undo `dumps`, with `device` in place of a remote one, or else a stand-in that cannot run."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, pid: Any) -> Any:
            kind, name, wires = pid
            return device or DetachedDevice(name, wires) if kind == "device" else None

        def find_class(self, module: str, name: str) -> Any:
            found = super().find_class(module, name)
            return partial(_rebuilt, device=device) if found is _rebuilt else found

    return Unpickler(io.BytesIO(pickled)).load()


def reduced(thing: Any) -> Any:
    """Return a `__reduce__` value that stores an object's attributes through `dumps`."""
    return _rebuilt, (type(thing), dumps(vars(thing)))


def _rebuilt(kind: type, attributes: bytes, device: Device | None = None) -> Any:
    vars(thing := object.__new__(kind)).update(loads(attributes, device))
    return thing
