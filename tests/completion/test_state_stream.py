import numpy as np
import pennylane as qp
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import qpca_jax as qj
from tests.completion.kernels import (
    assert_correlation,
    drifting,
    error,
    feed,
    haar,
    mixed,
    noisy,
    quiet,
)
from tests.helpers import gram, random_states, ry, ry_kernel

pytestmark = quiet


def streamed(K, sizes, shots=None, **options):
    stream = qj.KernelStream.replay(noisy(K, shots), shots=shots, **options)
    return stream, feed(stream, sizes)


def stream_error(K, stream, rows=slice(None)):
    return error(K[: len(stream), : len(stream)][rows], stream.matrix(rows), stream.mask(rows))


def test_the_default_is_exact_far_below_the_rank():
    K = haar(125, 8)
    stream, reports = streamed(K, [10, 30, 30, 1, 7, 37], overlap=24, n_qubits=3)
    assert (reports[-1].method, reports[-1].dimension) == ("states", 8)
    assert_allclose(stream.matrix(), K[:115, :115], atol=1e-6)
    assert_allclose(stream.cross(np.arange(115, 125)), K[115:, :115], atol=1e-6)
    stream.drop(slice(0, 115, 3))
    stream.extend(np.arange(115, 125))
    kept = stream.rows.astype(int)
    assert_allclose(stream.matrix(), K[np.ix_(kept, kept)], atol=1e-6)


def test_cross_uses_the_states_after_one_batch():
    K = haar(110, 8)
    stream, _ = streamed(K, [100], overlap=28)
    assert_allclose(stream.matrix(), K[:100, :100], atol=1e-14)
    assert_allclose(stream.cross(np.arange(100, 110)), K[100:, :100], atol=1e-6)


@pytest.mark.parametrize(("shots", "limit"), [(None, 1e-8), (1024, 0.08)])
def test_a_batch_decides_what_each_row_leaves_open_but_test_rows_cannot(shots, limit):
    """A state on three qubits has 14 unknowns, and each row meets only 12 old ones."""
    K = haar(200, 8)
    stream = qj.KernelStream.replay(noisy(K, shots), shots=shots, n_qubits=3, overlap=12)
    assert feed(stream, [100, 40, 40])[-1].method == "states"
    assert error(K[:180, :180], stream.matrix(), stream.mask()) < limit
    with pytest.warns(qj.CompletionWarning, match="error of about 0.[4-9]"):
        crossed = stream.cross(np.arange(180, 200))
    assert np.linalg.norm(crossed - K[180:, :180]) > 0.4 * np.linalg.norm(K[180:, :180])


def test_errors_do_not_pile_up():
    K = haar(660, 4)
    stream, reports = streamed(K, [60] + [10, 14] * 25, 1024, overlap=12, n_qubits=2)
    early, late = (stream_error(K, stream, rows) for rows in (slice(60, 160), slice(560, 660)))
    assert late < 1.5 * early < 0.1
    assert 0.5 < np.median([r.error_estimate for r in reports[1:]]) / late < 2
    assert_correlation(stream.matrix())
    measured = stream.mask()
    assert_allclose(stream.matrix(raw=True)[measured], noisy(K, 1024)[measured])


def test_a_smooth_kernel_keeps_weak_directions_that_the_states_lack(rng):
    """Two dimensions give rank 4 at most, and the kernel has faint directions beyond them."""
    states = random_states(rng, 110, 4) * [0.2, 0.2, 0.03, 0.03] + [1, 0, 0, 0]
    K = gram(states / np.linalg.norm(states, axis=1, keepdims=True))
    stream, reports = streamed(K, [40, 20, 20, 20], 1024, overlap=24, n_qubits=1)
    known, crossed = stream.matrix(), stream.cross(np.arange(100, 110))
    assert reports[-1].method == "states" and np.linalg.matrix_rank(known, 1e-6) > 10
    assert_correlation(known)
    raw = np.sqrt(np.mean((noisy(K, 1024) - K) ** 2))
    for found, truth in ((known, K[:100, :100]), (crossed, K[100:, :100])):
        assert np.sqrt(np.mean((found - truth) ** 2)) < raw


