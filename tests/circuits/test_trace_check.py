"""Where a trace could differ from the user's Python, the answer is PennyLane's, or an error."""

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qp
import pytest
from numpy.testing import assert_allclose

import qpca_jax as qj
from tests.helpers import gram, plain_states, qnode, sampled, slope, within_shot_noise

pytestmark = pytest.mark.filterwarnings("ignore::qpca_jax.SlowCircuitWarning")
DEVICES = ["lightning.qubit", "default.mixed", "reference.qubit"]


def scaled_by_a_helper(x):
    def scale(v):
        v *= np.pi

    scale(x)
    qp.RY(x[0], 0)


def changed_through_a_view(x):
    last = x[1:]
    last += 1.0
    qp.RY(x[0] * x[1], 0)


def wrapped_only_when_large(x):
    alias = x
    alias %= 2.0
    qp.RY(x[0] + x[1], 0)


def reused_weights(x):
    weights = np.ones(2)
    for _ in range(2):
        qp.RY((weights * x).sum(), 0)
        weights[1] *= 3


def typed(x):
    qp.RY(x[0] * (2 if isinstance(x, np.ndarray) else 1), 0)


IN_PLACE = [scaled_by_a_helper, changed_through_a_view, wrapped_only_when_large, reused_weights]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("function", [*IN_PLACE, typed])
@pytest.mark.parametrize("X", [[[0, 0], [1, 0.5], [2.5, 0.1]], [[3.0, 0], [0, 1]]])
def test_an_eager_call_takes_the_slow_right_route(function, device, X):
    expected = gram(plain_states(function, np.array(X)))
    assert_allclose(qj.kernel_matrix(qnode(function, device, 1), X), expected, atol=1e-12)


@pytest.mark.parametrize("make", [qnode, sampled])
@pytest.mark.parametrize("function", [scaled_by_a_helper, reused_weights, typed])
def test_traced_rows_are_refused(function, make):
    with pytest.raises(ValueError, match="changes in place"):
        jax.jit(lambda X: qj.kernel_matrix(make(function), X, key=0))(np.eye(2))


@pytest.mark.parametrize("transform", [jax.jit, jax.grad])
def test_a_closure_over_a_tracer_does_not_hide_the_change(transform):
    def entry(w):
        circuit = qnode(lambda x: (scaled_by_a_helper(x), qp.RX(w * x[0], 0)))
        return qj.kernel_matrix(circuit, [[0.0], [1.0]])[0, 1]

    with pytest.raises(ValueError, match="changes in place"):
        transform(entry)(0.5)


def test_a_tracer_may_be_both_a_parameter_and_a_closure():
    def entry(w):
        circuit = qnode(lambda x, p: qp.RY(x[0] * (p[0] + w[1]), 0))
        return qj.kernel_matrix(circuit, [[0.0], [1.0]], params=w)[0, 1]

    assert_allclose(jax.grad(entry)(jnp.array([0.3, 0.4])), [-np.sin(0.7) / 2] * 2)


@pytest.mark.parametrize(
    ("feature", "X"),
    [
        (lambda x: x - 1, [1, 0.6]),
        (lambda x: jnp.maximum(x, 0), [0, 0.4, -1]),
        (lambda x: jnp.log(x - 1), [2, 3]),
    ],
)
def test_a_change_that_one_row_hides(feature, X):
    def function(x):
        weights = np.ones(1)
        for _ in range(2):
            qp.RY((weights * feature(x))[0], 0)
            weights *= 2

    assert_allclose(qj.kernel_matrix(qnode(function), X), gram(plain_states(function, X)))
    with pytest.raises(ValueError, match="changes in place"):
        jax.jit(lambda X: qj.kernel_matrix(qnode(function), X))(np.array(X, float))


def drawn(x, p):
    qp.IQPEmbedding(x * p["w"] * jax.random.normal(p["key"], (2,)), range(2))


