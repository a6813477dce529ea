"""The public functions, first call and warm, beside their fastest peers or arithmetic floors."""

import subprocess
import sys

import jax
import numpy as np
import pytest

from benchmarks.survey import arrays, circuits, models
from benchmarks.survey.inputs import SIZES, inputs
from benchmarks.timing import best, once

GROUPS = [circuits.exact, circuits.other_routes, circuits.with_shots]
GROUPS += [arrays.ensembles, arrays.kernels, models.estimators, models.loops]


def timed(call):
    """Return "first / warm" in milliseconds, and the result."""
    first, result = once(call)
    warm = once(call)[0] if first > 2 else np.inf
    warm = warm if 1 < warm < np.inf else best(call, seconds=0.1)
    return " / ".join(f"{float(f'{1000 * t:.2g}'):g}" for t in (first, warm)), result


@pytest.mark.filterwarnings("ignore::qpca_jax.SlowCircuitWarning")
@pytest.mark.parametrize("cases", GROUPS)
def test_survey(cases, table):
    rows = {}
    for size in SIZES:
        for name, ours, label, peer in cases(inputs(size)):
            times, result = timed(ours)
            assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result)), name
            row = rows.setdefault(name, {"call": name, "peer": label})
            row[size] = f"{times} ({timed(peer)[0]})"
    table.extend(rows.values())


def import_seconds(statement):
    code = f"import time, pennylane, jax; t = time.time(); {statement}; print(time.time() - t)"
    return min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(3))


def test_import(table):
    statements = ["import qpca_jax", "from qpca_jax import kernel_matrix"]
    times = [import_seconds(statement) for statement in statements]
    table.extend(
        {"call": s, "tiny": round(1000 * t)} for s, t in zip(statements, times, strict=True)
    )
    assert times[0] < 0.3
