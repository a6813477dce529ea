import jax
import numpy as np
import pandas as pd
import pennylane as qp
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits, load_wine
from sklearn.decomposition import KernelPCA
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import scale
from sklearn.svm import SVC, SVR

import qpca_jax as qj
from qpca_jax.backends.statevector import host_engine
from tests.helpers import gram, plain_states, qnode, reupload, ry_kernel, sampled

RNG = np.random.default_rng(0)
X, PARAMS = RNG.normal(size=(40, 2)), RNG.normal(size=(2, 2, 2))
Y = np.sin(X[:, 0]) + X[:, 1] / 2
K = gram(plain_states(reupload, 0.5 * X, PARAMS))
OPTIONS = {"params": PARAMS, "bandwidth": 0.5}


def angles(x):
    qp.AngleEmbedding(x, range(len(x)), "Y")


@pytest.fixture(autouse=True)
def _single_precision():
    with jax.enable_x64(False):
        yield


@pytest.mark.parametrize(
    ("ours", "theirs", "method", "y"),
    [
        (qj.QuantumSVC, SVC, "decision_function", np.digitize(Y, [-0.5, 0.5])),
        (qj.QuantumSVR, SVR, "predict", Y),
        (qj.QuantumKernelRidge, KernelRidge, "predict", Y),
        (
            lambda c, **o: qj.QuantumKernelPCA(c, n_components=3, **o),
            lambda **o: KernelPCA(3, **o),
            "transform",
            Y,
        ),
    ],
)
def test_equal_scikit_learn_on_the_exact_kernel(ours, theirs, method, y):
    circuit = qnode(reupload, "default.qubit", 2)
    expected = getattr(theirs(kernel="precomputed").fit(K[:30, :30], y[:30]), method)(K[30:, :30])
    for model in (ours(circuit, **OPTIONS), theirs(kernel=qj.QuantumKernel(circuit, **OPTIONS))):
        assert_allclose(getattr(model.fit(X[:30], y[:30]), method)(X[30:]), expected, atol=1e-10)


def test_gaussian_process_equals_scikit_learn():
    circuit, kernel = qnode(reupload), qj.QuantumKernel(qnode(reupload), **OPTIONS)
    theirs = GaussianProcessRegressor(kernel, alpha=0.1).fit(X[:30], Y[:30] - Y[:30].mean())
    ours = (
        qj.QuantumGPR(circuit, alpha=0.1, **OPTIONS).fit(X[:1], Y[:1]).partial_fit(X[1:30], Y[1:30])
    )
    (mean, std), (expected, latent) = (m.predict(X[30:], return_std=True) for m in (ours, theirs))
    assert_allclose(mean, expected + Y[:30].mean(), atol=1e-10)
    assert_allclose(std**2, ours.amplitude_ * (latent**2 + 0.1), atol=1e-10)


def test_nystroem_is_exact_once_the_landmarks_span_the_kernel():
    model = qj.QuantumNystroem(qnode(reupload), n_components=25, random_state=0, **OPTIONS)
    features = model.fit_transform(X)
    assert_allclose(features @ features.T, K, atol=1e-6)


def test_states_are_simulated_once_and_nothing_compiles(monkeypatch, caplog):
    sizes, simulate = [], host_engine.simulate
    monkeypatch.setattr(host_engine, "simulate", lambda *a: sizes.append(len(a[1])) or simulate(*a))
    with jax.log_compiles():
        model = qj.QuantumSVC(qnode(reupload, "default.qubit"), **OPTIONS).fit(X[:30], Y[:30] > 0)
        model.predict(X[:7]), model.predict(X[:3])
    assert_allclose(model.kernel_matrix_, K[:30, :30], atol=1e-13)
    assert sizes == [30, 7, 3] and "Compiling" not in caplog.text


def test_nothing_is_paid_for_twice():
    jobs, x = qj.Jobs(), np.array([[0.0], [0.2], [2.8], [3.0]])
    model = qj.QuantumSVC(sampled(angles), C=100, jobs=jobs).fit(x, [0, 0, 1, 1])
    assert model.kernel_matrix_.shape == (4, 4) and jobs.spent.circuits == 6
    assert list(model.predict([[0.5], [2.5]])) == [0, 1]
    assert jobs.spent.circuits == 6 + 2 * 4


def test_only_a_gram_matrix_is_repaired():
    kernel, x = (
        qj.QuantumKernel(sampled(angles, shots=100), jobs=qj.Jobs()),
        0.3 * np.arange(20)[:, None],
    )
    assert (
        np.linalg.eigvalsh(kernel(x, x.copy())).min() > -1e-10 and kernel.jobs.spent.circuits == 190
    )
    block = kernel([[np.pi], [np.pi / 2]], [[0], [np.pi]])
    assert list(block[0]) == [0, 1] and abs(block[1] - 0.5).max() < 0.25


