"""The error estimate of "maxdet" on drifting rows, where the latest say little about the old."""

import numpy as np
import pytest

import qpca_jax as qj
from benchmarks.completion_cases import extend, replayed, turbine_windows
from examples.sensors import sensor_kernel

N_ROWS, BATCH = 300, 20


def ratios(K, shots, seed, overlap):
    """Return the estimate over the truth, for the last update and for the whole matrix."""
    stream = replayed(K, 4, shots, seed, overlap=overlap, method="maxdet")
    reports = [extend(stream, BATCH) for _ in range(N_ROWS // BATCH)]
    known, mask = stream.matrix(raw=True), stream.mask()
    earlier = np.arange(N_ROWS) < N_ROWS - BATCH
    last = qj.completion_error(K, known, mask | np.outer(earlier, earlier))
    done = qj.complete(known, mask, shots=shots)
    whole = qj.completion_error(K, done.matrix, mask)
    return reports[-1].error_estimate / float(last), float(done.error_estimate / whole)


@pytest.mark.filterwarnings("ignore::qpca_jax.CompletionWarning")
@pytest.mark.parametrize("shots", [None, 1024])
def test_drift(shots, table):
    runs = [
        ratios(sensor_kernel(X, 4, bandwidth, seed), shots, seed, overlap)
        for seed, (X, _) in enumerate(turbine_windows([0, 2500, 5000], N_ROWS))
        for bandwidth in (0.1, 0.3)
        for overlap in (8, 32)
    ]
    hits = (abs(np.log2(runs)) <= 1).sum(0)
    for call, found, n in zip(("extend", "complete"), np.transpose(runs), hits, strict=True):
        row = {"call": call, "shots": shots or "exact", "lowest": found.min()}
        row |= {"median": np.median(found), "highest": found.max()}
        table.append(row | {"within 2x": f"{n} of {len(runs)}"})
    assert hits[0] >= 0.9 * len(runs)
