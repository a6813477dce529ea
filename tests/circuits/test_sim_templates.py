import warnings

import numpy as np
import pennylane as qp
import pytest
from numpy.testing import assert_allclose

import qpca_jax as qj
from tests.helpers import FAST_DEVICES, plain_states, qnode

# For n wires, the angles and the two-qubit gates of one layer.
COUNTS = {
    (1,): lambda n: (2 * n, 0),
    (2,): lambda n: (2 * n, n - 1),
    (3, 4, 16, 17): lambda n: (3 * n - 1, n - 1),
    (5, 6): lambda n: (n * n + 3 * n, n * n - n),
    (7, 8): lambda n: (5 * n - 1, n - 1),
    (9,): lambda n: (n, n - 1),
    (10,): lambda n: (n, n),
    (11, 12): lambda n: (4 * n - 4, n - 1),
    (13, 14): lambda n: (4 * n, 2 * n),
    (15,): lambda n: (2 * n, 2 * n),
    (18, 19): lambda n: (3 * n, n),
}


def two_qubit_gates(template, **options):
    tape = qp.tape.make_qscript(template)(np.zeros(template.n_params), **options)
    return [(op.name, *op.wires) for op in tape.operations if len(op.wires) == 2]


@pytest.mark.parametrize("number", range(1, 20))
def test_counts_and_both_fast_routes(number, rng):
    (count,) = (count for numbers, count in COUNTS.items() if number in numbers)
    for n in (2, 3, 5):
        template, (n_angles, n_pairs) = qj.sim_circuit(number, n, 2), count(n)
        assert template.n_params == 2 * n_angles + n * (number == 10)
        assert len(two_qubit_gates(template)) == 2 * n_pairs
    template = qj.sim_circuit(number, 3)
    X = rng.uniform(0, 6, (2, template.n_params))
    expected = plain_states(template, X, wires=3)
    with warnings.catch_warnings(action="error", category=qj.SlowCircuitWarning):
        for circuit in (qnode(template, FAST_DEVICES[0], 3), template.qnode(FAST_DEVICES[1])):
            assert_allclose(qj.states(circuit, X), expected, atol=1e-12)


def test_the_rings_run_in_their_documented_order():
    pairs = ["da", "cd", "bc", "ab", "dc", "ad", "ba", "cb"]
    assert two_qubit_gates(qj.sim_circuit(14, 4), wires="abcd") == [("CRX", *p) for p in pairs]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: qj.sim_circuit(20, 4), "from 1 to 19"),
        (lambda: qj.sim_circuit(2, 1), "n_wires"),
        (lambda: qj.states(qj.sim_circuit(1, 2).qnode(), np.zeros((3, 5))), "takes 4 angles"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
