import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

import qpca_jax as qj
from tests.helpers import random_states, slope


@pytest.mark.parametrize(("n", "width"), [(20, 8), (3, 16), (1, 2), (9, 5), (2, 5), (3, 1)])
@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("transform", [lambda f, **_: f, jax.jit])
def test_full_spectrum_from_either_side(n, width, center, transform, rng):
    ensemble = qj.Ensemble(random_states(rng, n, width), rng.random(n))
    matrix = np.asarray(ensemble.covariance() if center else ensemble.density_matrix())
    pcs = transform(lambda e: qj.principal_components(e, len(matrix), center=center))(ensemble)
    values, vectors = np.asarray(pcs.values), np.asarray(pcs.vectors)
    assert_allclose(values, np.linalg.eigvalsh(matrix)[::-1], atol=1e-14)
    assert (values[min(n - center, width) :] == 0).all()
    assert_allclose(vectors @ vectors.conj().T, np.eye(len(matrix)), atol=1e-13)
    assert_allclose(matrix @ vectors.T, vectors.T * values, atol=1e-14)
    peaks = vectors[np.arange(len(matrix)), abs(vectors).argmax(1)]
    assert_allclose(peaks, abs(peaks), atol=1e-15)


def test_covariance_encoding_is_classical_pca():
    X = load_digits().data
    pcs = qj.principal_components(qj.Ensemble.from_data(X, encoding="covariance"), 5)
    classical = PCA(5, svd_solver="full").fit(X)
    assert_allclose(pcs.values, classical.explained_variance_ratio_)
    assert_allclose(pcs.vectors, classical.components_, atol=1e-12)


@pytest.mark.parametrize("center", [False, True])
def test_projection_padded_or_not(center, rng):
    states = random_states(rng, 3, 6)
    padded, ensemble = np.pad(states, [(0, 0), (0, 2)]), qj.Ensemble(states)
    pcs = qj.principal_components(ensemble, 3, center=center)
    assert_allclose(pcs.inverse_transform(pcs.transform(states)), padded, atol=1e-14)
    assert_allclose(pcs.transform(padded[0]), pcs.transform(states)[0], atol=1e-15)
    top = qj.principal_components(ensemble, 1, center=center)
    assert_allclose(top.infidelity(states), 1 - abs(padded @ top.vectors[0].conj()) ** 2)


def test_aligned_scores_ignore_global_phases(rng):
    states = random_states(rng, 6, 4)
    pcs = qj.principal_components(qj.Ensemble(states), 3)
    turned = states * np.exp(1j * rng.normal(size=(6, 1)))
    assert_allclose(
        pcs.transform(turned, align=True), pcs.transform(states, align=True), atol=1e-14
    )


def test_gradient_with_tied_lower_eigenvalues():
    def product(t):
        rho = np.diag([0.6, 0.2, 0.2]) + t * np.array([[0, 1, 0], [1, 0, 0], [0, 0, 0]])
        (v,) = qj.principal_components(qj.Ensemble.from_density_matrices(rho[None]), 1).vectors
        return v[0] * v[1]

    assert_allclose(jax.grad(product)(0.0), 2.5)


@pytest.mark.parametrize(("n", "width", "center"), [(12, 4, True), (4, 16, False), (4, 11, True)])
def test_first_and_second_derivatives(n, width, center, rng):
    point, direction = rng.normal(size=(2, n, 2 * width + 1))
    probe = rng.normal(size=(2, width))

    def loss(p):
        X, weights = p[:, :width] + 1j * p[:, width:-1], 1 + p[:, -1] ** 2
        pcs = qj.principal_components(qj.Ensemble.from_data(X, weights=weights), 2, center=center)
        return (pcs.vectors[:, :width] * probe).sum().imag + pcs.values @ np.array([1, 3])

    gradient = jax.jit(jax.grad(loss))
    assert_allclose((gradient(point) * direction).sum(), slope(loss, point, direction), rtol=1e-6)
    curvature = jax.jit(lambda p: jax.jvp(gradient, (p,), (direction,))[1])(point)
    assert_allclose(curvature, slope(gradient, point, direction), atol=1e-6)


def test_gradient_at_a_zero_weight_and_past_the_rank():
    states = np.array([[1, 0, 0, 0], [0.6, 0.8, 0, 0]])
    top = jax.jacrev(lambda w: qj.principal_components(qj.Ensemble(states, w), 3).values)
    jacobian = top(np.array([1.0, 0.0]))
    assert_allclose(jacobian[0], [0, 0.36 - 1], atol=1e-14)
    assert np.isfinite(jacobian).all()


def test_vmap_in_single_precision(rng):
    X = rng.normal(size=(3, 10, 4))

    def values(X):
        return qj.principal_components(qj.Ensemble.from_data(X), 2).values

    with jax.enable_x64(False):
        found = jax.vmap(values)(X)
    assert found.dtype == np.float32
    assert_allclose(found, [values(x) for x in X], atol=1e-6)


def test_report_tells_the_three_cases_apart(rng):
    noise = rng.normal(size=(400, 8)) * np.array([0.1, 3, 2, 1, 0.1, 0.1, 0.1, 0.1])
    mean = np.eye(8)[0]

    def verdict(X):
        return repr(qj.centering_report(qj.Ensemble.from_data(X), 2))

    assert "good stand-in for Q. " in verdict(noise)
    assert "once its first component" in verdict(noise + 30 * mean)
    assert "poor stand-in" in verdict(noise + 1.5 * mean)


def test_bad_input():
    ensemble = qj.Ensemble(np.eye(3))
    for k in (0, 5, 1.5, True):
        with pytest.raises(ValueError, match="k must be an integer from 1 to 4"):
            qj.principal_components(ensemble, k)
    with pytest.raises(ValueError, match="must be an Ensemble"):
        qj.principal_components(np.eye(3), 1)
    pcs = qj.principal_components(ensemble, 2)
    with pytest.raises(ValueError, match="3 or 4 columns, not 2"):
        pcs.transform(np.eye(2))
    with pytest.raises(ValueError, match="unit vectors, but row 0"):
        pcs.infidelity(np.ones((1, 3)))


def test_identical_rows_lose_no_variance_in_single_precision(rng):
    with jax.enable_x64(False):
        for row in rng.normal(size=(5, 3)):
            assert qj.centering_report(qj.Ensemble.from_data([row] * 5), 1).variance_kept == 1
