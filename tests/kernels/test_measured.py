"""Kernels from circuits with shots, on simulators and on offline copies of hardware."""

import jax
import numpy as np
import optax
import pennylane as qp
import pytest
from numpy.testing import assert_allclose

import qpca_jax as qj
from tests.helpers import (
    gram,
    plain_states,
    qnode,
    reupload,
    ry,
    ry_kernel,
    sampled,
    within_shot_noise,
)

SHOTS = 20_000
X = np.random.default_rng(0).normal(size=(4, 2))
PARAMS = np.random.default_rng(1).normal(size=(2, 2, 2))
EXACT = gram(plain_states(reupload, X, PARAMS))


def fake_backend(wires, **options):
    from qiskit_ibm_runtime.fake_provider import FakeManilaV2

    backend = FakeManilaV2()
    seeds = {"seed_transpiler": 0, "options": {"simulator": {"seed_simulator": 1}}}
    return qp.device("qiskit.remote", wires=wires, backend=backend, **seeds, **options)


def test_a_key_seeds_a_fake_backend():
    circuit = qp.QNode(reupload, fake_backend(2), shots=500)
    first, again, other = (qj.kernel_matrix(circuit, X, params=PARAMS, key=k) for k in (3, 3, 4))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def executions(device, function):
    with qp.Tracker(device) as tracker:
        result = function()
    return result, tracker.totals.get("executions", 0)


@pytest.mark.parametrize(
    "name", ["lightning.qubit", "default.qubit", "default.mixed", "braket.local.qubit"]
)
def test_gram_matrix_takes_one_circuit_per_distinct_pair(name):
    options = {} if "braket" in name else {"seed": 0}
    circuit = qp.QNode(reupload, qp.device(name, wires=2, **options), shots=SHOTS)
    rows = [0, 1, 2, 3, 1]
    K, sent = executions(circuit.device, lambda: qj.kernel_matrix(circuit, X[rows], params=PARAMS))
    assert sent == 6
    assert (K == K.T).all() and (K.diagonal() == 1).all() and K[1, 4] == 1
    within_shot_noise(K, EXACT[np.ix_(rows, rows)], SHOTS)
    assert abs(K[:4, :4] - EXACT).max() > 1e-6


def test_test_block_and_awkward_circuits():
    def function(x):
        qp.AmplitudeEmbedding(x, "b", normalize=True)
        qp.Barrier()
        (qp.RX if x[0] > 0 else qp.RY)(np.sin(x[1]), "a")
        qp.ctrl(qp.T, "a")("b")

    circuit = sampled(function, wires=["a", "idle", "b"], shots=SHOTS)
    K, sent = executions(circuit.device, lambda: qj.kernel_matrix(circuit, X[:1], X[1:]))
    assert sent == 3
    within_shot_noise(K, gram(plain_states(function, X, wires=["a", "b"]))[:1, 1:], SHOTS)


def test_noise_channels_get_a_swap_test():
    def function(x):
        qp.RY(x[0], 0)
        qp.AmplitudeDamping(0.3, 0)
        qp.CRX(x[1], [0, 1])

    circuit = sampled(function, "default.mixed", 2, SHOTS)
    expected = qj.kernel_matrix(qnode(function, "default.mixed", 2), X)
    within_shot_noise(qj.kernel_matrix(circuit, X) / 2, expected / 2, SHOTS)
    assert len(circuit.device.wires) == 2
    with pytest.raises(ValueError, match="noise channels of its own"):
        qj.kernel_matrix(circuit, X, mitigate=True)


def test_projected_kernel_takes_three_circuits_a_row():
    circuit = sampled(reupload, wires=2, shots=SHOTS)
    K, sent = executions(
        circuit.device, lambda: qj.projected_kernel_matrix(circuit, X, params=PARAMS)
    )
    assert sent == 12
    expected = qj.projected_kernel_matrix(qnode(reupload), X, params=PARAMS)
    within_shot_noise(K / 3, expected / 3, SHOTS)


@pytest.mark.parametrize("kernel", [qj.kernel_matrix, qj.projected_kernel_matrix])
def test_parameter_shift_under_jit(kernel):
    weights = np.random.default_rng(0).normal(size=(3, 3))
    rows = X[[0, 1, 0]]

    def gradient(circuit):
        def loss(params, rows, key):
            return (kernel(circuit, rows, params=params, key=key) * weights).sum()

        return jax.jit(jax.grad(loss, (0, 1)))(PARAMS, rows, jax.random.key(0))

    found, expected = gradient(sampled(reupload, wires=2, shots=10**5)), gradient(qnode(reupload))
    for ours, exact in zip(found, expected, strict=True):
        within_shot_noise(ours / abs(weights).sum(), exact / abs(weights).sum(), 10**5)


