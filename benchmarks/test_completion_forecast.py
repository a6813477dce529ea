"""Next-day energy yield from 24-row batches, at four qubits and 1024 shots."""

import numpy as np
import pytest

import qpca_jax as qj
from benchmarks.completion_cases import PAPER, replayed, turbine_windows
from examples.sensors import SHOTS, forecast, nystroem, sensor_kernel

STREAMS = {
    "all measured": {},
    "states": {"overlap": 48},
    "landmarks": {"overlap": 48, "method": "landmarks"},
    "maxdet": {"overlap": 50, **PAPER},
}


@pytest.mark.filterwarnings("ignore::qpca_jax.CompletionWarning")
@pytest.mark.parametrize("bandwidth", [0.1, 0.3])
def test_next_day(bandwidth, table):
    errors, circuits = {name: [] for name in [*STREAMS, "Nystroem"]}, {}
    for seed, (X, y) in enumerate(turbine_windows([1000, 4000], 480)):
        K = sensor_kernel(X, 4, bandwidth, seed)
        for name, options in STREAMS.items():
            error, circuits[name] = forecast(replayed(K, 4, SHOTS, seed, **options), y)
            errors[name].append(error)
        measured = np.asarray(qj.add_shot_noise(K, SHOTS, key=seed))
        errors["Nystroem"].append(nystroem(measured, y, circuits["states"]))
    medians = {name: np.median(values) for name, values in errors.items()}
    share = circuits["states"] / circuits["all measured"]
    table.append({"bandwidth": bandwidth} | medians | {"share of circuits": share})
    assert share <= 0.25
    assert medians["states"] <= medians["all measured"] and medians["states"] < medians["Nystroem"]
