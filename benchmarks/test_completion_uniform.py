"""Completion error for 50 new rows on 450, with random angles as data."""

import pytest

from benchmarks.completion_cases import against_paper, uniform_kernel

CIRCUITS = ("reupload", 6, 14)


def kernels(w):
    return (uniform_kernel(name, w, seed) for name in CIRCUITS for seed in range(5))


@pytest.mark.parametrize("w", [3, 4, 5])
def test_exact_entries(w, table):
    table.append(row := against_paper(kernels(w), w, None, 3 * 2**w))
    assert row["states"] < 1e-6


@pytest.mark.parametrize("w", [3, 4])
def test_shots(w, table):
    table.append(row := against_paper(kernels(w), w, 1024, 3 * 2**w))
    assert row["gain"] >= 5


@pytest.mark.parametrize(("w", "overlap"), [(4, 12), (4, 24), (2, 64), (7, 32)])
def test_overlaps_that_are_hopeless_or_ample(w, overlap, table):
    few = (uniform_kernel(CIRCUITS[seed % 3], w, seed) for seed in range(5))
    table.append(row := against_paper(few, w, 1024, overlap))
    assert row["gain"] >= 1 / 1.1
