import numpy as np
import pennylane as qp
import scipy.linalg
from numpy.testing import assert_allclose

import qpca_jax as qj
from tests.helpers import qnode, random_states

ENSEMBLE = qj.Ensemble(random_states(np.random.default_rng(0), 3, 4))
SPECTRUM = np.linalg.eigvalsh(ENSEMBLE.density_matrix())


def test_equals_the_circuit_of_partial_swaps(rng):
    ensemble = qj.Ensemble(random_states(rng, 2, 2))
    estimate = qj.phase_estimation(ensemble, bits=2, copies=2)
    partial_swap = scipy.linalg.expm(-1j * qp.SWAP.compute_matrix() * 1.5 * np.pi / 2)

    def circuit():
        qp.H("high"), qp.H("low")
        for copy, control in enumerate(["low"] * 2 + ["high"] * 4, start=1):
            qp.ctrl(qp.QubitUnitary(partial_swap, [0, copy]), control)
        qp.QFT(["high", "low"])
        return qp.probs(["high", "low"])

    assert estimate.copies == 7
    expected = qj.ensemble_average(qnode(circuit), ensemble, wires=range(7))()
    assert_allclose(estimate.probabilities, expected, atol=1e-13)


def test_error_falls_as_one_over_the_copies():
    offsets = np.subtract.outer(np.arange(8) / 8, SPECTRUM * 7 / 8)
    ideal = abs(np.exp(2j * np.pi * offsets[..., None] * np.arange(8)).mean(-1)) ** 2 @ SPECTRUM
    errors = [
        abs(qj.phase_estimation(ENSEMBLE, bits=3, copies=n).probabilities - ideal).sum()
        for n in (10**3, 10**4, 10**5)
    ]
    assert_allclose(np.diff(np.log10(errors)), -1, atol=0.03)


def test_each_bit_halves_the_distance_to_the_spectrum():
    from scipy.stats import wasserstein_distance

    for bits in range(3, 9):
        estimate = qj.phase_estimation(ENSEMBLE, bits=bits)
        distance = wasserstein_distance(
            estimate.values, SPECTRUM, estimate.probabilities, SPECTRUM.clip(0)
        )
        assert distance < bits / 2**bits / 2
