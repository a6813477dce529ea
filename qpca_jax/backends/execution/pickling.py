"""Pickle what holds a QNode: with its function by value, and without any credential."""

import io
from functools import partial
from importlib.util import MAGIC_NUMBER
from typing import Any

from pennylane.devices import Device
from pennylane_lightning.lightning_qubit import LightningQubit

from . import by_value, internals
from .devices import DetachedDevice, comes_from, is_remote

# A circuit's closure or globals may reach a provider's own objects, past its device.
_CLIENTS = ("qiskit_ibm_runtime.", "braket.aws.", "boto3.", "botocore.", "pennylane_ionq.")
_OFFLINE = ("qiskit_ibm_runtime.fake_provider.", "qiskit_ibm_runtime.options.")


class _Pickler(by_value.Pickler):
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
        return super().reducer_override(obj)


def dumps(thing: Any) -> bytes:
    """Pickle anything, after the version of its bytecode. A remote device leaves only its name."""
    _Pickler(file := io.BytesIO()).dump(thing)
    return MAGIC_NUMBER + file.getvalue()


def loads(pickled: bytes, device: Device | None = None) -> Any:
    """Undo `dumps`, with `device` in place of a remote one, or else a stand-in that cannot run."""

    class Unpickler(by_value.Unpickler):
        def persistent_load(self, pid: Any) -> Any:
            kind, name, wires = pid
            return device or DetachedDevice(name, wires) if kind == "device" else None

        def find_class(self, module: str, name: str) -> Any:
            found = super().find_class(module, name)
            return partial(_rebuilt, device=device) if found is _rebuilt else found

    file = io.BytesIO(pickled)
    is_native = file.read(len(MAGIC_NUMBER)) == MAGIC_NUMBER
    return Unpickler(file, lambda _: is_native).load()


def reduced(thing: Any) -> Any:
    """Return a `__reduce__` value that stores an object's attributes through `dumps`."""
    return _rebuilt, (type(thing), dumps(vars(thing)))


def _rebuilt(kind: type, attributes: bytes, device: Device | None = None) -> Any:
    vars(thing := object.__new__(kind)).update(loads(attributes, device))
    return thing
