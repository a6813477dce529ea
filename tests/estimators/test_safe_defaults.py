"""Under default settings a model is right, whole and free of secrets, or it raises."""

import copy
import pickle
import pickletools
from importlib.util import MAGIC_NUMBER
from pathlib import Path

import numpy as np
import pandas as pd
import pennylane as qp
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris, make_moons
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, SVR

import qpca_jax as qj
from tests.backends.services import IBM, SECRET
from tests.helpers import gram, interrupted, plain_states, qnode, run_python, sampled

RNG = np.random.default_rng(0)
X = RNG.normal(size=(12, 2))
Y = np.sin(X).sum(1)


def iqp(x):
    qp.IQPEmbedding(x, range(2))


def test_a_kernel_refuses_reordered_columns():
    frame, y = load_iris(return_X_y=True, as_frame=True)
    model = SVC(kernel=qj.QuantumKernel()).fit(frame, y)
    assert model.score(frame, y) > 0.9
    for rows in (frame.iloc[:, ::-1], frame.set_axis(frame.columns[::-1], axis=1)):
        with pytest.raises(ValueError, match="same columns"):
            model.predict(rows)


def test_an_svm_with_shots_predicts_on_the_kernel_that_it_was_trained_on():
    rows, y = make_moons(70, noise=0.1, random_state=0)
    exact = qj.QuantumSVR(qnode(iqp), C=100).fit(rows[:50], y[:50]).score(rows[50:], y[50:])
    for C in (100, 1e4):
        model = qj.QuantumSVR(sampled(iqp), C=C).fit(rows[:50], y[:50])
        assert model.score(rows[50:], y[50:]) > exact - 0.15
    model = SVR(kernel=qj.QuantumKernel(sampled(iqp)), C=100).fit(rows[:50], y[:50])
    model = pickle.loads(pickle.dumps(model))
    assert min(model.score(rows[50:], y[50:]), model.score(rows[:50], y[:50])) > exact - 0.15


def phased(gate):
    def function(x):
        qp.RY(1 + x[0] / 2, 0)
        gate(x[1], 0)

    return function


def test_scores_are_real_and_blind_to_a_global_phase(rng):
    first, second = (
        qj.QuantumPCA(2, circuit=qnode(phased(gate))).fit_transform(X)
        for gate in (qp.RZ, qp.PhaseShift)
    )
    assert first.dtype == float and first[:, 1].std() > 0.1
    assert_allclose(first, second, atol=1e-12)
    states = plain_states(phased(qp.RZ), X) * np.exp(1j * rng.normal(size=(12, 1)))
    assert_allclose(qj.QuantumPCA(2).fit_transform(states), first, atol=1e-12)
    in_parts = qj.QuantumPCA(2).partial_fit(states[:5]).partial_fit(states[5:])
    assert_allclose(in_parts.transform(states), first, atol=1e-12)
    model = qj.QuantumPCA(2, scores="amplitudes").fit(states)
    assert_allclose(model.inverse_transform(model.transform(states)), states, atol=1e-12)


def test_states_orthogonal_to_the_first_component_lose_their_phase_too():
    states = np.eye(3)[[0, 0, 0, 1, 1, 2]] * np.exp(1j * np.arange(6))[:, None]
    assert_allclose(qj.QuantumPCA(3).fit_transform(states), abs(states), atol=1e-12)


def test_scores_are_the_same_with_shots():
    function = phased(qp.RZ)
    exact = qj.QuantumPCA(2, circuit=qnode(function)).fit_transform(X[:4])
    found = qj.QuantumPCA(2, circuit=sampled(function, shots=8000)).fit_transform(X[:4])
    assert found.dtype == float
    assert_allclose(found, exact, atol=0.05)


def test_real_rows_that_are_states_can_lose_their_sign(rng):
    fields = np.linspace(0.2, 1.8, 50)
    coupling = qp.matrix(sum(qp.Z(i) @ qp.Z(i + 1) for i in range(3))).real
    flips = qp.matrix(sum(qp.X(i) for i in range(4))).real
    states = np.array([np.linalg.eigh(-coupling - h * flips)[1][:, 0] for h in fields])
    states *= rng.choice([-1, 1], (50, 1))
    model = make_pipeline(qj.QuantumPCA(2, scores="aligned"), LogisticRegression(alpha=1e-4))
    assert model.fit(states, fields > 1).score(states, fields > 1) >= 0.98


@pytest.mark.parametrize("kind", [qj.QuantumSVC, qj.QuantumGPR, qj.QuantumKernelPCA, qj.QuantumPCA])
def test_masked_rows_are_refused(kind):
    masked, y = np.ma.masked_equal(X, X[3, 1]), (Y > 0).astype(int)
    for rows in (masked, list(masked)):
        with pytest.raises(ValueError, match="row 3"):
            kind().fit(rows, y)
    model = kind().fit(np.ma.array(X, mask=False), y)
    with pytest.raises(ValueError, match="row 3"):
        (model.transform if hasattr(model, "transform") else model.predict)(masked)


