import jax
import numpy as np
import optax
import pennylane as qp
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.stats import multivariate_normal, zscore
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.svm import SVC, SVR

import qpca_jax as qj
from qpca_jax.backends.bind import bind
from qpca_jax.kernels.training.train import _is_small
from tests.helpers import FAST_DEVICES, qnode, ry, ry_kernel, slope

x = np.array([0.0, 0.05, 0.1, 1.0, 1.05, 1.1])
y = np.array([-1, -1, -1, 1, 1, 1])


def scaled(device="lightning.qubit"):
    return qnode(lambda x, p: qp.RY(p["scale"] * x, 0), device, 1)


@pytest.mark.parametrize("device", FAST_DEVICES)
def test_one_step_is_gradient_descent(device):
    def loss(scale):
        K = ry_kernel(scale * x)
        return -y @ K @ y / np.linalg.norm(K) / 6

    options = dict(optimizer=optax.sgd(0.1), steps=1, loss="alignment")
    fit = qj.train_kernel(scaled(device), x, y, params={"scale": 1.0, "name": "kept"}, **options)
    assert_allclose(fit.history, [loss(1.0)])
    assert_allclose(fit.params["scale"], 1 - 0.1 * slope(loss, 1.0, 1))
    assert fit.params["name"] == "kept"


def test_mini_batches_find_the_separating_scale_reproducibly(capsys):
    options = dict(params={"scale": 2.0}, batch_size=4, steps=150, loss="alignment")
    labels = list("aaabbb")
    first, again, other = (
        qj.train_kernel(scaled(), x, labels, key=key, progress=True, **options) for key in (1, 1, 2)
    )
    assert abs(first.params["scale"] - np.pi) < 0.3
    assert (first.history == again.history).all() and (first.history != other.history).any()
    assert "150/150" in capsys.readouterr().err


def test_line_search_optimizer_with_own_loss_and_kernel():
    fit = qj.train_kernel(
        scaled(),
        x,
        y,
        params={"scale": 0.5},
        optimizer=optax.lbfgs(),
        steps=15,
        loss=lambda K, y: (K[0, 3] - np.exp(-1)) ** 2,
        kernel=qj.projected_kernel_matrix,
    )
    assert_allclose(np.cos(fit.params["scale"]), 0, atol=1e-6)


def test_ridge_loss_is_the_leave_one_out_error():
    model, K = KernelRidge(alpha=0.1, kernel="precomputed"), ry_kernel(x)
    error = np.mean((cross_val_predict(model, K, y, cv=LeaveOneOut()) - y) ** 2)
    fit = qj.train_kernel(scaled(), x, y, params={"scale": 1.0}, steps=1, loss="ridge")
    assert_allclose(fit.history[0], error)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"y": y[:2]}, "y has 2"), ({"loss": "hinge"}, "loss must be"), ({"params": {}}, "nothing")],
)
def test_bad_arguments(change, message):
    with pytest.raises(ValueError, match=message):
        qj.train_kernel(scaled(), x, **({"y": y, "params": {"scale": 1.0}} | change))


def test_a_repeated_call_compiles_nothing_and_sees_a_changed_closure(caplog):
    factor = [1.0]
    circuit = qnode(lambda x, scale: qp.RY(factor[0] * scale * x, 0), "qpca.jax", 1)

    def first_loss(rows, key):
        fit = qj.train_kernel(circuit, rows, y, params=1.0, steps=2, loss="alignment", key=key)
        K = ry_kernel(factor[0] * rows)
        assert_allclose(fit.history[0], -y @ K @ y / np.linalg.norm(K) / 6)

    first_loss(x, 0)
    with jax.log_compiles():
        first_loss(3 * x, 1)
    assert "Compiling" not in caplog.text
    factor[0] = 2.0
    first_loss(x, 0)


def test_training_can_be_jitted_and_mapped():
    def trained(scale):
        return qj.train_kernel(scaled(), x, y, params={"scale": scale}, steps=2).params["scale"]

    assert_allclose(jax.jit(jax.vmap(trained))(np.array([1.0, 2.0])), [trained(1.0), trained(2.0)])


