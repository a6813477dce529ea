"""The time and memory of completions and of stream updates."""

import copy

import numpy as np
import pytest

import qpca_jax as qj
from benchmarks.timing import best, in_fresh_process, once
from benchmarks.workloads import workload


@pytest.mark.parametrize(("w", "shots"), [(4, 0), (4, 1024), (5, 0)])
@pytest.mark.parametrize(("task", "limit"), [("whole", 10), ("slowest_update", 2)])
def test_states(task, limit, w, shots, table):
    seconds = in_fresh_process("completion_job", task, w, shots)
    name = "complete, 500 rows" if task == "whole" else "slowest of 11 updates"
    table.append({"task": f"{name}, {w} qubits, {shots or 'no'} shots", "s": seconds})
    assert seconds < limit


def plain_chompack(K, mask):
    import chompack
    import cvxopt

    rows, columns = np.nonzero(np.tril(mask))
    sparse = cvxopt.spmatrix(*map(cvxopt.matrix, (K[rows, columns], rows, columns)))
    known = chompack.cspmatrix(chompack.symbolic(sparse, p=chompack.maxcardsearch)) + sparse
    return np.array(chompack.psdcompletion(known, reordered=False))


@pytest.mark.filterwarnings("ignore::qpca_jax.CompletionWarning")
def test_an_update_against_chompack(table):
    circuit, X, params = workload("reupload", 4, 5050, "lightning.qubit")
    X, stream = 2 * np.pi * X, qj.KernelStream(circuit, params=params, overlap=64, method="maxdet")
    for batch in np.split(X[:5000], 100):
        stream.extend(batch)
    ours = best(lambda: copy.copy(stream).extend(X[5000:]))
    stream.extend(X[5000:])
    K = np.asarray(qj.kernel_matrix(circuit, X, params=params))
    theirs, expected = once(plain_chompack, K, qj.block_mask([50] * 101, 64))
    np.testing.assert_allclose(stream.matrix(slice(5000, None)), expected[5000:], atol=1e-7)
    table.append({"task": "maxdet update, 50 rows onto 5,000, simulation included", "s": ours})
    table.append({"task": "chompack on the same 5,050 rows", "s": theirs})
    assert theirs >= 100 * ours


@pytest.mark.parametrize("w", [2, 4])
def test_memory(w, table):
    seconds, peak = once(in_fresh_process, "completion_job", "long_stream", 100_000, 400, w)
    task = f"default stream of 100,000 rows in batches of 400, {w} qubits, overlap 64"
    table.append({"task": task, "s": seconds, "peak GB": peak})
    assert peak < 2
