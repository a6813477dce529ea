"""Ten times the rows or the layers must cost no more than the job itself grows."""

import tracemalloc

import jax
import numpy as np
import pytest

import qpca_jax as qj
from benchmarks.survey.inputs import circuit
from benchmarks.timing import best

LIGHTNING, JAX = circuit("lightning.qubit", 8), circuit("qpca.jax", 8)
# Timings vary, and the larger input no longer fits the cache.
SLACK = 2


def components(X, p):
    return qj.principal_components(qj.Ensemble.from_circuit(LIGHTNING, X, params=p), 3).values


def stream(X, p):
    kernel = qj.KernelStream(LIGHTNING, params=p)
    return [kernel.extend(batch) for batch in np.split(X, 4)]


def state_gradient(route):
    return jax.jit(jax.grad(lambda X, p: qj.states(route, X, params=p).real.sum(), 1))


# Each call, with the factor by which its work grows for ten times the rows.
CALLS = {
    "states": (lambda X, p: qj.states(LIGHTNING, X, params=p), 10),
    "states, lightning, grad": (state_gradient(LIGHTNING), 10),
    "states, jax, grad": (state_gradient(JAX), 10),
    "principal_components": (components, 10),
    "kernel_matrix": (lambda X, p: qj.kernel_matrix(LIGHTNING, X, params=p), 100),
    "projected_kernel_matrix": (
        lambda X, p: qj.projected_kernel_matrix(LIGHTNING, X, params=p),
        100,
    ),
    "KernelStream": (stream, 100),
    "QuantumSVC": (lambda X, p: qj.QuantumSVC(LIGHTNING, params=p).fit(X, X[:, 0] > 0), 100),
}


def cost(call, n_rows, n_layers):
    """Return the seconds, and the peak bytes of NumPy's arrays plus XLA's working space."""
    rng = np.random.default_rng(0)
    args = rng.normal(size=(n_rows, 8)) / 3, rng.normal(size=(n_layers, 8))
    seconds = best(call, *args, seconds=0.3)
    tracemalloc.start()
    jax.block_until_ready(call(*args))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    if hasattr(call, "lower"):
        peak += call.lower(*args).compile().memory_analysis().temp_size_in_bytes
    return np.array([seconds, peak])


@pytest.mark.parametrize("name", CALLS)
def test_growth(name, table):
    call, needed = CALLS[name]
    base = cost(call, 400, 2)
    rows, layers = cost(call, 4000, 2) / base, cost(call, 400, 20) / base
    columns = ["rows: time", "rows: memory", "layers: time", "layers: memory"]
    factors = dict(zip(columns, [*rows, *layers], strict=True))
    table.append({"call": name, "rows: needed": needed} | factors)
    assert rows.max() <= SLACK * needed and layers.max() <= SLACK * 10
