"""Estimators and training loops. A peer gets its exact kernel from default.qubit under jit."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn import decomposition, gaussian_process, kernel_ridge, svm
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

import qpca_jax as qj
from benchmarks.survey.inputs import gram, mapped


def estimators(d):
    def use(model, X, test=None):
        model, test = model.fit(X, d.y), X if test is None else test
        return model.predict(test) if hasattr(model, "predict") else model.transform(test)

    def precomputed(model, simulate):
        train, test = (np.asarray(simulate(d.X, d.p)) for _ in range(2))
        return use(model, gram(train), gram(test))

    def landmarks(simulate):
        states = np.asarray(simulate(d.X, d.p))
        values, vectors = np.linalg.eigh(gram(states[:k]))
        return abs(states @ states[:k].conj().T) ** 2 @ (vectors / values.clip(1e-12) ** 0.5)

    k, given = min(d.n, 100), {"kernel": "precomputed"}
    peers = {
        qj.QuantumSVC(): partial(precomputed, svm.SVC(**given)),
        qj.QuantumSVR(): partial(precomputed, svm.SVR(**given)),
        qj.QuantumKernelRidge(): partial(precomputed, kernel_ridge.KernelRidge(**given)),
        qj.QuantumKernelPCA(n_components=2): partial(
            precomputed, decomposition.KernelPCA(2, **given)
        ),
        qj.QuantumNystroem(n_components=k): landmarks,
    }
    for model, peer in peers.items():
        ours = partial(use, model.set_params(circuit=d.lightning, params=d.p), d.X)
        simulate = jax.jit(mapped("default.qubit", d.w))
        yield type(model).__name__, ours, "jit(vmap)", partial(peer, simulate)
    fitted_noise = ConstantKernel() * RBF(1.0, "fixed") + WhiteKernel()
    rbf = partial(use, gaussian_process.GaussianProcessRegressor(fitted_noise), d.X)
    yield "QuantumGPR", partial(use, qj.QuantumGPR(d.lightning, params=d.p), d.X), "floor: RBF", rbf
    models = qj.QuantumPCA(2, encoding="covariance"), decomposition.PCA(2)
    ours, theirs = (partial(model.fit_transform, d.data) for model in models)
    yield "QuantumPCA", ours, "scikit-learn", theirs


def loops(d):
    def stream():
        kernel = qj.KernelStream(d.lightning, params=d.p)
        return [kernel.extend(batch) for batch in np.split(d.X, 2)] and kernel.matrix()

    whole = "floor: kernel_matrix", partial(qj.kernel_matrix, d.lightning, d.X, params=d.p)
    yield "KernelStream", stream, *whole
    sample = d.X[: max(10, d.n // 5)]
    plan = partial(qj.plan_overlap, d.lightning, sample, params=d.p, method="maxdet")
    yield "plan_overlap", plan, whole[0], partial(qj.kernel_matrix, d.lightning, sample, params=d.p)

    pairs = np.random.default_rng(0).uniform(0, 6, (10 * d.n, d.w))
    simulate = jax.jit(mapped("default.qubit", d.w))
    measure = partial(qj.expressibility, d.lightning, n_features=d.w, params=d.p, n_pairs=5 * d.n)
    yield "expressibility", measure, "jit(vmap)", partial(simulate, pairs, d.p)

    optimizer, states = optax.adam(0.05), mapped("default.qubit", d.w)

    @jax.jit
    def step(p, state, X, y):
        def loss(p):
            K = gram(states(X, p))
            return -y @ K @ y / jnp.linalg.norm(K)

        updates, state = optimizer.update(jax.grad(loss)(p), state)
        return p + updates, state

    def train():
        carry = jnp.asarray(d.p), optimizer.init(d.p)
        for _ in range(20):
            carry = step(*carry, d.X[:256], d.y[:256])
        return carry

    ours = partial(qj.train_kernel, d.jax, d.X, d.y, params=d.p, steps=20)
    yield "train_kernel, 20 steps", ours, "jit(vmap)", train
    floor = "floor: eigh", lambda: np.linalg.eigh(d.S.T @ d.S.conj())
    yield "diagonalize", partial(qj.diagonalize, d.ensemble, 1), *floor
