"""Let the fits of one hyperparameter search share the rows that they simulate.

A search clones its estimator, and clones that clone for every fit. The first clone owns a
`Workspace`, and the others know only its name, so the memory is freed when the search returns.
"""

import multiprocessing
import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

import jax
import joblib
import numpy as np

from ..kernels.base import Kernel, PrecomputedKernel
from ..kernels.projected import ProjectedKernel
from ..runtime.memory import cache_memory
from .digests import digest

_LIVE: WeakValueDictionary[str, "Workspace"] = WeakValueDictionary()


def key_of(kernel: Kernel[Any], rows: np.ndarray) -> bytes | None:
    """Return what names the work for rows like these, or None if that work cannot be shared."""
    settings = vars(kernel)
    if type(kernel) is ProjectedKernel:
        settings = {name: value for name, value in settings.items() if "gamma" not in name}
    elif type(kernel).fitted is not Kernel.fitted:
        return None  # Its entries depend on the other rows of a fit.
    return None if kernel.shots else digest(type(kernel), settings, rows.shape[1:], rows.dtype.str)


def _names(rows: np.ndarray) -> list[bytes]:
    flat = np.ascontiguousarray(rows).reshape(len(rows), -1)
    return flat.view(f"V{flat[0].nbytes}").ravel().tolist()


@dataclass(eq=False)
class _Table:
    """Distinct rows by number, their embeddings in pieces, and the Gram matrix of them all.

    Unless it `has_entries`, it keeps one piece and no matrix. That suits a projected kernel, whose
    gamma changes from fit to fit.
    """

    key: bytes
    has_entries: bool
    numbers: dict[bytes, int] = field(default_factory=dict)
    pieces: list[Any] = field(default_factory=list)
    entries: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))

    @property
    def n_bytes(self) -> int:
        leaves = jax.tree.leaves((self.pieces, self.entries))
        return sum(getattr(leaf, "nbytes", 0) for leaf in leaves)

    def add(self, kernel: Kernel[Any], rows: np.ndarray, names: list[bytes]) -> None:
        new, n = kernel.keep(kernel.embed(rows)), len(self.numbers)
        pieces, entries = [*self.pieces, new], self.entries
        if not self.has_entries:
            pieces = [jax.tree.map(lambda *arrays: np.concatenate(arrays), *pieces)]
        elif n:
            strip = np.hstack([np.asarray(kernel.cross(new, piece)) for piece in self.pieces])
            entries = np.block([[entries, strip.T], [strip, np.asarray(kernel.gram(new))]])
        else:
            entries = np.asarray(kernel.gram(new))
        numbers = self.numbers | {name: n + i for i, name in enumerate(names)}
        vars(self).update(numbers=numbers, pieces=pieces, entries=entries)


class Workspace:
    """Tables of rows and other results, by the digest of what they were computed from."""

    def __init__(self, name: str | None = None) -> None:
        self.name = name or uuid.uuid4().hex
        self._tables: list[_Table] = []
        self._results: dict[Any, Any] = {}
        self._lock = threading.RLock()
        _LIVE[self.name] = self

    @staticmethod
    def named(name: str | None) -> Workspace | None:
        """Return the workspace of a search that is still running in this process."""
        return _LIVE.get(name or "")

    def once[Result](self, key: Any, compute: Callable[[], Result]) -> Result:
        """Return the result for this key, and compute it if it is new. None is never a key."""
        if key is None:
            return compute()
        if key not in self._results:
            self._results[key] = compute()
        return self._results[key]

    def embed(
        self, key: bytes, kernel: Kernel[Any], known: np.ndarray, *others: np.ndarray
    ) -> tuple[Any, ...] | None:
        """Return a kernel with the same entries, and its embedding of each set of rows.

        The table is the one that has most of the `known` rows. None says that it would not fit.
        """
        names = [_names(rows) for rows in (known, *others)]
        with self._lock:
            table = self._table(key, names[0], not isinstance(kernel, ProjectedKernel))
            every = [name for part in names for name in part]
            new = {name: i for i, name in enumerate(every) if name not in table.numbers}
            if new:
                size = table.has_entries * (len(table.numbers) + len(new))
                # All pairs among a few test rows are worth their price, but not among very many.
                if (others and size > 4 * len(table.numbers)) or not self._admit(table, size):
                    return None
                rows = np.concatenate([known, *others])[list(new.values())]
                table.add(kernel, rows, list(new))
            numbers = [np.array([table.numbers[name] for name in part]) for part in names]
            if not table.has_entries:
                return kernel, *(table.pieces[0][part] for part in numbers)
            return PrecomputedKernel(table.entries, None, None), *numbers

    def _table(self, key: bytes, names: list[bytes], has_entries: bool) -> _Table:
        """Return the table that has at least half of these rows, or a new one."""
        for table in (table for table in self._tables if table.key == key):
            if not has_entries or 2 * len(table.numbers.keys() & names) >= len(set(names)):
                return table
        return _Table(key, has_entries)

    def _admit(self, table: _Table, size: int) -> bool:
        """Make room for a table with a matrix of this size, if that can be done."""
        n_workers = joblib.cpu_count() if multiprocessing.parent_process() else 1
        room = cache_memory() / n_workers - 8 * size**2
        if room < 0:
            return False
        # A search comes back to its settings in turn, so the newest table is needed last.
        others = [other for other in self._tables if other is not table]
        while sum(other.n_bytes for other in others) > room:
            others.pop()
        self._tables = [*others, table]
        return True


@lru_cache(maxsize=1)
def adopt(name: str) -> Workspace:
    """Keep the latest search's workspace alive in a worker process, where its owner is not."""
    return Workspace.named(name) or Workspace(name)
