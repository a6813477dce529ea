"""Every public function, first call and warm, beside its fastest peer or its arithmetic floor.

The circuit and data are used for no tuning. The sizes are tiny, usual, and ten times the rows.
"""

import subprocess
import sys
from functools import cache, partial
from types import SimpleNamespace

import jax
import numpy as np
import pennylane as qp
import pytest
import scipy.linalg
from sklearn import decomposition, gaussian_process, kernel_approximation, kernel_ridge, svm
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

import qpca_jax as qj
from benchmarks.timing import best, once

SIZES = {"tiny": (10, 2), "usual": (200, 8), "large": (2000, 8)}


def gates(x, params):
    w = len(x)
    for layer in params:
        qp.AngleEmbedding(x, range(w), "Y")
        for i in range(w):
            qp.ControlledPhaseShift(layer[i], [i, (i + 1) % w])
        for i in range(w):
            qp.RX(layer[i] * x[i], i)
    return qp.state()


@cache
def inputs(size):
    n, w = SIZES[size]
    rng = np.random.default_rng(1)
    d = SimpleNamespace(n=n, w=w, X=rng.normal(size=(n, w)) / 3, p=rng.normal(size=(2, w)))
    devices = ("lightning.qubit", "qpca.jax", "default.qubit")
    d.lightning, d.jax, plain = (qp.QNode(gates, qp.device(name, wires=w)) for name in devices)
    d.peer_states = jax.vmap(plain, (0, None))
    d.S = np.array(qj.states(d.lightning, d.X, params=d.p))
    d.K, d.y = abs(d.S @ d.S.conj().T) ** 2, np.sign(d.X[:, 0])
    d.ensemble, d.data = qj.Ensemble(d.S), rng.random((10 * n, 2**w))
    d.noisy = np.array(qj.add_shot_noise(d.K, 1000, key=0))
    d.mask = np.array(qj.block_mask([n - n // 5, n // 5], n // 2 if n < 100 else 64))
    return d


def gram(states):
    overlaps = states @ states.conj().T
    return overlaps.real**2 + overlaps.imag**2


def summed(function):
    return jax.jit(jax.grad(lambda p, X: abs(function(X, p)).sum()))


def circuit_cases(d):
    """Yield (name, ours, peer's name, peer). The peer is default.qubit under jit(vmap)."""
    peers = {qj.states: d.peer_states, qj.kernel_matrix: lambda X, p: gram(d.peer_states(X, p))}
    peers[qj.projected_kernel_matrix] = d.peer_states
    for function, peer in peers.items():
        forward, backward = partial(jax.jit(peer), d.X, d.p), partial(summed(peer), d.p, d.X)
        label = "default.qubit" + (
            ", states only" if function is qj.projected_kernel_matrix else ""
        )
        for route in ("lightning", "jax"):

            def ours(X, p, function=function, route=route):
                return function(getattr(d, route), X, params=p)

            name = f"{function.__name__}, {route}"
            if route == "lightning":
                yield f"{function.__name__}, eager", partial(ours, d.X, d.p), label, forward
            yield f"{name}, jit", partial(jax.jit(ours), d.X, d.p), label, forward
            yield f"{name}, grad", partial(summed(ours), d.p, d.X), label, backward


def array_cases(d):
    def top(ensemble):
        return qj.principal_components(ensemble, 2)

    def dense_top(S):
        return jax.numpy.linalg.eigh(S.T @ S.conj())[0][-2:].sum()

    def numpy_top():
        return scipy.linalg.eigh(d.S.T @ d.S.conj(), subset_by_index=(2**d.w - 2, 2**d.w - 1))

    ours = jax.jit(jax.grad(lambda S: top(qj.Ensemble(S)).values.sum()))
    ideal, pcs = np.outer(d.y, d.y), top(d.ensemble)
    eigh = "eigh", partial(np.linalg.eigh, d.noisy)
    yield "density_matrix", d.ensemble.density_matrix, "NumPy", lambda: d.S.T @ d.S.conj()
    yield "principal_components", partial(top, d.ensemble), "SciPy", numpy_top
    yield "principal_components, jit", partial(jax.jit(top), d.ensemble), "SciPy", numpy_top
    yield (
        "principal_components, grad",
        partial(ours, d.S),
        "jnp.eigh",
        partial(jax.jit(jax.grad(dense_top)), d.S),
    )
    yield "centering_report", partial(qj.centering_report, d.ensemble, 2), "SciPy, once", numpy_top
    yield "transform", partial(pcs.transform, d.S), "NumPy", lambda: d.S @ np.array(pcs.vectors).T
    yield "phase_estimation", partial(qj.phase_estimation, d.ensemble, bits=2), "", None
    cosine = "NumPy", lambda: (d.K * ideal).sum() / np.linalg.norm(d.K) / d.n
    yield "target_alignment", partial(qj.target_alignment, d.K, d.y), *cosine
    yield "kernel_diagnostics", partial(qj.kernel_diagnostics, d.K), *eigh
    yield "numerical_rank", partial(qj.numerical_rank, d.K), *eigh
    yield (
        "repair_psd",
        partial(qj.repair_psd, d.noisy),
        "qp.kernels",
        partial(qp.kernels.threshold_matrix, d.noisy),
    )
    yield "nearest_correlation", partial(qj.nearest_correlation, d.noisy), *eigh
    yield "complete", partial(qj.complete, d.K, d.mask), *eigh


def estimator_cases(d):
    """The peers get the exact kernel from default.qubit, already compiled."""
    states, options = jax.jit(d.peer_states), {"params": d.p}

    def kernel():
        return gram(np.asarray(states(d.X, d.p)))

    def use(model, X):
        model = model.fit(X, d.y)
        return model.predict(X) if hasattr(model, "predict") else model.transform(X)

    precomputed = {"kernel": "precomputed"}
    pairs = [
        (qj.QuantumSVC(d.lightning, **options), svm.SVC(**precomputed)),
        (qj.QuantumSVR(d.lightning, **options), svm.SVR(**precomputed)),
        (qj.QuantumKernelRidge(d.lightning, **options), kernel_ridge.KernelRidge(**precomputed)),
        (
            qj.QuantumKernelPCA(d.lightning, n_components=2, **options),
            decomposition.KernelPCA(2, **precomputed),
        ),
    ]
    for ours, theirs in pairs:
        yield (
            type(ours).__name__,
            partial(use, ours, d.X),
            "scikit-learn",
            lambda m=theirs: (kernel(), use(m, kernel()))[1],
        )
    fitted_noise = ConstantKernel() * RBF(1.0, "fixed") + WhiteKernel()
    rbf = gaussian_process.GaussianProcessRegressor(fitted_noise)
    yield (
        "QuantumGPR",
        partial(use, qj.QuantumGPR(d.lightning, **options), d.X),
        "scikit-learn, RBF",
        partial(use, rbf, d.X),
    )
    k = min(d.n, 100)
    ours, rbf = (
        qj.QuantumNystroem(d.lightning, n_components=k, **options),
        kernel_approximation.Nystroem(n_components=k),
    )
    yield "QuantumNystroem", partial(use, ours, d.X), "scikit-learn, RBF", partial(use, rbf, d.X)
    ours, theirs = qj.QuantumPCA(2, encoding="covariance"), decomposition.PCA(2)
    yield (
        "QuantumPCA",
        partial(ours.fit_transform, d.data),
        "scikit-learn",
        partial(theirs.fit_transform, d.data),
    )


def loop_cases(d):
    def stream():
        kernel = qj.KernelStream(d.lightning, params=d.p)
        return [kernel.extend(batch) for batch in np.split(d.X, 2)] and kernel.matrix()

    def averaged():
        probabilities = qp.QNode(lambda: qp.probs(), d.lightning.device, shots=1000)
        return qj.ensemble_average(probabilities, d.ensemble)()

    yield (
        "KernelStream",
        stream,
        "kernel_matrix",
        partial(qj.kernel_matrix, d.lightning, d.X, params=d.p),
    )
    yield (
        "train_kernel, 20 steps",
        partial(qj.train_kernel, d.jax, d.X, d.y, params=d.p, steps=20),
        "",
        None,
    )
    yield "diagonalize", partial(qj.diagonalize, d.ensemble, 1), "", None
    yield "ensemble_average", averaged, "", None


@pytest.mark.parametrize("cases", [circuit_cases, array_cases, estimator_cases, loop_cases])
def test_survey(cases, table):
    rows = {}
    for size in SIZES:
        for name, ours, label, peer in cases(inputs(size)):
            first, result = once(ours)
            assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result))
            times = [first, first if first > 10 else best(ours, seconds=0.1)]
            times += [best(peer, seconds=0.1)] if peer else []
            row = rows.setdefault(name, {"call": name, "peer": label})
            row[size] = " / ".join(f"{float(f'{1000 * t:.2g}'):g}" for t in times)
    table.extend(rows.values())


def test_import(table):
    code = "import time, pennylane, jax; t = time.time(); import qpca_jax; print(time.time() - t)"
    seconds = min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(3))
    table.append({"call": "import qpca_jax", "tiny": round(1000 * seconds)})
    assert seconds < 0.3
