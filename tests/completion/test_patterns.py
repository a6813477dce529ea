import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import qpca_jax as qj


def test_a_band_is_the_limit_of_blocks():
    assert_array_equal(qj.block_mask([1] * 9, 3), qj.band_mask(9, 3))
    assert_array_equal(qj.band_mask(9, 3), abs(np.subtract.outer(range(9), range(9))) <= 3)


def test_a_batch_costs_its_own_pairs_and_its_overlap():
    mask = qj.block_mask(np.array([10, 4]), 3)
    assert np.tril(mask, -1)[10:].sum() == 4 * 3 // 2 + 4 * 3
    assert mask[10:, 7:].all() and qj.block_mask([2, 3], 50).all()


def test_the_error_counts_only_unknown_entries():
    K, mask = np.full((3, 3), 0.5), qj.band_mask(3, 1)
    estimate = np.where(mask, np.nan, 0.4)
    assert_allclose(qj.completion_error(K, estimate, mask), 0.2)
    assert_allclose(jax.jit(qj.completion_error)(K, estimate, mask), 0.2)
    assert qj.completion_error(K, 2 * K, np.ones((3, 3))) == 0
    assert_array_equal(jax.grad(qj.completion_error, 1)(K, K, mask), 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: qj.band_mask(3, -1), "bandwidth"),
        (lambda: qj.block_mask(5, 1), "sizes"),
        (lambda: qj.block_mask([2, 0], 1), "sizes"),
        (lambda: qj.completion_error(np.eye(2), np.eye(3), np.eye(2)), "shape"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_concrete_truth_leaves_xla_no_constants_to_reduce():
    K, mask = np.full((3, 3), 0.5), qj.band_mask(3, 1)
    error = jax.jit(lambda estimate: qj.completion_error(K, estimate, mask))
    assert str(error.trace(K).jaxpr).count("is_finite") == 1
    np.testing.assert_allclose(error(K / 2), 0.5)
