"""Tell whether a circuit still does what it did when a model or a file was made from it."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np
import pennylane as qp
from pennylane.operation import Channel, Operator
from pennylane.wires import Wires

from .lowering import NotUnitary, lower
from .tapes import (
    plain_params,
    record,
    record_readout_noise,
    representative_rows,
    unrecorded,
    wire_order,
)

_MOST_CODED_ROWS = 16
# The gates that templates commonly take as settings.
_PLAIN_GATES = (qp.RX, qp.RY, qp.RZ, qp.CNOT, qp.CZ)


class Fingerprint(NamedTuple):
    """What a circuit does on a few `rows`: a digest of its gates, and all their numbers.

    The numbers are angles, matrices and Kraus operators, and `params` themselves. The device plays
    no part, except for the order and the count of its wires.
    """

    rows: np.ndarray
    digest: str
    values: np.ndarray
    n_wires: int | None

    @classmethod
    def of(cls, circuit: qp.QNode, X: np.ndarray, params: Any) -> Fingerprint:
        """Take the fingerprint on those rows of `X` that best show a change."""
        rows = _telling_rows(X)
        if not (rows[-1] == X).reshape(len(X), -1).all(1).any():
            with suppress(Exception):  # The circuit need not accept a made-up row.
                return cls.on(circuit, rows, params)
            rows = rows[:-1]
        return cls.on(circuit, rows, params)

    @classmethod
    def on(cls, circuit: qp.QNode, rows: np.ndarray, params: Any, version: int = 2) -> Fingerprint:
        """Take the fingerprint on exactly these rows. Version 1 is that of the first release."""
        labels, values, wires = [], [], []
        params = plain_params(params)
        with jax.enable_x64(), unrecorded():
            for row in rows:
                tape = record(circuit, row, params)
                wires = wire_order(circuit.device, tape)
                index = {wire: place for place, wire in enumerate(wires)}
                has_rules = version > 1 and circuit.shots and circuit.compile_pipeline
                noise = record_readout_noise(circuit, wires, row, params) if has_rules else []
                for op in [*tape.operations, *noise]:
                    for label, value in _remembered(op, index, version):
                        labels.append(label)
                        values.append(value)
        for leaf in plain_leaves(params) if version > 1 else ():
            (labels if isinstance(leaf, str) else values).append(leaf)
        digest = hashlib.sha256(repr(labels).encode()).hexdigest()
        return cls(rows, digest, np.concatenate([np.zeros(0), *values], axis=None), len(wires))

    def serves(self, X: np.ndarray) -> bool:
        """Tell whether a fingerprint of `X` would be taken on the same rows as this one."""
        return bool(len(self.rows)) and np.array_equal(self.rows, _telling_rows(X))

    def matches(self, circuit: qp.QNode, params: Any, version: int = 2) -> bool:
        """Tell whether a circuit has this fingerprint now."""
        now = self.on(circuit, self.rows, params, version)
        if (now.digest, now.values.shape) != (self.digest, self.values.shape):
            return False
        # The numbers may have been rounded to single precision, but no angle may move far.
        allowed = np.minimum(1e-6 * abs(self.values), 1e-3) + 1e-7
        return bool(np.isclose(now.values, self.values, 0, np.nan_to_num(allowed), True).all())

    def export(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return JSON settings and arrays for `restore`, under keys that start with its name."""
        settings = {"fingerprint": {"digest": self.digest, "n_wires": self.n_wires}}
        return settings, {"fingerprint_rows": self.rows, "fingerprint_values": self.values}

    @classmethod
    def restore(cls, settings: Mapping[str, Any], arrays: Mapping[str, Any]) -> Fingerprint:
        """Rebuild an exported fingerprint."""
        own = settings["fingerprint"]
        rows, values = arrays["fingerprint_rows"], arrays["fingerprint_values"]
        return cls(rows, own["digest"], values, own["n_wires"])


def _telling_rows(X: np.ndarray) -> np.ndarray:
    rows = np.array([*_rows_with_each_code(X), *representative_rows(X)])
    return rows[np.sort(np.unique(rows, axis=0, return_index=True)[1])]


def _rows_with_each_code(X: np.ndarray) -> Iterator[np.ndarray]:
    """Yield rows that show each value of the whole-number columns, which may index a table."""
    flat = X.reshape(len(X), -1)
    codes = flat[:, (flat == flat.round()).all(0)] if X.dtype.kind in "fc" else flat
    is_unseen = np.ones(codes.shape, bool)
    for _ in range(_MOST_CODED_ROWS):
        if not is_unseen.any():
            return
        row = is_unseen.sum(1).argmax()
        is_unseen &= codes != codes[row]
        yield X[row, ...]


def plain_leaves(tree: Any) -> Iterator[Any]:
    """Yield the text, the numbers and the numeric arrays in a pytree."""
    for leaf in jax.tree.leaves(tree):
        kind = getattr(getattr(leaf, "dtype", None), "kind", "O")
        if isinstance(leaf, str | int | float | complex) or kind in "biufc":
            yield leaf


def _remembered(op: Any, index: dict[Any, int], version: int) -> Iterable[tuple[Any, Any]]:
    """Return `_numbers`, without decomposing a template again if plain data says all about it."""
    is_plain = type(op).__module__.startswith("pennylane.templates") and all(
        isinstance(leaf, str | int | float | Wires) or any(leaf is gate for gate in _PLAIN_GATES)
        for leaf in jax.tree.leaves(op.hyperparameters, lambda x: isinstance(x, Operator | Wires))
    )
    if not is_plain or sum(map(np.size, op.data)) > 4096:
        return _numbers(op, index, version)
    data = tuple((np.shape(value), np.asarray(value, complex).tobytes()) for value in op.data)
    found = _memory(type(op), op.wires, tuple(index), repr(op.hyperparameters), data, version)
    if not found:
        found[:] = [(label, np.array(value)) for label, value in _numbers(op, index, version)]
    return found


@lru_cache(maxsize=128)
def _memory(*_content: Any) -> list[tuple[Any, Any]]:
    return []


def _numbers(op: Any, index: dict[Any, int], version: int) -> Iterator[tuple[Any, Any]]:
    """Yield a label and the numbers of each basic gate or channel in an operation."""
    try:
        for gate in lower([op], index):
            matrix = gate.type.table[0] if gate.type and version > 1 else 0.0
            yield (gate.name, gate.wires), gate.value if gate.kind else matrix
    except NotUnitary:
        label = op.name, [index[wire] for wire in op.wires]
        if version > 1 and isinstance(op, Channel):
            yield label, op.kraus_matrices()
        elif version > 1 and op.has_decomposition:
            yield from (n for part in op.decomposition() for n in _numbers(part, index, version))
        else:
            yield from ((label, value) for value in op.data or [0.0])