def single_only(x, p):
    qp.IQPEmbedding(jax.lax.cond(x[0] > 0, lambda: jnp.asarray(x), lambda: p["w"]), range(2))


@pytest.mark.parametrize("function", [drawn, single_only])
def test_a_circuit_that_double_precision_would_change_keeps_the_users_flag(function, rng):
    with jax.enable_x64(False):
        X, params = rng.normal(size=(3, 2)), {"w": jnp.ones(2), "key": jax.random.key(0)}
        expected = gram(plain_states(function, X, params))

        def kernel(params, make=qnode):
            return qj.kernel_matrix(make(function), X, params=params)

        assert_allclose(kernel(params), expected, atol=1e-5)
        assert_allclose(jax.jit(kernel)(params), expected, atol=1e-5)
        within_shot_noise(kernel(params, sampled), expected, 1000)


def test_an_index_past_the_end_of_a_jax_array_is_refused():
    with pytest.raises(ValueError, match="past the end"):
        qj.kernel_matrix(qnode(lambda x: qp.RY(jnp.sin(x)[2], 0)), np.eye(2))


def test_random_gates_are_refused(rng):
    with pytest.raises(ValueError, match="each time it is called"):
        qj.kernel_matrix(qnode(lambda x: qp.RY(x + rng.normal(), 0)), [0.0, 1.0])


def timestamps(x, *scale):
    qp.IQPEmbedding((x - 1700000037.0) / 100 * (scale or [1])[0], range(2))
    qp.RX(jnp.cosh((x[0] - 1700000037.0) / 300), 0)


@pytest.mark.parametrize("device", DEVICES)
def test_eager_results_do_not_depend_on_the_x64_flag(device, rng):
    X = 1.7e9 + rng.uniform(0, 300, (70 if device == "reference.qubit" else 5, 2))
    expected = gram(plain_states(timestamps, X))
    with jax.enable_x64(False):
        assert_allclose(qj.kernel_matrix(qnode(timestamps, device, 2), X), expected, atol=2e-7)
        K = qj.kernel_matrix(sampled(timestamps), X[:3])
    within_shot_noise(K, expected[:3, :3], 1000)


def test_training_keeps_the_digits_of_its_data_and_a_gradient_asks_for_them(rng):
    X, y = 1.7e9 + rng.uniform(0, 300, (6, 2)), [0, 1] * 3
    expected = qj.target_alignment(gram(plain_states(timestamps, X, 0.5)), y, centered=True)
    with jax.enable_x64(False):
        fit = qj.train_kernel(qnode(timestamps), X, y, params=0.5, steps=1)
        with pytest.raises(ValueError, match="jax_enable_x64"):
            jax.grad(lambda p: qj.kernel_matrix(qnode(timestamps), X, params=p).sum())(0.5)
        with pytest.raises(ValueError, match="jax_enable_x64"):
            jax.jit(lambda X: qj.kernel_matrix(qnode(timestamps), X))(X)
    assert fit.params.dtype == fit.history.dtype == np.float32
    assert_allclose(-fit.history[0], expected, atol=1e-6)


@pytest.mark.parametrize("make", [qnode, sampled])
@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
@pytest.mark.parametrize("width", [1, 3])
def test_a_qiskit_map_takes_its_own_number_of_columns(make, transform, width):
    from qiskit.circuit.library import zz_feature_map

    circuit = make(lambda x: qp.from_qiskit(zz_feature_map(2))(x))
    with pytest.raises(ValueError, match=rf"shape \({width},\)"):
        transform(lambda X: qj.kernel_matrix(circuit, X, key=0))(np.ones((2, width)))


@pytest.mark.parametrize("make", [qnode, sampled, lambda f: qnode(f, "default.mixed")])
def test_a_circuit_must_read_its_row(make):
    with pytest.raises(ValueError, match="No gate of the circuit depends on the row"):
        qj.kernel_matrix(make(lambda x, w: qp.RY(w, 0)), [[0.0], [1.0]], params=0.3)


