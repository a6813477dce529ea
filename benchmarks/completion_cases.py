"""The kernels and the measurements that the completion benchmarks share."""

import copy
import warnings
from functools import cache

import numpy as np

import qpca_jax as qj
from benchmarks.data import data_file
from benchmarks.workloads import workload
from examples.sensors import load

N_OLD, N_ROWS = 450, 500
# The method of Naveh et al. spends nothing on checking itself.
PAPER = {"method": "maxdet", "n_probes": 0}
# The fit was tuned on 2011.
YEARS = (2012, 2013, 2014, 2015)


def uniform_kernel(name, w, seed, n=N_ROWS):
    """Return the kernel of a workload or of a numbered template, on angles uniform in 0 to 2 pi."""
    rng = np.random.default_rng(seed)
    if isinstance(name, int):
        template = qj.sim_circuit(name, w, 2)
        circuit, width, params = template.qnode(), template.n_params, None
    else:
        (circuit, _, params), width = workload(name, w, 1, "lightning.qubit"), w
        params = rng.uniform(0, np.pi, params.shape)
    return np.asarray(
        qj.kernel_matrix(circuit, rng.uniform(0, 2 * np.pi, (n, width)), params=params)
    )


@cache
def _year(year):
    return load(data_file(f"gas_turbine/gt_{year}.csv"))


def turbine_windows(starts, n=N_ROWS):
    """Yield the features and targets of consecutive hours, from each start in each year."""
    for year in YEARS:
        for start in starts:
            yield tuple(array[start : start + n] for array in _year(year))


def replayed(K, w, shots, seed, **options):
    """Return an empty stream. The same seed gives every method the same measured entries."""
    measured = K if shots is None else qj.add_shot_noise(K, shots, key=seed)
    return qj.KernelStream.replay(measured, shots=shots, n_qubits=w, **options)


def extend(stream, count):
    with warnings.catch_warnings(action="ignore", category=qj.CompletionWarning):
        return stream.extend(len(stream) + np.arange(count))


def update(K, stream):
    """Add the last 50 rows to a copy of a stream of the others. Return the error and the report."""
    stream = copy.copy(stream)
    if not len(stream):
        extend(stream, N_OLD)
    report = extend(stream, N_ROWS - N_OLD)
    return float(qj.completion_error(K, stream.matrix(), stream.mask())), report


def against_paper(kernels, w, shots, overlap):
    """Compare the default stream with the paper's method, and return a table row."""
    runs = []
    for seed, K in enumerate(kernels):
        ours, report = update(K, replayed(K, w, shots, seed, overlap=overlap))
        # The paper's method gets the circuits of our probes as more overlap.
        wider = overlap + -(-report.n_probes // report.n_new)
        paper, _ = update(K, replayed(K, w, shots, seed, overlap=wider, **PAPER))
        runs.append((paper, ours, 0.5 <= report.error_estimate / ours <= 2))
    paper, ours, hits = np.transpose(runs)
    row = {"qubits": w, "shots": shots or "exact", "overlap": overlap}
    row |= {"maxdet": np.median(paper), "states": np.median(ours), "worst": ours.max()}
    row |= {"gain": np.median(paper) / np.median(ours)}
    return row | {"estimate within 2x": f"{int(hits.sum())} of {len(runs)}"}
