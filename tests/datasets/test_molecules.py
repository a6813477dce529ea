import numpy as np
import pennylane as qp
from numpy.testing import assert_allclose

import qpca_jax as qj


def test_h2_scan_has_the_reference_spectrum():
    scan = qj.datasets.ground_states("H2")
    assert_allclose(scan.energies[[88, 200]], [-1.1516725450, -1.0806069029], atol=1e-8)
    values = qj.principal_components(qj.Ensemble(scan.states), 4).values
    assert_allclose(values, [0.9674101, 3.239137e-2, 1.865521e-4, 1.177463e-5], rtol=1e-4)


def test_beh2_is_a_singlet_with_the_reference_energies():
    scan = qj.datasets.ground_states("BeH2", [1.3, 0.74])
    assert_allclose(scan.energies, [-15.5950470809, -15.0081237312], atol=1e-7)
    spin = qp.qchem.spin2(6, 14).sparse_matrix(range(14))
    assert_allclose(np.vecdot(scan.states, scan.states @ spin), 0, atol=1e-8)
