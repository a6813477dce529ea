"""Models stay small, predict in blocks, and do not repeat work that they have done."""

import gc
import pickle
import sys
import tracemalloc
from types import ModuleType

import numpy as np
import pennylane as qp
import pytest
import scipy.linalg
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.decomposition import KernelPCA
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

import qpca_jax as qj
from qpca_jax.estimators import sharing
from qpca_jax.estimators.digests import digest
from tests.helpers import gram, plain_states, qnode, sampled

RNG = np.random.default_rng(2)
X = RNG.normal(size=(900, 3))
Y = np.sin(X[:, 0]) + X[:, 1] / 2 + RNG.normal(size=900) / 2


def iqp(x):
    qp.IQPEmbedding(x, range(3))


@pytest.mark.parametrize(
    ("ours", "theirs", "y"),
    [
        (qj.QuantumSVC(), SVC(), Y > 0),
        (qj.QuantumSVR(kernel="projected"), SVR(), Y),
        (qj.QuantumKernelRidge(), KernelRidge(), Y),
        (qj.QuantumKernelPCA(n_components=2), KernelPCA(2), Y),
    ],
)
def test_a_pickle_is_about_as_small_as_scikit_learns(ours, theirs, y):
    matrix = ours.set_params(circuit=qnode(iqp)).fit(X, y).kernel_matrix_
    stored = pickle.dumps(ours)
    assert len(stored) < 3 * len(pickle.dumps(theirs.fit(X, y)))
    assert_allclose(pickle.loads(stored).kernel_matrix_, matrix, atol=1e-12)


def test_measured_entries_are_stored_once():
    model = qj.QuantumKernelRidge(sampled(iqp), jobs=qj.Jobs())
    empty = len(pickle.dumps(model))
    stored = pickle.dumps(model.fit(X[:40], Y[:40]))
    twin = pickle.loads(stored)
    assert len(stored) < empty + 8 * 40 * 41 / 2 + 5000
    assert (twin.kernel_matrix_ == model.kernel_matrix_).all()
    assert twin.jobs.spent.circuits == 40 * 39 / 2


