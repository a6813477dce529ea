"""Bad circuits and bad data get an error that names the cause."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pennylane as qp
import pytest

import qpca_jax as qj
from tests.helpers import FAST_DEVICES, qnode, ry, sampled, within_shot_noise

X = np.array([[0.6, 0.8], [1.0, 0.0], [2.0, 0.0]])


def angles(x):
    qp.AngleEmbedding(x, range(2))


def measured(x):
    qp.cond(qp.measure(0), qp.RX)(x[0], 1)


def overlap(x, y):
    angles(x)
    qp.adjoint(angles)(y)


def subsystem(x):
    angles(x)
    return qp.density_matrix(0)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (measured, "mid-circuit"),
        (lambda x: qp.Projector([0], 0), "postselection"),
        (subsystem, "subsystem"),
        (overlap, "two rows"),
        (lambda x: qp.RX(x[2], 0), "feature count"),
        (lambda x: qp.RX(x[np.array([0, 2])].sum(), 0), "feature count"),
        (lambda x: qp.RX(x, 0), "2 values at once"),
        (lambda x: qp.AngleEmbedding(x, [0]), "length"),
        (lambda x: qp.RX(x[0], 7), "does not have"),
        (lambda x: qp.BitFlip(0.1, 0), "default.mixed"),
        (lambda x: qp.RX(jnp.arccos(x[0]), 0), "angle is NaN.*row 2"),
        (lambda x: qp.AmplitudeEmbedding(x, 0), "unit vectors.*row 2"),
        (lambda x: qp.AmplitudeEmbedding(x * x[1], 0, normalize=True), "row 1.*all zero"),
        (lambda x: qp.BasisEmbedding(x, range(2)), "0 and 1 for row 0"),
        (lambda x: qp.QubitUnitary(jnp.eye(2) * x[0], 0), "not unitary for row 0"),
    ],
)
def test_bad_circuit(function, message):
    with pytest.raises(ValueError, match=message):
        qj.states(qnode(function, wires=2), X)


def test_transforms_without_one_state():
    circuit = qnode(angles, wires=2)
    with pytest.raises(ValueError, match="remaps"):
        qj.states(qp.map_wires(circuit, {0: 1, 1: 0}), X)
    twice = qp.transform(lambda tape: ([tape, tape], sum))
    with pytest.raises(ValueError, match="into 2 circuits"):
        qj.states(twice(circuit), X)


def test_shots_are_never_run_exactly():
    with pytest.raises(ValueError, match="shots"):
        qj.states(qp.set_shots(ry(), 100), [1.0])


def test_only_qnodes():
    with pytest.raises(ValueError, match="must be a QNode"):
        qj.states(angles, X)


def test_mixed_states_are_not_vectors():
    with pytest.raises(ValueError, match="density matrices"):
        qj.states(ry("default.mixed"), [1.0])


def test_autograd_points_to_optax():
    def by_params(p):
        return qj.kernel_matrix(qnode(lambda x, p: qp.RX(x * p, 0)), [1.0], params=p)[0, 0]

    def by_closure(p):
        return qj.kernel_matrix(qnode(lambda x: qp.RX(p, 0)), [1.0])[0, 0]

    for loss in (by_params, by_closure):
        with pytest.raises(ValueError, match="optax"):
            qp.grad(loss)(qp.numpy.array(0.5))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([[0, 1], [np.nan, 1]], "X has NaN or infinity in row 1"),
        ([[0, 1], [1, 1], [1, -np.inf]], "row 2"),
        (np.ma.masked_equal([[0, 1], [9, 1]], 9), "row 1"),
        (pd.DataFrame({"a": [1, None], "b": [1, 2]}), "row 1"),
        (np.empty((0, 2)), "X is empty"),
        ([[0, 1], [1]], "equal length"),
        ([["a", "b"]], "numbers"),
        (1.0, "one entry per sample"),
    ],
)
def test_bad_data(rows, message):
    with pytest.raises(ValueError, match=message):
        qj.states(qnode(angles, wires=2), rows)


@pytest.mark.parametrize("device", FAST_DEVICES)
def test_traced_bad_values_raise_at_run_time(device):
    with pytest.raises(RuntimeError, match="X has NaN"):
        jax.jit(lambda X: qj.kernel_matrix(ry(device), X))(jnp.array([0, jnp.nan]))
    embedding = qnode(lambda x: qp.AmplitudeEmbedding(x, 0), device, 1)
    with pytest.raises(RuntimeError, match="unit vectors"):
        jax.jit(lambda X: qj.states(embedding, X))(X)


def test_what_cannot_fit_is_refused_with_its_size():
    wide = qnode(lambda x: qp.RX(x, 0), wires=40)
    with pytest.raises(MemoryError, match=r"17,592\.2 GB"):
        qj.states(wide, [1.0])
    with pytest.raises(MemoryError, match=r"8,000\.0 GB"):
        qj.kernel_matrix(ry(), np.zeros(10**6))


def test_the_device_route_does_not_clamp_an_index():
    with pytest.raises(ValueError, match="feature count"):
        qj.kernel_matrix(qnode(lambda x: qp.RY(x[5], 0), "default.mixed"), X)


def test_amplitudes_with_shots_are_checked_under_tracing():
    def gradient(row, **options):
        circuit = sampled(lambda x: qp.AmplitudeEmbedding(x, [0, 1], **options), shots=10**5)
        loss = jax.grad(lambda row: qj.kernel_matrix(circuit, [[0.5] * 4], row[None], key=0)[0, 0])
        return jax.jit(loss)(jnp.array(row))

    within_shot_noise(gradient([1.0, 1, 1, 3], normalize=True), np.array([1, 1, 1, -1]) / 8, 10**5)
    with pytest.raises(RuntimeError, match=r"Row 1 .* not a unit vector"):
        gradient([1.0, 1, 1, 3])
    with pytest.raises(RuntimeError, match="amplitude is zero"):
        gradient([1.0, 2, 0, 0], normalize=True)
