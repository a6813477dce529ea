"""A kernel matrix that grows by batches of rows, from few circuits."""

import copy
import os
import threading
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial, wraps
from typing import Any, Self, cast

import numpy as np
import pennylane as qp
from jaxtyping import Bool, Float

from ...backends.base.noise import Noise
from ...backends.jobs.modes import is_dry_run, undo_after_dry_run
from ...backends.tomography.protocol import Tomography
from ...backends.tomography.record import StateRecord
from ...backends.tomography.states import as_protocol
from ...circuits.fingerprint import Fingerprint
from ...kernels.base import Kernel, PrecomputedKernel
from ...kernels.choice import as_described, as_kernel, describe
from ...kernels.fidelity import FidelityKernel
from ...kernels.matrices import as_symmetric
from ...runtime import storage
from ...runtime.checks import as_count
from ...runtime.memory import require_memory
from ..accuracy import TOLERANCE, CompletionWarning
from .entries import EntryCache
from .io import VERSION, pack, unpack
from .rows import as_new_rows, positions, select
from .rowwise import EmbeddedState, RowwiseState, TomographyState
from .state import Exported, StreamState, as_settings
from .update import StreamReport, crossed, extended

_KIND = "KernelStream"
_FIX = "Old and new entries would not belong to one kernel. Start a new stream."
_CHANGED = f"The circuit or its params have changed since the stream began. {_FIX}"


def _packed(params: Any) -> Exported:
    """Return a copy of `params` for a file, or nothing if that would take pickle."""
    arrays: dict[str, np.ndarray] = {}
    try:
        return {"params": storage.pack_tree(params, arrays, "params")}, arrays
    except TypeError:
        return {}, {}


def _read(settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> tuple[StreamState, Any]:
    """Return the state and the params of an export."""
    try:
        return unpack(settings, arrays), storage.unpack_tree(settings.get("params"), arrays)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"The saved stream is damaged or incomplete: {error!r}") from error


def _warn_of_overlap(detail: str) -> None:
    message = (
        f"The overlap looks too small for these rows: {detail}. Raise the overlap or the budget, "
        'or pass overlap="auto".'
    )
    warnings.warn(message, CompletionWarning, stacklevel=4)


def _all_or_nothing[Method: Callable[..., Any]](method: Method) -> Method:
    """Take turns with other threads, and put the state back if the call does not finish."""

    @wraps(method)
    def guarded(stream: KernelStream, *args: Any, **kwargs: Any) -> Any:
        with stream._lock:
            undo_after_dry_run(stream)
            if is_dry_run():  # Made-up entries must not join those that a retry will use.
                stream._unfinished = None
            before = stream._state, stream._kernel
            try:
                result = method(stream, *args, **kwargs)
                stream._unfinished = None
                return result
            except BaseException:
                stream._state, stream._kernel = before
                raise

    return cast(Method, guarded)


