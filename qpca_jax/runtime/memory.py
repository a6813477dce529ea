"""Know how much memory there is, and refuse work that cannot fit before it starts."""

import math
from functools import cache
from pathlib import Path

import numpy as np
import psutil
from jax.typing import DTypeLike

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


@cache
def total_memory() -> int:
    """Return the machine's memory in bytes, or its container's limit if that is lower."""
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    total = psutil.virtual_memory().total
    return min(total, int(limit)) if limit.isdigit() else total


def require_memory(what: str, shape: tuple[int, ...], dtype: DTypeLike, fix: str) -> None:
    """Raise `MemoryError` if an array of this shape is larger than the machine."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size > total_memory():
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
