"""Read the estimators that release 0.1.0 pickled, whose pickles name its inner classes.

Those classes are read as plain records, and rewritten as the data that `_restore` takes today.
"""

import io
from typing import Any

import jax
import numpy as np
import pennylane as qp

from ..backends.execution import by_value
from ..circuits.fingerprint import Fingerprint
from .factorization import Spectrum
from .training_set import lower_triangle, packed, scaled

# What users' own objects can hold, and where it is now.
_PUBLIC = {
    "Cost": ("backends.jobs.jobs", "Cost"),
    "Jobs": ("backends.jobs.jobs", "Jobs"),
    "JaxDevice": ("backends.statevector.plugin", "JaxDevice"),
    "QuantumKernel": ("estimators.kernel", "QuantumKernel"),
    "SimCircuit": ("circuits.sim_templates", "SimCircuit"),
    "_Layers": ("circuits.feature_maps", "_Layers"),
    "bricks": ("pca.variational.ansatz", "brickwork"),
}


class _Record:
    """An old object: a named tuple's `items`, or any other's attributes."""

    def __new__(cls, *items: Any) -> Any:
        record = super().__new__(cls)
        vars(record).update({"items": items} if items else {})
        return record


class _Unpickler(by_value.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if not module.startswith("qpca_jax."):
            return super().find_class(module, name)
        if name in _PUBLIC:
            return super().find_class(f"qpca_jax.{_PUBLIC[name][0]}", _PUBLIC[name][1])
        return type(name, (_Record,), {})


def from_version_1(pickled: bytes) -> dict[str, Any]:
    """Return the attributes of an old estimator as today's plain data."""
    # These pickles do not name their Python. The last that the release ran on is 3.14.
    old = _Unpickler(io.BytesIO(pickled), by_value.is_python_314).load()
    if "kernel_" in old:
        _kernel_model(old)
    elif "encoding" in old:
        _pca(old)
    return old


def _kernel_model(old: dict[str, Any]) -> None:
    kernel, spectrum = old["kernel_"], old.pop("_spectrum")
    old["kernel_"] = kernel.get_params(deep=False)
    if "stream_" in old:
        old["stream_"] = _stream(old["stream_"])
        old |= {"report_": vars(old["report_"])} if "report_" in old else {}
        return
    reference, matrix, fingerprint = old.pop("_reference"), old.pop("kernel_matrix_"), None
    if reference._signature:
        own, bandwidth = kernel._resolve(reference.X)
        then = Fingerprint(scaled(reference._witness, bandwidth), *reference._signature.items)
        if then.matches(own.circuit, own.params, version=1):
            then = own.fingerprint(scaled(reference.X, bandwidth))
        fingerprint = then.export()
    if "support_" in old:  # It kept only its support vectors, so it cannot project test rows.
        del old["support_vectors_"]
        spectrum = None
    elif old.pop("solver_", None) and "eigenvalues_" in old:
        old["_column_means"] = (Spectrum(*spectrum.items).matrix() if spectrum else matrix).mean(0)
    old["_training"] = dict.fromkeys(["columns", "record", "stored"]) | {
        "rows": packed(reference.X),
        "fingerprint": fingerprint,
        "floor": spectrum and spectrum.items[2],
        "triangle": lower_triangle(matrix),
    }


def _stream(stream: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return what version 1 of a stream's file holds."""
    content = vars(stream._content)
    names = "overlap method tolerance budget n_probes shots seed"
    (model, *review), signature = content["fit"].items, content["signature"].items
    settings = {
        n: content[n] for n in ["columns", "uses_states", "linear_share", "auto_overlap", "n_calls"]
    }
    settings["options"] = dict(zip(names.split(), content["settings"].items, strict=True))
    settings |= {"fit": [*model.items[1:], *review], "signature": [signature[0], signature[2]]}
    arrays = {name: content[name] for name in ("rows", "nodes", "diagonal", "reference")}
    names = ("probe_rows", "probe_columns", "probe_values", "probe_linear")
    arrays |= dict(zip(names, content["probes"].items, strict=True))
    blocks = [(*block.items[:3], *block.items[3].items) for block in content["chain"]]
    blocks = [(*b[:3], b[3][:0] if b[3] is b[2] else b[3], *b[4:]) for b in blocks]
    _, overlaps, measured, strips, weights, cutoffs = zip(*blocks, strict=True)
    crossed = content["crossed"]
    nodes, values = ([entries[i] for entries in crossed.values()] for i in range(2))

    def flat(pieces: Any, dtype: type = float) -> np.ndarray:
        return np.concatenate([np.zeros(0, dtype), *pieces], axis=None)

    return settings | {"params": None}, arrays | {
        "states": model.items[0],
        "signature": signature[1],
        "block_shapes": np.array(
            [(b[0], len(b[2]), len(b[1]), b[4].size, b[3].size) for b in blocks]
        ),
        "block_cutoffs": np.array(cutoffs),
        "block_overlaps": flat(overlaps, int),
        "block_measured": flat(measured),
        "block_weights": flat(weights),
        "block_strips": flat(strips),
        "crossed_rows": np.array([np.frombuffer(row, np.uint8) for row in crossed]),
        "crossed_sizes": np.array(list(map(len, nodes)), int),
        "crossed_nodes": flat(nodes, int),
        "crossed_values": flat(values),
    }


def _arrays(record: Any) -> dict[str, np.ndarray]:
    return {name: np.asarray(value) for name, value in vars(record).items() if value is not None}


def _pca(old: dict[str, Any]) -> None:
    old |= {"scores": "amplitudes", "protocol": None, "jobs": None}
    if "ensemble_" not in old:
        return
    old |= {"_bandwidth": old["bandwidth"], "_fingerprint": None, "_gauge": None, "_phases": 1}
    old |= {"record_": None, "_masses": np.zeros(0), "_has_mixed_rows": False}
    if "_moments" in old:
        operator, *rest = old["_moments"].items
        old["_moments"] = _arrays(operator), *rest
    if (ensemble := old["ensemble_"])._operator is not None:
        old["ensemble_"] = _arrays(ensemble._operator)
    else:
        recorded, weights = ensemble._circuits
        device, shots, labels = (
            vars(recorded.backend)[n] for n in ("device", "shots", "first_labels")
        )
        with qp.QueuingManager.stop_recording():
            places = dict(enumerate(labels))
            gates = [[op.map_wires(places) for op in t.operations] for t in recorded.templates]
        circuits = {"gates": gates, "sampler": (device, shots, labels)}
        old["ensemble_"] = {"weights": np.asarray(weights), "circuits": circuits}
    if "fit_" in old:
        old["fit_"] = _variational_fit(old["fit_"])


def _variational_fit(fit: Any) -> tuple[dict[str, Any], dict[str, Any], Any]:
    """Return what version 1 of a fit's file holds, and the ansatz if it is the user's."""
    layer, components = fit.layer, fit.components
    ansatz = (
        None if getattr(layer.ansatz, "__module__", "").startswith("qpca_jax.pca") else layer.ansatz
    )
    leaves, structure = jax.tree.flatten(layer.params)
    settings = {
        "layer": {name: vars(layer)[name] for name in ("n_qubits", "k", "method", "mixing")}
        | {"cost": layer.variant},
        "params": structure.unflatten(range(len(leaves))),
        "own_ansatz": ansatz is not None,
        "gates": None,
        "n_features": components.n_features,
        "outcomes": fit.outcomes,
        "converged": fit.converged,
    }
    arrays = {f"param_{i}": leaf for i, leaf in enumerate(leaves)}
    arrays |= {n: vars(fit)[n] for n in ("history", "error_bound", "standard_errors", "phases")}
    arrays |= {name: vars(components)[name] for name in ("values", "vectors", "origin")}
    return settings, {n: np.asarray(a) for n, a in arrays.items() if a is not None}, ansatz