class KernelStream:
    """The kernel matrix of rows that keep arriving.

    With `overlap=None`, every new entry is evaluated once and kept as it came. With a number, new
    rows are evaluated against each other and that many old rows, and the rest is completed.
    `"auto"` raises that number until the estimated error is at most `tolerance` times that of
    filling in the mean, or until an update has cost `budget` circuits.

    The projected kernel measures each row alone and keeps its reduced states. It has nothing to
    complete, so it ignores `overlap`. Its `gamma="scale"` is fixed by the first `extend`.

    `extend`, `cross` and `drop` are all or nothing. Results are NumPy arrays in double precision.

    Args:
        circuit: A QNode that prepares the state of one row, `"states"` if the rows are states
            already, or None if `kernel` needs no other circuit.
        kernel: `"fidelity"`, `"projected"` or a `Kernel`.
        params: The circuit's second argument, if it has one.
        overlap: How many old rows each new row is evaluated against: None, a number or `"auto"`.
        method: `"states"`, the default with an overlap, fits a state vector to each row.
            `"landmarks"` predicts each missing entry linearly from the measured ones. Both choose
            the old rows by pivoting. `"maxdet"` is the method of Naveh et al.: the same linear
            prediction, from the latest rows. Only the fidelity can be fitted with states, so any
            other kernel has `"landmarks"` as its default.
        tolerance: The error allowed, as a share of the error of filling in the mean.
        budget: The most circuits that `overlap="auto"` may spend on one call.
        n_probes: How many more entries are evaluated only to check an update. The default is two
            for each new row, from 8 to 64.
        jobs: How circuits with shots are sent, as in `kernel_matrix`.
        key: Seeds the shot noise.
        protocol: `"tomography"`, or a `Tomography`, measures each new or test row alone and nothing
            against old rows, so it takes no overlap. The entries are those of `StateRecord.kernel`.
            An exact simulator ignores it.
        mitigate: Whether to undo the device's noise, as in `kernel_matrix`. It is saved with the
            stream.

    Raises:
        ValueError: An option is not valid, or does not go with another.

    Examples:
        >>> @qp.qnode(qp.device("lightning.qubit", wires=1))
        ... def circuit(x):
        ...     qp.RY(x[0], wires=0)
        >>> X = 0.4 * np.arange(8)[:, None]
        >>> stream = qj.KernelStream(circuit, overlap=3, method="maxdet", n_probes=0)
        >>> stream.extend(X[:6]).n_evaluated, stream.extend(X[6:]).n_evaluated
        (15, 7)
        >>> print(stream.matrix([0], [7]).round(6))
        [[0.028889]]
    """

    def __init__(
        self,
        circuit: qp.QNode | str | None = None,
        *,
        kernel: str | Kernel[Any] = "fidelity",
        params: Any = None,
        overlap: int | str | None = None,
        method: str | None = None,
        tolerance: float = TOLERANCE,
        budget: int | None = None,
        n_probes: int | None = None,
        jobs: Any = None,
        key: Any = None,
        protocol: str | Tomography = "pairs",
        mitigate: bool = False,
    ) -> None:
        options = {"jobs": jobs, "mitigate": bool(mitigate), "protocol": protocol}
        kernel = as_kernel(kernel, circuit, params, **options)
        is_fidelity = isinstance(kernel, FidelityKernel)
        if method == "states" and not is_fidelity:
            raise ValueError('method="states" suits only the fidelity kernel. Leave method out.')
        if method is None and overlap is not None and not is_fidelity:
            method = "landmarks"
        settings = as_settings(kernel.shots, overlap, method, tolerance, budget, n_probes, key)
        state, tomography = StreamState(settings), as_protocol(getattr(kernel, "protocol", None))
        if isinstance(tomography, StateRecord):
            raise ValueError("A stream makes its own record. Pass protocol='tomography'.")
        if kernel.stores_rows:
            state = EmbeddedState(settings._replace(overlap=None, budget=None))
        elif tomography and is_fidelity and overlap is not None:
            raise ValueError("Tomography measures no row against another. Leave overlap out.")
        elif tomography and is_fidelity and kernel.shots:
            state = TomographyState(settings, n_bases=tomography.n_bases)
        self._start(kernel, state)

    def _start(self, kernel: Kernel, state: StreamState) -> Self:
        state = replace(state, kernel=kernel) if isinstance(state, EmbeddedState) else state
        self._kernel, self._state, self._lock = kernel, state, threading.RLock()
        # What a failed call had measured, for its retry.
        self._unfinished: EntryCache | None = None
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._kernel, pack(state := self._state), state.params)

    def __copy__(self) -> Self:
        return self.__new__(type(self))._start(self._kernel, self._state)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # A state is never changed in place, and a QNode may not be copyable.
        return copy.copy(self)

    @classmethod
    def replay(
        cls, K: Any, *, shots: int | None = None, n_qubits: int | None = None, **options: Any
    ) -> Self:
        """Return a stream that looks its entries up in `K`, to try options without a device.

        Args:
            K: A symmetric kernel matrix.
            shots: How many shots each entry of `K` was sampled with, as by `add_shot_noise`.
            n_qubits: The width of the circuit behind `K`, which bounds the size of fitted states.
            **options: `overlap`, `method`, `tolerance`, `budget`, `n_probes` and `key`.

        Returns:
            An empty stream, whose rows are row numbers of `K`. It cannot be saved.

        Raises:
            ValueError: `K` is not symmetric, or an option is not valid.

        Examples:
            >>> qj.KernelStream.replay(np.eye(5)).extend([0, 1, 2]).n_evaluated
            3
        """
        shots = None if shots is None else as_count("shots", shots)
        n_qubits = None if n_qubits is None else as_count("n_qubits", n_qubits)
        kernel = PrecomputedKernel(np.asarray(as_symmetric(K), float), shots, n_qubits)
        return cls.__new__(cls)._start(kernel, StreamState(as_settings(kernel.shots, **options)))

    def __len__(self) -> int:
        return len(self._state)

    def __repr__(self) -> str:
        if isinstance(self._state, TomographyState):
            return f"KernelStream({len(self)} rows, protocol='tomography', shots={self.shots})"
        if isinstance(self._state, EmbeddedState):
            return f"KernelStream({len(self)} rows, kernel={self._kernel}, shots={self.shots})"
        overlap, method = self._state.settings[:2]
        return f"KernelStream({len(self)} rows, {overlap=}, {method=}, shots={self.shots})"

    @property
    def rows(self) -> np.ndarray:
        """The stream's data rows, read-only."""
        view = self._state.rows.view()
        view.flags.writeable = False
        return view

    @property
    def kernel(self) -> Kernel[Any]:
        """The kernel, with whatever it chose from the first rows, such as its `gamma`."""
        return self._kernel

    @property
    def is_fully_measured(self) -> bool:
        """Whether no entry is completed, so that `extend` leaves the old ones as they are."""
        return self._state.settings.overlap is None

    @property
    def params(self) -> Any:
        """The circuit's parameters."""
        return getattr(self._kernel, "params", None)

    @property
    def shots(self) -> int | None:
        """The shots behind each measured entry, or None if they are exact."""
        return self._state.settings.shots

    @property
    def noise(self) -> Noise:
        """The sampling noise in the entries."""
        return self._state.noise

    @property
    def record(self) -> StateRecord | None:
        """The counts and the fitted states of the rows, or None without tomography."""
        return self._state.own_record if isinstance(self._state, TomographyState) else None

    def _require_same_kernel(self, fingerprint: Fingerprint | None) -> None:
        if (shots := self._kernel.shots) != self.shots:
            raise ValueError(f"The circuit has changed from {self.shots} shots to {shots}. {_FIX}")
        if fingerprint and not self._kernel.matches(fingerprint):
            raise ValueError(_CHANGED)

    def _admit(self, name: str, X: Any) -> tuple[StreamState, EntryCache]:
        """Check new rows. Return the state that they would join, and a cache for their entries."""
        state = self._state
        rows = as_new_rows(name, X, state.rows)
        columns = list(map(str, X.columns)) if hasattr(X, "columns") else state.columns
        if state.columns not in (None, columns):
            raise ValueError(
                f"{name} has the columns {columns}, but the stream has {state.columns}."
            )
        self._require_same_kernel(state.fingerprint)
        cache = self._unfinished
        if not (cache and cache.is_for(state, rows)):
            cache = self._unfinished = EntryCache(state, self._kernel, rows)
        return replace(state, columns=columns), cache

    @_all_or_nothing
    def extend(self, X_new: Any) -> StreamReport:
        """Add rows to the stream.

        If the call fails, the stream is as it was, and a retry does not pay twice for any entry.

        Args:
            X_new: The new rows, in any form that `kernel_matrix` takes.

        Returns:
            What the update cost, and an estimate of its error.

        Raises:
            ValueError: The rows are not like the earlier ones, the circuit has changed, or the
                `budget` is too small for this many rows.

        Warns:
            CompletionWarning: The overlap looks too small for these rows.

        Examples:
            >>> stream = qj.KernelStream("states")
            >>> report = stream.extend([[1, 0], [0, 1]])
            >>> len(stream), report.n_evaluated
            (2, 1)
        """
        old, cache = self._admit("X_new", X_new)
        every = np.concatenate([old.rows, cache.rows]) if len(old) else cache.rows
        is_current = old.fingerprint and old.fingerprint.serves(every)
        cache.fingerprint = old.fingerprint if is_current else self._kernel.fingerprint(every)
        old = replace(old, fingerprint=cache.fingerprint, params=_packed(self.params))
        if isinstance(old, RowwiseState):
            state, report = old.extend(self._kernel, cache.rows)
        else:
            state, report = extended(old, cache)
        fitted = state.kernel if isinstance(state, EmbeddedState) else cache.kernel
        if fitted is not self._kernel:
            state = replace(state, fingerprint=fitted.fingerprint(every))
        self._state, self._kernel = state, fitted
        if report.overlap_too_small:
            _warn_of_overlap("see the report's error_estimate")
        return report

    @_all_or_nothing
    def cross(self, X_test: Any) -> Float[np.ndarray, "m n"]:
        """Return the kernel of test rows against the stream's rows, without adding them.

        With an overlap, each test row is measured against only that many rows, and the rest is
        completed. A later `extend` of the same rows reuses what was measured.

        Args:
            X_test: The test rows.

        Returns:
            A matrix with a row for each test row and a column for each row of the stream.

        Raises:
            ValueError: The stream is empty, the rows are not like its own, or the circuit has
                changed.
            MemoryError: The matrix is larger than the machine's memory.

        Warns:
            CompletionWarning: The overlap looks too small for these rows.

        Examples:
            >>> stream = qj.KernelStream("states")
            >>> report = stream.extend([[1, 0], [0, 1]])
            >>> print(stream.cross([[0.6, 0.8]]))
            [[0.36 0.64]]
        """
        state = self._state
        _, cache = self._admit("X_test", X_test)
        if not len(state):
            raise ValueError("The stream has no rows yet. Call extend first.")
        shape = len(cache.rows), len(state)
        require_memory("The kernel block", shape, float, "Cross fewer rows at once.")
        if isinstance(state, RowwiseState):
            self._state, entries = state.cross(self._kernel, cache.rows)
            return entries
        entries, accuracy = crossed(state, cache)
        if accuracy.is_poor(state.settings.tolerance):
            _warn_of_overlap(f"their entries have a relative error of about {accuracy.error:.2g}")
        self._state = cache.closed(state, keep=True)
        return entries

    def matrix(
        self, rows: Any = None, cols: Any = None, *, raw: bool = False
    ) -> Float[np.ndarray, "m n"]:
        """Return the kernel matrix, or a block of it without forming the rest.

        Args:
            rows: A slice, row numbers or a boolean mask. The default is all rows.
            cols: The same for the columns.
            raw: Whether to give the measured entries as they came, without repair or denoising.

        Returns:
            The entries, in the order asked for.

        Raises:
            ValueError: A row number is out of range.
            MemoryError: The block is larger than the machine's memory.

        Examples:
            >>> stream = qj.KernelStream("states")
            >>> report = stream.extend([[1, 0], [0, 1]])
            >>> print(stream.matrix(rows=[1]))
            [[0. 1.]]
        """
        state = self._state
        return select(partial(state.matrix, raw=raw), rows, cols, len(state))

    def mask(self, rows: Any = None, cols: Any = None) -> Bool[np.ndarray, "m n"]:
        """Tell which entries were measured and which were completed.

        Args:
            rows: A slice, row numbers or a boolean mask. The default is all rows.
            cols: The same for the columns.

        Returns:
            True for each measured entry. Probes do not count, as no estimate uses them.

        Raises:
            ValueError: A row number is out of range.

        Examples:
            >>> stream = qj.KernelStream("states")
            >>> report = stream.extend([[1, 0], [0, 1]])
            >>> bool(stream.mask().all())
            True
        """
        state = self._state
        return select(state.is_measured, rows, cols, len(state))

    @_all_or_nothing
    def drop(self, rows: Any) -> None:
        """Forget rows. The entries among the others stay, and later rows move up.

        Args:
            rows: A slice, row numbers or a boolean mask.

        Raises:
            ValueError: A row number is out of range, or the circuit has changed.

        Examples:
            >>> stream = qj.KernelStream("states")
            >>> report = stream.extend([[1, 0], [0, 1]])
            >>> stream.drop([0])
            >>> print(stream.rows)
            [[0 1]]
        """
        if rows is None:
            raise ValueError("rows must say what to drop. To drop all, pass slice(None).")
        state = self._state
        keep = np.ones(len(state), bool)
        keep[positions("rows", rows, len(state))] = False
        self._require_same_kernel(state.fingerprint)
        # The fingerprint holds rows too, which may be among the dropped.
        fingerprint = self._kernel.fingerprint(state.rows[keep]) if keep.any() else None
        self._state = replace(state.keeping(keep), fingerprint=fingerprint)

    def export(self) -> Exported:
        """Return the stream without its circuit, to keep inside a file of your own.

        Returns:
            JSON settings and named arrays, for `restore`. They include `params` if those are
            numbers and arrays in lists, tuples and dicts.

        Raises:
            ValueError: The stream came from `replay`.

        Examples:
            >>> settings, arrays = qj.KernelStream("states").export()
            >>> settings["kernel"]
            {'kind': 'fidelity'}
        """
        if isinstance(self._kernel, PrecomputedKernel):
            raise ValueError(
                "A replayed stream has no circuit to resume with, and cannot be saved."
            )
        state = self._state
        (settings, arrays), (described, values) = pack(state), state.params or _packed(self.params)
        settings["mitigate"] = getattr(self._kernel, "mitigate", False)
        settings["kernel"] = describe(self._kernel)
        return settings | described, arrays | values

    @classmethod
    def restore(
        cls,
        settings: Mapping[str, Any],
        arrays: Mapping[str, np.ndarray],
        circuit: qp.QNode | str | None = None,
        *,
        kernel: str | Kernel[Any] | None = None,
        params: Any = None,
        jobs: Any = None,
    ) -> Self:
        """Rebuild a stream from what `export` returned.

        Args:
            settings: The first result of `export`.
            arrays: The second.
            circuit: The circuit that the stream had. It may be on another device.
            kernel: The kernel that the stream had, if that is a class of your own.
            params: The circuit's params, if they could not be stored.
            jobs: How circuits with shots are sent from now on.

        Returns:
            The stream as it was. No circuit is run.

        Raises:
            ValueError: The data is damaged, or the circuit, its params or the kernel have changed.

        Examples:
            >>> stream = qj.KernelStream("states")
            >>> report = stream.extend([[1, 0], [0, 1]])
            >>> len(qj.KernelStream.restore(*stream.export(), "states"))
            2
        """
        kernel = as_described(settings.get("kernel", {"kind": "fidelity"}), kernel)
        params = getattr(kernel, "params", None) if params is None else params
        if params is None and "params" not in settings:
            raise ValueError(
                "The stream's params could not be stored with it. Pass them as params=."
            )
        state, stored = _read(settings, arrays)
        params = stored if params is None else params
        mitigate = settings.get("mitigate", False)
        kernel = as_kernel(kernel, circuit, params, jobs=jobs, mitigate=mitigate)
        if state.fingerprint and "version" not in settings:
            assert isinstance(kernel, FidelityKernel)
            kernel.require_circuit()
            if not state.fingerprint.matches(kernel.circuit, params, version=1):
                raise ValueError(_CHANGED)
            state = replace(state, fingerprint=kernel.fingerprint(state.rows))
        state = replace(state, params=_packed(params) if len(state) else None)
        stream = cls.__new__(cls)._start(kernel, state)
        stream._require_same_kernel(state.fingerprint)
        return stream

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the stream to one file, whole or not at all. It holds no pickle and no circuit.

        Args:
            path: Where to write. A file that is there is replaced.

        Raises:
            ValueError: The stream came from `replay`.
            OSError: The file cannot be written.

        Examples:
            >>> import tempfile
            >>> stream = qj.KernelStream("states")
            >>> report = stream.extend([[1, 0], [0, 1]])
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     stream.save(f"{folder}/stream.npz")
            ...     len(qj.KernelStream.load(f"{folder}/stream.npz", "states"))
            2
        """
        storage.save(path, _KIND, VERSION, *self.export(), verify=_read)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        circuit: qp.QNode | str | None = None,
        *,
        kernel: str | Kernel[Any] | None = None,
        params: Any = None,
        jobs: Any = None,
    ) -> Self:
        """Open a stream that `save` wrote.

        Args:
            path: The file.
            circuit: The circuit that the stream had. It may be on another device.
            kernel: The kernel that the stream had, if that is a class of your own.
            params: The circuit's params, if they could not be stored.
            jobs: How circuits with shots are sent from now on.

        Returns:
            The stream as it was. No circuit is run.

        Raises:
            ValueError: The data is damaged, or the circuit, its params or the kernel have changed.

        Examples:
            >>> import tempfile
            >>> stream = qj.KernelStream("states")
            >>> report = stream.extend([[1, 0], [0, 1]])
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     stream.save(f"{folder}/stream.npz")
            ...     len(qj.KernelStream.load(f"{folder}/stream.npz", "states"))
            2
        """
        settings, arrays = storage.load(path, _KIND, VERSION)[1:]
        return cls.restore(settings, arrays, circuit, kernel=kernel, params=params, jobs=jobs)


def _unpickle(kernel: Kernel, exported: Exported, params: Exported | None) -> KernelStream:
    """Pickles name this function, so it keeps its place."""
    state = replace(unpack(*exported), params=params)
    return KernelStream.__new__(KernelStream)._start(kernel, state)
