"""Functions of states and of kernel matrices, beside NumPy, SciPy and JAX."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qp
import scipy.linalg

import qpca_jax as qj
from benchmarks.survey.inputs import gradient


def in_each_mode(name, function, argument, label, peer, jax_peer):
    """Yield the eager and the jitted call beside `peer`, and the gradient beside `jax_peer`'s."""
    yield name, partial(function, argument), label, partial(peer, argument)
    yield f"{name}, jit", partial(jax.jit(function), argument), label, partial(peer, argument)
    slopes = (partial(gradient(f), argument) for f in (function, lambda a: jax_peer(a)))
    yield f"{name}, grad", next(slopes), "JAX", next(slopes)


def ensembles(d):
    def rho(S):
        return S.T @ S.conj() / len(S)

    def top(S):
        return scipy.linalg.eigh(rho(S), subset_by_index=(2**d.w - 2, 2**d.w - 1))

    def spectrum(S):
        return jnp.linalg.eigvalsh(rho(S))

    def unit(X):
        return X / np.linalg.norm(X, axis=1, keepdims=True)

    encode = partial(qj.Ensemble.from_data, d.data)
    yield "Ensemble.from_data", encode, "NumPy", partial(unit, d.data)
    functions = {
        "density_matrix": (lambda e: e.density_matrix(), "NumPy", rho, rho),
        "covariance": (
            lambda e: e.covariance(),
            "NumPy",
            lambda S: np.cov(S.T),
            lambda S: jnp.cov(S.T),
        ),
        "principal_components": (
            lambda e: qj.principal_components(e, 2).values,
            "SciPy",
            top,
            spectrum,
        ),
        "centering_report": (
            lambda e: qj.centering_report(e, 2).covariance_values,
            "SciPy",
            lambda S: (top(S), top(S - S.mean(0))),
            lambda S: spectrum(S) + spectrum(S - S.mean(0)),
        ),
        "phase_estimation": (
            lambda e: qj.phase_estimation(e, bits=2).probabilities,
            "floor: eigh",
            lambda S: np.linalg.eigvalsh(rho(S)),
            spectrum,
        ),
    }
    for name, (function, *peers) in functions.items():
        yield from in_each_mode(name, lambda S, f=function: f(qj.Ensemble(S)), d.S, *peers)
    pcs = qj.principal_components(d.ensemble, 2)
    bras = np.array(pcs.vectors).conj().T
    yield from in_each_mode(
        "transform", lambda S: pcs.transform(S), d.S, "NumPy", *[lambda S: S @ bras] * 2
    )
    lost = "NumPy", lambda: 1 - (abs(d.S @ bras) ** 2).sum(1)
    yield "infidelity", partial(pcs.infidelity, d.S), *lost


def kernels(d):
    def cosine(K):
        return d.y @ K @ d.y / (K**2).sum() ** 0.5 / d.n

    def clipped(K):
        values, vectors = jnp.linalg.eigh(K)
        return vectors * values.clip(0) @ vectors.T

    floor = "floor: eigh", np.linalg.eigh
    aligned = partial(qj.target_alignment, y=d.y)
    yield from in_each_mode("target_alignment", aligned, d.K, "NumPy", cosine, cosine)
    repair = "qp.kernels", qp.kernels.threshold_matrix, clipped
    yield from in_each_mode("repair_psd", qj.repair_psd, d.noisy, *repair)
    yield from in_each_mode("nearest_correlation", qj.nearest_correlation, d.noisy, *floor, clipped)
    for function in (qj.kernel_diagnostics, qj.numerical_rank):
        name, peer = function.__name__, ("floor: eigvalsh", partial(np.linalg.eigvalsh, d.K))
        yield name, partial(function, d.K), *peer
        yield f"{name}, jit", partial(jax.jit(function), d.K), *peer
    draws = "NumPy", lambda: np.random.default_rng(0).binomial(1000, np.tril(d.K, -1))
    yield "add_shot_noise", partial(qj.add_shot_noise, d.K, 1000, key=0), *draws
    complete, eigh = partial(qj.complete, mask=d.mask), (floor[0], partial(np.linalg.eigh, d.K))
    yield "complete", partial(complete, d.K), *eigh
    yield "complete, jit", partial(jax.jit(complete), d.K), *eigh
    error = partial(qj.completion_error, d.K, d.noisy, d.mask)
    norm = np.linalg.norm
    yield (
        "completion_error",
        error,
        "NumPy",
        lambda: norm((d.K - d.noisy)[~d.mask]) / norm(d.K[~d.mask]),
    )
    band = "NumPy", lambda: abs(np.subtract.outer(*[np.arange(d.n)] * 2)) <= 3
    yield "band_mask", partial(qj.band_mask, d.n, 3), *band