@pytest.mark.parametrize(
    "y",
    [
        ["a", "b", np.nan, "a"],
        ["a", "b", None, "a"],
        pd.Series(["a", "b", None, "a"], dtype="string"),
        pd.Series(["a", "b", None, "a"], dtype="category"),
        np.ma.masked_equal([0, 1, 9, 0], 9),
        np.ma.masked_equal(["a", "b", "?", "a"], "?"),
    ],
)
def test_missing_labels_are_refused(y):
    with pytest.raises(ValueError, match="row 2"):
        qj.target_alignment(np.eye(4), y)
    with pytest.raises(ValueError, match="row 2"):
        qj.QuantumSVC().fit(X[:4], y)


def test_ratings_are_not_taken_for_classes():
    for ratings in (np.arange(10.0), [1.0, 2.0, 5.0] * 3 + [1.0]):
        with pytest.raises(ValueError, match="task="):
            qj.target_alignment(np.eye(10), ratings)


@pytest.mark.parametrize(
    ("gate", "before", "after"),
    [
        (lambda v: qp.ctrl(qp.X, [0, 1], control_values=v)(2), [0, 1], [1, 0]),
        (lambda v: qp.PauliError(v, 0.1, 0), "X", "Z"),
        (lambda v: qp.PauliRot(0.3, v, [0, 1]), "XY", "YX"),
        (lambda v: qp.pow(qp.X(0), v), 0.5, 0.25),
        (lambda v: qp.QubitUnitary(qp.matrix(qp.RX(v, 0)), 0), 0.1, 0.2),
    ],
)
@pytest.mark.parametrize("kind", [qj.QuantumKernelRidge, qj.QuantumGPR])
def test_any_change_to_a_gate_is_noticed(kind, gate, before, after):
    setting = [before]
    model = kind(qnode(lambda x: (iqp(x), gate(setting[0]), iqp(x)), "default.mixed", 3)).fit(X, Y)
    setting[0] = after
    with pytest.raises(ValueError, match="changed"):
        model.predict(X)


@pytest.mark.parametrize("column", range(4))
def test_a_closure_that_one_hot_rows_mostly_hide_is_noticed(column):
    weights = np.ones(4)
    circuit = qnode(lambda x: qp.AngleEmbedding(weights * x, range(4)))
    pca = qj.QuantumPCA(2, circuit=circuit).fit(np.eye(4))
    ridge = qj.QuantumKernelRidge(circuit).fit(np.eye(4), np.arange(4))
    weights[column] = 2
    for call in (pca.transform, pca.partial_fit, ridge.predict):
        with pytest.raises(ValueError, match="changed"):
            call(np.eye(4))


@pytest.mark.filterwarnings("ignore::qpca_jax.SlowCircuitWarning")
@pytest.mark.parametrize("entry", [1.0, np.nan])
@pytest.mark.parametrize("code", range(5))
def test_any_changed_entry_of_a_table_is_noticed(code, entry):
    table, rows = np.arange(5) / 10, np.arange(5)[:, None]
    model = qj.QuantumKernelRidge(qnode(lambda x: qp.RY(table[x[0]], 0))).fit(rows, table)
    table[code] = entry
    with pytest.raises(ValueError, match="changed"):
        model.predict(rows)


@pytest.mark.filterwarnings("ignore::qpca_jax.SlowCircuitWarning")
def test_whole_number_rows_reach_the_circuit_as_they_are(tmp_path):
    def function(x):
        qp.BasisEmbedding(x[0], range(2))
        qp.RY(np.array([0.3, 1.0])[x[1]], 0)

    rows, circuit = [[0, 0], [3, 1], [3, 0], [1, 1]], qnode(function, wires=2)
    K = gram(plain_states(function, rows, wires=2))
    model = qj.QuantumGPR(circuit).fit(rows[:2], Y[:2])
    model.save(tmp_path / "model")
    model = qj.QuantumGPR.load(tmp_path / "model", circuit).partial_fit(rows[2:], Y[2:4])
    assert_allclose(model.kernel_matrix_, K, atol=1e-12)
    assert model.predict(rows, return_std=True)[0].shape == (4,)
    states = plain_states(function, rows, wires=2)
    found = qj.QuantumPCA(1, circuit=circuit).fit_transform(rows)
    assert_allclose(found, qj.QuantumPCA(1).fit_transform(states), atol=1e-9)


