"""Transpile each structure once, on one layout, and bind the circuits' angles to it."""

from collections.abc import Iterable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from pennylane_qiskit.converter import QISKIT_OPERATION_MAP
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import ParameterVector

from ..execution.cache import SampleCache
from ..execution.identity import describe
from ..execution.internals import qiskit_options
from ..execution.requests import Structure
from ..execution.sampler import Sampler
from .resynthesis import Resynthesis

_ROUTING_SEEDS = 8
_MOST_TEMPLATES = 256
# The gates whose inverse is native too. An RZ has no noise to amplify.
_FOLDED = ("sx", "x", "h", "cx", "cz", "ecr", "swap")
_LAYOUTS: dict[str, list[Layout]] = {}
_TEMPLATES: dict[Any, "Template"] = {}


class Layout(NamedTuple):
    """The machine's qubit for each wire of the device, chosen for circuits with these `edges`.

    `qubits` is None on a backend that couples all its qubits. `seed` decides the routing.
    """

    edges: list[list[int]]
    qubits: list[int] | None
    seed: int


class Template(NamedTuple):
    """A circuit in the machine's gates, with the qubits on which the device's wires end."""

    circuit: QuantumCircuit
    resynthesis: Resynthesis
    final_qubits: list[int] | None

    @property
    def two_qubit_gates(self) -> int:
        return self.circuit.num_nonlocal_gates()

    def values(self, angles: np.ndarray) -> np.ndarray:
        """Turn the angles of some circuits, one row each, into values of the parameters."""
        kept: Any = self.circuit.parameters
        return self.resynthesis.values(angles)[:, [parameter.index for parameter in kept]]

    def folded(self, fold: int) -> Template:
        circuit = self.circuit.copy_empty_like()
        for gate in self.circuit.data:
            circuit.append(gate)
            for _ in range(fold - 1):
                if gate.name == "sx":  # Twice RZ(pi) and SX is the identity.
                    circuit.rz(np.pi, gate.qubits)
                if gate.name in _FOLDED:
                    circuit.append(gate)
        return self._replace(circuit=circuit)


def _initial_qubits(circuit: QuantumCircuit) -> list[int] | None:
    return circuit.layout and circuit.layout.initial_index_layout(filter_ancillas=True)


def _n_couplings(structure: Structure) -> int:
    return sum(len(gate[1]) == 2 for gate in structure)


