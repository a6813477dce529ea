import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import qpca_jax as qj
from tests.helpers import FAST_DEVICES, plain_states, qnode, reupload, slope

AXES = np.vstack([np.diag([3, 2, 1]), -np.diag([3, 2, 1])])


@pytest.mark.parametrize(
    ("encoding", "spectrum"), [("covariance", [9, 4, 1, 0]), ("unit", [1, 1, 1, 0])]
)
@pytest.mark.parametrize("scale", [1, 1e-200, 1e-150, 1e150, 1e200])
def test_encodings_at_any_scale(encoding, spectrum, scale):
    ensemble = qj.Ensemble.from_data(AXES * scale, encoding=encoding)
    assert ensemble.n_qubits == 2
    assert_allclose(ensemble.density_matrix(), np.diag(spectrum) / sum(spectrum), atol=1e-15)


def test_covariance_encoding_with_weights_an_offset_and_a_row_at_the_mean(rng):
    X, weights = rng.normal(size=(9, 4)) + 1000, rng.random(9)
    X[0] = np.average(X[1:], 0, weights[1:])
    covariance = np.cov(X.T, aweights=weights)
    ensemble = qj.Ensemble.from_data(X, weights=weights, encoding="covariance")
    assert_allclose(ensemble.density_matrix(), covariance / covariance.trace(), atol=1e-12)
    assert ensemble.weights[0] < 1e-20


@pytest.mark.parametrize(
    "convert", [np.ndarray.tolist, np.uint8, np.float32, pd.DataFrame, np.asfortranarray]
)
def test_data_as_users_hold_it(convert, rng):
    X = rng.integers(1, 256, (30, 5))
    unit = np.pad(X / np.linalg.norm(X, axis=1, keepdims=True), [(0, 0), (0, 3)])
    ensemble = qj.Ensemble.from_data(convert(X))
    assert_allclose(ensemble.states, unit, atol=1e-15)
    assert_allclose(ensemble.covariance(), np.cov(unit.T, bias=True), atol=1e-15)


def test_later_changes_to_the_input_do_not_reach_the_ensemble():
    states = np.eye(64)
    ensemble = qj.Ensemble(states)
    states[:] = 0
    assert_allclose(ensemble.density_matrix(), np.eye(64) / 64)


@pytest.mark.parametrize("device", FAST_DEVICES)
def test_from_circuit_and_its_gradient(device, rng):
    X, weights, (params, direction) = (
        rng.normal(size=(5, 2)),
        rng.random(5),
        rng.normal(size=(2, 2, 2, 2)),
    )

    def rho(p):
        circuit = qnode(reupload, device, 2)
        return qj.Ensemble.from_circuit(circuit, X, params=p, weights=weights).density_matrix()

    def expected(p):
        states = plain_states(reupload, X, p)
        return (states.T * weights) @ states.conj() / weights.sum()

    assert_allclose(jax.jit(rho)(params), expected(params), atol=1e-14)
    found = (jax.jit(jax.grad(lambda p: rho(p)[0, 1].imag))(params) * direction).sum()
    assert_allclose(found, slope(expected, params, direction)[0, 1].imag, rtol=1e-6)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: qj.Ensemble([[1, 0], [1, 1]]), "unit vectors, but row 1"),
        (lambda: qj.Ensemble([1, 0]), "2 axes"),
        (lambda: qj.Ensemble(np.eye(2), [1, -1]), "negative, but row 1"),
        (lambda: qj.Ensemble(np.eye(2), [0, 0]), "all zero"),
        (lambda: qj.Ensemble(np.eye(2), [1, np.nan]), "weights has NaN or infinity in row 1"),
        (lambda: qj.Ensemble(np.eye(2), [1, 1, 1]), "2 real numbers"),
        (lambda: qj.Ensemble.from_data([[1, 2], [0, 0]]), "all zero in row 1"),
        (lambda: qj.Ensemble.from_data(np.uint8([[1, 2], [0, 0]])), "all zero in row 1"),
        (lambda: qj.Ensemble.from_data([]), "empty"),
        (
            lambda: qj.Ensemble.from_data([[0.1, 3]] * 3, encoding="covariance"),
            "rows of X are equal",
        ),
        (lambda: qj.Ensemble.from_data(AXES, encoding="angle"), "encoding must be"),
        (lambda: qj.Ensemble.from_density_matrices([np.eye(2) / 2, np.eye(2)]), "row 1.*trace"),
        (lambda: qj.Ensemble.from_density_matrices([[[0.5, 0.1], [0, 0.5]]]), "Hermitian"),
        (lambda: qj.Ensemble.from_density_matrices([np.diag([1.5, -0.5])]), "negative eigenvalue"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_traced_bad_weights_raise_at_run_time():
    with pytest.raises(RuntimeError, match="weights must not be negative"):
        jax.jit(lambda w: qj.Ensemble(np.eye(2), w).density_matrix())(np.array([2.0, -1.0]))


def test_a_wide_ensemble_has_components_but_no_matrix():
    ensemble = qj.Ensemble.from_data(np.eye(2, 2**20), weights=[3, 1])
    assert_allclose(qj.principal_components(ensemble, 3).values, [0.75, 0.25, 0])
    with pytest.raises(MemoryError, match=r"8,796\.1 GB"):
        ensemble.density_matrix()
