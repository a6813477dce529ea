"""The rows that a fitted model compares new rows with, and what it must keep of them."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np

from ..backends.tomography.record import StateRecord
from ..circuits.fingerprint import Fingerprint
from ..kernels.base import Kernel
from ..runtime.arrays import inexact, spans
from .factorization import Spectrum
from .sharing import Workspace, key_of

CHANGED_CIRCUIT = (
    "The circuit has changed since the model was fitted, through a global, a closure or its "
    "settings. Restore it, or fit again."
)
# The most entries in a block of test rows, and in an exact matrix that is kept unasked.
_BLOCK_ENTRIES = 2**22
_FEWEST_ROWS, _MOST_ROWS = 512, 4096


def scaled(rows: np.ndarray, bandwidth: float) -> np.ndarray:
    """Return the rows as the circuit sees them. It may index with whole numbers, so those stay."""
    return rows if bandwidth == 1 else inexact(rows) * bandwidth


def blocks(n_rows: int, n_columns: int, shots: int | None) -> list[slice]:
    """Cut test rows into blocks of bounded memory. Circuits with shots all go in one request."""
    size = np.clip(_BLOCK_ENTRIES // n_columns, _FEWEST_ROWS, _MOST_ROWS)
    return spans(n_rows, n_rows if shots else int(size))


@dataclass(eq=False)
class TrainingSet:
    """Training rows under a kernel. A pickle keeps the rows, and whatever cost circuits.

    Test rows are compared with the `columns` among the rows, by default all. `floor` is the noise
    in the spectrum of a measured Gram matrix. `shared` names a search's workspace and a key in it.
    """

    kernel: Kernel[Any]
    rows: np.ndarray
    bandwidth: float
    columns: np.ndarray | None = None
    fingerprint: Fingerprint | None = None
    floor: float | None = None
    record: StateRecord | None = None
    stored: dict[str, np.ndarray] | None = None
    shared: tuple[str, bytes] | None = None
    # Whether the Gram matrix cannot be computed again, and so is part of a pickle.
    is_measured: bool = False
    _matrix: np.ndarray | None = None
    _spectrum: Spectrum | None = None
    _embedding: Any = None

    @classmethod
    def of(
        cls, kernel: Kernel[Any], rows: np.ndarray, bandwidth: float, workspace: Workspace | None
    ) -> TrainingSet:
        """Note the kernel as it is now. Nothing is run."""
        new, seen = cls(kernel, rows.copy(), bandwidth), scaled(rows, bandwidth)
        take = partial(kernel.fingerprint, seen)
        if workspace and (key := key_of(kernel, seen)):
            new.shared, new.fingerprint = (workspace.name, key), workspace.once(key, take)
        else:
            new.fingerprint = take()
        return new

    @jax.enable_x64()
    def measure(self, weights: Any) -> np.ndarray:
        """Fit the kernel to the rows, and return their Gram matrix without its noise."""
        rows = scaled(self.rows, self.bandwidth)
        if found := self._from_workspace(rows):
            view, embedding = found
        else:
            view = self.kernel
            embedding = self._embedding = view.keep(view.embed(rows))
        is_own, view = view is self.kernel, view.fitted(embedding, weights)
        self.kernel = view if is_own else self.kernel
        matrix, noise = np.asarray(view.gram(embedding), float), view.noise(embedding)
        if not noise.is_exact:
            self.record, self.stored = view.record(embedding), view.store(embedding)
            self.floor = float(noise.spectral_floor(matrix))
            self.is_measured = self.record is None and self.stored is None
        if not noise.is_exact or matrix.size <= _BLOCK_ENTRIES:
            self._matrix = matrix
        return matrix if self.spectrum is None else self.spectrum.matrix()

    def keep_only(self, columns: np.ndarray) -> None:
        """Compare test rows with only these rows from now on."""
        self.columns = columns
        if self.floor is None and self._embedding is not None:
            self._embedding = self._embedding[columns]

    @property
    def column_rows(self) -> np.ndarray:
        return self.rows if self.columns is None else self.rows[self.columns]

    @property
    def spectrum(self) -> Spectrum | None:
        """The part of a measured Gram matrix that is above its noise."""
        if self._spectrum is None and self.floor is not None:
            self._spectrum = Spectrum.of(self.matrix(), self.floor)
        return self._spectrum

    @jax.enable_x64()
    def matrix(self) -> np.ndarray:
        """Return the Gram matrix as it was computed or measured. This costs no circuit."""
        if self._matrix is None:
            self._require_unchanged()
            kernel, embedding = self._embedded(self.rows)
            self._matrix = np.array(kernel.gram(embedding), float)
        return self._matrix

    @jax.enable_x64()
    def embed(self, X: np.ndarray) -> Any:
        """Return the embedding of any rows under a projected kernel."""
        rows = scaled(X, self.bandwidth)
        if self._is_shared(rows) and (found := self._from_workspace(rows)):
            return found[1]
        self._require_unchanged()
        return self.kernel.embed(rows)

    @jax.enable_x64()
    def map(self, function: Callable[[np.ndarray], np.ndarray], X: np.ndarray) -> np.ndarray:
        """Apply a function to the kernel of checked rows against the columns, block by block."""
        if X.shape[1:] != self.rows.shape[1:]:
            raise ValueError(
                f"A row of X has shape {X.shape[1:]}, but a training row has {self.rows.shape[1:]}."
            )
        kernel, old, new = self._embeddings(scaled(X, self.bandwidth))

        def block(span: slice) -> np.ndarray:
            entries = np.asarray(kernel.cross(new[span], old), float)
            if self.spectrum is None:
                return entries
            entries = self.spectrum.project(entries)
            return entries if self.columns is None else entries[:, self.columns]

        # Rows that were measured alone have paid already, so they too go in blocks.
        shots = kernel.shots if self.is_measured else None
        return np.concatenate([function(block(span)) for span in blocks(len(X), len(old), shots)])

    def _embeddings(self, rows: np.ndarray) -> tuple[Kernel[Any], Any, Any]:
        """Return a kernel, and its embeddings of the training rows and of these."""
        # Removing the noise from a test row takes its entries against every training row.
        old = self.column_rows if self.floor is None else self.rows
        if self._is_shared(rows) and (
            found := self._from_workspace(scaled(old, self.bandwidth), rows)
        ):
            return found
        if self.is_measured and self.kernel.shots:
            self.kernel.require_room(len(rows), len(old))
        self._require_unchanged()
        kernel = self.kernel
        if self._embedding is None or self.record is not None:
            kernel, embedding = self._embedded(old)
            self._embedding = kernel.keep(embedding)
        return kernel, self._embedding, kernel.embed(rows)

    def _embedded(self, rows: np.ndarray) -> tuple[Kernel[Any], Any]:
        """Embed training rows again, from what was measured if anything was."""
        if self.record is not None:
            return self.kernel.resume(self.record)
        if self.stored is not None:
            return self.kernel, self.kernel.recall(self.stored)
        return self.kernel, self.kernel.embed(scaled(rows, self.bandwidth))

    def _is_shared(self, rows: np.ndarray) -> bool:
        """Tell whether the search is still running, and nothing has changed since the fit."""
        name, key = self.shared or (None, None)
        return bool(Workspace.named(name)) and key_of(self.kernel, rows) == key

    def _from_workspace(self, *rows: np.ndarray) -> Any:
        workspace = self.shared and Workspace.named(self.shared[0])
        return self.shared and workspace and workspace.embed(self.shared[1], self.kernel, *rows)

    def _require_unchanged(self) -> None:
        if self.fingerprint and not self.kernel.matches(self.fingerprint):
            raise ValueError(CHANGED_CIRCUIT)

    def export(self) -> dict[str, Any]:
        """Return plain data for `restore`."""
        return {
            "rows": packed(self.rows),
            "columns": self.columns,
            "fingerprint": self.fingerprint and self.fingerprint.export(),
            "floor": self.floor,
            "record": self.record and self.record.export(),
            "stored": self.stored,
            "triangle": lower_triangle(self.matrix()) if self.is_measured else None,
        }

    @classmethod
    def restore(
        cls, plain: dict[str, Any], resolve: Callable[[np.ndarray], tuple[Kernel[Any], float]]
    ) -> TrainingSet:
        """Undo `export`. `resolve` gives the kernel and the bandwidth for the rows."""
        rows = _unpacked(*plain["rows"])
        (kernel, bandwidth), triangle = resolve(rows), plain["triangle"]
        new = cls(kernel, rows, bandwidth, plain["columns"], floor=plain["floor"])
        new.fingerprint = plain["fingerprint"] and Fingerprint.restore(*plain["fingerprint"])
        new.record = plain["record"] and StateRecord.restore(*plain["record"])
        new.stored, new.is_measured = plain["stored"], triangle is not None
        if new.is_measured:
            is_lower = np.tri(int((2 * len(triangle)) ** 0.5), dtype=bool)
            new._matrix = np.empty(is_lower.shape)
            new._matrix[is_lower] = new._matrix.T[is_lower] = triangle
        return new


def packed(rows: np.ndarray) -> tuple[bytes, str, tuple[int, ...]]:
    """Compress rows without loss. Like bytes go together, so that exponents and zeros shrink."""
    planes = np.ascontiguousarray(rows).view(np.uint8).reshape(-1, rows.itemsize).T
    writer = zlib.compressobj(strategy=zlib.Z_RLE)
    return writer.compress(planes.tobytes()) + writer.flush(), rows.dtype.str, rows.shape


def _unpacked(data: bytes, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    planes = np.frombuffer(zlib.decompress(data), np.uint8).reshape(np.dtype(dtype).itemsize, -1)
    return planes.T.copy().view(dtype).reshape(shape)


def lower_triangle(matrix: np.ndarray) -> np.ndarray:
    """Return the entries of a symmetric matrix up to its diagonal, row by row."""
    return matrix[np.tri(len(matrix), dtype=bool)]
