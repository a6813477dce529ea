"""A QNode's circuits for some rows, kept as gates and never simulated."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import equinox as eqx
import jax
import numpy as np
import pennylane as qp
from pennylane.operation import Channel, Operator
from pennylane.ops.functions import bind_new_parameters
from pennylane.tape import QuantumScript
from pennylane.wires import Wires

from ...circuits.decomposition import basic_gates, relabeled
from ...circuits.jaxpr_eval import gather
from ...circuits.simplify import shared_tail
from ...circuits.tapes import record, record_readout_noise, unrecorded, wire_order
from ...circuits.trace_check import allows_double, stand_in
from ...circuits.tracing import Untraceable, trace
from ...runtime.arrays import AnyArray, inexact, is_traced, namespace
from ...runtime.host import as_numpy_views
from ..base.states import Preparations
from ..execution.identity import signature
from ..execution.sampler import Sampler


@dataclass(frozen=True, eq=False)
class _Template:
    """Gates, of which those in `leaves` take their parameters from the numbered values.

    `per_row` holds the numbers of the values that have an entry for each row.
    """

    operations: list[Operator]
    leaves: dict[int, list[int]]
    per_row: set[int] = field(default_factory=set)


class Recorded(Preparations):
    """Basic gates for the wires of a sampler. A value has one entry per row, or one for all."""

    is_shiftable: ClassVar[bool] = True
    sampler: Sampler = eqx.field(static=True)  # pyright: ignore[reportIncompatibleVariableOverride]
    templates: tuple[_Template, ...] = eqx.field(static=True)
    values: list[AnyArray]

    def __len__(self) -> int:
        return len(self.templates)

    def __getitem__(self, rows: Any) -> Recorded:
        per_row = {n for template in set(self.templates) for n in template.per_row}
        values: Any = [
            value[rows] if n in per_row else value for n, value in enumerate(self.values)
        ]
        templates = tuple(self.templates[row] for row in np.arange(len(self))[rows])
        return Recorded(self.sampler, templates, values)

    @property
    def n_wires(self) -> int:
        return len(self.sampler.first_labels)

    def _has_any(self, kinds: Any) -> bool:
        return any(isinstance(op, kinds) for t in set(self.templates) for op in t.operations)

    @property
    def has_channels(self) -> bool:
        return self._has_any(Channel)

    @property
    def is_real(self) -> bool:
        return not self._has_any((qp.RX, qp.RZ, Channel))

    def operations(self, row: int) -> list[Operator]:
        template, labels = self.templates[row], self.sampler.first_labels
        operations = list(template.operations)
        for place, numbers in template.leaves.items():
            data = [inexact(self.values[n][row % len(self.values[n])]) for n in numbers]
            operations[place] = bind_new_parameters(operations[place], data)
        return relabeled(operations, {label: i for i, label in enumerate(labels)})

    def leaves(self, row: int) -> dict[int, list[int]]:
        return self.templates[row].leaves

    def joined(self, other: Recorded) -> Recorded:
        """Return these rows, and then those of another recording of the same circuit."""
        templates = self.templates + other.templates
        if len(set(templates)) == 1:
            per_row, xp = templates[0].per_row, namespace(self.values, other.values)
            pairs = enumerate(zip(self.values, other.values, strict=True))
            values = [xp.concatenate(pair) if n in per_row else pair[0] for n, pair in pairs]
        elif all(a is b for a, b in zip(self.values, other.values, strict=True)):
            values = self.values
        else:
            raise ValueError("Rows with traced angles must be bound to their circuit together.")
        labels = _labels(self.sampler.device, templates)
        return Recorded(replace(self.sampler, first_labels=labels), templates, values)

    def export(self) -> dict[str, Any]:
        """Return the gates and the device of circuits with concrete angles."""
        sampler = self.sampler
        where = sampler.device, sampler.shots, sampler.first_labels, sampler.readout_noise
        return {"gates": [template.operations for template in self.templates], "sampler": where}

    @classmethod
    def restore(cls, plain: dict[str, Any]) -> Recorded:
        """Undo `export`."""
        return cls(Sampler(*plain["sampler"]), tuple(_Template(g, {}) for g in plain["gates"]), [])

    def without_shared_tail(self) -> Recorded:
        """Drop the last traced gates that all rows share, so that no gradient shifts them."""
        template = self.templates[0]
        if not template.per_row:
            return self
        operations, leaves = template.operations, template.leaves
        tail = shared_tail(operations, lambda i: bool(template.per_row & set(leaves.get(i, ()))))
        leaves = {place: numbers for place, numbers in leaves.items() if place not in tail}
        shorter = _Template(operations[: len(operations) - len(tail)], leaves, template.per_row)
        return Recorded(self.sampler, (shorter,) * len(self), self.values)


def _gates(tape: QuantumScript) -> list[Operator]:
    with unrecorded():
        return list(basic_gates(tape.operations))


@unrecorded()
def _template(operations: Any, found: list[Any], values: list[Any]) -> _Template:
    """Move the traced parameters to the end of `values`, taking them from those `found`."""
    leaves, gates, remaining = {}, [], iter(found)
    for place, op in enumerate(operations):
        own = [next(remaining) for _ in op.data]
        if is_traced(op.data):
            leaves[place] = list(range(len(values), len(values) + len(own)))
            values.extend(own)
            op = bind_new_parameters(op, [np.zeros(np.shape(value))[()] for value in op.data])
        elif op.data:
            op = bind_new_parameters(op, [np.asarray(value)[()] for value in op.data])
        gates.append(op)
    return _Template(gates, leaves)


def _labels(device: Any, templates: Any) -> tuple[Any, ...]:
    """Return the wires that the gates touch, in the device's order. Hardware has many more."""
    whole = QuantumScript([op for t in dict.fromkeys(templates) for op in t.operations])
    order: Wires = wire_order(device, whole)
    return tuple(label for label in order if label in whole.wires) or (order[0],)


