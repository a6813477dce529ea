"""Gram matrices on Lightning, beside Catalyst and default.qubit."""

import os

import jax
import pytest
from numpy.testing import assert_allclose
from scipy.stats import gmean

import qpca_jax as qj
from benchmarks.timing import ROOT, in_fresh_process, once
from benchmarks.workloads import workload

CATALYST = os.environ.get("CATALYST_PYTHON", ROOT / ".venv-catalyst/bin/python")
NAMES = ["iqp", "reupload", "entangling", "qaoa", "rings", "amplitude"]
SIZES = [(4, 1000), (10, 500), (16, 64), (20, 4)]
RATIOS = ["x Catalyst", "x Catalyst, first", "x default.qubit"]


@pytest.mark.parametrize(("w", "n"), SIZES)
@pytest.mark.parametrize("name", NAMES)
def test_gram(name, w, n, warm, table):
    circuit, X, params = workload(name, w, n, "lightning.qubit")
    kernel = jax.jit(lambda X, params: qj.kernel_matrix(circuit, X, params=params))
    K, seconds = kernel(X, params), warm(kernel, X, params)
    ours = in_fresh_process("gram_job", "qpca_jax", name, w, n)
    catalyst = in_fresh_process("gram_job", "catalyst", name, w, n, python=CATALYST)
    assert_allclose(K[:, -1], catalyst["column"], atol=1e-10)
    row = {"circuit": name, "qubits": w, "rows": n, "warm s": seconds, "first s": ours["first"]}
    row |= {RATIOS[0]: catalyst["warm"] / seconds, RATIOS[1]: catalyst["first"] / ours["first"]}
    if w >= 10:
        plain = jax.vmap(workload(name, w, n, "default.qubit")[0], (0, None))
        peer = jax.jit(lambda X, p: abs((S := plain(X, p)) @ S.conj().T) ** 2)
        assert_allclose(K, peer(X, params), atol=1e-10)
        row[RATIOS[2]] = once(peer, X, params)[0] / seconds
    table.append(row)
    assert row[RATIOS[0]] >= 1


def test_targets(table):
    means = {ratio: gmean([row[ratio] for row in table if ratio in row]) for ratio in RATIOS}
    table.append({"circuit": "geometric mean"} | means)
    assert all(means[ratio] >= target for ratio, target in zip(RATIOS, (2, 2, 10), strict=True))