def test_only_varied_angles_that_matter_are_shifted():
    def function(x, p):
        qp.RY(p[0], 0)
        qp.RZ(x, 0)
        qp.RX(p[1], 0)

    circuit = sampled(function, wires=1)
    gradient = jax.grad(lambda p: qj.kernel_matrix(circuit, [0.0, 1.0], params=p).sum())
    assert executions(circuit.device, lambda: gradient(np.ones(2)))[1] == 1 + 4


def test_untraceable_circuit_has_a_gradient():
    circuit = sampled(lambda x, p: qp.RY(p * np.sin(x), 0), wires=1, shots=SHOTS)
    gradient = jax.grad(lambda p: qj.kernel_matrix(circuit, [0.0, np.pi / 2], params=p)[0, 1])(1.0)
    within_shot_noise(gradient, -np.sin(1.0) / 2, SHOTS)


def test_train_kernel_runs_unchanged():
    circuit, jobs = sampled(lambda x, p: qp.RY(p * x, 0), wires=1), qj.Jobs()
    options = dict(params=1.5, optimizer=optax.adam(0.2), steps=60, loss="alignment", jobs=jobs)
    fit = qj.train_kernel(circuit, [0.0, 1.0], [0, 1], **options)
    assert abs(fit.params - np.pi) < 0.2
    assert jobs.spent.circuits == 60 * 5


@pytest.mark.parametrize("name", ["lightning.qubit", "default.qubit", "default.mixed", "qpca.jax"])
def test_noise_is_fresh_and_reproducible(name):
    x = np.arange(5.0)
    for seed in (1, jax.random.key(1))[: 2 if name.startswith("default") else 1]:
        circuit, twin = (sampled(ry().func, name, 1, seed=seed) for _ in range(2))
        first, second = qj.kernel_matrix(circuit, x), qj.kernel_matrix(circuit, x)
        assert (first != second).any() and (first == qj.kernel_matrix(twin, x)).all()
    keys = jax.random.split(jax.random.key(0), 3)
    _, stack = jax.lax.scan(
        lambda _, key: (None, qj.kernel_matrix(circuit, x, key=key)), None, keys
    )
    assert (stack[0] != stack[1]).any()
    assert (stack[2] == qj.kernel_matrix(circuit, x, key=keys[2])).all()
    within_shot_noise(stack[0], ry_kernel(x), 1000)


@pytest.mark.parametrize("name", ["default.qubit", "qpca.jax"])
def test_a_device_takes_a_key_under_vmap(name):
    x = np.arange(4.0)
    kernels = jax.vmap(lambda key: qj.kernel_matrix(sampled(ry().func, name, 1, seed=key), x))
    stack = kernels(jax.vmap(jax.random.key)(np.array([0, 1, 0])))
    assert (stack[0] != stack[1]).any() and (stack[0] == stack[2]).all()
    within_shot_noise(stack[1], ry_kernel(x), 1000)


def test_jit_needs_a_key_even_for_constant_rows():
    with pytest.raises(ValueError, match="needs key="):
        jax.jit(lambda: qj.kernel_matrix(sampled(ry().func), [0.0, 1.0]))()


def test_mitigation_halves_the_error_on_a_noisy_backend(rng):
    rows, params = rng.random((7, 3)), rng.normal(size=(3, 2, 3))
    circuit = qp.QNode(reupload, fake_backend(3), shots=4000)
    exact = gram(plain_states(reupload, rows, params))
    for sides, expected in (((rows[:4],), exact[:4, :4]), ((rows[4:], rows[:3]), exact[4:, :3])):
        raw, mitigated = (
            np.linalg.norm(qj.kernel_matrix(circuit, *sides, params=params, mitigate=m) - expected)
            for m in (False, True)
        )
        assert mitigated < raw / 2


@pytest.mark.parametrize("wires", [[1, 0], ["a", "b"]])
def test_qiskit_gets_one_job_with_any_wire_labels(wires):
    def function(x):
        qp.AmplitudeEmbedding(x, wires[0])
        qp.Barrier()
        qp.Z(wires[1])

    circuit = qp.QNode(function, fake_backend(wires), shots=1000)
    with qp.Tracker(circuit.device) as tracker:
        reduced = qj.reduced_states(circuit, [[0.0, 1.0]])
    assert tracker.totals == {"batches": 1, "executions": 3, "shots": 3000}
    assert_allclose(np.sign(reduced[0, :, 0, 0] - reduced[0, :, 1, 1]), [-1, 1])
    assert qj.kernel_matrix(circuit, np.eye(2))[0, 1] < 0.2
