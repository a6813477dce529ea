"""A completion does not vouch for what it cannot know, and does not doubt what it can."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import qpca_jax as qj
from tests.completion.kernels import error, feed, haar, noisy, quiet
from tests.helpers import gram, random_states

pytestmark = quiet
BLOCKS = qj.block_mask([60, 30], 16)


def normalized_gram(states):
    return gram(states / np.linalg.norm(states, axis=1, keepdims=True)).clip(0, 1)


def with_shared_rows(kind, d=4):
    """Return the kernel of rows that vary, then say little in rows 44 to 59, then vary again."""
    rng = np.random.default_rng(d)
    states = random_states(rng, 90, d)
    shared = states[44:60]
    states[44:60] = {
        "constant": shared[0],
        "quiet": shared[0] + 0.003 * shared,
        "repeated": shared[np.arange(16) % 2],
        "subspace": shared * (np.arange(d) < 2),
        "real": shared.real,
    }[kind]
    return normalized_gram(states)


def assert_honest(estimate, is_flagged, true_error):
    assert true_error < 0.05 or (is_flagged and estimate > true_error / 2.5)


@pytest.mark.parametrize("shots", [None, 4096])
@pytest.mark.parametrize("method", ["maxdet", "states"])
@pytest.mark.parametrize("kind", ["constant", "quiet", "repeated", "subspace", "real"])
def test_shared_rows_that_say_little(kind, method, shots):
    K = with_shared_rows(kind)
    done = qj.complete(noisy(K, shots), BLOCKS, method=method, shots=shots, n_qubits=2)
    assert_honest(done.error_estimate, done.overlap_too_small, error(K, done.matrix, BLOCKS))


@pytest.mark.parametrize("seed", range(1, 5))
def test_real_shared_rows_leave_a_mirror_open_whatever_the_noise(seed):
    measured = noisy(with_shared_rows("real"), 4096, seed)
    done = qj.complete(measured, BLOCKS, method="states", shots=4096, n_qubits=2)
    assert done.overlap_too_small and done.error_estimate > 0.3


@pytest.mark.parametrize("seed", range(4))
def test_a_fit_that_has_settled_in_the_wrong_mirror(seed):
    states, mask = random_states(np.random.default_rng(seed), 70, 4), qj.block_mask([40, 30], 6)
    states[34:40] = states[34:40].real + 1e-3j * states[34:40].imag
    done = qj.complete(K := normalized_gram(states), mask, method="states", n_qubits=2)
    assert_honest(done.error_estimate, done.overlap_too_small, error(K, done.matrix, mask))


@pytest.mark.parametrize("method", ["maxdet", "states"])
@pytest.mark.parametrize("mask", [qj.band_mask(90, 14), qj.block_mask([60, 10, 10, 10], 16)])
def test_a_quiet_stretch_in_the_middle_of_a_pattern(mask, method):
    K = with_shared_rows("constant", d=2)
    done = qj.complete(K, mask, method=method, n_qubits=1)
    assert error(K, done.matrix, mask) > 0.05  # Or else any estimate would pass.
    assert_honest(done.error_estimate, done.overlap_too_small, error(K, done.matrix, mask))


@pytest.mark.parametrize("kind", ["constant", "quiet", "subspace"])
def test_a_stream_without_probes_and_its_test_rows(kind):
    K = with_shared_rows(kind)
    stream = qj.KernelStream.replay(K, overlap=16, method="maxdet", n_probes=0)
    stream.extend(np.arange(60))
    with pytest.warns(qj.CompletionWarning, match="too small"):
        stream.cross([75])
    report = stream.extend(np.arange(60, 90))
    assert error(K, stream.matrix(), BLOCKS) > 0.05
    assert_honest(
        report.error_estimate, report.overlap_too_small, error(K, stream.matrix(), BLOCKS)
    )


@pytest.mark.parametrize("n_qubits", [2, 3])
def test_test_rows_outside_the_fitted_space_are_right_or_flagged(n_qubits, rng):
    """A fit that is held to four dimensions has no room for them. One of eight may have."""
    states = random_states(rng, 110, 8)
    states[:100, 4:] = 0
    K = normalized_gram(states)
    stream = qj.KernelStream.replay(K, overlap=14, n_qubits=n_qubits)
    assert feed(stream, [80, 20])[-1].method == "states"
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        is_right = abs(stream.cross(np.arange(100, 110)) - K[100:, :100]).max() < 1e-6
    assert is_right or any("too small" in str(warning.message) for warning in caught)
    assert n_qubits == 3 or not is_right


@pytest.mark.parametrize("shots", [None, 4096])
@pytest.mark.parametrize(("method", "overlap"), [("maxdet", 40), ("states", 14)])
@pytest.mark.parametrize("part", [np.asarray, np.real])
def test_good_completions_are_not_doubted(part, method, overlap, shots, rng):
    """A mirror leaves real shared states alone, but then it moves no other real state either."""
    K = normalized_gram(part(random_states(rng, 100, 4)))
    measured, options = noisy(K, shots), {"method": method, "shots": shots, "n_qubits": 2}
    stream = qj.KernelStream.replay(measured, overlap=overlap, n_probes=0, **options)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*too small[: ]")
        done = qj.complete(measured, qj.block_mask([70, 30], overlap), **options)
        feed(stream, [70, 20])
        crossed = stream.cross(np.arange(90, 100))
    for found, truth in ((done.matrix, K), (crossed, K[90:, :90]), (stream.matrix(), K[:90, :90])):
        assert_allclose(found, truth, atol=0.1 if shots else 1e-6)


@pytest.mark.parametrize("method", ["maxdet", "states"])
def test_rows_that_stay_quiet_are_not_doubted(method):
    """The new rows are the shared row again, so nothing about them is left unexplained."""
    rows = np.arange(90).clip(max=44)
    K = haar(45, 4)[np.ix_(rows, rows)]
    done = qj.complete(K.clip(0, 1), BLOCKS, method=method, n_qubits=2)
    assert not done.overlap_too_small
    assert_allclose(done.matrix, K, atol=1e-6)
