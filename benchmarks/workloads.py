"""The benchmark circuits. Catalyst's environment imports this too, so it needs only PennyLane."""

from itertools import combinations

import numpy as np
import pennylane as qp


def iqp(x, _, w):
    qp.IQPEmbedding(x, range(w), n_repeats=2)


def reupload(x, params, w):
    for layer in range(4):
        for i in range(w):
            qp.Hadamard(i)
            qp.RZ(x[i], i)
            qp.RY(params[layer, 0, i], i)
        for i in range(w):
            qp.CRZ(params[layer, 1, i], [i, (i + 1) % w])


def entangling(x, params, w):
    for layer in range(3):
        qp.AngleEmbedding(x, range(w))
        qp.StronglyEntanglingLayers(params[layer], range(w))


def qaoa(x, params, w):
    qp.QAOAEmbedding(x, params, range(w))


def rings(x, params, w):
    for layer in range(3):
        for i in range(w):
            qp.RY(x[i], i)
        for i in range(w):
            qp.CRX(params[layer, i], [i, (i + 1) % w])


def amplitude(x, _, w):
    # Catalyst loads a StatePrep directly, but takes minutes to decompose an AmplitudeEmbedding.
    qp.StatePrep(x, range(w), normalize=True)


def real_bricks(x, params, w):
    for layer in range(5):
        for i in range(w):
            qp.RY(params[layer, 0, i] * x[i] + params[layer, 1, i], i)
        for i in range(layer % 2, w - 1, 2):
            qp.CZ([i, i + 1])


def scaled_zz(x, params, w):
    for layer in range(2):
        for i in range(w):
            qp.Hadamard(i)
            qp.RZ(params[layer, i] * x[i], i)
        for i, j in combinations(range(w), 2):
            if j - i <= 2:
                qp.IsingZZ(params[layer, i] * x[i] * x[j], [i, j])


def two_design(x, params, w):
    for layer in range(3):
        qp.SimplifiedTwoDesign(x, params[layer], range(w))


def exchange(x, params, w):
    for layer in range(3):
        for i in range(w):
            qp.U3(x[i], params[layer, 0, i], x[(i + 1) % w], i)
        for i in range(w - 1):
            qp.IsingXY(params[layer, 1, i], [i, i + 1])


PARAMETER_SHAPES = {
    iqp: lambda w: (1,),
    reupload: lambda w: (4, 2, w),
    entangling: lambda w: (3, 2, w, 3),
    qaoa: lambda w: (3, 2 * w),
    rings: lambda w: (3, w),
    amplitude: lambda w: (1,),
    real_bricks: lambda w: (5, 2, w),
    scaled_zz: lambda w: (2, w),
    two_design: lambda w: (3, 2, w - 1, 2),
    exchange: lambda w: (3, 2, w),
}


def workload(name, w, n, device):
    """Return a QNode of (x, params), n rows uniform on [0, 1], and parameters."""
    (gates,) = (function for function in PARAMETER_SHAPES if function.__name__ == name)

    @qp.qnode(qp.device(device, wires=w))
    def circuit(x, params):
        gates(x, params, w)
        return qp.state()

    rng = np.random.default_rng(0)
    X = rng.random((n, 2**w if gates is amplitude else w))
    return circuit, X, rng.uniform(0, np.pi, PARAMETER_SHAPES[gates](w))
