"""The circuits that 50 new rows on 450 take to reach an error of 0.1, at four qubits."""

import numpy as np
import pytest

from benchmarks.completion_cases import replayed, uniform_kernel, update

OVERLAPS = {"states": range(24, 450, 8), "maxdet": range(176, 450, 16)}


def circuits_needed(K, shots, seed, method):
    """Return the cost of the first overlap that is enough. If none is, that of measuring all."""
    for overlap in OVERLAPS[method]:
        error, report = update(K, replayed(K, 4, shots, seed, overlap=overlap, method=method))
        if error <= 0.1:
            return report.n_evaluated
    return report.n_evaluated + report.n_saved


@pytest.mark.parametrize("shots", [None, 1024])
def test_circuits(shots, table):
    kernels = [uniform_kernel(("reupload", 6, 14)[seed % 3], 4, seed) for seed in range(5)]
    row = {
        method: int(
            np.median([circuits_needed(K, shots, i, method) for i, K in enumerate(kernels)])
        )
        for method in ("maxdet", "states")
    }
    table.append({"shots": shots or "exact"} | row | {"gain": row["maxdet"] / row["states"]})
    assert row["maxdet"] >= 3 * row["states"]
