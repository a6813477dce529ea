"""The circuits that 50 new rows on 450 take to reach an error of 0.1, at four qubits."""

from bisect import bisect_left

import numpy as np
import pytest

from benchmarks.completion_cases import PAPER, replayed, uniform_kernel, update

OVERLAPS = {"states": range(16, 80, 4), "maxdet": range(200, 448, 8)}


def circuits_needed(K, shots, seed, method):
    """Return the cost of the smallest overlap that is enough, or that of measuring everything."""
    costs = [50 * 49 // 2 + 50 * 450]
    options = PAPER if method == "maxdet" else {}

    def is_enough(overlap):
        error, report = update(K, replayed(K, 4, shots, seed, overlap=overlap, **options))
        costs.extend([report.n_evaluated] * (error <= 0.1))
        return error <= 0.1

    bisect_left(OVERLAPS[method], True, key=is_enough)
    return min(costs)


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
