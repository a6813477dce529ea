"""The error of the state fit on hard cases, with each of its stages switched off in turn."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import qpca_jax as qj
from benchmarks.completion_cases import extend, replayed, turbine_windows
from examples.sensors import sensor_kernel
from qpca_jax.completion.state_fit import fit, model, retrieval, search
from qpca_jax.completion.state_fit.tuning import TUNING
from tests.completion.kernels import error, haar, noisy

SEEDS = range(8)


def whole(K, mask, w, shots=None):
    done = qj.complete(noisy(K, shots), mask, method="states", shots=shots, n_qubits=w)
    return error(K, done.matrix, mask)


def streamed(K, w, shots, sizes, overlap):
    stream = replayed(K, w, shots, 0, overlap=overlap)
    for size in sizes:
        extend(stream, size)
    return error(K, stream.matrix(), stream.mask())


@cache
def turbine(w, seed):
    return sensor_kernel(list(turbine_windows([1200, 4200], 200))[seed][0], w, 0.3, seed)


CASES = {
    "few rows": lambda seed: whole(haar(125, 8, seed), qj.block_mask([80, 45], 20), 3),
    "band": lambda seed: whole(haar(160, 8, seed), qj.band_mask(160, 34), 3),
    "noisy band": lambda seed: whole(haar(200, 4, seed), qj.band_mask(200, 13), 2, 1024),
    "small batches": lambda seed: streamed(haar(150, 8, seed), 3, None, [15] * 10, 24),
    "tight": lambda seed: whole(haar(300, 16, seed), qj.block_mask([250, 50], 28), 4, 1024),
    "turbine": lambda seed: streamed(turbine(8, seed), 8, None, [150, 25, 25], 32),
    "noisy turbine": lambda seed: streamed(turbine(4, seed), 4, 1024, [150, 25, 25], 8),
}
STAGES = {
    "none": {},
    "prior": {"prior": 0.0},
    "restarting outliers": {"n_restarted": 0},
    "fitting each block": {"n_failures": 0},
    "searching new rows": {"least_spare": 1.0},
    "reflections": {"n_searches": 0},
    "doubling a poor fit": {"always_tried": 0},
    "starting again": {"restart_rows": 0},
}


@pytest.mark.filterwarnings("ignore::qpca_jax.CompletionWarning")
@pytest.mark.parametrize("stage", STAGES)
def test_without(stage, table, monkeypatch):
    for module in (fit, model, retrieval, search):
        monkeypatch.setattr(module, "TUNING", replace(TUNING, **STAGES[stage]))
    row = {name: float(np.mean([case(seed) for seed in SEEDS])) for name, case in CASES.items()}
    table.append({"switched off": stage} | row)
    if stage != "none" and table[0]["switched off"] == "none":
        assert any(row[name] > 1.1 * table[0][name] + 1e-6 for name in CASES), "It wins nowhere."