@pytest.mark.parametrize("targets", [y + 20240100.0, y + 5 * 10**9, (x + 0.5) * 1e-150])
def test_single_precision_keeps_targets_apart(targets):
    with jax.enable_x64(False):
        fit = qj.train_kernel(scaled(), x, targets, params={"scale": 1.0}, steps=1)
    expected = qj.target_alignment(ry_kernel(x), targets, centered=True)
    assert_allclose(fit.history[0], -expected, rtol=1e-4)


def test_masks_and_wires_beside_floats_are_not_trained():
    circuit = qnode(lambda x, p: qp.RY(p["scale"] * p["mask"][0] * x, p["wires"][0]), wires=1)
    params = {"scale": 1.0, "mask": np.array([True, False]), "wires": [0]}
    found = qj.train_kernel(circuit, x, y, params=params, steps=2).params
    assert found["scale"] != 1 and found["mask"].tolist() == [True, False] and found["wires"] == [0]


def test_integers_alone_are_trained():
    circuit = qnode(lambda x, p: qp.RY(p[0] * x, 0), wires=1)
    first, *others = (
        qj.train_kernel(circuit, x, y, params=start, steps=2).params
        for start in (np.ones(1), [1], jax.numpy.array([1]))
    )
    assert first != 1
    assert_allclose(others, [first, first])


def test_a_circuit_that_needs_concrete_rows_trains_alike():
    slow = qnode(lambda x, p: qp.RY(p["scale"] * float(x), 0), wires=1)
    options = {"params": {"scale": 1.0}, "steps": 2, "batch_size": 4}
    with pytest.warns(qj.SlowCircuitWarning):
        fit = qj.train_kernel(slow, x, y, **options)
    assert_allclose(fit.history, qj.train_kernel(scaled(), x, y, **options).history)


def test_an_own_loss_takes_any_targets_and_a_key_is_left_alone():
    counts, params = np.arange(12), {"scale": 1.0, "key": jax.random.key(3)}
    fit = qj.train_kernel(
        scaled(), counts, counts, params=params, steps=1, loss=lambda K, y: y @ K @ y
    )
    assert_allclose(fit.history[0], counts @ ry_kernel(counts) @ counts)
    assert fit.params["key"] == params["key"]


def one_step(X, y, **options):
    """Return the loss at a scale of 1, and its slope there."""
    options |= {"params": {"scale": 1.0}, "steps": 1, "optimizer": optax.sgd(1.0)}
    fit = qj.train_kernel(scaled(), X, y, **options)
    return fit.history[0], 1 - fit.params["scale"]


@pytest.mark.parametrize("task", ["two classes", "three classes", "regression"])
def test_svm_loss_is_the_primal_objective_of_scikit_learn(task, rng):
    X = rng.uniform(0, 3, 24)
    noisy = X + 0.3 * rng.normal(size=24)
    targets = {"two": noisy > 1, "thr": np.digitize(noisy, [1, 2]), "reg": 5 + noisy**2}[task[:3]]

    def primal(scale):
        total = 0
        for left_out in np.unique(targets) if task == "three classes" else [-1]:
            K, t = ry_kernel(scale * X[targets != left_out]), targets[targets != left_out]
            model = (SVR if task == "regression" else SVC)(kernel="precomputed", C=3, tol=1e-9)
            v, used = model.fit(K, t).dual_coef_[0], model.support_
            if task == "regression":
                errors = abs(model.predict(K) - t) - 0.1
            else:
                errors = 1 - np.where(t == t.max(), 1, -1) * model.decision_function(K)
            total += v @ K[np.ix_(used, used)] @ v / 2 + 3 * errors.clip(0).sum()
        return total

    value, gradient = one_step(X, targets, loss="svm", C=3)
    assert_allclose(value, primal(1.0), rtol=1e-3)
    assert_allclose(gradient, slope(primal, 1.0, 1, step=1e-3), rtol=0.02)


