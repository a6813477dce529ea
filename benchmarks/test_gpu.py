"""States on a GPU, beside default.qubit and the floor of one pass over memory per layer."""

import jax
import pytest
from numpy.testing import assert_allclose

import qpca_jax as qj
from benchmarks.timing import best
from benchmarks.workloads import workload


@pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")
@pytest.mark.parametrize(("w", "n"), [(10, 32768), (16, 2048), (20, 128)])
def test_states(w, n, warm, table):
    plain, *arguments = workload("reupload", w, n, "default.qubit")
    X, params = jax.device_put(arguments)
    ours = jax.jit(lambda X, params: qj.states(plain, X, params=params))
    peer = jax.jit(jax.vmap(plain, (0, None)))
    states = ours(X, params)
    assert_allclose(states[:4], peer(X, params)[:4], atol=1e-10)
    floor = 4 * best(jax.jit(lambda states: 1j * states), states)
    seconds, theirs = warm(ours, X, params), best(peer, X, params)
    table.append({"qubits": w, "rows": n, "s": seconds, "floor s": floor, "x": theirs / seconds})
    assert theirs / seconds >= 12
