"""The result of `diagonalize`."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import equinox as eqx
import jax
import numpy as np
import pennylane as qp
from jaxtyping import Array, Float, Inexact
from pennylane.operation import Operator
from pennylane.tape import make_qscript
from pennylane.wires import Wires

from ...backends.bind import bind
from ...backends.execution.identity import digest
from ...backends.jobs.jobs import Jobs, as_jobs
from ...circuits.decomposition import basic_gates
from ...circuits.fingerprint import Fingerprint
from ...circuits.tapes import unrecorded
from ...runtime import storage
from ...runtime.arrays import float_dtype
from ...runtime.checks import as_count, as_rows
from ...runtime.display import show
from ...runtime.host import to_jax
from ..components import Components
from .ansatz import Ansatz, ansatz_circuit, brickwork
from .growth.gates import Gate, GrownCircuit, two_qubit_wires
from .layer import VariationalDiagonalizer, recorded
from .shots.measurements import MeasuredEnsemble
from .shots.scores import measure_scores

_KIND, _VERSION = "variational fit", 2
_ARRAYS = ("history", "error_bound", "standard_errors", "phases")
_COMPONENT_ARRAYS = ("values", "vectors", "origin")


class Scores(eqx.Module):
    r"""The amplitudes $\langle v_j|\psi\rangle$ of some states on the components.

    A state's phase is chosen so that its first score is real and not negative. `np.asarray` gives
    the values.

    Attributes:
        values: a row of k scores for each state.
        standard_errors: the shot noise of each score, or zeros on an exact simulator.

    Examples:
        >>> circuit = qp.QNode(lambda x: qp.RY(x, 0), qp.device("lightning.qubit", wires=1))
        >>> fit = qj.diagonalize(qj.Ensemble.from_circuit(circuit, [-1.0, 1.0]), 1)
        >>> print(fit.scores(circuit, [0.0, 2.0]).values.real.round(2))
        [[1.  ]
         [0.54]]
    """

    values: Inexact[Array, "n k"]
    standard_errors: Float[Array, "n k"]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype)

    def __repr__(self) -> str:
        return f"Scores(shape {self.values.shape}, errors up to {show(self.standard_errors.max())})"


class VariationalFit(eqx.Module):
    r"""Principal components, with the circuits that prepare them. `diagonalize` returns one.

    Attributes:
        components: as from `principal_components`. If a device trained them, they have values but
            no vectors.
        layer: the trained `VariationalDiagonalizer`, which holds the circuit $V$.
        history: at each step, the value of the cost that was being minimized.
        error_bound: a bound on the largest error of an eigenvalue. With shots it is statistical.
        standard_errors: the shot noise of each eigenvalue, or zeros.
        phases: the phase of each of `components.vectors`, relative to what its circuit prepares.
        outcomes: for each component, the bit string $z$ for which it is $V^\dagger|z\rangle$.
        converged: whether the bound met the tolerance and, with shots, the checks passed.
        reason: why it has not converged, or "".
        stages: the name of each cost in `history`, in order, with its number of steps.
        growth: for a grown circuit, the two-qubit gates and the error bound after each round.

    Examples:
        >>> fit = qj.diagonalize(qj.Ensemble.from_data([[3, 0, 0, 4]]), 1)
        >>> print(fit.converged, fit.two_qubit_gates, abs(fit.circuit(0)()).round(2))
        True 2 [0.6 0.  0.  0.8]
    """

    components: Components
    layer: VariationalDiagonalizer
    history: Float[Array, " steps"]
    error_bound: Float[Array, ""]
    standard_errors: Float[Array, " k"]
    phases: Inexact[Array, " k"]
    outcomes: tuple[int, ...] = eqx.field(static=True)
    converged: bool = eqx.field(static=True)
    # Version 1 stored neither of these.
    reason: str = eqx.field(static=True, default="")
    stages: tuple[tuple[str, int], ...] = eqx.field(static=True, default=())
    growth: tuple[tuple[int, float], ...] = eqx.field(static=True, default=())

    @property
    def cost(self) -> str:
        """The name of what was minimized, such as "logdet" or "logdet, then global"."""
        if not self.stages and self.layer.targets_top_k and self.components.vectors is not None:
            return "logdet, then global if that fell short (history shows global throughout)"
        return ", then ".join(dict(self.stages)) or self.layer.variant

    @property
    def params(self) -> Any:
        """The trained parameters. Pass them as `params=` to train on from this fit."""
        return self.layer.params

    @property
    def gate_counts(self) -> dict[str, int]:
        """How often each basic gate occurs in V, which every component's circuit inverts."""
        operations = self.layer.operations(0)
        with unrecorded():
            return dict(Counter(op.name for op in basic_gates(operations)))

    @property
    def two_qubit_gates(self) -> int:
        """The number of CNOT and CZ gates in each component's circuit, after decomposing."""
        if isinstance(self.layer.ansatz, GrownCircuit):
            return self.layer.ansatz.two_qubit_gates
        return len(two_qubit_wires(self.layer.operations(0)))

    def __repr__(self) -> str:
        gates = ""
        with suppress(ValueError):  # An ansatz of the user's may have no decomposition.
            gates = f"{self.two_qubit_gates} two-qubit gates, "
        status = "converged" if self.converged else "NOT converged"
        return (
            f"VariationalFit(values={show(self.components.values)}, "
            f"error_bound={float(self.error_bound):.2g}, {gates}"
            f"{status} after {len(self.history)} steps "
            f"of {self.cost}{self.reason and ': '}{self.reason})"
        )

    def prepare(self, i: int, wires: Sequence[Any] | None = None) -> None:
        """Apply the gates that prepare component i from all zeros, inside a QNode of your own.

        Args:
            i: the component, where 0 has the largest eigenvalue.
            wires: one wire for each qubit. By default they are 0, 1 and so on.

        Raises:
            ValueError: there is no such component, or `wires` has the wrong length.

        Examples:
            >>> fit = qj.diagonalize(qj.Ensemble.from_data([[1, 1]]), 1)
            >>> @qp.qnode(qp.device("default.qubit"))
            ... def along_x():
            ...     fit.prepare(0, wires=["a"])
            ...     return qp.expval(qp.X("a"))
            >>> round(float(along_x()), 4)
            1.0
        """
        n_qubits = self.layer.n_qubits
        labels = Wires(range(n_qubits) if wires is None else wires)
        if len(labels) != n_qubits:
            raise ValueError(f"wires must name {n_qubits} wires, not {list(labels)}.")
        with unrecorded():
            operations = [op.map_wires(dict(enumerate(labels))) for op in self._operations(i)]
        for op in operations:
            qp.apply(op)

    def _operations(self, i: int) -> list[Operator]:
        i = as_count("i", i, least=0, most=len(self.outcomes) - 1)
        return self.layer.operations(self.outcomes[i])

    def circuit(self, i: int) -> qp.QNode:
        """Return a QNode that prepares component i, up to a global phase.

        Args:
            i: the component, where 0 has the largest eigenvalue.

        Returns:
            A QNode without arguments that returns the state. `qp.to_openqasm` exports it. To use
            its gates in another circuit, call `prepare`.

        Raises:
            ValueError: there is no such component.

        Examples:
            >>> fit = qj.diagonalize(qj.Ensemble.from_data([[3, 4]]), 1)
            >>> print(abs(fit.circuit(0)()).round(2))
            [0.6 0.8]
        """
        operations = self._operations(i)

        def prepare() -> Any:
            for op in operations:
                qp.apply(op)
            return qp.state()

        return qp.QNode(prepare, qp.device("lightning.qubit", wires=self.layer.n_qubits))

    def scores(
        self,
        circuit: qp.QNode,
        X: Any,
        *,
        params: Any = None,
        jobs: Jobs | None = None,
        key: Any = None,
        mitigate: bool = False,
    ) -> Scores:
        """Return the amplitudes on the components of the states that a circuit prepares.

        With shots they are measured, by 2 k - 1 circuits for each row.

        Args:
            circuit: a QNode that prepares one row's state, on as many qubits as the fit.
            X: the rows.
            params: the circuit's second argument, if it has one.
            jobs: how circuits with shots are sent.
            key: the seed of a simulator's shots.
            mitigate: whether to undo the device's noise.

        Returns:
            The scores and their standard errors.

        Raises:
            ValueError: the circuit has another width, or has neither shots nor amplitudes.

        Examples:
            >>> circuit = qp.QNode(lambda x: qp.RY(x, 0), qp.device("lightning.qubit", wires=1))
            >>> fit = qj.diagonalize(qj.Ensemble.from_circuit(circuit, [-1.0, 1.0]), 2)
            >>> fit.scores(qp.set_shots(circuit, 1000), [0.0, 1.0, 2.0]).values.shape
            (3, 2)
        """
        layer, prepared = self.layer, bind(circuit, as_rows("X", X), params)
        if sampler := (circuits := prepared.circuits).sampler:
            weights = np.full(len(circuits), 1 / len(circuits))
            rho = MeasuredEnsemble(circuits, weights, sampler, as_jobs(jobs), mitigate=mitigate)
            values, errors = measure_scores(rho, recorded(layer), self.outcomes, key)
            phases = np.asarray(self.phases)
            return Scores(*to_jax((values * phases.conj() * phases[0], errors)))
        components = self.components
        if components.vectors is None:
            vectors = layer.vectors(np.array(self.outcomes))
            components = Components(components.values, vectors, 0 * vectors[0], vectors.shape[1])
        values = components.transform(prepared.amplitudes(float_dtype(True)), align=True)
        return Scores(values, to_jax(np.zeros(values.shape)))

    def export(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return the fit as plain data, to store inside a file of your own.

        Returns:
            Settings that JSON can hold, and named arrays. Only `params` in a class of your own
            stay as they are, and so need pickle.

        Examples:
            >>> settings, arrays = qj.diagonalize(qj.Ensemble([[0, 1]]), 1).export()
            >>> settings["outcomes"], arrays["values"].shape
            ((1,), (1,))
        """
        layer = self.layer
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        arrays |= {name: getattr(self.components, name) for name in _COMPONENT_ARRAYS}
        arrays = {name: np.asarray(array) for name, array in arrays.items() if array is not None}
        grown = layer.ansatz if isinstance(layer.ansatz, GrownCircuit) else None
        try:
            tree = np.asarray(layer.params) if grown else layer.params
            params = {"params": storage.pack_tree(tree, arrays, "param")}
        except TypeError:
            params = {"pytree": jax.tree.map(np.asarray, layer.params)}
        settings = {
            "version": _VERSION,
            "layer": {"n_qubits": layer.n_qubits, "k": layer.k, "method": layer.method}
            | {"cost": layer.variant, "mixing": layer.mixing},
            **params,
            "own_ansatz": layer.ansatz is not brickwork and grown is None,
            "grown": grown and {"gates": list(map(list, grown.gates)), "starts": grown.starts},
            "growth": self.growth,
            "n_features": self.components.n_features,
        } | {name: getattr(self, name) for name in ("outcomes", "converged", "reason", "stages")}
        if not settings["own_ansatz"]:
            return settings, arrays
        circuit = ansatz_circuit(layer.ansatz, layer.n_qubits)
        own = Fingerprint.on(circuit, np.zeros(1), _generic_params(layer)).export()
        return settings | own[0], arrays | own[1]

    @classmethod
    def restore(
        cls, settings: dict[str, Any], arrays: dict[str, Any], *, ansatz: Ansatz | None = None
    ) -> VariationalFit:
        """Rebuild a fit from what `export` returned.

        Args:
            settings: the first of its results.
            arrays: the second.
            ansatz: your own ansatz, if the fit was trained with one.

        Returns:
            The fit.

        Raises:
            ValueError: your own ansatz is missing, or makes other gates than it did.

        Examples:
            >>> fit = qj.diagonalize(qj.Ensemble([[0, 1]]), 1)
            >>> qj.VariationalFit.restore(*fit.export()).outcomes
            (1,)
        """
        if settings["own_ansatz"] and ansatz is None:
            raise ValueError("The fit was trained with an ansatz of your own. Pass it as ansatz=.")
        if settings.get("version", 1) == 1:
            params = jax.tree.map(lambda i: arrays[f"param_{i}"], settings["params"])
        elif (params := settings.get("pytree")) is None:
            params = storage.unpack_tree(settings["params"], arrays)
        if grown := settings.get("grown"):
            gates = tuple(Gate(kind, tuple(wires)) for kind, wires in grown["gates"])
            grown = GrownCircuit(gates, tuple(grown["starts"]), settings["layer"]["n_qubits"])
        layer = VariationalDiagonalizer(**settings["layer"], ansatz=grown or ansatz, params=params)
        if ansatz not in (None, grown) and not _has_same_gates(layer, settings, arrays):
            raise ValueError("The fit was trained with a different ansatz.")
        found = to_jax({name: arrays.get(name) for name in _ARRAYS + _COMPONENT_ARRAYS})
        return cls(
            Components(*map(found.get, _COMPONENT_ARRAYS), n_features=settings["n_features"]),
            layer,
            *map(found.get, _ARRAYS),
            outcomes=tuple(settings["outcomes"]),
            converged=settings["converged"],
            reason=settings.get("reason", ""),
            stages=tuple(map(tuple, settings.get("stages", ()))),
            growth=tuple(map(tuple, settings.get("growth", ()))),
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit to a file that holds no pickle. A failed save leaves the old file whole.

        Args:
            path: the file to write.

        Raises:
            ValueError: `params` are not arrays in plain lists, tuples and dicts.

        Examples:
            >>> import tempfile
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     qj.diagonalize(qj.Ensemble([[0, 1]]), 1).save(f"{folder}/fit.npz")
            ...     print(qj.VariationalFit.load(f"{folder}/fit.npz").converged)
            True
        """
        settings, arrays = self.export()
        if "pytree" in settings:
            raise ValueError("Only params made of arrays in lists, tuples and dicts can be saved.")
        verify = partial(self.restore, ansatz=self.layer.ansatz if settings["own_ansatz"] else None)
        storage.save(path, _KIND, _VERSION, settings, arrays, verify=verify)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, ansatz: Ansatz | None = None) -> VariationalFit:
        """Read a fit that `save` wrote, in this version or an earlier one.

        Args:
            path: the file to read.
            ansatz: your own ansatz, if the fit was trained with one.

        Returns:
            The fit.

        Raises:
            ValueError: the file is damaged or holds something else, or your own ansatz is missing
                or makes other gates than it did.

        Examples:
            >>> import tempfile
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     qj.diagonalize(qj.Ensemble([[0, 1]]), 1).save(f"{folder}/fit.npz")
            ...     print(qj.VariationalFit.load(f"{folder}/fit.npz").outcomes)
            (1,)
        """
        return cls.restore(*storage.load(path, _KIND, _VERSION)[1:], ansatz=ansatz)


def _generic_params(layer: VariationalDiagonalizer) -> Any:
    """Return parameters that any precision holds exactly, with no zero to hide a gate."""
    return jax.tree.map(lambda p: (1 + np.arange(p.size).reshape(p.shape) % 97) / 64, layer.params)


def _has_same_gates(layer: VariationalDiagonalizer, settings: Any, arrays: Any) -> bool:
    """Tell whether the layer's ansatz is the user's own one that was exported."""
    params = _generic_params(layer)
    if "fingerprint" in settings:
        circuit = ansatz_circuit(layer.ansatz, layer.n_qubits)
        return Fingerprint.restore(settings, arrays).matches(circuit, params)
    # Version 1 files have a digest. Its pickles hold the ansatz itself, and so have None.
    tape = make_qscript(layer.ansatz)(params, wires=list(range(layer.n_qubits)))
    return settings.get("gates", "") in (None, digest(tape.operations))
