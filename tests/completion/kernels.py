"""Kernels and streams that the completion tests share."""

import numpy as np
import pytest

import qpca_jax as qj
from tests.helpers import gram, random_states

quiet = pytest.mark.filterwarnings("ignore::qpca_jax.CompletionWarning")


def haar(n, d, seed=0):
    return gram(random_states(np.random.default_rng(seed), n, d))


def mixed(n, d, seed=0):
    """The kernel of equal mixtures of two random states."""
    return haar(2 * n, d, seed).reshape(n, 2, n, 2).mean((1, 3))


def drifting(n, d, seed=0, step=0.05):
    """The kernel of states on a random walk."""
    steps = random_states(np.random.default_rng(seed), n, d)
    walk = steps[0] + step * steps.cumsum(0)
    return gram(walk / np.linalg.norm(walk, axis=1, keepdims=True))


def noisy(K, shots, seed=0):
    return np.asarray(qj.add_shot_noise(K, shots, key=seed)) if shots else K


def error(K, estimate, mask):
    return np.linalg.norm((estimate - K)[~mask]) / np.linalg.norm(K[~mask])


def feed(stream, sizes, rows=None):
    """Extend a stream by batches of these sizes, and return the reports."""
    rows = np.arange(sum(sizes)) if rows is None else rows
    return [stream.extend(batch) for batch in np.split(rows, np.cumsum(sizes))[:-1]]


def assert_correlation(matrix):
    matrix = np.asarray(matrix)
    assert np.array_equal(matrix, matrix.T)
    np.testing.assert_allclose(matrix.diagonal(), 1, atol=1e-12)
    assert np.linalg.eigvalsh(matrix)[0] >= -1e-10
