"""A kernel matrix that grows by batches of rows, from few circuits."""

import copy
import os
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import jax
import numpy as np
import pennylane as qp
from jaxtyping import Bool, Float

from ..circuits.tapes import require_circuit
from ..kernels.repair import as_symmetric
from ..linalg.products import mirror_lower
from ..runtime import storage
from ..runtime.arrays import inexact, is_traced
from ..runtime.checks import as_count, as_key, as_rows, require_choice
from ..runtime.memory import require_memory
from .accuracy import TOLERANCE, CompletionWarning, as_tolerance
from .content import Content, Settings
from .crossing import crossed
from .meter import Meter
from .packing import pack, pack_params, unpack, unpack_params
from .sources import CircuitSource, MatrixSource, Source
from .update import StreamReport, extended

_KIND, _VERSION = "KernelStream", 1


def _settings(
    shots: int | None,
    overlap: int | str | None = None,
    method: str | None = None,
    tolerance: float = TOLERANCE,
    budget: int | None = None,
    n_probes: int | None = None,
    key: Any = None,
) -> Settings:
    if isinstance(overlap, str):
        require_choice("overlap, if not a number or None,", overlap, ("auto",))
    elif overlap is not None:
        overlap = as_count("overlap", overlap)
    if method is None:
        method = "maxdet" if overlap is None else "states"
    require_choice("method", method, ("states", "landmarks", "maxdet"))
    if overlap == "auto" and n_probes == 0:
        raise ValueError('overlap="auto" is steered by its probes, so n_probes cannot be 0.')
    if budget is not None and overlap != "auto":
        raise ValueError('budget limits what overlap="auto" spends. Pass that too, or no budget.')
    return Settings(
        overlap,
        method,
        as_tolerance(tolerance),
        None if budget is None else as_count("budget", budget),
        None if n_probes is None else as_count("n_probes", n_probes, least=0),
        shots,
        None if key is None else jax.random.key_data(as_key(key)).tolist(),
    )