def in_estimators(path):
    return Path(path).parts[-3:-1] == ("qpca_jax", "estimators")


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (qj.QuantumGPR(alpha=0.1), "partial_fit"),
        (qj.QuantumPCA(1), "partial_fit"),
        (qj.QuantumSVR(), "fit"),
    ],
)
def test_ctrl_c_at_any_line_leaves_the_old_model_or_the_new(model, method, tmp_path):
    def answer(model):
        return (model.transform if hasattr(model, "transform") else model.predict)(X[:2])

    old = answer(model.fit(X[:6], Y[:6]))
    new = answer(getattr(copy.deepcopy(model), method)(X[6:], Y[6:]))
    for n in range(1, 10_000, 2):
        if not interrupted(lambda: getattr(model, method)(X[6:], Y[6:]), n, in_estimators):
            break
        if np.allclose(answer(model), new):
            break
        assert_allclose(answer(model), old)
        if hasattr(model, "save"):
            model.save(tmp_path / "model")
    assert n > 20
    assert_allclose(answer(model), new)


def test_a_file_that_would_not_load_replaces_no_good_one(tmp_path):
    model, path = qj.QuantumGPR().fit(X[:6], Y[:6]), tmp_path / "model"
    model.save(path)
    model.stream_.extend(X[6:])
    with pytest.raises(ValueError, match="other rows than its targets"):
        model.save(path)
    assert len(qj.QuantumGPR.load(path).y_train_) == 6


MODELS = [
    lambda c: qj.QuantumKernelRidge(c).fit(X[:3], Y[:3]),
    lambda c: qj.QuantumGPR(c).fit(X[:3], Y[:3]),
    lambda c: qj.QuantumSVR(kernel=qj.ProjectedKernel(c)).fit(X[:3], Y[:3]),
    lambda c: SVC(kernel=qj.QuantumKernel(c)).fit(X[:3], [0, 1, 1]),
]


@pytest.mark.parametrize("fitted", MODELS)
def test_a_pickle_leaves_the_remote_device_out_and_takes_it_back(fitted):
    device = IBM().device(2)
    backend = device.backend
    circuit = qp.QNode(
        lambda x: (iqp(x), qp.Barrier(range(2 if backend is None else 1)))[0], device, shots=100
    )
    model = fitted(circuit)
    stored = pickle.dumps(model)
    assert SECRET.encode() not in stored
    loaded = pickle.loads(pickle.dumps(pickle.loads(stored)))
    with pytest.raises(ValueError, match=r"attach\(device\)"):
        loaded.predict(X[3:4])
    (loaded.kernel if isinstance(loaded, SVC) else loaded).attach(device)
    for twin in (loaded, copy.deepcopy(model)):
        assert twin.predict(X[3:4]).shape == (1,)


@pytest.mark.parametrize(
    "model", [qj.QuantumSVR(), qj.QuantumGPR(), qj.QuantumPCA(1, solver="variational")]
)
def test_a_pickle_names_no_inner_class(model):
    state = model.fit(X, Y).__getstate__()
    pickled = state["attributes"].removeprefix(MAGIC_NUMBER)
    names = [text for _, text, _ in pickletools.genops(pickled) if isinstance(text, str)]
    assert not [name for name in names if name.startswith(("qpca_jax", "jax"))]
    with pytest.raises(ValueError, match="newer qpca_jax"):
        model.__setstate__(state | {"version": 99})


def test_a_clone_keeps_scikit_learns_private_settings():
    from sklearn import clone, config_context

    with config_context(enable_metadata_routing=True):
        model = qj.QuantumPCA().set_output(transform="pandas").set_fit_request(sample_weight="w")
        twin = clone(model)
        assert twin.get_metadata_routing().fit.requests == {"sample_weight": "w"}
    assert isinstance(twin.fit_transform(X), pd.DataFrame)


def test_a_scripts_equinox_module_opens_in_another_process(tmp_path):
    write = """
import pickle, sys, equinox as eqx, jax.numpy as jnp, pennylane as qp, qpca_jax as qj

class Scale(eqx.Module):
    factor: jnp.ndarray
    axis: str = eqx.field(static=True, default="Y")

@qp.qnode(qp.device("lightning.qubit", wires=1))
def U(x, params: Scale):
    qp.PauliRot(params.factor * x[0], params.axis, 0)

model = qj.QuantumKernelRidge(U, params=Scale(jnp.array(0.5)), alpha=1).fit([[0]], [2])
pickle.dump(model, open(sys.argv[1], "wb"))
"""
    run_python("-c", write, str(tmp_path / "model"))
    model = pickle.loads((tmp_path / "model").read_bytes())
    assert_allclose(model.predict([[2.0]]), np.cos(0.5) ** 2, rtol=1e-6)
