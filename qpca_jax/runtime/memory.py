"""Know how much memory there is, and refuse work that cannot fit before it starts."""

import math
import os
from functools import cache
from pathlib import Path

import numpy as np
import psutil
from jax.typing import DTypeLike

_ALWAYS_FITS = 2**24
_process = cache(psutil.Process)


def cgroup_limits(root: Path) -> list[int]:
    """Return the memory limits of this process's cgroups, version 1 or 2, and their ancestors."""
    membership, limits = root / "proc/self/cgroup", []
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            mount, own = root / "sys/fs/cgroup" / controllers, Path(path.lstrip("/"))
            files = (mount / group / name for group in (own, *own.parents))
            limits += [file.read_text().strip() for file in files if os.access(file, os.R_OK)]
    return [int(limit) for limit in limits if limit.isdigit()]


@cache
def _machine_memory() -> int:
    return min([psutil.virtual_memory().total, *cgroup_limits(Path("/"))])


def total_memory() -> int:
    """Return the bytes of the machine, or what a container or an address-space limit leaves."""
    process = _process(os.getpid())
    if psutil.LINUX and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) >= 0:
        return min(_machine_memory(), cap - process.memory_info().vms)
    return _machine_memory()


def cache_memory() -> float:
    """Return the bytes that may be kept only to save work later."""
    return total_memory() / 8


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