@pytest.mark.filterwarnings("ignore")
def test_a_qiskit_map_that_the_converter_drops():
    from qiskit.circuit.library import ZZFeatureMap

    X = [[0, 0], [1, 0.5]]
    with pytest.raises(ValueError, match="depends on the row"):
        qj.kernel_matrix(qnode(lambda x: qp.from_qiskit(ZZFeatureMap(2))(x), wires=2), X)
    circuit = qnode(lambda x: qp.from_qiskit(ZZFeatureMap(2).decompose())(x))
    assert_allclose(qj.kernel_matrix(circuit, X)[0, 1], 0.24355, atol=1e-5)


@pytest.mark.parametrize("make", [qnode, sampled, lambda f: qnode(f, "default.mixed")])
@pytest.mark.parametrize(
    "gate",
    [
        lambda: qp.sum(qp.X(0), qp.Z(0)),
        lambda: qp.s_prod(2.0, qp.X(0)),
        lambda: qp.exp(qp.X(0), 0.5 + 1j),
        lambda: qp.QubitUnitary(np.array([[1, 1], [0, 1.0]]), 0),
        lambda: qp.DiagonalQubitUnitary(np.array([1, 0.5]), 0),
        lambda: qp.ctrl(qp.QubitUnitary(2 * np.eye(2), 1), 0),
    ],
)
def test_a_gate_must_be_unitary(gate, make):
    with pytest.raises(ValueError, match="not unitary"):
        qj.kernel_matrix(make(lambda x: (qp.RY(x, 0), gate())), [0.5, 1.0])


@pytest.mark.parametrize("wrap", [qp.adjoint, lambda f: qp.ctrl(f, 3)])
def test_a_traced_basis_rotation_keeps_its_determinant(wrap, rng):
    U = np.linalg.qr(rng.normal(size=(3, 3)))[0]

    def function(x, U):
        qp.AngleEmbedding(x, range(4), "Y")
        wrap(qp.BasisRotation)(range(3), U)
        qp.AngleEmbedding(x, range(4), "X")

    X = rng.normal(size=(3, 4))
    kernel = jax.jit(lambda U: qj.kernel_matrix(qnode(function), X, params=U))
    for matrix in (U, -U):
        assert_allclose(kernel(matrix), gram(plain_states(function, X, matrix)), atol=1e-10)


def test_a_template_that_decomposes_wrongly_under_a_trace():
    class Forgetful(qp.operation.Operation):
        @staticmethod
        def compute_decomposition(angle, wires):
            extra = [] if qp.math.is_abstract(angle) else [qp.RX(angle, wires)]
            return [qp.RY(angle, wires), *extra]

    def function(x):
        Forgetful(x, 0)

    x = [0.3, 1.0, 2.0]
    assert_allclose(qj.kernel_matrix(qnode(function), x), gram(plain_states(function, x)))


@pytest.mark.parametrize("convert", [lambda x: x, float], ids=["traced", "slow"])
@pytest.mark.parametrize(
    "gate",
    [
        lambda w: qp.ctrl(qp.RZ, [1, 2])(w, 0),
        lambda w: qp.ctrl(qp.RX, [1, 2], control_values=[0, 1])(w, 0),
        lambda w: qp.ctrl(qp.Rot, [1, 2])(0.0, w, 0.0, 0),
    ],
)
def test_a_gradient_survives_an_angle_of_zero(gate, convert):
    def function(x, w):
        qp.AngleEmbedding([convert(v) for v in x], range(3), "Y")
        gate(w)
        qp.AngleEmbedding([convert(v) for v in x], range(3), "X")

    X = np.array([[0.5, 1.5, 2.5], [2.0, 2.0, 1.5]])
    expected = slope(lambda w: gram(plain_states(function, X, w))[0, 1], 0.0, 1.0)
    assert abs(expected) > 0.02
    for circuit, error in ((qnode(function), 1e-8), (sampled(function, shots=200_000), 0.005)):
        found = jax.grad(lambda w, c=circuit: qj.kernel_matrix(c, X, params=w)[0, 1])(0.0)
        assert_allclose(found, expected, atol=error)


