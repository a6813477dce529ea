"""Fit a pure state to each row's counts, test the fit, and estimate its error."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Float, Int

from ...linalg.eigen import fix_phases
from ...runtime.arrays import abs2, spans
from ...runtime.threads import one_blas_thread
from .descent import minimize_columns
from .likelihood import PSEUDOCOUNT, CountModel

# A row is restarted until its best fit has been found twice and passes the test, or this often.
_MAX_STARTS = 12
# The test rejects a fit whose chi-square is this many standard deviations above its mean.
_SIGNIFICANCE = 4.0
# Replicates times amplitudes. The estimated infidelity then has a standard error near 10%.
_BOOTSTRAP_AMPLITUDES = 96
# Counts in one batch of rows. Their temporaries stay in the cache.
_BATCH_COUNTS = 2**17
# Single precision is twice as fast, and resolves the likelihood of this many shots a row.
_SINGLE_PRECISION_SHOTS = 200_000


class StateFit(NamedTuple):
    """The fit of each row.

    `excess_chi_square` is the chi-square distance between the model and the counts beyond what shot
    noise can explain, so it is zero if the test passes.
    """

    states: Complex[np.ndarray, "n d"]
    infidelity: Float[np.ndarray, " n"]
    depolarizing: Float[np.ndarray, " n"]
    excess_chi_square: Float[np.ndarray, " n"]


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=0)


def _infidelity(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Compare the states in two arrays of parameters, with the amplitudes on the first axis."""
    first, second = (_unit(x[:-1].astype(complex)) for x in (first, second))
    return (1 - abs2((first.conj() * second).sum(0))).clip(0)


def _descend(
    model: CountModel, counts: np.ndarray, states: np.ndarray, depolarizing: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the local maximum of the likelihood that each start leads to, and its loss."""
    counts = np.ascontiguousarray(counts, model.dtype)
    start = np.vstack([_unit(states) * np.sqrt(1 - depolarizing), np.sqrt(depolarizing)])
    shots = counts.sum(1, keepdims=True)
    # The Fisher information of each parameter is about twice the number of shots.
    scale = 0.25 / shots.sum((0, 1))
    return minimize_columns(
        model.loss, start.astype(model.complex_dtype), scale, counts + PSEUDOCOUNT, shots
    )


def _overdispersion(model: CountModel, counts: np.ndarray, fit: np.ndarray) -> np.ndarray:
    """Return by what factor Pearson's chi-square exceeds the most that shot noise explains."""
    n_bases, size, _ = counts.shape
    means = model.probabilities(fit) * counts.sum(1, keepdims=True)
    weights = 1 / (means + 1)  # The 1 keeps rare outcomes from deciding the test.
    expected = (means * weights).sum((0, 1)) * (1 - (n_bases + 2 * size - 2) / (n_bases * size))
    variance = 2 * expected + (means * weights**2).sum((0, 1))
    # The chi-square's upper tail is heavier than a Gaussian's. Its cube root's is not.
    limit = expected * (1 + _SIGNIFICANCE * np.sqrt(variance) / (3 * expected)) ** 3
    return (((counts - means) ** 2 * weights).sum((0, 1)) - limit).clip(0) / expected


def _from_random_start(
    model: CountModel, counts: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    _, size, n_rows = counts.shape
    states = rng.normal(size=(size, 2 * n_rows)).view(complex)
    return _descend(model, counts, states, np.full(n_rows, 0.5))


def _search(model: CountModel, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return each row's best fit from random starts."""
    best, least = _from_random_start(model, counts, rng)
    rows, is_repeated = np.arange(len(least)), np.zeros(len(least), bool)
    for _ in range(_MAX_STARTS - 1):
        fit, loss = _from_random_start(model, counts[..., rows], rng)
        gain = least[rows] - loss
        is_repeated[rows] = (abs(gain) < 1) | (is_repeated[rows] & (gain < 0))
        best[:, rows], least[rows] = np.where(gain > 0, fit, best[:, rows]), loss + gain.clip(max=0)
        is_rejected = _overdispersion(model, counts[..., rows], best[:, rows]) > 0
        rows = rows[is_rejected | ~is_repeated[rows]]
        if not len(rows):
            break
    return best.astype(complex)


def _bootstrap(
    model: CountModel, counts: np.ndarray, fit: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw counts from the fitted model, fit those, and return how far off such fits are."""
    probabilities = model.probabilities(fit).astype(float).transpose(0, 2, 1)
    probabilities /= probabilities.sum(2, keepdims=True)
    shots, noise = counts.sum(1), abs2(_unit(fit)[-1]).clip(0.05, 0.95)
    errors = []
    for _ in range(int(np.clip(_BOOTSTRAP_AMPLITUDES // counts.shape[1], 2, 16))):
        drawn = rng.multinomial(shots, probabilities).transpose(0, 2, 1)
        warm, warm_loss = _descend(model, drawn, fit[:-1], noise)
        # This one wins if the bases cannot tell the state from some other.
        cold, cold_loss = _from_random_start(model, drawn, rng)
        errors.append(_infidelity(np.where(cold_loss < warm_loss, cold, warm), fit))
    return np.mean(errors, 0)


def _fit_batch(model: CountModel, counts: np.ndarray, rng: np.random.Generator) -> StateFit:
    n_bases, size, _ = counts.shape
    fit = _search(model, counts, rng)
    excess = _overdispersion(model, counts, fit)
    infidelity = _bootstrap(model, counts, fit, rng) * (1 + excess)
    excess_chi_square = excess * (n_bases - 2) * (size - 1) / counts.sum((0, 1))
    states = fix_phases(_unit(fit[:-1]).T)
    return StateFit(states, infidelity.clip(0, 1), abs2(_unit(fit)[-1]), excess_chi_square)


def fit_counts(
    counts: Int[np.ndarray, "n b d"],
    bases: Float[np.ndarray, "b w 3"],
    readout: Float[np.ndarray, "n w 2 2"],
) -> StateFit:
    """Fit checked counts by maximum likelihood. The same counts always give the same result."""
    dtype = np.float32 if counts.sum((1, 2)).max() <= _SINGLE_PRECISION_SHOTS else np.float64
    rng, batches = np.random.default_rng(0), []
    changes = np.flatnonzero(np.diff(readout, axis=0).any((1, 2, 3))) + 1
    with one_blas_thread():
        for start, part in zip([0, *changes], np.split(counts, changes), strict=True):
            model = CountModel(bases, readout[start], dtype)
            for rows in spans(len(part), max(8, _BATCH_COUNTS // counts[0].size)):
                batches.append(_fit_batch(model, part[rows].transpose(1, 2, 0), rng))
    return StateFit(*map(np.concatenate, zip(*batches, strict=True)))