def test_landmarks_follow_drift():
    K, sizes = drifting(240, 8, step=0.1), [20] * 12
    paper, pivoted = (
        streamed(K, sizes, 4096, overlap=12, method=m)[0] for m in ("maxdet", "landmarks")
    )
    assert stream_error(K, pivoted) < stream_error(K, paper) / 2
    landmarks = np.flatnonzero(pivoted.mask([-1])[0, :220])
    assert landmarks.min() < 40 and landmarks.max() >= 180
    assert pivoted.mask(landmarks, landmarks).all()


@pytest.mark.parametrize("n_probes", [None, 0])
def test_the_estimate_of_maxdet_holds_on_drifting_rows(n_probes):
    K = drifting(300, 8, step=0.1)
    stream, reports = streamed(K, [20] * 15, overlap=8, method="maxdet", n_probes=n_probes)
    assert 0.5 < reports[-1].error_estimate / stream_error(K, stream, slice(280, None)) < 2
    assert (reports[-1].n_probes > 0) == (n_probes is None)


def test_mixed_states_get_the_linear_estimate():
    K = mixed(100, 4)
    stream, reports = streamed(K, [60, 20, 20], overlap=20, n_qubits=2)
    assert reports[-1].method == "landmarks"
    assert_allclose(stream.matrix(), K, atol=1e-8)


@pytest.mark.parametrize("method", ["states", "landmarks"])
def test_auto_spends_until_the_tolerance_is_met(method):
    K = haar(128, 8)
    stream, reports = streamed(K, [80, 16, 16, 16], overlap="auto", method=method, tolerance=0.01)
    assert all(r.relative_error <= 0.01 and not r.overlap_too_small for r in reports)
    assert stream_error(K, stream) < 0.01
    assert (reports[-1].overlap <= 36) if method == "states" else (reports[-1].overlap >= 64)


def test_auto_keeps_to_its_budget():
    stream, reports = streamed(haar(80, 16), [10] * 6, overlap="auto", budget=200, tolerance=1e-3)
    assert all(r.n_evaluated <= 200 for r in reports)
    assert reports[-1].n_evaluated > 180 and reports[-1].overlap_too_small
    with pytest.raises(ValueError, match="budget is 200"):
        stream.extend(np.arange(60, 80))


@pytest.mark.parametrize(("overlap", "method"), [(None, None), (4, "maxdet"), (4, "states")])
def test_the_device_runs_exactly_the_reported_circuits(overlap, method, rng):
    circuit, x = qp.set_shots(ry(), 2000), rng.uniform(0, 6, 18)
    stream = qj.KernelStream(circuit, overlap=overlap, method=method, key=0)
    with qp.Tracker(circuit.device) as tracker:
        first = stream.extend(x[:12])
        stream.cross(x[12:15])
        stream.matrix()
        second = stream.extend(x[12:])
    u = overlap or 12
    assert (first.n_evaluated, second.n_evaluated) == (66, 15 + 3 * u + second.n_probes)
    assert tracker.totals["executions"] == 66 + 3 * u + second.n_evaluated
    assert second.n_probes == (12 if overlap else 0) and stream.shots == 2000
    assert_allclose(stream.matrix(raw=True)[stream.mask()], ry_kernel(x)[stream.mask()], atol=0.05)


def test_a_key_repeats_the_noise_and_jobs_are_passed_on(rng):
    circuit, x = qp.set_shots(ry(), 100), rng.uniform(0, 6, 5)
    streams = [qj.KernelStream(circuit, key=key, jobs=qj.Jobs(max_circuits=4)) for key in (1, 1, 2)]
    with qp.Tracker(circuit.device) as tracker:
        for stream in streams:
            stream.extend(x)
    assert_array_equal(streams[0].matrix(), streams[1].matrix())
    assert not np.array_equal(streams[0].matrix(), streams[2].matrix())
    assert tracker.totals["batches"] == 9


@pytest.mark.parametrize("method", ["states", "maxdet"])
def test_auto_also_widens_the_overlap_of_cross(method):
    K = haar(110, 8)
    stream, _ = streamed(K, [100], overlap="auto", method=method, tolerance=0.01)
    assert_allclose(stream.cross(np.arange(100, 110)), K[100:, :100], atol=0.01)


@pytest.mark.parametrize("mean", [0, 0.05])
def test_a_rough_fit_does_not_replace_measured_entries(mean):
    K = (1 - mean) * haar(70, 64) + mean
    stream, reports = streamed(K, [60, 10], overlap=4, n_qubits=1)
    assert reports[-1].overlap_too_small
    assert error(K, stream.matrix(), ~stream.mask()) < 1e-9
