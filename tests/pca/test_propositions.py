"""The propositions of Gordon et al., on complex weighted ensembles."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import qpca_jax as qj
from tests.helpers import random_states


@st.composite
def samples(draw):
    """Unit vectors with a mean of any size, and their probabilities."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    n, d = draw(st.integers(2, 20)), 2 ** draw(st.integers(1, 4))
    states = random_states(rng, n, d) + draw(st.floats(0, 3)) * random_states(rng, 1, d)
    return states / np.linalg.norm(states, axis=1, keepdims=True), rng.dirichlet(np.ones(n))


def moments(states, p):
    mean = p @ states
    rho = sum(w * np.outer(s, s.conj()) for w, s in zip(p, states, strict=True))
    return rho, np.cov(states.T, aweights=p, bias=True), mean


def vector_error(matrix, x):
    return np.linalg.norm(matrix @ x - (x.conj() @ matrix @ x) * x) ** 2


@given(samples())
def test_rho_is_covariance_plus_mean(sample):
    ensemble, (rho, Q, mean) = qj.Ensemble(sample[0], 7 * sample[1]), moments(*sample)
    assert_allclose(ensemble.density_matrix(), rho, atol=1e-14)
    assert_allclose(ensemble.covariance(), Q, atol=1e-14)
    assert_allclose(ensemble.mean(), mean, atol=1e-14)
    difference = np.asarray(ensemble.density_matrix()) - np.asarray(ensemble.covariance())
    assert_allclose(difference, np.outer(mean, mean.conj()), atol=1e-14)


@given(samples())
def test_symmetrized_ensemble_is_centered_with_covariance_rho(sample):
    symmetric, (rho, _, _) = qj.Ensemble(*sample).symmetrized(), moments(*sample)
    assert_allclose(symmetric.mean(), 0, atol=1e-14)
    assert_allclose(symmetric.covariance(), rho, atol=1e-14)
    assert_allclose(symmetric.density_matrix(), rho, atol=1e-14)


@given(samples())
def test_eigenvalues_interlace(sample):
    (rho, Q, mean), d = moments(*sample), sample[0].shape[1]
    report = qj.centering_report(qj.Ensemble(*sample), d)
    r, q = np.asarray(report.rho_values), np.asarray(report.covariance_values)
    assert_allclose([r, q], np.linalg.eigvalsh([rho, Q])[:, ::-1], atol=1e-13)
    assert (np.diff(np.stack([r, q], 1).ravel()) <= 1e-13).all()
    assert (r <= q + np.vdot(mean, mean).real + 1e-13).all()
    assert (np.asarray(report.lower_bounds) <= q + 1e-13).all()
    assert (np.asarray(report.upper_bounds) >= q - 1e-13).all()


@given(samples())
def test_eigenvector_errors(sample):
    ensemble, (rho, Q, _) = qj.Ensemble(*sample), moments(*sample)
    report = qj.centering_report(ensemble, 1)
    of_rho, of_q = (np.linalg.eigh(matrix)[1][:, -1] for matrix in (rho, Q))
    assert_allclose(report.rho_vector_errors, vector_error(Q, of_rho), atol=1e-12)
    assert_allclose(report.covariance_vector_errors, vector_error(rho, of_q), atol=1e-12)
    assert_allclose(report.overlaps, abs(np.vdot(of_rho, of_q)) ** 2, atol=1e-9)


@given(samples(), st.floats(0.1, 0.9))
def test_mean_as_an_eigenvector_changes_one_eigenvalue(sample, height):
    states, p = sample
    tails = np.sqrt(1 - height**2) * np.vstack([states, -states])
    ensemble = qj.Ensemble(np.insert(tails, 0, height, axis=1), np.tile(p, 2))
    report = qj.centering_report(ensemble, tails.shape[1] + 1)
    assert_allclose(report.mean_weight, height**2)
    q = np.asarray(report.covariance_values)
    assert_allclose(np.sort(report.rho_values), np.sort([*q[:-1], height**2]), atol=1e-13)
    assert_allclose(report.rho_vector_errors, 0, atol=1e-13)


@given(samples())
def test_expectations_differ_by_the_overlap_with_the_mean(sample):
    ensemble = qj.Ensemble(*sample)
    (x,) = random_states(np.random.default_rng(0), 1, sample[0].shape[1])
    rho, Q = np.asarray(ensemble.density_matrix()), np.asarray(ensemble.covariance())
    overlap = abs(np.vdot(ensemble.mean(), x)) ** 2
    assert_allclose(x.conj() @ rho @ x, x.conj() @ Q @ x + overlap, atol=1e-14)


@given(samples())
def test_mixed_data_acts_as_its_symmetrized_pure_parts(sample):
    states, p = sample
    halves = [slice(0, 1), slice(1, None)]
    rhos = [moments(states[half], p[half] / p[half].sum())[0] for half in halves]
    mixed = qj.Ensemble.from_density_matrices(rhos, weights=[p[0], 1 - p[0]])
    pure = qj.Ensemble(states, p).symmetrized()
    assert_allclose(mixed.mean(), 0)
    assert_allclose(mixed.covariance(), pure.covariance(), atol=1e-14)
    ours, theirs = (qj.principal_components(e, 2, center=True).values for e in (mixed, pure))
    assert_allclose(ours, theirs, atol=1e-13)
