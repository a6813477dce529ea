"""One timed completion task in a fresh process, so that compilation counts. Prints JSON."""

import json
import resource
import sys

import jax
import numpy as np

import qpca_jax as qj
from benchmarks.completion_cases import extend, replayed, uniform_kernel
from benchmarks.timing import once
from benchmarks.workloads import workload


def whole(w, shots):
    K, mask = uniform_kernel("reupload", w, 0), qj.block_mask([450, 50], 3 * 2**w)
    K = qj.add_shot_noise(K, shots, key=0) if shots else K
    return once(lambda: qj.complete(K, mask, method="states", shots=shots or None))[0]


def slowest_update(w, shots):
    stream = replayed(uniform_kernel("reupload", w, 0, 1000), w, shots or None, 0, overlap=3 * 2**w)
    extend(stream, 450)
    return max(once(extend, stream, 50)[0] for _ in range(11))


def long_stream(n, batch, w):
    """Return the peak gigabytes of a default stream, after checking a block that spans it."""
    circuit, X, params = workload("reupload", w, n, "lightning.qubit")
    X, stream = 2 * np.pi * X, qj.KernelStream(circuit, params=params, overlap=64)
    for start in range(0, n, batch):
        stream.extend(X[start : start + batch])
    exact = qj.kernel_matrix(circuit, X[:300], X[-300:], params=params)
    np.testing.assert_allclose(stream.matrix(slice(300), slice(-300, None)), exact, atol=1e-6)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    print(json.dumps(globals()[sys.argv[1]](*map(int, sys.argv[2:]))))