@pytest.mark.parametrize("ridge", [0.05, None])
def test_gp_loss_is_the_marginal_likelihood(ridge, rng):
    X = rng.uniform(0, 3, 20)
    targets = 7 + np.sin(1.5 * X) + 0.2 * rng.normal(size=20)

    def loss(scale):
        def at(logs):
            covariance = ry_kernel(scale * X) + (ridge or np.exp(logs[1])) * np.eye(20)
            return -multivariate_normal(cov=np.exp(logs[0]) * covariance).logpdf(zscore(targets))

        return minimize(at, [0.0, -2.0]).fun / 20

    value, gradient = one_step(X, targets, loss="gp", ridge=ridge)
    # Without a ridge, the noise variance comes from a grid with steps of 12%.
    assert_allclose(value, loss(1.0), atol=1e-3 if ridge is None else 1e-8)
    assert_allclose(gradient, slope(loss, 1.0, 1, 1e-3), rtol=0.05 if ridge is None else 1e-4)


@pytest.mark.parametrize("loss", ["svm", "gp"])
def test_a_batch_of_one_class_is_harmless(loss):
    assert np.isfinite(one_step(x, np.ones(6), loss=loss)).all()


def test_the_bandwidth_is_trained_alone_or_with_the_params():
    options = {"loss": "alignment", "bandwidth": 2.0}
    fit = qj.train_kernel(ry(), x, y, **options)
    assert abs(fit.bandwidth - np.pi) < 0.1 and fit.params is None
    for train in ("params", "bandwidth", "both"):
        fit = qj.train_kernel(scaled(), x, y, params={"scale": 0.9}, train=train, **options)
        assert abs(fit.bandwidth * fit.params["scale"] - np.pi) < 0.1
        assert (fit.bandwidth == 2) == (train == "params")
        assert (fit.params["scale"] == 0.9) == (train == "bandwidth")


def test_a_kernel_object_brings_its_circuit_and_options():
    kernel = qj.ProjectedKernel(scaled(), {"scale": 1.0}, gamma=0.3)
    fit = qj.train_kernel(None, x, y, kernel=kernel, steps=1, loss="alignment")
    K = np.exp(-0.3 * (1 - np.cos(x[:, None] - x)))
    assert_allclose(fit.history[0], -qj.target_alignment(K, y))


def test_training_stops_where_the_validation_loss_was_lowest():
    """Training moves the scale towards pi, but the validation rows are best apart at 2."""
    options = {"params": {"scale": 1.5}, "loss": "alignment", "validation": (x * np.pi / 2, y)}
    fit = qj.train_kernel(scaled(), x, y, patience=4, **options)
    best, scale = int(fit.best_step), fit.params["scale"]
    assert abs(scale - 2) < 0.05 and best == fit.validation_history.argmin()
    assert len(fit.history) == best + 4 == len(fit.validation_history) - 1
    expected = -qj.target_alignment(ry_kernel(scale * x * np.pi / 2), y)
    assert_allclose(fit.validation_history[best], expected)
    jitted = jax.jit(lambda: qj.train_kernel(scaled(), x, y, steps=best + 2, **options))()
    assert_allclose(jitted.params["scale"], scale)
    unchecked = qj.train_kernel(scaled(), x, y, patience=3, **options | {"validation": None})
    assert len(unchecked.history) == unchecked.history.argmin() + 4 < 100


def test_held_out_rows_have_every_class_and_are_not_trained_on():
    labels = np.arange(20) < 4
    count = {"loss": lambda K, y: 100 * len(y) + y.sum() + 0 * K.sum(), "steps": 1}
    fit = qj.train_kernel(ry(), np.arange(20.0), labels, validation=0.25, **count)
    assert (fit.history[0], fit.validation_history[0]) == (1503, 501)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"validation": 0.01}, "two of the 6 rows"),
        ({"validation": x}, "a pair"),
        ({"validation": (x, y[:2])}, "for validation has 6 rows"),
        ({"train": "all"}, "train must be"),
        ({"train": "both"}, "nothing to train"),
        ({"bandwidth": 0}, "bandwidth must be positive"),
        ({"loss": "svm", "C": -1}, "C must be positive"),
        ({"patience": 0}, "patience must be"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        qj.train_kernel(ry(), x, y, **options)


def test_the_work_of_a_thousand_wires_can_be_counted():
    circuit = qnode(lambda x: qp.RY(x[0], 0), "default.qubit", 1024)
    assert not _is_small(bind(circuit, np.eye(1), None), steps=1, n_rows=2)