def read_out(measure, rule, on_device=False, shots=20_000):
    def function(x):
        qp.RY(x, 0)
        return measure()

    model = qp.NoiseModel({}, meas_map={rule: qp.noise.partial_wires(qp.BitFlip, 0.2)})
    device = qp.device("default.mixed", wires=1, seed=0)
    if on_device:
        return qp.QNode(function, qp.add_noise(device, model), shots=shots)
    return qp.add_noise(qp.QNode(function, device, shots=shots), model)


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize(
    ("measure", "rule"),
    [
        (lambda: qp.probs(0), qp.noise.meas_eq(qp.probs)),
        (qp.probs, qp.noise.meas_eq(qp.probs)),
        (lambda: qp.expval(qp.Z(0)), qp.noise.meas_eq(qp.expval)),
        (lambda: qp.sample(wires=0), qp.noise.wires_in([0])),
    ],
)
def test_readout_noise_is_applied_once_or_refused(measure, rule, on_device):
    K = qj.kernel_matrix(read_out(measure, rule, on_device), [0.0], [0, np.pi / 2, np.pi])
    within_shot_noise(K[0], [0.8, 0.5, 0.2], 20_000)
    with pytest.raises(ValueError, match="without shots nothing"):
        qj.kernel_matrix(read_out(measure, rule, on_device, None), [0.0, 1.0])


def test_other_readout_noise():
    with pytest.raises(ValueError, match="Return a measurement"):
        qj.kernel_matrix(read_out(lambda: None, qp.noise.meas_eq(qp.probs)), [0.0, 1.0])
    device = qp.device("default.mixed", wires=1, readout_prob=0.2, seed=0)
    circuit = qp.QNode(lambda x: qp.RY(x, 0) and None, device)
    for shots in (None, 100):
        with pytest.raises(ValueError, match="readout_prob"):
            qj.kernel_matrix(qp.set_shots(circuit, shots), [0.0, 1.0])


def test_a_shot_vector_is_refused():
    circuit = sampled(lambda x: qp.RY(x[0], 0), shots=(10, 100))
    for call in (qj.kernel_matrix, qj.projected_kernel_matrix, qj.Ensemble.from_circuit):
        with pytest.raises(ValueError, match="shot vector"):
            call(circuit, [[0.0], [1.0]])


@pytest.mark.parametrize("shots", [None, 10])
@pytest.mark.parametrize(
    ("name", "gate"),
    [
        ("default.gaussian", lambda x: qp.Displacement(x, 0.0, 0)),
        ("default.qutrit", lambda x: qp.TRX(x, 0)),
        ("default.qutrit.mixed", lambda x: qp.TRX(x, 0)),
        ("null.qubit", lambda x: qp.RX(x, 0)),
    ],
)
def test_a_device_without_qubit_states_is_named(name, gate, shots):
    with pytest.raises(ValueError, match=f"device {name}"):
        qj.kernel_matrix(qp.QNode(gate, qp.device(name, wires=1), shots=shots), [0.0, 1.0])


@pytest.mark.filterwarnings("error::qpca_jax.SlowCircuitWarning")
def test_a_qiskit_ansatz_is_traced_with_params_that_are_jax_arrays(rng):
    from qiskit.circuit.library import real_amplitudes

    ansatz, X, params = (
        qp.from_qiskit(real_amplitudes(2, reps=1)),
        rng.random((3, 2)),
        rng.random(4),
    )

    def function(x, params):
        ansatz(params)
        qp.IQPEmbedding(x, range(2))

    found = qj.states(qnode(function, wires=2), X, params=jax.numpy.array(params))
    assert_allclose(found, plain_states(function, X, params, wires=2), atol=1e-14)
