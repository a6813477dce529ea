"""Fit and predict an SVC in a fresh process, on the same 8-qubit circuit in any library."""

import json
import sys
import time

import numpy as np

W = 8


def gates(x, h, rz, ry, cx):
    for _ in range(2):
        for i in range(W):
            h(i)
            rz(x[i], i)
            ry(x[(i + 1) % W], i)
        for i in range(W - 1):
            cx(i, i + 1)


def qiskit_circuit():
    from qiskit.circuit import ParameterVector, QuantumCircuit

    circuit = QuantumCircuit(W)
    gates(ParameterVector("x", W), circuit.h, circuit.rz, circuit.ry, circuit.cx)
    return circuit


def model(library):
    if library == "qiskit":
        from qiskit_machine_learning.algorithms import QSVC
        from qiskit_machine_learning.kernels import FidelityStatevectorKernel

        return QSVC(quantum_kernel=FidelityStatevectorKernel(feature_map=qiskit_circuit()))
    if library == "squlearn":
        from squlearn import Executor
        from squlearn.encoding_circuit import QiskitEncodingCircuit
        from squlearn.kernel import QSVC, FidelityKernel

        return QSVC(FidelityKernel(QiskitEncodingCircuit(qiskit_circuit()), Executor("qulacs")))
    import pennylane as qp

    import qpca_jax as qj

    @qp.qnode(qp.device("lightning.qubit", wires=W))
    def circuit(x):
        gates(x, qp.H, qp.RZ, qp.RY, lambda *wires: qp.CNOT(wires))

    return qj.QuantumSVC(circuit)


if __name__ == "__main__":
    X = np.random.default_rng(0).random((2500, W))
    y = X[:, 0] + X[:, 1] * X[:, 2] > 0.75
    svc = model(sys.argv[1])
    start = time.perf_counter()
    labels = svc.fit(X[:2000], y[:2000]).predict(X[2000:])
    print(json.dumps({"s": time.perf_counter() - start, "labels": labels.tolist()}))
