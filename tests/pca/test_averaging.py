import jax
import numpy as np
import pennylane as qp
import pytest
from numpy.testing import assert_allclose

import qpca_jax as qj
from tests.helpers import qnode, random_states, reupload, sampled, within_shot_noise

OBSERVABLES = [qp.X(0) @ qp.Z(1) + 0.5 * qp.Y(0), qp.Hermitian(np.diag([1.0, 3.0]), 1)]
IMAGES = qj.Ensemble.from_data(qj.datasets.bars_and_stripes(2), weights=[1, 2, 3, 4, 5])


def moments_of(angle):
    qp.CRX(angle, [1, 0])
    moments = (measure(o) for o in OBSERVABLES for measure in (qp.expval, qp.var))
    return qp.probs([0, 1]), *moments


def on_matrix(rho, function):
    def circuit(*args):
        qp.QubitDensityMatrix(np.asarray(rho), range(2))
        return function(*args)

    return qnode(circuit, "default.mixed", 2)


@pytest.mark.parametrize("source", ["data", "states", "matrices", "circuit", "measured"])
def test_exact_average_is_the_circuit_on_rho(source, rng):
    X, params = rng.normal(size=(3, 2)), rng.normal(size=(1, 2, 2))
    from_circuit = qj.Ensemble.from_circuit(qnode(reupload), X, params=params, weights=[1, 2, 3])
    ensemble = {
        "data": IMAGES,
        "states": qj.Ensemble(random_states(rng, 3, 3)),
        "matrices": qj.Ensemble.from_density_matrices([from_circuit.density_matrix()]),
        "circuit": from_circuit,
        "measured": qj.Ensemble.from_circuit(
            sampled(reupload), X, params=params, weights=[1, 2, 3]
        ),
    }[source]
    rho = (from_circuit if source == "measured" else ensemble).density_matrix()
    found = qj.ensemble_average(qnode(moments_of, "default.qubit"), ensemble)(0.7)
    assert_allclose(np.hstack(found), np.hstack(on_matrix(rho, moments_of)(0.7)), atol=1e-12)


def test_uses_the_circuit_as_it_was():
    scale = [1.0]
    ensemble = qj.Ensemble.from_circuit(qnode(lambda x: qp.RY(scale[0] * x, 0)), [0.4])
    scale[0] = 2.0
    circuit = qj.ensemble_average(qnode(lambda: qp.expval(qp.Z(0))), ensemble)
    assert_allclose(circuit(), np.cos(0.4))
    assert "RY" in qp.draw(circuit)()


def test_gradient():
    def first(circuit):
        return jax.jit(jax.grad(lambda angle: circuit(angle)[2]))(0.7)

    averaged = qj.ensemble_average(qnode(moments_of, "default.qubit"), IMAGES)
    assert_allclose(first(averaged), first(on_matrix(IMAGES.density_matrix(), moments_of)))


@pytest.mark.parametrize("device", ["lightning.qubit", "default.mixed"])
def test_shots_are_shared_out(device):
    def function():
        return qp.counts(wires=[0, 1]), qp.sample(wires=[0, 1]), qp.probs([0, 1]), qp.var(qp.Z(0))

    circuit = sampled(function, device, 2, 20_000)
    with qp.Tracker(circuit.device) as tracker:
        counts, samples, probabilities, variance = qj.ensemble_average(circuit, IMAGES, key=0)()
    expected = np.diag(IMAGES.density_matrix())
    assert tracker.totals["simulations"] == 5 and sum(counts.values()) == len(samples) == 20_000
    within_shot_noise(
        [probabilities, np.array(list(counts.values())) / 20_000], [expected] * 2, 20_000
    )
    within_shot_noise(np.bincount(samples[:1000] @ [2, 1]) / 1000, expected, 1000)
    within_shot_noise(variance, 1 - (expected @ [1, 1, -1, -1]) ** 2, 20_000)


@pytest.mark.parametrize("shots", [None, 20_000])
def test_copies_are_drawn_independently(shots):
    def swap_test():
        qp.H("test")
        qp.CSWAP(["test", "a", "c"])
        qp.CSWAP(["test", "b", "d"])
        return qp.expval(qp.X("test"))

    circuit = sampled(swap_test, "default.qubit", shots=shots)
    purity = qj.ensemble_average(circuit, IMAGES, wires=[["a", "b"], ["c", "d"]], key=0)()
    within_shot_noise(purity / 2, (IMAGES.density_matrix() ** 2).sum() / 2, shots or 1e24)


@pytest.mark.parametrize("measure", [qp.state, lambda: qp.purity(0), lambda: qp.vn_entropy(0)])
def test_refuses_what_is_not_linear(measure):
    with pytest.raises(ValueError, match="not linear in rho"):
        qj.ensemble_average(qnode(measure, "default.qubit", 2), IMAGES)()


def test_refuses_wrong_wires_and_frozen_draws():
    with pytest.raises(ValueError, match="2 distinct wires"):
        qj.ensemble_average(qnode(moments_of), IMAGES, wires=[0, 1, 2])(0.1)
    with pytest.raises(ValueError, match="cannot run under jit"):
        jax.jit(qj.ensemble_average(sampled(lambda: qp.probs(0)), IMAGES))()


def test_gradient_in_a_density_matrix_of_low_rank():
    def average(angle):
        states = jax.numpy.array([[jax.numpy.cos(angle), 1j * jax.numpy.sin(angle), 0], [0, 0, 1]])
        ensemble = qj.Ensemble.from_density_matrices(
            [jax.numpy.pad(states.T @ states.conj() / 2, (0, 1))]
        )
        return qj.ensemble_average(qnode(lambda: qp.expval(qp.Y(1)), "default.qubit"), ensemble)()

    assert_allclose(jax.value_and_grad(average)(0.3), (np.sin(0.6) / 2, np.cos(0.6)))


@pytest.mark.parametrize("shots", [None, 10])
def test_a_device_without_wires_orders_them_as_pennylane_does(shots):
    circuit = qp.QNode(lambda: qp.probs(), qp.device("default.qubit"), shots=shots)
    averaged = qj.ensemble_average(circuit, qj.Ensemble([[0, 1, 0, 0]]), wires=[1, 0])
    assert_allclose(averaged(), [0, 0, 1, 0])
