"""Differentiable quantum PCA and quantum kernels for PennyLane and JAX."""

import threading

import lazy_loader

# The public names are listed in __init__.pyi. Each is imported when it is first used.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
# PennyLane's modules import each other, which fails if two threads start on them at once.
_LOADING = threading.RLock()


def __getattr__(name: str) -> object:
    with _LOADING:
        return globals().setdefault(name, _load(name))  # Later uses then skip the lock.
