"""The raw counts of some rows, with the states fitted to them."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Complex, Float, Int

from ...linalg.fidelity import fill_fidelities
from ...runtime import storage
from .bias import unbiased_fidelities
from .counts import as_bases, as_counts, as_readout
from .fit import fit_counts
from .protocol import MAX_INFIDELITY, are_too_few, least_infidelity

_KIND, _VERSION = "StateRecord", 1
_ROW_ARRAYS = ("counts", "readout", "states", "infidelity", "depolarizing", "excess_chi_square")
# A second state that has 15% of the weight leaves about this much. The uneven noise of a device
# that loses a third of its signal leaves half as much.
_MAX_EXCESS = 0.015
_MAX_DEPOLARIZING = 0.5
# Shot noise does not take an infidelity this many times above its limit.
_AMBIGUOUS = 20
_ADVICE = {
    "too few shots": "Use more shots or bases, or fewer qubits.",
    "mixed": (
        "No pure state with depolarizing and readout noise explains most of their counts. Use "
        "fewer gates, or protocol='pairs'."
    ),
    "ambiguous": "Very different states explain their counts equally well. Use more bases.",
}


class TomographyWarning(UserWarning):
    """The counts of some rows do not determine a pure state, so their results may be far off."""


class StateRecord(eqx.Module):
    """The counts of some rows in shared product bases, and the pure state fitted to each.

    Get one from `measure_states`, `StateRecord.from_counts` or `StateRecord.load`. `a + b` has the
    rows of both, and `record[rows]` selects some.

    Attributes:
        bases: for each basis and wire, the Bloch vector of the state that reads as 0.
        counts: how often each outcome was seen. The first wire is the most significant bit.
        readout: for each row and wire, entry `[i, j]` is the chance of reading i for a prepared j.
        states: the fitted unit vectors. No measurement shows a global phase, so the largest
            amplitude of each is made real and positive.
        infidelity: an estimate of each state's error, `1 - |<fitted|true>|^2`.
        depolarizing: the fitted share of the maximally mixed state, which `states` leaves out.
        excess_chi_square: the distance of the counts from the model, beyond their shot noise.
        wires: the labels of the measured wires.
        is_real: whether the circuit is known to have only real gates.

    Examples:
        >>> circuit = qj.sim_circuit(1, n_wires=1).qnode(shots=4000)
        >>> record = qj.measure_states(circuit, [[0, 0], [np.pi / 2, 0]], key=0)
        >>> len(record + record[0]), record.is_reliable
        (3, True)
    """

    bases: Float[np.ndarray, "b w 3"]
    counts: Int[np.ndarray, "n b d"]
    readout: Float[np.ndarray, "n w 2 2"]
    states: Complex[np.ndarray, "n d"]
    infidelity: Float[np.ndarray, " n"]
    depolarizing: Float[np.ndarray, " n"]
    excess_chi_square: Float[np.ndarray, " n"]
    wires: tuple[Any, ...] = eqx.field(static=True, kw_only=True)
    is_real: bool = eqx.field(static=True, kw_only=True)

    @classmethod
    def from_counts(cls, counts: Any, bases: Any, *, readout: Any = None) -> StateRecord:
        """Fit states to counts that were measured elsewhere.

        Args:
            counts: an array of shape (rows, bases, 2**w), or for each row a list with one mapping
                from bit strings to counts for each basis. Wire 0 is the leftmost bit, as in
                PennyLane; reverse Qiskit's strings.
            bases: one word such as "XZY" for each basis, or Bloch vectors of shape (bases, w, 3).
            readout: each wire's matrix of shape (2, 2), as in the attribute. By default readout
                is taken to be perfect.

        Returns:
            The record, with a fitted state for each row.

        Raises:
            ValueError: if the shapes disagree, or these bases cannot determine a state.

        Warns:
            TomographyWarning: if the verdict on some row is not "ok".

        Examples:
            >>> counts = [[{"0": 1000}, {"0": 500, "1": 500}, {"0": 500, "1": 500}]]
            >>> record = qj.StateRecord.from_counts(counts, ["X", "Y", "Z"])
            >>> print(abs(record.states).round(2), record.verdicts)
            [[0.71 0.71]] ['ok']
        """
        bases = as_bases(bases)
        n_bases, n_wires, _ = bases.shape
        counts = as_counts(counts, n_bases, n_wires)
        each = np.tile(as_readout(readout, n_wires), (len(counts), 1, 1, 1))
        record = cls.fitted(counts, bases, each, tuple(range(n_wires)), False)
        record.warn_if_unreliable()
        return record

    @classmethod
    def fitted(
        cls,
        counts: np.ndarray,
        bases: np.ndarray,
        readout: np.ndarray,
        wires: tuple[Any, ...],
        is_real: bool,
    ) -> StateRecord:
        """Fit arrays that are already checked, without a warning.

        Args:
            counts: as in the attribute.
            bases: as in the attribute.
            readout: as in the attribute.
            wires: as in the attribute.
            is_real: as in the attribute.

        Returns:
            The record.
        """
        record = cls(
            bases,
            counts,
            readout,
            *fit_counts(counts, bases, readout),
            wires=wires,
            is_real=is_real,
        )
        # No pure state is closer to a mixed one than its noise allows.
        least = np.where(record.verdicts == "mixed", record.depolarizing, 0)
        return eqx.tree_at(lambda r: r.infidelity, record, np.maximum(record.infidelity, least))

    @classmethod
    def made_up(
        cls, n_rows: int, bases: np.ndarray, wires: tuple[Any, ...], is_real: bool
    ) -> StateRecord:
        """Make a record for a dry run to go on with.

        Args:
            n_rows: the number of rows.
            bases: as in the attribute.
            wires: as in the attribute.
            is_real: as in the attribute.

        Returns:
            A record of random states, with no counts.
        """
        size = 2 ** len(wires)
        states = np.random.default_rng(0).normal(size=(n_rows, 2 * size)).view(complex)
        states /= np.linalg.norm(states, axis=1, keepdims=True)
        counts = np.broadcast_to(np.int64(0), (n_rows, len(bases), size))
        readout = np.zeros((n_rows, len(wires), 2, 2))
        return cls(
            bases, counts, readout, states, *np.zeros((3, n_rows)), wires=wires, is_real=is_real
        )

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def n_wires(self) -> int:
        """The number of qubits w."""
        return self.bases.shape[1]

    def __getitem__(self, rows: Any) -> StateRecord:
        index = np.atleast_1d(np.arange(len(self))[rows])
        return replace(self, **{name: getattr(self, name)[index] for name in _ROW_ARRAYS})

    def __add__(self, other: StateRecord) -> StateRecord:
        if not isinstance(other, StateRecord):
            return NotImplemented
        is_alike = (self.wires, len(self.bases)) == (other.wires, len(other.bases))
        if not (is_alike and np.allclose(self.bases, other.bases)):
            raise ValueError(
                "These records were measured in different bases or on different wires. Measure the "
                "new rows with measure_states(circuit, X, like=record)."
            )
        joined = (np.concatenate([getattr(r, name) for r in (self, other)]) for name in _ROW_ARRAYS)
        return StateRecord(
            self.bases, *joined, wires=self.wires, is_real=self.is_real and other.is_real
        )

    @property
    def verdicts(self) -> np.ndarray:
        """For each row "ok", "too few shots", "mixed" or "ambiguous"."""
        shots = self.counts.sum((1, 2))
        least = least_infidelity(self.n_wires, shots)
        cases = [
            are_too_few(shots, self.n_wires),
            (self.excess_chi_square > _MAX_EXCESS) | (self.depolarizing > _MAX_DEPOLARIZING),
            self.infidelity > np.maximum(_AMBIGUOUS * least, MAX_INFIDELITY / 5),
            self.infidelity > MAX_INFIDELITY,
        ]
        return np.select(cases, ["too few shots", "mixed", "ambiguous", "too few shots"], "ok")

    @property
    def is_reliable(self) -> bool:
        """Whether the verdict on every row is "ok"."""
        return bool((self.verdicts == "ok").all())

    @property
    def verdict(self) -> str:
        """Say which rows cannot be trusted, why, and what to do."""
        verdicts = self.verdicts
        problems = [
            f"{len(rows)} of {len(self)} rows on {self.n_wires} qubits, first row {rows[0]}, "
            f"cannot be trusted: {name}. {advice}"
            for name, advice in _ADVICE.items()
            if len(rows := np.flatnonzero(verdicts == name))
        ]
        return " ".join(problems) or "The model explains the counts of every row."

    def warn_if_unreliable(self) -> None:
        """Give a `TomographyWarning` unless the verdict on every row is "ok"."""
        if not self.is_reliable:
            warnings.warn(self.verdict, TomographyWarning, stacklevel=3)

    def kernel(
        self, other: StateRecord | None = None, *, raw: bool = False
    ) -> Float[np.ndarray, "n m"]:
        """Return the kernel matrix of these rows, corrected for the errors of the fitted states.

        All such blocks belong to one positive semidefinite kernel, so a model can be trained on
        one and tested on another. The price is that an entry may be below 0 or above 1. The
        diagonal exceeds 1 by about twice the infidelity.

        Args:
            other: a record whose rows give the columns. By default it is this one.
            raw: whether to return the fidelities of the fitted states without the correction.

        Returns:
            An entry for each row of this record and each row of `other`.

        Raises:
            ValueError: if the records differ in their number of qubits.

        Examples:
            >>> circuit = qj.sim_circuit(1, n_wires=1).qnode(shots=4000)
            >>> record = qj.measure_states(circuit, [[0, 0], [np.pi / 2, 0]], key=0)
            >>> print(record.kernel().round(1))
            [[1.  0.5]
             [0.5 1. ]]
        """
        right = self if other is None else other
        if right.n_wires != self.n_wires:
            raise ValueError(f"The records have {self.n_wires} and {right.n_wires} qubits.")
        fitted = np.empty((len(self), len(right)))
        fill_fidelities(fitted, self.states, None if other is None else other.states)
        if raw:
            return fitted
        size = self.states.shape[1]
        return unbiased_fidelities(fitted, self.infidelity[:, None], right.infidelity, size)

    def export(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Turn the record into plain data, for `restore`.

        Returns:
            Settings that JSON can hold, and named arrays.
        """
        arrays = {name: np.asarray(getattr(self, name)) for name in ("bases", *_ROW_ARRAYS)}
        wires = storage.pack_tree(self.wires, arrays, "wire")
        return {"version": _VERSION, "wires": wires, "is_real": self.is_real}, arrays

    @classmethod
    def restore(cls, settings: Mapping[str, Any], arrays: Mapping[str, Any]) -> StateRecord:
        """Rebuild an exported record.

        Args:
            settings: the first result of `export`.
            arrays: the second.

        Returns:
            The record.

        Raises:
            ValueError: if a part is missing, or the data is from a newer release.
        """
        try:
            if settings["version"] > _VERSION:
                raise ValueError("This record of counts needs a newer qpca_jax to open.")
            wires = storage.unpack_tree(settings["wires"], arrays)
            fields = (arrays[name] for name in ("bases", *_ROW_ARRAYS))
            return cls(*fields, wires=wires, is_real=settings["is_real"])
        except KeyError as error:
            raise ValueError(f"The saved record is damaged: it has no {error}.") from error

    def __reduce__(self) -> tuple[Any, ...]:
        return StateRecord.restore, self.export()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the counts and the fit to a file, whole or not at all.

        Args:
            path: the file, which is a NumPy archive. An older one is replaced.

        Raises:
            OSError: if the file cannot be written.

        Examples:
            >>> circuit = qj.sim_circuit(1, n_wires=1).qnode(shots=4000)
            >>> record = qj.measure_states(circuit, [[0, 0], [np.pi / 2, 0]], key=0)
            >>> import tempfile
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     record.save(f"{folder}/record.npz")
        """
        storage.save(path, _KIND, _VERSION, *self.export())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> StateRecord:
        """Read a file that `save` wrote. No circuit is run and nothing is fitted again.

        Args:
            path: the file.

        Returns:
            The record.

        Raises:
            ValueError: if the file is damaged, holds something else, or is from a newer release.

        Examples:
            >>> circuit = qj.sim_circuit(1, n_wires=1).qnode(shots=4000)
            >>> record = qj.measure_states(circuit, [[0, 0], [np.pi / 2, 0]], key=0)
            >>> import tempfile
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     record.save(f"{folder}/record.npz")
            ...     len(qj.StateRecord.load(f"{folder}/record.npz"))
            2
        """
        return cls.restore(*storage.load(path, _KIND, _VERSION)[1:])

    def __repr__(self) -> str:
        return (
            f"StateRecord({len(self)} rows on {self.n_wires} qubits, {len(self.bases)} bases, "
            f"infidelity up to {self.infidelity.max(initial=0):.2g}). {self.verdict}"
        )
