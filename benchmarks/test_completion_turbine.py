"""Completion error for 50 new hours on 450, on the gas turbine data of 2012 to 2015."""

import pytest

from benchmarks.completion_cases import against_paper, turbine_windows
from examples.sensors import sensor_kernel


@pytest.mark.parametrize("shots", [None, 1024])
@pytest.mark.parametrize("w", [4, 8])
def test_time_order(w, shots, table):
    windows = enumerate(turbine_windows([0, 2500, 5000]))
    kernels = (sensor_kernel(X, w, 0.3, seed) for seed, (X, _) in windows)
    table.append(row := against_paper(kernels, w, shots, 32))
    assert row["gain"] >= 4
