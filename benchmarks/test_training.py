"""The value and gradient of kernel-target alignment, beside default.qubit under jit(vmap)."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import gmean

import qpca_jax as qj
from benchmarks.timing import best, once
from benchmarks.workloads import workload

NAMES = ["real_bricks", "scaled_zz", "two_design", "exchange"]
SIZES = [(6, 256), (10, 128), (14, 32)]
TARGETS = {"x warm": 4, "x first": 5, "x warm, Lightning": 2}


@pytest.mark.parametrize(("w", "n"), SIZES)
@pytest.mark.parametrize("name", NAMES)
def test_step(name, w, n, warm, table):
    plain, X, params = workload(name, w, n, "default.qubit")
    y = np.sign(X[:, 0] - 0.5)

    @jax.jit
    @jax.value_and_grad
    def peer(params, X):
        states = jax.vmap(plain, (0, None))(X, params)
        overlaps = states @ states.conj().T
        K = overlaps.real**2 + overlaps.imag**2
        return y @ K @ y / n / jnp.linalg.norm(K)

    def ours(device):
        circuit = workload(name, w, n, device)[0]

        def alignment(params, X):
            return qj.target_alignment(qj.kernel_matrix(circuit, X, params=params), y)

        return jax.jit(jax.value_and_grad(alignment))

    steps = [peer, ours("qpca.jax"), ours("lightning.qubit")]
    firsts, results = zip(*(once(step, params, X) for step in steps), strict=True)
    for value, gradient in results[1:]:
        assert_allclose(value, results[0][0], atol=1e-10)
        assert_allclose(gradient, results[0][1], atol=1e-10)
    theirs, seconds, lightning = (
        best(peer, params, X),
        warm(steps[1], params, X),
        best(steps[2], params, X),
    )
    row = {"circuit": name, "qubits": w, "rows": n, "warm s": seconds, "first s": firsts[1]}
    ratios = (theirs / seconds, firsts[0] / firsts[1], theirs / lightning)
    table.append(row | dict(zip(TARGETS, ratios, strict=True)))


def test_targets(table):
    means = {ratio: gmean([row[ratio] for row in table]) for ratio in TARGETS}
    table.append({"circuit": "geometric mean"} | means)
    assert all(means[ratio] >= target for ratio, target in TARGETS.items())
