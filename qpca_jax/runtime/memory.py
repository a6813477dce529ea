"""Know how much memory there is, and refuse work that cannot fit before it starts."""

import math
from functools import cache
from pathlib import Path

import numpy as np
import psutil
from jax.typing import DTypeLike

_CONTAINER_LIMITS = (
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
)
_ALWAYS_FITS = 2**24


@cache
def _machine_memory() -> int:
    limits = [path.read_text().strip() for path in _CONTAINER_LIMITS if path.exists()]
    return min([psutil.virtual_memory().total, *map(int, filter(str.isdigit, limits))])


def total_memory() -> int:
    """Return the bytes of the machine, or what a container or an address-space limit leaves."""
    if psutil.LINUX and (cap := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) >= 0:
        return min(_machine_memory(), cap - psutil.Process().memory_info().vms)
    return _machine_memory()


def require_memory(what: str, shape: tuple[int, ...], dtype: DTypeLike, fix: str) -> None:
    """Raise `MemoryError` if an array of this shape is larger than the machine."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size > _ALWAYS_FITS and size > total_memory():
        raise MemoryError(
            f"{what} of shape {shape} would take {size / 1e9:,.1f} GB, and this machine has "
            f"{total_memory() / 1e9:,.1f} GB. {fix}"
        )


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Allocate on a 64-byte boundary, so that JAX can adopt the array without a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)