class Transpiler:
    """The circuits of one request on a Qiskit backend. `place` comes before all else."""

    def __init__(self, sampler: Sampler) -> None:
        self.sampler, self.backend = sampler, sampler.device.compile_backend
        # Forking can deadlock JAX.
        self.options: dict[str, Any] = {"num_processes": 1} | qiskit_options(sampler.device)[1]
        level = self.options.get("optimization_level")
        self._level = 2 if level is None else level

    @cached_property
    def _description(self) -> str:
        return describe(self.sampler.device)

    def place(self, structures: Iterable[Structure], n_wires: int, cache: SampleCache) -> Any:
        """Take the first known layout that suits these circuits, or choose one and keep it."""
        structures = list(structures)
        self.n_wires, self._main = n_wires, max(structures, key=_n_couplings)
        self._index = [self.sampler.device.wires.index(w) for w in self.sampler.labels(n_wires)]
        pairs = {gate[1] for structure in structures for gate in structure if len(gate[1]) == 2}
        edges = sorted(map(list, {tuple(sorted(self._index[w] for w in pair)) for pair in pairs}))
        key = f"{self._description} {sorted(self._index)}"
        known = _LAYOUTS.setdefault(key, [])
        stored = [Layout(*fields) for fields in cache.layouts(key)]
        fitting = (
            layout
            for layout in (*stored, *known)
            if layout.edges == edges or self._are_coupled(edges, layout.qubits)
        )
        self.layout = next(fitting, None) or self._choose(edges)
        if self.layout not in known:
            known.append(self.layout)
        if self.layout not in stored:
            cache.keep_layout(key, self.layout)
        return self.layout.qubits and [self.layout.qubits[i] for i in self._index]

    def _are_coupled(self, edges: list[list[int]], qubits: list[int] | None) -> bool:
        if qubits is None or self.backend.coupling_map is None:
            return True
        coupled = set(map(frozenset, self.backend.coupling_map.get_edges()))
        return all(frozenset(qubits[i] for i in edge) in coupled for edge in edges)

    def _choose(self, edges: list[list[int]]) -> Layout:
        """Let Qiskit choose. Where it must route, keep the best of several seeds."""
        abstract, counts = self._abstract(self._main, self.n_wires), []
        given = self.options.get("seed_transpiler")
        for seed in range(_ROUTING_SEEDS) if given is None else [given]:
            routed = self._transpile(abstract, seed_transpiler=seed, scheduling_method=None)
            layout = Layout(edges, _initial_qubits(routed), seed)
            if self._are_coupled(edges, layout.qubits):
                return layout
            shortened = Resynthesis(routed, abstract.num_parameters, self._level).circuit()
            counts.append((shortened.num_nonlocal_gates(), layout))
        return min(counts, key=lambda count: count[0])[1]

    def _transpile(self, circuit: QuantumCircuit, **changes: Any) -> QuantumCircuit:
        options: Any = self.options | changes
        return transpile(circuit, self.backend, **options)

    def readout_qubits(self) -> list[int] | None:
        return self.template(self._main, self.n_wires).final_qubits

    def template(
        self, structure: Structure, n_wires: int, fold: int = 1, is_readout: bool = False
    ) -> Template:
        layout = self.layout
        if is_readout:
            layout = layout._replace(qubits=self.readout_qubits())
        template = self._on(layout, structure, n_wires)
        return template.folded(fold) if fold > 1 else template

    def _abstract(self, structure: Structure, n_wires: int) -> QuantumCircuit:
        circuit = QuantumCircuit(len(self.sampler.device.wires), n_wires)
        angles = iter(ParameterVector("angle", len(structure)))
        for name, wires, *data in structure:
            if data:
                raise ValueError(f"{name} cannot run on a Qiskit backend.")
            parameters = [next(angles)] if name in ("RX", "RY", "RZ") else []
            circuit.append(QISKIT_OPERATION_MAP[name](*parameters), [self._index[w] for w in wires])
        circuit.measure(self._index[:n_wires], range(n_wires))
        return circuit

    def _on(self, layout: Layout, structure: Structure, n_wires: int) -> Template:
        key = self._description, repr((layout[1:], self._index[:n_wires])), structure
        if (template := _TEMPLATES.get(key)) is None:
            if len(_TEMPLATES) >= _MOST_TEMPLATES:
                _TEMPLATES.clear()
            template = _TEMPLATES[key] = self._compile(layout, self._abstract(structure, n_wires))
        return template

    def _compile(self, layout: Layout, abstract: QuantumCircuit) -> Template:
        """Route the circuit, shorten it as Qiskit would if the angles were known, and translate."""
        transpiled = partial(self._transpile, seed_transpiler=layout.seed)
        routed = None
        if abstract.num_nonlocal_gates() and not self._are_coupled(layout.edges, layout.qubits):
            # A layout comes with a route, which is shorter than what routing on it later finds.
            routed = transpiled(abstract, scheduling_method=None)
        if routed is None or _initial_qubits(routed) != layout.qubits:
            routed = transpiled(abstract, scheduling_method=None, initial_layout=layout.qubits)
        resynthesis = Resynthesis(routed, abstract.num_parameters, self._level)
        circuit = transpiled(
            resynthesis.circuit(),
            initial_layout=layout.qubits and list(range(routed.num_qubits)),
            optimization_level=min(self._level, 1),
        )
        final = routed.layout.final_index_layout() if layout.qubits and routed.layout else None
        return Template(circuit, resynthesis, final)
