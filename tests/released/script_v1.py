"""A user's script, whose functions and classes release 0.1.0 pickles by value, as bytecode.

`write_script_v1.py` runs it. Its pickles find their functions here by name and line: keep them.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pennylane as qp

import qpca_jax as qj

SCALES = np.array([0.9, 0.7])


def rotations(gate, x):
    return [gate(angle, wire) for wire, angle in enumerate(SCALES * x)]


@qp.qnode(qp.device("lightning.qubit", wires=2))
def decorated(x):
    rotations(qp.RY, x)
    qp.CNOT([0, 1])
    rotations(qp.RX, x)
    return qp.state()


def with_closure(shift):
    first = lambda x: qp.RY(x[0] + shift, 0)  # noqa: E731
    second = lambda x: qp.CRX(x[1] * shift, [0, 1])  # noqa: E731

    def circuit(x):
        first(x)
        second(x)

    return qp.QNode(circuit, qp.device("default.qubit", wires=2))


@dataclass(frozen=True)
class Embedding:
    scale: float

    def __call__(self, x, params):
        qp.IQPEmbedding(self.scale * x + params.shift, wires=[0, 1])


class Params(NamedTuple):
    shift: float


def models():
    embedding = qp.QNode(Embedding(0.8), decorated.device)
    return {
        "ridge": qj.QuantumKernelRidge(decorated),
        "gpr": qj.QuantumGPR(with_closure(0.4)),
        "pca": qj.QuantumPCA(2, circuit=decorated),
        "template": qj.QuantumSVR(qj.sim_circuit(1, n_wires=1).qnode()),
        "classes": qj.QuantumKernelRidge(embedding, params=Params(0.3)),
    }
