import numpy as np
import pennylane as qp
import pytest
from numpy.testing import assert_allclose

import qpca_jax as qj
from tests.helpers import qnode, random_states

# Four wires, one and two layers. Model-read from Fig. 3 of Sim, Johnson and Aspuru-Guzik.
PUBLISHED = [
    (0.299, 0.197), (0.287, 0.0246), (0.24, 0.0845), (0.135, 0.0291), (0.0602, 0.0087),
    (0.0041, 0.0036), (0.0983, 0.0388), (0.0864, 0.0256), (0.677, 0.425), (0.229, 0.163),
    (0.132, 0.0122), (0.2, 0.0182), (0.0516, 0.0083), (0.0144, 0.0055), (0.191, 0.118),
    (0.261, 0.0882), (0.138, 0.0327), (0.236, 0.0599), (0.0814, 0.0097),
]  # fmt: skip


@pytest.mark.parametrize("number", range(1, 20))
def test_the_templates_match_the_published_values(number):
    found = [qj.expressibility(qj.sim_circuit(number, 4, layers)) for layers in (1, 2)]
    assert_allclose(found, PUBLISHED[number - 1], atol=0.01, rtol=0.2)


def test_haar_states_are_at_the_sampling_floor(rng):
    circuit = qnode(lambda x: qp.StatePrep(x, range(3)), wires=3)
    assert qj.expressibility(circuit, random_states(rng, 2000, 8)) < 0.01


@pytest.mark.parametrize("n_wires", [1, 9])
def test_a_circuit_that_ignores_its_data_has_the_closed_form(n_wires):
    circuit = qnode(lambda x: qp.RZ(x[0], 0), wires=n_wires)
    found = qj.expressibility(circuit, n_features=1, n_pairs=10)
    assert_allclose(found, (2**n_wires - 1) * np.log(75))
    with pytest.raises(ValueError, match="n_features"):
        qj.expressibility(circuit)
