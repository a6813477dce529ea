import jax
import numpy as np
import pennylane as qp
import pytest

import qpca_jax as qj
from tests.completion.kernels import haar, noisy
from tests.helpers import qnode


@pytest.mark.parametrize(("n", "w"), [(30, 1), (100, 3), (40, 3), (256, 4)])
def test_haar_states_reach_the_bound(n, w):
    assert qj.numerical_rank(haar(n, 2**w)) == qj.rank_bound(n, w) == min(n, 4**w)


def test_product_rotations_do_not(rng):
    circuit = qnode(lambda x: qp.AngleEmbedding(x, range(4), "Y"), wires=4)
    assert qj.numerical_rank(qj.kernel_matrix(circuit, rng.uniform(0, 6.28, (300, 4)))) == 81


def test_the_rank_ignores_rounding_and_shot_noise():
    K = haar(200, 4)
    assert qj.numerical_rank(K.astype(np.float32)) == jax.jit(qj.numerical_rank)(K) == 16
    assert qj.numerical_rank(noisy(K, 1024), shots=1024) == 16


def test_states_call_for_a_smaller_overlap_than_the_rank(rng):
    template = qj.sim_circuit(6, 3)
    X = rng.uniform(0, 2 * np.pi, (120, template.n_params))
    linear = qj.plan_overlap(template.qnode(), X, method="maxdet", tolerance=1e-3)
    fitted = qj.plan_overlap(template.qnode(), X, tolerance=1e-3)
    assert (linear.overlap, linear.rank, linear.bound) == (64, 64, 64)
    assert fitted.overlap <= 36 and fitted.error < 1e-3 and not fitted.needs_more_rows
    assert qj.plan_overlap(template.qnode(), X[:30], method="maxdet").needs_more_rows
    with pytest.raises(ValueError, match="exact simulator"):
        qj.plan_overlap(template.qnode(shots=10), X)


def test_the_plan_exceeds_the_rank_if_neighboring_rows_repeat(rng):
    template = qj.sim_circuit(1, 1)
    X = rng.uniform(0, 6, (20, 2)).repeat(3, axis=0)
    plan = qj.plan_overlap(template.qnode(), X, method="maxdet", tolerance=1e-3)
    K, mask = qj.kernel_matrix(template.qnode(), X), qj.block_mask([54, 6], plan.overlap)
    assert plan.rank == 4
    np.testing.assert_allclose(qj.complete(K, mask).matrix, K, atol=1e-6)
