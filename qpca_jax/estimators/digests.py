"""Digest everything that a kernel can read, without running its circuit.

A `Fingerprint` runs the circuit, which takes longer than a small fit, and it sees only a few rows.
This digest is strict instead: it changes with any code, closure, global or array that the circuit
can reach. It serves as a cache key, where a needless change costs only time.
"""

import hashlib
import io
import pickle
import sys
import sysconfig
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import pennylane as qp
from pennylane.devices import Device
from pennylane_lightning.lightning_qubit import LightningQubit

from ..backends.execution import internals
from ..backends.jobs.jobs import Jobs
from ..kernels.base import Kernel

# What plays no part in an exact state.
_IGNORED = (Jobs, qp.Tracker, np.random.Generator)
_LIBRARIES = (
    *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[1]),
)


@cache
def _is_library(module: str) -> bool:
    """Tell whether a module is installed code, which does not change while a program runs."""
    path = getattr(sys.modules.get(module), "__file__", None)
    return path.startswith(_LIBRARIES) if path else module in sys.builtin_module_names


def _names(code: CodeType) -> list[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*code.co_names, *(name for constant in inner for name in _names(constant))]


class _Writer(pickle.Pickler):
    """Writes the user's functions, classes and modules by value. Nothing ever reads the result."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        # Without a memo, equal objects are written alike whether or not they are one object.
        self.fast, self._seen = True, dict[int, int]()

    def reducer_override(self, obj: Any) -> Any:
        parts = None if obj is tuple else self._parts(obj)
        return NotImplemented if parts is None else (tuple, (parts,))

    def _parts(self, obj: Any) -> list[Any] | None:
        if isinstance(obj, _IGNORED):
            return []
        if isinstance(obj, qp.QNode):
            return [obj.func, obj.device, obj.shots.total_shots, list(obj.compile_pipeline)]
        if isinstance(obj, LightningQubit):
            return [type(obj), internals.lightning_attributes(obj)]
        if isinstance(obj, Device | Kernel):
            return [type(obj), vars(obj)]
        if isinstance(obj, CodeType):
            return [obj.co_code, obj.co_consts, obj.co_names, obj.co_argcount]
        if isinstance(obj, property):
            return [obj.fget]
        if isinstance(obj, staticmethod | classmethod):
            return [obj.__func__]
        if isinstance(obj, ModuleType):
            return [obj.__name__] if _is_library(obj.__name__) else self._by_value(obj)
        module, name = getattr(obj, "__module__", None), getattr(obj, "__name__", None)
        is_installed = isinstance(module, str) and isinstance(name, str) and _is_library(module)
        if is_installed and vars(sys.modules[str(module)]).get(str(name)) is obj:
            return [module, name]
        return self._by_value(obj) if isinstance(obj, FunctionType | type) else None

    def _by_value(self, obj: FunctionType | type | ModuleType) -> list[Any]:
        if id(obj) in self._seen:
            return [self._seen[id(obj)]]
        self._seen[id(obj)] = len(self._seen)
        own = {
            name: value
            for name, value in vars(obj).items()
            if not name.startswith(("__", "_abc_")) or isinstance(value, FunctionType)
        }
        if not isinstance(obj, FunctionType):
            return [obj.__name__, getattr(obj, "__bases__", ()), own]
        found = (obj.__globals__.get(name, sys.modules.get(name)) for name in _names(obj.__code__))
        cells = [cell.cell_contents for cell in obj.__closure__ or ()]
        return [obj.__code__, obj.__defaults__, obj.__kwdefaults__, cells, list(found), own]


def digest(*things: Any) -> bytes | None:
    """Return a hash of the content of some objects, or None if part of it cannot be read."""
    try:
        _Writer(file := io.BytesIO()).dump(things)
    except Exception:  # The user's objects can fail to pickle in any way.
        return None
    return hashlib.sha256(file.getbuffer()).digest()
