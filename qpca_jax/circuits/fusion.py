"""Fuse a circuit's gates into a few steps, each of which costs about one pass over a state."""

from dataclasses import dataclass, field
from typing import Literal

from .gates import Circuit, Gate

# Chains are padded to one length, so a single long one must not set it for all.
_LONGEST_CHAIN = 16

StepKind = Literal["local", "phase", "permutation", "dense"]


@dataclass(eq=False)
class Step:
    """Gates that are applied together.

    local: a chain of one-qubit gates on each of some wires. phase: diagonal gates on one or two
    wires. permutation: X, CNOT and SWAP. dense: any other single gate.
    """

    kind: StepKind
    gates: list[Gate] = field(default_factory=list)
    chains: dict[int, list[Gate]] = field(default_factory=dict)
    per_row: bool = False

    def add(self, gate: Gate) -> None:
        self.gates.append(gate)
        self.per_row |= gate.per_row
        if self.kind == "local":
            self.chains.setdefault(gate.wires[0], []).append(gate)

    def accepts(self, gate: Gate) -> bool:
        if self.kind == "local":
            return len(self.chains.get(gate.wires[0], ())) < _LONGEST_CHAIN
        if self.kind == "phase":
            # One data-dependent RZ is cheaper in a chain than a phase vector for every row.
            return self.per_row or not gate.per_row or len(gate.wires) > 1
        return self.kind == "permutation"

    @property
    def wires(self) -> tuple[int, ...]:
        """The wires of a local or dense step, in the order of its matrices."""
        return tuple(sorted(self.chains)) if self.kind == "local" else self.gates[0].wires


def _kinds(gate: Gate) -> list[StepKind]:
    """Return the kinds of step that can hold a gate. A new step gets the first."""
    if gate.type is None:
        return ["dense"]
    kinds: list[StepKind] = ["local"] if len(gate.wires) == 1 else []
    if gate.type.phases is not None and len(gate.wires) <= 2:
        kinds.append("phase")
    if gate.type.is_permutation:
        kinds.append("permutation")
    return kinds or ["dense"]


def fuse(circuit: Circuit) -> list[Step]:
    """Put each gate in the earliest step that can hold it.

    The first step is local and covers every wire that starts in |0>, so it builds a product state.
    """
    prepared = {wire for gate in circuit.gates if gate.prepares for wire in gate.wires}
    steps = [Step("local", chains={w: [] for w in range(circuit.n_wires) if w not in prepared})]
    reached = [int(wire in prepared) for wire in range(circuit.n_wires)]
    for gate in circuit.gates:
        if gate.prepares:
            continue
        kinds = _kinds(gate)
        earliest = len(steps) if kinds == ["dense"] else max(reached[w] for w in gate.wires)
        fitting = (
            i
            for i in range(earliest, len(steps))
            if steps[i].kind in kinds and steps[i].accepts(gate)
        )
        place = next(fitting, len(steps))
        if place == len(steps):
            steps.append(Step(kinds[0]))
        steps[place].add(gate)
        for wire in gate.wires:
            reached[wire] = place
    return steps