class KernelStream:
    """The fidelity kernel of a circuit on rows that keep arriving.

    With `overlap=None`, every new entry is evaluated once and kept as it came. With a number, new
    rows are evaluated against each other and that many old rows, and the rest is completed.
    `"auto"` raises that number until the estimated error is at most `tolerance` times that of
    filling in the mean, or until an update has cost `budget` circuits.

    `method` is `"states"`, the default with an overlap, which fits state vectors and chooses the
    old rows by pivoting; `"landmarks"`, Eq. 24 of Naveh et al. on those rows; or `"maxdet"`, their
    method, on the latest rows. `n_probes` more entries check each update: by default two for
    each new row, from 8 to 64, and none for `"maxdet"`. `key` seeds the shot noise. Results are
    NumPy arrays in double precision.

    Examples:
        >>> @qp.qnode(qp.device("lightning.qubit", wires=1))
        ... def circuit(x):
        ...     qp.RY(x[0], wires=0)
        >>> X = 0.4 * np.arange(8)[:, None]
        >>> stream = qj.KernelStream(circuit, overlap=3, method="maxdet")
        >>> stream.extend(X[:6]).n_evaluated, stream.extend(X[6:]).n_evaluated
        (15, 7)
        >>> print(stream.matrix([0], [7]).round(6))
        [[0.028889]]
    """

    def __init__(
        self,
        circuit: qp.QNode,
        *,
        params: Any = None,
        overlap: int | str | None = None,
        method: str | None = None,
        tolerance: float = TOLERANCE,
        budget: int | None = None,
        n_probes: int | None = None,
        jobs: Any = None,
        key: Any = None,
    ) -> None:
        require_circuit(circuit, params)
        self._source: Source = CircuitSource(circuit, params, jobs)
        options = overlap, method, tolerance, budget, n_probes, key
        self._content = Content(_settings(self._source.shots, *options))

    @classmethod
    def _of(cls, source: Source, content: Content) -> Self:
        stream = cls.__new__(cls)
        stream._source, stream._content = source, content
        return stream

    @classmethod
    def replay(
        cls, K: Any, *, shots: int | None = None, n_qubits: int | None = None, **options: Any
    ) -> Self:
        """Return a stream that looks its entries up in `K`, to try options without a device.

        Its rows are row numbers of `K`. `shots` says how `K` was sampled, as by `add_shot_noise`.
        """
        shots = None if shots is None else as_count("shots", shots)
        n_qubits = None if n_qubits is None else as_count("n_qubits", n_qubits)
        source = MatrixSource(np.asarray(as_symmetric(K), float), shots, n_qubits)
        return cls._of(source, Content(_settings(shots, **options)))

    def __len__(self) -> int:
        return len(self._content)

    def __repr__(self) -> str:
        overlap, method = self._content.settings[:2]
        return f"KernelStream({len(self)} rows, {overlap=}, {method=}, shots={self.shots})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # Content is never changed in place, and a QNode may not be copyable.
        return copy.copy(self)

    @property
    def rows(self) -> np.ndarray:
        """The stream's data rows, read-only."""
        view = self._content.rows.view()
        view.flags.writeable = False
        return view

    @property
    def params(self) -> Any:
        """The circuit's parameters."""
        return getattr(self._source, "params", None)

    @property
    def shots(self) -> int | None:
        """The shots behind each measured entry, or None if they are exact."""
        return self._content.settings.shots

    def _require_same_circuit(self) -> None:
        content, source = self._content, self._source
        fix = "Old and new entries would not belong to one kernel. Start a new stream."
        if source.shots != self.shots:
            raise ValueError(
                f"The circuit has changed from {self.shots} shots to {source.shots}. {fix}"
            )
        if content.signature and not content.signature.matches(
            source.signature(content.rows[content.reference])
        ):
            raise ValueError(
                f"The circuit or its params have changed since the stream began. {fix}"
            )

    def _signed(self, content: Content, rows: np.ndarray) -> Content:
        """Record what the circuit does on the rows that best show a change: the extreme ones."""
        sizes = abs(rows.reshape(len(rows), -1))
        reference = np.unique([sizes.min(1).argmax(), sizes.sum(1).argmax()])
        if content.signature and np.array_equal(rows[reference], content.rows[content.reference]):
            return replace(content, reference=reference)
        return replace(
            content, reference=reference, signature=self._source.signature(rows[reference])
        )

    def _checked(self, name: str, X: Any) -> tuple[np.ndarray, list[str] | None]:
        """Return a private copy of new rows, and the column names that the stream then has."""
        if is_traced(X):
            raise ValueError(
                "A KernelStream changes in place, so it cannot be used under jit or grad."
            )
        rows, content = inexact(np.asarray(as_rows(name, X))) + 0.0, self._content
        if len(self) and rows.shape[1:] != content.rows.shape[1:]:
            raise ValueError(
                f"A row of {name} has shape {rows.shape[1:]}, but the stream's rows have shape "
                f"{content.rows.shape[1:]}. A single row is [row]."
            )
        columns = list(map(str, X.columns)) if hasattr(X, "columns") else content.columns
        if content.columns not in (None, columns):
            raise ValueError(
                f"{name} has the columns {columns}, but the stream has {content.columns}."
            )
        self._require_same_circuit()
        return rows, columns

    def extend(self, X_new: Any) -> StreamReport:
        """Add rows, and return what that cost. If it fails, the stream is as it was."""
        rows, columns = self._checked("X_new", X_new)
        old = self._content
        every = np.concatenate([old.rows, rows]) if len(old) else rows
        meter = Meter(old, self._source, rows)
        content, report = extended(replace(self._signed(old, every), columns=columns), meter)
        if report.overlap_too_small:
            message = (
                "The overlap looks too small for these rows: see the report's error_estimate. "
                'Raise the overlap or the budget, or pass overlap="auto".'
            )
            warnings.warn(message, CompletionWarning, stacklevel=2)
        self._content = content
        return report

    def cross(self, X_test: Any) -> Float[np.ndarray, "m n"]:
        """Return the kernel of test rows against the stream's rows, without adding them.

        They are measured against the overlap only, and a later `extend` reuses those entries.
        """
        rows, _ = self._checked("X_test", X_test)
        if not len(self):
            raise ValueError("The stream has no rows yet. Call extend first.")
        require_memory(
            "The kernel block", (len(rows), len(self)), float, "Cross fewer rows at once."
        )
        meter = Meter(self._content, self._source, rows)
        entries = crossed(self._content, meter)
        self._content = meter.settled(self._content, keep=True)
        return entries

    def _positions(self, name: str, selection: Any) -> np.ndarray:
        everything = np.arange(len(self))
        if selection is None or isinstance(selection, slice):
            return everything[selection or slice(None)]
        index = np.atleast_1d(selection)
        try:
            return everything[index.reshape(len(index)) if index.size else []]
        except (IndexError, ValueError) as error:
            raise ValueError(
                f"{name} must be a slice, a list of row numbers or a boolean mask, for a stream "
                f"of {len(self)} rows: {error}"
            ) from error

    def _select(self, read: Any, rows: Any, cols: Any) -> np.ndarray:
        """Call `read` on sorted, distinct positions, and put the result in the order asked for."""
        wanted = self._positions("rows", rows), self._positions("cols", cols)
        require_memory("The kernel block", tuple(map(len, wanted)), float, "Pass rows= and cols=.")
        (down, i), (across, j) = (np.unique(side, return_inverse=True) for side in wanted)
        out = read(down, across)
        if np.array_equal(down, across):
            out = mirror_lower(out)
        is_in_order = np.array_equal(down, wanted[0]) and np.array_equal(across, wanted[1])
        return out if is_in_order else out[np.ix_(i, j)]

    def matrix(
        self, rows: Any = None, cols: Any = None, *, raw: bool = False
    ) -> Float[np.ndarray, "m n"]:
        """Return the kernel, or a block of it without forming the rest.

        `rows` and `cols` are slices, row numbers or masks, and each defaults to all. With
        `raw=True`, the measured entries are as they came, without repair or denoising.
        """
        content = self._content

        def read(down: np.ndarray, across: np.ndarray) -> np.ndarray:
            out = content.estimate(down, across)
            if raw:
                measured = content.measured(down, across)
                np.copyto(out, measured, where=~np.isnan(measured))
            out *= np.sqrt(content.diagonal[down, None])
            out *= np.sqrt(content.diagonal[across])
            return out

        return self._select(read, rows, cols)

    def mask(self, rows: Any = None, cols: Any = None) -> Bool[np.ndarray, "m n"]:
        """Return which entries were measured. Probes do not count, as no estimate uses them."""
        return self._select(lambda *sides: ~np.isnan(self._content.measured(*sides)), rows, cols)

    def drop(self, rows: Any) -> None:
        """Forget rows. The entries among the others stay, and later rows move up."""
        if rows is None:
            raise ValueError("rows must say what to drop. To drop all, pass slice(None).")
        keep = np.ones(len(self), bool)
        keep[self._positions("rows", rows)] = False
        self._require_same_circuit()
        content = self._content.keeping(keep)
        self._content = (
            self._signed(replace(content, signature=None), content.rows) if keep.any() else content
        )

    def export(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return the stream without its circuit, as JSON settings and arrays, for `restore`.

        `params` are included if they are numbers and arrays in lists, tuples and dicts.
        """
        if not isinstance(self._source, CircuitSource):
            raise ValueError(
                "A replayed stream has no circuit to resume with, and cannot be saved."
            )
        settings, arrays = pack(self._content)
        with suppress(TypeError):
            settings["params"] = pack_params(self._source.params, arrays)
        return settings, arrays

    @classmethod
    def restore(
        cls,
        settings: Mapping[str, Any],
        arrays: Mapping[str, np.ndarray],
        circuit: qp.QNode,
        *,
        params: Any = None,
        jobs: Any = None,
    ) -> Self:
        """Rebuild an exported stream. The circuit must be the same, on any device."""
        if params is None and "params" not in settings:
            raise ValueError(
                "The stream's params could not be stored with it. Pass them as params=."
            )
        try:
            content = unpack(settings, arrays)
            params = unpack_params(settings["params"], arrays) if params is None else params
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"The saved stream is damaged or incomplete: {error!r}") from error
        require_circuit(circuit, params)
        stream = cls._of(CircuitSource(circuit, params, jobs), content)
        stream._require_same_circuit()
        return stream

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the stream to one file, whole or not at all. It holds no pickle."""
        storage.save(path, _KIND, _VERSION, *self.export())

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        circuit: qp.QNode,
        *,
        params: Any = None,
        jobs: Any = None,
    ) -> Self:
        """Open a saved stream. A damaged file or a changed circuit raises `ValueError`."""
        return cls.restore(
            *storage.load(path, _KIND, _VERSION)[1:], circuit, params=params, jobs=jobs
        )