@pytest.mark.parametrize("shots", [None, 200])
def test_intervals_cover(shots, rng):
    errors, widths = [], []
    for _ in range(6):
        x = rng.uniform(-2, 2, (80, 2))
        y = 50 + 10 * (np.sin(x[:, 0]) + np.cos(x[:, 1]) + 0.1 * rng.normal(size=80))
        model = qj.QuantumGPR(sampled(angles, shots=shots)).fit(x[:40], y[:40])
        mean, std = model.predict(x[40:], return_std=True)
        errors.append(mean - y[40:]), widths.append(1.96 * std)
    assert 0.9 <= (np.abs(errors) < widths).mean() < 0.995
    assert np.std(errors) < 0.3 * y.std()


def test_ridge_follows_the_shots():
    ridges = [
        qj.QuantumKernelRidge(sampled(angles, shots=s)).fit(X[:20], Y[:20]) for s in (100, 10**4)
    ]
    assert_allclose((ridges[0].alpha_ - 1) / (ridges[1].alpha_ - 1), 10, rtol=0.1)


def test_streaming_model_keeps_its_scaler_and_survives_a_save(tmp_path):
    frame = pd.DataFrame(100 + 20 * X, columns=["p", "t"])
    model = qj.QuantumGPR(
        qnode(reupload), standardize=True, overlap=16, method="landmarks", **OPTIONS
    )
    model.fit(frame[:25], Y[:25]).partial_fit(frame[25:30], Y[25:30])
    assert_allclose(model.offset_, frame[:25].mean())
    assert model.report_.n_saved > 0
    model.save(tmp_path / "model")
    loaded = qj.QuantumGPR.load(tmp_path / "model", qnode(reupload))
    found, expected = (
        m.partial_fit(frame[30:35], Y[30:35]).predict(frame[35:], return_std=True)
        for m in (loaded, model)
    )
    assert_allclose(found, expected, atol=1e-12)
    with pytest.raises(ValueError, match="Pass it as circuit"):
        qj.QuantumGPR.load(tmp_path / "model")


def test_default_feature_map_is_as_good_as_an_rbf():
    wine, digits = load_wine(), load_digits()
    for data, y in ((scale(wine.data), wine.target), (digits.data[:600], digits.target[:600])):
        ours, rbf = (cross_val_score(m, data, y, cv=3).mean() for m in (qj.QuantumSVC(), SVC()))
        assert ours > rbf - 0.02


def test_diagnostics_spot_a_concentrated_kernel(rng):
    x = rng.uniform(0, 2 * np.pi, (200, 1))
    one = qj.kernel_diagnostics(ry_kernel(x[:, 0]))
    assert_allclose([one.mean, one.spread, one.effective_rank], [0.5, 8**-0.5, 2**1.5], rtol=0.03)
    assert_allclose(one.shots_needed, 100, rtol=0.05)
    wide = qj.kernel_diagnostics(qj.kernel_matrix(qnode(angles), rng.uniform(0, 6, (50, 30))))
    assert wide.shots_needed > 1e5 and wide.effective_rank > 49


@pytest.mark.parametrize("kind", [qj.QuantumKernelRidge, qj.QuantumGPR])
def test_a_fitted_model_owns_its_params_and_notices_a_changed_closure(kind):
    params, factor = np.ones(2), [1.0]
    circuit = qnode(lambda x, p: angles(factor[0] * p * x))
    model = kind(circuit, params=params).fit(X, Y)
    before = model.predict(X)
    params *= 2
    assert_allclose(model.predict(X), before)
    factor[0] = 2.0
    with pytest.raises(ValueError, match="has changed"):
        model.predict(X)


@pytest.mark.parametrize(
    ("model", "method"),
    [(qj.QuantumKernelRidge(), "fit"), (qj.QuantumSVR(), "fit"), (qj.QuantumGPR(), "partial_fit")],
)
def test_a_failed_fit_leaves_the_model_as_it_was(model, method):
    before = model.fit(X, Y).predict(X)
    with pytest.raises(ValueError):
        getattr(model, method)(X[::-1], np.full(len(X), "text"))
    assert_allclose(model.predict(X), before)


@pytest.mark.parametrize("regressor", [qj.QuantumKernelRidge, qj.QuantumSVR, qj.QuantumGPR])
def test_text_targets_are_read_or_refused_before_any_circuit_runs(regressor):
    circuit, rows = qj.feature_map(1), [[0.0], [1.0]]
    with qp.Tracker(circuit.device) as tracker, pytest.raises(ValueError, match="high"):
        regressor(circuit).fit(rows, ["high", "low"])
    assert not tracker.totals
    as_text, as_numbers = (regressor(circuit).fit(rows, y) for y in (["1.5", "2"], [1.5, 2]))
    assert_allclose(as_text.predict(rows), as_numbers.predict(rows))
