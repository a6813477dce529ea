"""One Gram matrix in a fresh process. Arguments: library, workload, qubits, rows[, budget]."""

import json
import resource
import sys

import jax
import numpy as np

from benchmarks.timing import best, once
from benchmarks.workloads import workload


def main(library, name, w, n, budget=None):
    jax.config.update("jax_enable_x64", True)
    circuit, X, params = workload(name, int(w), int(n), "lightning.qubit")
    if library == "catalyst":
        import catalyst

        simulate = catalyst.qjit(catalyst.vmap(circuit, in_axes=(0, None)))

        def kernel():
            states = np.asarray(simulate(X, params))
            overlaps = states @ states.conj().T
            return overlaps.real**2 + overlaps.imag**2
    else:
        from qpca_jax import kernel_matrix

        def kernel():
            return kernel_matrix(circuit, X, params=params, max_memory=budget and float(budget))

    first, K = once(kernel)
    report = {"first": first, "column": np.asarray(K)[:, -1].tolist()}
    report["peak"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    if library == "catalyst":
        report["warm"] = best(kernel)
    print(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
