from functools import partial

import jax
import numpy as np
import pennylane as qp
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import qpca_jax as qj
from tests.completion.kernels import assert_correlation, haar, noisy
from tests.helpers import ry_kernel, slope

TEXTBOOK = {
    "clip": qp.kernels.threshold_matrix,
    "flip": qp.kernels.flip_matrix,
    "shift": qp.kernels.displace_matrix,
}
REPAIRS = {"nearest": qj.nearest_correlation}
REPAIRS |= {method: partial(qj.repair_psd, method=method) for method in TEXTBOOK}


def alternating_projections(K, steps=3000):
    """Higham's own algorithm, with Dykstra's correction."""
    correction = 0
    for _ in range(steps):
        shifted = K - correction
        K = qp.kernels.threshold_matrix(shifted).copy()
        correction = K - shifted
        np.fill_diagonal(K, 1)
    return K


def test_nearest_correlation_agrees_with_alternating_projections():
    K = noisy(haar(12, 2), 20)
    assert_allclose(qj.nearest_correlation(K), alternating_projections(K), atol=1e-7)


@pytest.mark.parametrize("scale", [0.01, 1, 100])
def test_nearest_correlation_meets_the_optimality_conditions(scale, rng):
    noise = scale * rng.normal(size=(40, 40))
    K = 1 + noise + noise.T
    X = np.asarray(qj.nearest_correlation(K))
    # X is nearest if X - K, with some diagonal added, is positive and annihilates X.
    multiplier = X - K - np.diag(((X - K) @ X).diagonal())
    assert_correlation(X)
    assert_allclose(multiplier @ X / scale, 0, atol=1e-7)
    assert np.linalg.eigvalsh(multiplier / scale)[0] > -1e-7


@pytest.mark.parametrize("method", TEXTBOOK)
def test_spectral_repairs_agree_with_pennylane(method):
    K = noisy(haar(12, 2), 20)
    assert_allclose(qj.repair_psd(K, method, keep_diagonal=False), TEXTBOOK[method](K), atol=1e-12)


@pytest.mark.parametrize("name", REPAIRS)
def test_repairs_give_correlation_matrices_eagerly_and_traced(name):
    exact = ry_kernel(0.3 * np.arange(20))
    stack = np.stack([noisy(exact, 100), exact])
    repaired = [REPAIRS[name](K) for K in stack]
    assert_correlation(repaired[0])
    assert_allclose(repaired[1], exact, atol=1e-10)
    assert_allclose(jax.jit(jax.vmap(REPAIRS[name]))(stack), repaired, atol=1e-10)
    if name == "nearest":
        assert np.linalg.norm(repaired[0] - exact) < np.linalg.norm(stack[0] - exact)


@pytest.mark.parametrize("name", REPAIRS)
def test_gradients_match_differences(name, rng):
    K, (weights, direction) = noisy(haar(8, 2), 10), rng.normal(size=(2, 8, 8))

    def score(matrix):
        return (weights * REPAIRS[name](matrix)).sum()

    direction += direction.T
    found = (jax.jit(jax.grad(score))(K) * direction).sum()
    assert_allclose(found, slope(score, K, direction, 1e-4), rtol=1e-3)


def test_the_gradient_of_clipping_survives_tied_eigenvalues():
    assert_allclose(jax.grad(lambda K: qj.repair_psd(K).sum())(np.eye(3)), 1)


def test_shot_noise_is_binomial_and_seeded():
    K = 0.3 + 0.6 * np.eye(200)
    sampled = np.asarray(qj.add_shot_noise(K, 50, key=1))
    draws = sampled[np.tril_indices(200, -1)]
    assert_array_equal(sampled, sampled.T)
    assert_array_equal(sampled.diagonal(), K.diagonal())
    assert_allclose(draws * 50, (draws * 50).round(), atol=1e-12)
    assert abs(draws.mean() - 0.3) < 4 * (0.21 / 50 / draws.size) ** 0.5
    assert_allclose(draws.var(), 0.21 / 50, rtol=4 * (2 / draws.size) ** 0.5)
    traced = jax.jit(lambda key: qj.add_shot_noise(K, 50, key=key))
    assert_array_equal(traced(jax.random.key(1)), sampled)
    assert not np.array_equal(traced(jax.random.key(2)), sampled)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: qj.nearest_correlation([[0, 1], [0.5, 0.5]]), "no Gram matrix"),
        (lambda: qj.nearest_correlation(np.full((2, 2), 1e150)), "Rescale"),
        (lambda: qj.repair_psd(np.eye(2), "round"), "method"),
        (lambda: qj.repair_psd([[1, np.nan], [np.nan, 1]]), "NaN"),
        (lambda: qj.add_shot_noise(2 * np.eye(2), 10, key=0), "probabilities"),
        (lambda: qj.add_shot_noise(np.eye(2), 0, key=0), "shots"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
