"""Pickle what holds a QNode: with its function by value, and without any credential."""

import dataclasses
import io
import sys
from functools import partial, reduce
from importlib.util import MAGIC_NUMBER
from types import FunctionType, NoneType
from typing import Any

import cloudpickle
import equinox as eqx
from pennylane.devices import Device
from pennylane_lightning.lightning_qubit import LightningQubit

from . import bytecode, internals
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
        # Braket pins cloudpickle 2, which finds nothing by name on Python 3.14 and copies it all.
        if isinstance(obj, FunctionType | type) and _is_importable(obj):
            return NotImplemented
        if isinstance(obj, FunctionType) and obj.__name__ == "__annotate__":
            return NoneType, ()  # It holds a class's whole namespace, and version 3 drops it too.
        if isinstance(obj, FunctionType):
            return internals.function_by_value(self, obj)
        recipe = super().reducer_override(obj)
        if isinstance(obj, type) and issubclass(obj, eqx.Module):
            internals.class_namespace(recipe).update(_fields(obj))
        return recipe


def _fields(module: type[eqx.Module]) -> dict[str, Any]:
    """Declare a module's fields. Equinox reads them once, when the empty class is made."""
    fields = {
        field.name: dataclasses.field(kw_only=True, metadata=dict(field.metadata))
        for field in dataclasses.fields(module)
    }
    return fields | {"__annotations__": dict.fromkeys(fields, object)}


def _is_importable(thing: FunctionType | type) -> bool:
    path, module = thing.__qualname__.split("."), thing.__module__
    found = reduce(lambda owner, name: getattr(owner, name, None), path, sys.modules.get(module))
    copied = {"__main__", *cloudpickle.list_registry_pickle_by_value()}
    return found is thing and not any(f"{module}.".startswith(f"{name}.") for name in copied)


def dumps(thing: Any) -> bytes:
    """Pickle anything, after the version of its bytecode. A remote device leaves only its name."""
    _Pickler(file := io.BytesIO()).dump(thing)
    return MAGIC_NUMBER + file.getvalue()


def loads(pickled: bytes, device: Device | None = None) -> Any:
    """Undo `dumps`, with `device` in place of a remote one, or else a stand-in that cannot run."""

    class Unpickler(bytecode.Unpickler):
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