@pytest.mark.parametrize("model", [qj.QuantumKernelRidge(), qj.QuantumGPR(alpha=0.5)])
def test_prediction_runs_in_blocks_and_keeps_nothing(model):
    rows, size = np.resize(X, (45_000, 3)), len(pickle.dumps(model.fit(X, Y)))
    tracemalloc.start()
    found = model.set_params(circuit=qnode(iqp)).fit(X, Y).predict(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(rows) * len(X) / 3 and len(pickle.dumps(model)) < 1.1 * size
    assert_allclose(found, np.resize(model.predict(X), len(rows)), atol=1e-10)


def unshared_scores(search, rows, y):
    models = (clone(search.estimator).set_params(**p) for p in search.cv_results_["params"])
    # A pickle is no clone, so it shares nothing.
    models = (pickle.loads(pickle.dumps(model)) for model in models)
    return [cross_val_score(model, rows, y, cv=3).mean() for model in models]


@pytest.mark.parametrize("kernel", ["fidelity", "projected"])
def test_a_search_simulates_each_row_once_and_then_frees_it(kernel):
    circuit, grid = qnode(iqp), {"C": [0.1, 1, 10], "bandwidth": [0.3, 1.0], "gamma": ["scale", 2]}
    search = GridSearchCV(qj.QuantumSVR(circuit, kernel=kernel, tol=1e-9), grid, cv=3)
    gc.collect()
    before = set(sharing._LIVE)
    with qp.Tracker(circuit.device) as tracker:
        search.fit(X[:60], Y[:60])
    assert tracker.totals["simulations"] == 2 * 60
    assert set(sharing._LIVE) <= before
    expected = unshared_scores(search, X[:60], Y[:60])
    assert_allclose(search.cv_results_["mean_test_score"], expected, atol=1e-6)
    alone = qj.QuantumSVR(circuit, kernel=kernel, tol=1e-9, **search.best_params_)
    assert_allclose(search.predict(X), alone.fit(X[:60], Y[:60]).predict(X), atol=1e-6)


@pytest.mark.parametrize("memory", [2**30, 8 * 40_000, 1000])
def test_a_search_is_right_on_rows_that_differ_by_fold_in_any_memory(memory, monkeypatch):
    monkeypatch.setattr(sharing, "cache_memory", lambda: memory / 8)
    circuits = [qnode(iqp), qnode(lambda x: iqp(x / 2))]
    model = make_pipeline(StandardScaler(), qj.QuantumKernelRidge())
    grid = {"quantumkernelridge__alpha": [0.1, 1], "quantumkernelridge__circuit": circuits}
    search = GridSearchCV(model, grid, cv=3).fit(X[:60], Y[:60])
    assert_allclose(search.cv_results_["mean_test_score"], unshared_scores(search, X[:60], Y[:60]))


def test_clones_of_a_clone_see_the_circuit_as_it_is_now():
    factor = np.ones(3)
    parent = clone(qj.QuantumKernelRidge(qnode(lambda x: iqp(factor * x))))
    old = clone(parent).fit(X[:9], Y[:9])
    factor[2] = 0.5
    new = clone(parent).fit(X[:9], Y[:9])
    assert_allclose(new.kernel_matrix_, gram(plain_states(iqp, factor * X[:9])), atol=1e-12)
    with pytest.raises(ValueError, match="changed"):
        old.predict(X[:9])


LIMIT = 1.0


def clipped(x):
    return x.clip(max=LIMIT)


def test_the_digest_follows_whatever_a_circuit_can_reach(monkeypatch):
    class Settings:
        shift = 0.0

    config, table = ModuleType("config"), [np.zeros(2)]
    config.scale = 1.0
    circuit = qnode(lambda x: iqp(config.scale * clipped(x) + Settings.shift + table[0][1]))
    digests = [digest(circuit)]
    assert digests[0] and digest(qnode(circuit.func)) == digests[0]
    for change in (
        lambda: monkeypatch.setitem(clipped.__globals__, "LIMIT", 2.0),
        lambda: setattr(config, "scale", 2.0),
        lambda: setattr(Settings, "shift", 1.0),
        lambda: table[0].fill(1),
    ):
        change()
        digests.append(digest(circuit))
    noisy = qnode(circuit.func, "default.mixed")
    for strength in (0.1, 0.2):
        digests.append(digest(qp.noise.insert(noisy, qp.BitFlip, strength)))
        device = qp.noise.insert(noisy.device, qp.BitFlip, strength)
        digests.append(digest(qp.QNode(circuit.func, device)))
    assert len(set(digests)) == 9 and digest(lambda: sys.stdout) != digest(lambda: 0)


@pytest.mark.filterwarnings("ignore::qpca_jax.CompletionWarning")
@pytest.mark.parametrize("alpha", [None, 0.3])
@pytest.mark.parametrize("options", [{}, {"overlap": 40, "method": "maxdet"}])
def test_a_gaussian_process_updates_its_factorization(alpha, options, monkeypatch):
    model = qj.QuantumGPR(qnode(iqp), alpha=alpha, **options).fit(X[:200], Y[:200])
    sizes = []
    for name in ("eigh", "cholesky"):
        solve = getattr(scipy.linalg, name)
        spy = lambda a, *args, solve=solve, **k: sizes.append(len(a)) or solve(a, *args, **k)  # noqa: E731
        monkeypatch.setattr(scipy.linalg, name, spy)
    for batch in np.split(np.arange(200, 220), [1, 12]):
        model.partial_fit(X[batch], Y[batch])
    assert max(sizes) < 100
    K, block, y = model.kernel_matrix_, model.stream_.cross(X[-5:]), Y[:220] - Y[:220].mean()

    def deviance(alpha):
        C = K + alpha * np.eye(220)
        return 220 * np.log(y @ np.linalg.solve(C, y)) + np.linalg.slogdet(C)[1]

    nearby = [deviance(model.alpha_ * factor) for factor in (0.999, 1, 1.001)]
    assert model.alpha_ == alpha or np.argmin(nearby) == 1
    inverse = np.linalg.inv(K + model.alpha_ * np.eye(220))
    variance = y @ inverse @ y / 220 * (1 - (block @ inverse * block).sum(1) + model.alpha_)
    for twin in (model, pickle.loads(pickle.dumps(model))):
        mean, std = twin.predict(X[-5:], return_std=True)
        assert_allclose(mean, block @ inverse @ y + Y[:220].mean(), atol=1e-6)
        assert_allclose(std**2, variance, atol=1e-6)


@pytest.mark.parametrize("alpha", [1e-10, 1e-16])
def test_a_singular_kernel_with_hardly_any_noise_is_solved(alpha):
    x, circuit = X[:, :1], qnode(lambda x: qp.RY(x[0], 0))
    model = qj.QuantumGPR(circuit, alpha=alpha).fit(x[:50], Y[:50]).partial_fit(x[50:60], Y[50:60])
    basis = np.hstack([x**0, np.cos(x), np.sin(x)])
    expected = basis @ np.linalg.lstsq(basis[:60], Y[:60])[0]
    assert_allclose(model.predict(x), expected, atol=1e-3)
