"""The error of the paper's method as the overlap grows past the rank, which is 64 here."""

import numpy as np
import pytest

import qpca_jax as qj
from benchmarks.completion_cases import uniform_kernel

OVERLAPS = (16, 48, 60, 64, 70, 80, 160)


@pytest.mark.filterwarnings("ignore::qpca_jax.CompletionWarning")
@pytest.mark.parametrize(("shots", "told"), [(None, None), (256, 256), (4096, 4096), (4096, None)])
def test_no_spike(shots, told, table):
    errors = []
    for seed, name in enumerate(("reupload", 6, 14)):
        K = uniform_kernel(name, 3, seed)
        measured = K if shots is None else qj.add_shot_noise(K, shots, key=seed)
        masks = [qj.block_mask([450, 50], overlap) for overlap in OVERLAPS]
        errors.append(
            [qj.completion_error(K, qj.complete(measured, m, shots=told).matrix, m) for m in masks]
        )
    medians = np.median(errors, 0)
    label = f"{shots or 'exact'}{', not given' * (shots != told)}"
    table.append({"shots": label} | {f"u={u}": e for u, e in zip(OVERLAPS, medians, strict=True)})
    assert medians.max() < 1
    assert (medians[1:] <= 1.1 * np.minimum.accumulate(medians)[:-1]).all()
