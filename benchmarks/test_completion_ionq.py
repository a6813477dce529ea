"""Completion of a kernel that was measured on an IonQ machine, and of its simulated twin."""

import numpy as np
import pytest

import qpca_jax as qj
from benchmarks.data import data_file

SHOTS, N_QUBITS, SIZES, N_ORDERS = 175, 3, [45, 15], 50


@pytest.mark.filterwarnings("ignore::qpca_jax.CompletionWarning")
@pytest.mark.parametrize("overlap", [12, 24])
@pytest.mark.parametrize("noise", ["IonQ", "simulated shots"])
def test_last_quarter(noise, overlap, table):
    with np.load(data_file("ionq_kernel.npz")) as file:
        on_device, exact = file["K"], file["exact"]
    mask, errors = qj.block_mask(SIZES, overlap), {"maxdet": [], "states": []}
    for seed in range(N_ORDERS):
        order = np.ix_(*[np.random.default_rng(seed).permutation(len(exact))] * 2)
        measured = on_device if noise == "IonQ" else qj.add_shot_noise(exact, SHOTS, key=seed)
        for method, found in errors.items():
            options = {"method": method, "shots": SHOTS, "n_qubits": N_QUBITS}
            matrix = qj.complete(measured[order], mask, **options).matrix
            found.append([qj.completion_error(K[order], matrix, mask) for K in (exact, measured)])
    (maxdet, maxdet_held), (states, states_held) = (np.median(e, 0) for e in errors.values())
    row = {"noise": noise, "overlap": overlap, "maxdet": maxdet, "states": states}
    row |= {"gain": maxdet / states}
    table.append(row | {"maxdet, held out": maxdet_held, "states, held out": states_held})
    assert states <= 1.1 * maxdet
