"""The interface that every kernel shares, and the kernel that is a matrix already."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sized
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, Self, cast

import numpy as np
import pennylane as qp
import scipy.sparse
from jaxtyping import Float, Int

from ..backends.base.noise import Noise
from ..backends.base.states import PreparedStates
from ..backends.bind import bind, shots_of
from ..backends.execution import pickling
from ..backends.jobs.jobs import Jobs
from ..backends.tomography.record import StateRecord
from ..backends.tomography.states import as_protocol
from ..circuits.fingerprint import Fingerprint
from ..circuits.tapes import representative_rows, require_circuit
from ..pca.ensemble import Ensemble
from ..runtime.arrays import AnyArray, float_dtype, namespace, spans
from ..runtime.checks import require_same_columns
from ..runtime.memory import require_memory
from ..runtime.sharding import n_shards
from .rows import (
    STATES,
    as_dense,
    as_density_matrices,
    as_kernel_rows,
    count_wires,
    given_states,
    is_states,
)

# Rows as a kernel holds them. They have a length, and slices and row numbers select among them.
# Chosen pairs are read off the diagonals of blocks of this size, unless a kernel has a better way.
_PAIRS_AT_ONCE = 64


class Kernel[Embedding](ABC):
    """A similarity of rows, which every model, `KernelStream` and `train_kernel` accept.

    Call it, or its `matrix`, on data. The other methods are the steps behind those two: `embed`
    does the work for each row, and `gram`, `cross`, `pairs` and `diag` that for each pair.

    To write a kernel of your own, define `embed` and `cross`. Subclass `CircuitKernel` if it runs a
    circuit. A kernel is never changed once it is made, so copies and clones share it.

    Examples:
        >>> class Polynomial(qj.Kernel):
        ...     def embed(self, rows, *, key=None):
        ...         return rows
        ...
        ...     def cross(self, rows, columns):
        ...         return (1 + rows @ columns.T) ** 2
        >>> print(Polynomial()([1.0, 0.0], [2.0, 5.0]))
        9.0
    """

    def __call__(self, X: Any, Y: Any = None, *, key: Any = None) -> Float[AnyArray, "..."]:
        """Return the kernel of two single rows as one number, or else `matrix(X, Y)`.

        The first form suits `qp.kernels` and scikit-learn's `pairwise_kernels`.

        Args:
            X: one row as a vector, or several rows.
            Y: the same, to compare with.
            key: seeds a simulator's shot noise.

        Returns:
            A number if both are vectors, a vector if one is, and otherwise a matrix.

        Raises:
            ValueError: as in `matrix`.

        Examples:
            >>> print(qj.FidelityKernel("states")([1, 0], [0.6, 0.8]).round(2))
            0.36
        """
        if Y is None:
            return self.matrix(X, key=key)
        require_same_columns(X, Y)
        both = [as_dense(name, rows) for name, rows in (("X", X), ("Y", Y))]
        if all(scipy.sparse.issparse(rows) and rows.shape[:-1] == (1,) for rows in (X, Y)):
            both = [rows[0] for rows in both]  # A sparse matrix has no other form of a vector.
        block = self.matrix(*(rows[None] if rows.ndim < 2 else rows for rows in both), key=key)
        return block[tuple(0 if rows.ndim < 2 else slice(None) for rows in both)]

    def matrix(self, X: Any, Y: Any = None, *, key: Any = None) -> Float[AnyArray, "n m"]:
        """Check data as users hold it, and return its Gram matrix, or its kernel against `Y`.

        Args:
            X: the rows, as an array, a list, a data frame, a sparse matrix or an `Ensemble`.
            Y: the rows to compare with. The default is `X`.
            key: seeds a simulator's shot noise. Shots under `jit` require it.

        Returns:
            A matrix with a row for each row of `X` and a column for each row of `Y`.

        Raises:
            ValueError: the rows are empty or not finite, or `X` and `Y` have other features.
            MemoryError: the matrix is larger than the machine's memory.

        Examples:
            >>> print(qj.FidelityKernel("states").matrix(np.eye(2)))
            [[1. 0.]
             [0. 1.]]
        """
        rows = as_kernel_rows("X", X)
        others = rows if Y is None else as_kernel_rows("Y", Y)
        if {rows.ndim, others.ndim} == {2, 3} and is_states(getattr(self, "circuit", None)):
            rows, others = map(as_density_matrices, (rows, others))
        self.require_room(-(-len(rows) // n_shards(rows)), len(others))
        if Y is None:
            return self.gram(self.embed(rows, key=key))
        if rows.shape[1:] != others.shape[1:]:
            raise ValueError(
                f"X and Y must have the same features, but a row of X has shape {rows.shape[1:]} "
                f"and a row of Y has shape {others.shape[1:]}."
            )
        require_same_columns(X, Y)
        try:
            both: Any = self.embed(namespace(rows, others).concatenate([rows, others]), key=key)
        except (TypeError, ValueError) as error:
            if rows.ndim == 1:
                error.add_note(
                    "Each number of X and Y was taken for a row. For two single vectors pass [x] "
                    "and [y], or call a kernel object, as in FidelityKernel(circuit)(x, y)."
                )
            raise
        return self.cross(both[: len(rows)], both[len(rows) :])

    @abstractmethod
    def embed(self, rows: AnyArray, *, key: Any = None) -> Embedding:
        """Do the work that each row needs once.

        Args:
            rows: an array whose first axis counts the rows. It is not checked here.
            key: seeds a simulator's shot noise.

        Returns:
            The rows' embedding. It has a length, and slices and row numbers select among its rows.

        Examples:
            >>> len(qj.ProjectedKernel("states").embed(np.eye(4))[1:])
            3
        """

    @abstractmethod
    def cross(self, rows: Embedding, columns: Embedding) -> Float[AnyArray, "n m"]:
        """Compare some embedded rows with others.

        Args:
            rows: an embedding, such as that of the test rows.
            columns: another, such as that of the training rows.

        Returns:
            The kernel of each of `rows` against each of `columns`.

        Examples:
            >>> kernel = qj.FidelityKernel("states")
            >>> rows = kernel.embed(np.eye(2))
            >>> print(kernel.cross(rows[:1], rows))
            [[1. 0.]]
        """

    def gram(self, rows: Embedding) -> Float[AnyArray, "n n"]:
        """Compare embedded rows with each other.

        Args:
            rows: an embedding.

        Returns:
            Their Gram matrix, which is exactly symmetric.

        Examples:
            >>> kernel = qj.FidelityKernel("states")
            >>> kernel.gram(kernel.embed(np.eye(4))).shape
            (4, 4)
        """
        block = self.cross(rows, rows)
        return (block + block.T) / 2

    def pairs(self, rows: Embedding, pairs: Int[np.ndarray, "p 2"]) -> Float[AnyArray, " p"]:
        """Compute chosen entries of a Gram matrix.

        Args:
            rows: an embedding.
            pairs: the two row numbers of each entry.

        Returns:
            One entry for each pair.

        Examples:
            >>> kernel = qj.FidelityKernel("states")
            >>> print(kernel.pairs(kernel.embed(np.eye(2)), np.array([[0, 1], [1, 1]])))
            [0. 1.]
        """
        indexed: Any = rows
        # A block is quicker to compute, but with shots each of its entries would be paid for.
        blocks = (pairs[span].T for span in spans(len(pairs), 1 if self.shots else _PAIRS_AT_ONCE))
        found = [self.cross(indexed[left], indexed[right]).diagonal() for left, right in blocks]
        return namespace(found).concatenate(found)

    def diag(self, rows: Embedding) -> Float[AnyArray, " n"]:
        """Compare each embedded row with itself.

        Args:
            rows: an embedding.

        Returns:
            The diagonal of the Gram matrix. For the fidelity, that is each state's purity.

        Examples:
            >>> kernel = qj.FidelityKernel("states")
            >>> print(kernel.diag(kernel.embed(np.eye(2)[None] / 2)))
            [0.5]
        """
        return self.pairs(rows, np.arange(len(cast(Sized, rows))).repeat(2).reshape(-1, 2))

    def fitted(self, rows: Embedding, weights: Any = None) -> Self:
        """Fix whatever the kernel chooses from its training rows, such as `gamma="scale"`.

        Args:
            rows: the embedding of the training rows.
            weights: how much each row counts. By default they count alike.

        Returns:
            A kernel that no longer depends on the rows it is given, and takes the same embeddings.

        Examples:
            >>> kernel = qj.ProjectedKernel("states")
            >>> round(kernel.fitted(kernel.embed(np.array([[0.6, 0.8], [0.6, -0.8]]))).gamma, 3)
            2.054
        """
        return self

    # The rest is for models and streams, which keep rows and must know what their entries cost.

    @property
    def shots(self) -> int | None:
        """The shots of each circuit behind the entries, or None if they are exact."""
        return None

    def noise(self, rows: Embedding) -> Noise:
        """Return the noise in the entries of these rows.

        Args:
            rows: an embedding.

        Returns:
            An object with each entry's `variance`, and the `spectral_floor` of a Gram matrix.
        """
        return Noise(self.shots)

    def keep(self, rows: Embedding) -> Embedding:
        """Return rows that many others will be compared with, at their cheapest to reuse.

        Args:
            rows: an embedding.

        Returns:
            The same rows, with their states computed if those fit in memory.
        """
        return rows

    def reseed(self, rows: Embedding, key: Any) -> Embedding:
        """Return the rows with another `key`, so that two questions do not share their noise.

        Args:
            rows: an embedding.
            key: seeds whatever the rows have yet to sample.

        Returns:
            The same rows.
        """
        return rows

    @property
    def stores_rows(self) -> bool:
        """Whether the kernel defines `store`. A stream then has no entries to complete."""
        return type(self).store is not Kernel.store

    def store(self, rows: Embedding) -> dict[str, np.ndarray] | None:
        """Return an embedding as arrays with an entry for each row, or None to embed again.

        Args:
            rows: an embedding.

        Returns:
            Named arrays, which models and streams save in place of measuring a row again.
        """
        return None

    def recall(self, arrays: Mapping[str, np.ndarray]) -> Embedding:
        """Undo `store`.

        Args:
            arrays: what `store` returned, for any selection of its rows.

        Returns:
            The embedding of those rows.

        Raises:
            TypeError: the kernel does not define `store`.
        """
        raise TypeError(f"A {type(self).__name__} stores no rows.")

    def record(self, rows: Embedding) -> StateRecord | None:
        """Return the counts behind these rows, if they are states from tomography.

        Args:
            rows: an embedding.

        Returns:
            The record, or None.
        """
        return None

    def resume(self, record: StateRecord) -> tuple[Kernel[Embedding], Embedding]:
        """Return a kernel that measures new rows like the recorded ones, and those rows.

        Args:
            record: what `record` returned.

        Returns:
            The kernel and the embedding.

        Raises:
            TypeError: the kernel keeps no record.
        """
        raise TypeError(f"A {type(self).__name__} keeps no record.")

    def fingerprint(self, rows: np.ndarray) -> Fingerprint:
        """Return what `matches` needs to tell later whether this is still the same kernel.

        Args:
            rows: an array of the rows that the kernel is used on.

        Returns:
            A description of what the kernel does on a few of them.
        """
        some = np.array(representative_rows(rows))
        return Fingerprint(some, type(self).__name__, np.ravel(self.matrix(some)), None)

    def matches(self, fingerprint: Fingerprint) -> bool:
        """Tell whether the kernel is as it was when the fingerprint was taken.

        Args:
            fingerprint: what `fingerprint` returned.

        Returns:
            False if the circuit, its params or the kernel's values have changed.
        """
        return fingerprint.digest == type(self).__name__ and np.allclose(
            np.ravel(self.matrix(fingerprint.rows)), fingerprint.values, atol=1e-6
        )

    def require_room(self, n: int, m: int) -> None:
        """Refuse a block that cannot fit in memory, before any row is embedded.

        Args:
            n: the rows of the block.
            m: its columns.

        Raises:
            MemoryError: the block is too large.
        """
        fix = "Compute it in pieces, X against Y."
        require_memory("The kernel matrix", (n, m), float_dtype(), fix)

    def __deepcopy__(self, _: dict[int, Any]) -> Self:
        return self


@dataclass(frozen=True, eq=False, repr=False)
class CircuitKernel[Embedding](Kernel[Embedding]):
    """The base of kernels that compare the states which a circuit prepares.

    A subclass's `embed` starts from `self.prepare(rows, key)`, or passes `self.circuit` and
    `self.params` to `reduced_states`. Models then notice a changed circuit, and can train it.

    Args:
        circuit: a QNode that prepares the state of one row, or `"states"` if the rows are states.
            Leave it out to take the circuit of the model or stream that gets this kernel.
        params: the circuit's second argument, if it has one.
        jobs: how circuits with shots are sent.
        mitigate: whether to undo a device's readout error and gate noise.
        protocol: `"pairs"`, `"tomography"` or a `Tomography`, as in `kernel_matrix`.

    Raises:
        ValueError: `circuit` is no QNode for one row, or `protocol` is unknown.

    Examples:
        >>> class Magnetization(qj.CircuitKernel):
        ...     def embed(self, rows, *, key=None):
        ...         rho = qj.reduced_states(self.circuit, rows, params=self.params, key=key)
        ...         return (rho[..., 0, 0] - rho[..., 1, 1]).real
        ...
        ...     def cross(self, rows, columns):
        ...         return rows @ columns.T
        >>> print(Magnetization("states")([1, 0], [0, 1]))
        -1.0
    """

    circuit: Any = None
    params: Any = None
    _: KW_ONLY
    jobs: Jobs | None = None
    mitigate: bool = False
    protocol: Any = None

    def __post_init__(self) -> None:
        as_protocol(self.protocol)
        if is_states(self.circuit):
            if self.params is not None:
                raise ValueError("The rows are states, so there is no circuit to take params.")
        elif isinstance(self.circuit, str | Ensemble) or hasattr(self.circuit, "__array__"):
            raise ValueError(
                'circuit must be a QNode, or "states" for rows that are states already, as in '
                'kernel_matrix("states", X).'
            )
        elif not isinstance(self.circuit, qp.QNode | None):
            # A QNode is checked on use, since a model may yet bring its params.
            self.require_circuit()

    def __reduce__(self) -> Any:
        return pickling.reduced(self)

    def __repr__(self) -> str:
        name = getattr(self.circuit, "__name__", repr(self.circuit))
        shown = [] if self.circuit is None else [name]
        for field in fields(self)[2:]:
            if repr(value := getattr(self, field.name)) != repr(field.default):
                shown.append(f"{field.name}={value!r}")
        return f"{type(self).__name__}({', '.join(shown)})"

    def require_circuit(self) -> None:
        """Check that the kernel has a circuit, and the params that it takes.

        Raises:
            ValueError: it has not.
        """
        if not is_states(self.circuit):
            require_circuit(self.circuit, self.params)

    def prepare(self, rows: AnyArray, key: Any = None) -> PreparedStates:
        """Bind the circuit to the rows.

        Args:
            rows: an array of rows.
            key: seeds a simulator's shot noise.

        Returns:
            Their prepared states, which give fidelities, overlaps and reduced states.

        Raises:
            ValueError: the circuit does not prepare one state from each row.
        """
        if is_states(self.circuit):
            return given_states(rows)
        options = {"jobs": self.jobs, "key": key, "mitigate": self.mitigate}
        return bind(self.circuit, rows, self.params, protocol=self.protocol, **options)

    @property
    def shots(self) -> int | None:
        self.require_circuit()
        return None if is_states(self.circuit) else shots_of(self.circuit)

    def fingerprint(self, rows: np.ndarray) -> Fingerprint:
        if is_states(self.circuit):
            return Fingerprint(rows[:0], STATES, np.zeros(0), count_wires(rows))
        return Fingerprint.of(self.circuit, rows, self.params)

    def matches(self, fingerprint: Fingerprint) -> bool:
        if is_states(self.circuit):
            return fingerprint.digest == STATES
        return fingerprint.matches(self.circuit, self.params)


class PrecomputedKernel(Kernel[AnyArray]):
    """A symmetric matrix, whose rows are its row numbers. `shots` says how it was sampled."""

    def __init__(self, entries: np.ndarray, shots: int | None, n_wires: int | None) -> None:
        self.entries, self._shots, self.n_wires = entries, shots, n_wires

    def embed(self, rows: AnyArray, *, key: Any = None) -> AnyArray:
        if rows.ndim != 1 or not np.isin(rows, np.arange(len(self.entries))).all():
            raise ValueError(
                f"A precomputed kernel takes row numbers from 0 to {len(self.entries) - 1}."
            )
        return rows.astype(int)

    def gram(self, rows: AnyArray) -> np.ndarray:
        return self.cross(rows, rows)

    def cross(self, rows: AnyArray, columns: AnyArray) -> np.ndarray:
        return self.entries[rows[:, None], columns]

    def pairs(self, rows: AnyArray, pairs: np.ndarray) -> np.ndarray:
        return self.entries[tuple(rows[pairs].T)]

    @property
    def shots(self) -> int | None:
        return self._shots

    def fingerprint(self, rows: np.ndarray) -> Fingerprint:
        return Fingerprint(rows[:0], "", np.zeros(0), self.n_wires)

    def matches(self, fingerprint: Fingerprint) -> bool:
        return True