def _row_by_row(
    circuit: qp.QNode, rows: AnyArray, params: Any
) -> tuple[list[_Template], list[Any]]:
    values: list[Any] = []
    local = as_numpy_views(params)  # NumPy raises on an index that JAX would clamp.
    with jax.ensure_compile_time_eval():
        circuits = (_gates(record(circuit, x, local)) for x in np.asarray(rows))
        templates = [_template(c, [v for op in c for v in op.data], values) for c in circuits]
    return templates, [value[None] for value in values]


def _traced(
    circuit: qp.QNode, rows: AnyArray, params: Any, needs_row: bool
) -> tuple[list[_Template], list[Any]]:
    found, values = trace(circuit, rows, params, _gates, needs_row=needs_row), []
    template = _template(found.gates, found.values, values)
    template.per_row.update(n for n, value in enumerate(values) if value.source.per_row)
    return [template] * len(rows), [gather([value])[:, 0] for value in values]


def _are_alike(templates: list[_Template]) -> bool:
    first = list(map(signature, templates[0].operations))
    return all(list(map(signature, other.operations)) == first for other in templates[1:])


def record_rows(
    circuit: qp.QNode, rows: AnyArray, params: Any, shots: int, *, needs_row: bool = True
) -> Recorded:
    """Record a QNode for each of the checked rows. `needs_row` refuses one that ignores them."""
    templates, values = [], []
    if not is_traced(rows, params):
        with jax.enable_x64(allows_double(circuit, rows, params)):
            templates, values = _row_by_row(circuit, rows, params)
        if not values and _are_alike(templates):
            with suppress(Untraceable):  # Only a trace shows whether other rows could differ.
                _traced(circuit, rows, params, needs_row)
    if is_traced(rows, params, values):
        try:
            templates, values = _traced(circuit, rows, params, needs_row)
        except Untraceable as error:
            if is_traced(rows):
                raise ValueError(
                    f"The circuit needs concrete rows ({error}), but X is being traced. Use "
                    "jax.numpy in the circuit, or close over X in place of passing it to jit."
                ) from error
            templates, values = _row_by_row(circuit, rows, params)
    labels = _labels(circuit.device, templates)
    noise = record_readout_noise(circuit, labels, *jax.tree.map(stand_in, (rows[0], params)))
    sampler = Sampler(circuit.device, shots, labels, tuple(noise))
    return Recorded(sampler, tuple(templates), values)
