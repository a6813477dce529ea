"""Streams that measure each row alone, and so have nothing to complete."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import jax
import numpy as np

from ...backends.base.noise import Noise
from ...backends.tomography.protocol import Tomography
from ...backends.tomography.record import StateRecord
from ...backends.tomography.states import TomographyStates
from ...kernels.base import Kernel
from ...kernels.fidelity import FidelityKernel
from ..accuracy import assess
from .entries import row_key
from .state import Exported, StreamState
from .update import StreamReport

# Numbers of test rows that are kept for a later `extend`. The oldest go first.
_KEPT_NUMBERS = 2**23
_SAMPLED_ROWS = 128


@dataclass(frozen=True, eq=False, kw_only=True)
class RowwiseState(StreamState, ABC):
    """`record` has what was measured of the stream's rows, and after them of the `tested` rows.

    A record can be indexed by rows, and added to another.
    """

    method: ClassVar[str]
    record: Any = None
    tested: tuple[bytes, ...] = ()

    @abstractmethod
    def _record_of(self, kernel: Kernel, rows: np.ndarray, key: Any) -> Any:
        """Measure rows, in the same way as those of `record`."""

    @abstractmethod
    def _block(self, left: Any, right: Any, raw: bool = False) -> np.ndarray:
        """Return the entries between two records."""

    @abstractmethod
    def _noise_of(self, record: Any) -> Noise: ...

    @abstractmethod
    def _sizes(self, record: Any) -> tuple[int, int, int]:
        """Return the evaluations and the stored numbers that a row takes, and its dimension."""

    @abstractmethod
    def export(self) -> Exported:
        """Return what this state has beyond a `StreamState`. These keys are stored data."""

    def fitted_to(self, record: Any) -> Self:
        """Return the state with whatever it chooses from its first rows."""
        return self

    @property
    def own_record(self) -> Any:
        return None if self.record is None else self.record[: len(self)]

    @property
    def noise(self) -> Noise:
        return self._noise_of(self.own_record) if len(self) else super().noise

    def is_measured(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return np.ones((len(rows), len(columns)), bool)

    def matrix(self, rows: np.ndarray, columns: np.ndarray, raw: bool) -> np.ndarray:
        if not (len(rows) and len(columns)):
            return np.zeros((len(rows), len(columns)))
        return self._block(self.record[rows], self.record[columns], raw)

    def keeping(self, keep: np.ndarray) -> Self:
        if not keep.any():
            empty = StreamState(self.settings, n_calls=self.n_calls)
            return replace(self, **vars(empty), record=None, tested=())
        record = self.record[np.append(keep, np.ones(len(self.tested), bool))]
        return replace(self, rows=self.rows[keep], nodes=self.nodes[keep], record=record)

    def _measure(self, kernel: Kernel, rows: np.ndarray) -> tuple[Any, np.ndarray, int]:
        """Return the record with the rows that it lacked, their places in it, and their count."""
        keys, record, seed = list(map(row_key, rows)), self.record, self.settings.seed
        places = {key: len(self) + i for i, key in enumerate(self.tested)}
        missing = {key: i for i, key in enumerate(keys) if key not in places}
        places |= {key: len(self) + len(self.tested) + i for i, key in enumerate(missing)}
        if missing:
            key = seed and int(np.random.default_rng([*seed, self.n_calls]).integers(2**31))
            with jax.enable_x64():
                new = self._record_of(kernel, rows[list(missing.values())], key)
            record = new if record is None else record + new
        return record, np.array([places[key] for key in keys]), len(missing)

    def _others(self, used: np.ndarray) -> list[int]:
        """Return the numbers of the tested rows that are not at the used places of the record."""
        return np.setdiff1d(np.arange(len(self.tested)), used - len(self)).tolist()

    def extend(self, kernel: Kernel, rows: np.ndarray) -> tuple[Self, StreamReport]:
        """Return the state with these rows added, and the report."""
        record, new, n_measured = self._measure(kernel, rows)
        cost, _, dimension = self._sizes(record)
        n_old, others = len(self), self._others(new)
        state = replace(
            self if n_old else self.fitted_to(record[new]),
            rows=np.concatenate([self.rows, rows]) if n_old else rows,
            nodes=np.arange(n_old + len(rows)),
            record=record[[*range(n_old), *new, *(n_old + i for i in others)]],
            tested=tuple(self.tested[i] for i in others),
            n_calls=self.n_calls + 1,
        )
        sample = state.nodes[:: len(state) // _SAMPLED_ROWS + 1]
        entries = state.matrix(state.nodes[n_old:], sample, raw=False)
        mse = float(state._noise_of(record[new]).variance(entries).mean())
        accuracy = assess(mse, entries, None)
        n_pairs = len(rows) * (len(rows) - 1) // 2 + len(rows) * n_old
        report = StreamReport(
            n_rows=len(state),
            n_new=len(rows),
            overlap=0,
            n_evaluated=cost * n_measured,
            n_saved=n_pairs - cost * n_measured,
            n_probes=0,
            n_old_rows_sent=0,
            method=self.method,
            dimension=dimension,
            error_estimate=accuracy.error,
            relative_error=accuracy.relative_error,
            repair=0.0,
            overlap_too_small=False,
        )
        return state, report

    def cross(self, kernel: Kernel, rows: np.ndarray) -> tuple[Self, np.ndarray]:
        """Return the state that remembers these test rows, and their entries against its own."""
        record, new, _ = self._measure(kernel, rows)
        n_old, entries = len(self), self._block(record[new], self.own_record)
        if not self.settings.shots:
            return self, entries
        latest = dict(zip(map(row_key, rows), new, strict=True))
        room = max(0, _KEPT_NUMBERS // self._sizes(record)[1] - len(latest))
        kept = {self.tested[i]: n_old + i for i in self._others(new)[::-1][:room][::-1]} | latest
        state = replace(
            self,
            record=record[[*range(n_old), *kept.values()]],
            tested=tuple(kept),
            n_calls=self.n_calls + 1,
        )
        return state, entries


def _under(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}


@dataclass(frozen=True, eq=False, kw_only=True)
class TomographyState(RowwiseState):
    """The fidelity kernel from a `StateRecord`."""

    method: ClassVar[str] = "tomography"
    n_bases: int | None

    def _record_of(self, kernel: Kernel, rows: np.ndarray, key: Any) -> StateRecord:
        assert isinstance(kernel, FidelityKernel)
        kernel = replace(kernel, protocol=self.record or Tomography(self.n_bases))
        return kernel.embed(rows, key=key).measurements

    def _block(self, left: StateRecord, right: StateRecord, raw: bool = False) -> np.ndarray:
        return left.kernel(right, raw=raw)

    def _noise_of(self, record: StateRecord) -> Noise:
        return TomographyStates(record).noise

    def _sizes(self, record: StateRecord) -> tuple[int, int, int]:
        return len(record.bases), record.counts[0].size, 2**record.n_wires

    def export(self) -> Exported:
        settings, arrays = self.record.export() if self.record else (None, {})
        own = {
            "n_bases": self.n_bases,
            "record": settings,
            "tested": [k.hex() for k in self.tested],
        }
        return {"tomography": own}, {f"record_{name}": array for name, array in arrays.items()}

    @classmethod
    def restore(
        cls, common: StreamState, own: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
    ) -> TomographyState:
        """Add what `export` returned to the rest of a state."""
        stored = _under("record_", arrays)
        return cls(
            **vars(common),
            n_bases=own["n_bases"],
            record=own["record"] and StateRecord.restore(own["record"], stored),
            tested=tuple(map(bytes.fromhex, own["tested"])),
        )


@dataclass(frozen=True, eq=False)
class _Table:
    """What `Kernel.store` returns, as a record."""

    arrays: Mapping[str, np.ndarray]

    def __getitem__(self, rows: Any) -> _Table:
        return _Table({name: array[rows] for name, array in self.arrays.items()})

    def __add__(self, other: _Table) -> _Table:
        if any(array.shape[1:] != other.arrays[k].shape[1:] for k, array in self.arrays.items()):
            raise ValueError("The new rows use other wires than the old. Give the device wires=.")
        return _Table({k: np.concatenate([a, other.arrays[k]]) for k, a in self.arrays.items()})


@dataclass(frozen=True, eq=False, kw_only=True)
class EmbeddedState(RowwiseState):
    """A `kernel` that stores its embedding, such as the projected one. Files do not hold it."""

    method: ClassVar[str] = "embedded"
    kernel: Any = None

    def _record_of(self, kernel: Kernel, rows: np.ndarray, key: Any) -> _Table:
        return _Table(kernel.store(kernel.embed(rows, key=key)) or {})

    @jax.enable_x64()
    def _block(self, left: _Table, right: _Table, raw: bool = False) -> np.ndarray:
        rows, columns = self.kernel.recall(left.arrays), self.kernel.recall(right.arrays)
        block = np.asarray(self.kernel.cross(rows, columns), float)
        return block if block.flags.writeable else block.copy()

    def _noise_of(self, record: _Table) -> Noise:
        return self.kernel.noise(self.kernel.recall(record.arrays))

    def _sizes(self, record: _Table) -> tuple[int, int, int]:
        return 1, sum(array[0].size for array in record.arrays.values()), 0

    def fitted_to(self, record: _Table) -> Self:
        return replace(self, kernel=self.kernel.fitted(self.kernel.recall(record.arrays)))

    def export(self) -> Exported:
        arrays = {} if self.record is None else self.record.arrays
        own = {"tested": [k.hex() for k in self.tested]}
        return {"embedded": own}, {f"embedded_{name}": array for name, array in arrays.items()}

    @classmethod
    def restore(
        cls, common: StreamState, own: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
    ) -> EmbeddedState:
        """Add what `export` returned to the rest of a state. It has no kernel yet."""
        stored, tested = _under("embedded_", arrays), tuple(map(bytes.fromhex, own["tested"]))
        if {len(array) for array in stored.values()} != {len(common) + len(tested)} - {0}:
            raise ValueError("it has other rows than embeddings")
        return cls(**vars(common), record=_Table(stored) if stored else None, tested=tested)
