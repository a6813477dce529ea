"""Jobs on IBM's and Amazon's real client classes, over services in memory."""

import pickle
import random
import sqlite3
import threading
import time
from collections import Counter
from contextlib import closing

import numpy as np
import pennylane as qp
import pytest

import qpca_jax as qj
from qpca_jax.backends.execution.cache import SampleCache
from tests.backends.services import IBM, SECRET, Braket, client_error, failing
from tests.backends.test_devices import Plugin
from tests.helpers import ry, ry_kernel, within_shot_noise

x = np.array([0.1, 0.9, 2.0, 2.6])
SHOTS = 200
SERVICES = {"ibm": IBM, "braket": Braket, "sets": lambda: Braket(program_sets=(100, 10**6))}


@pytest.fixture(params=SERVICES)
def service(request):
    return SERVICES[request.param]()


@pytest.fixture
def new_jobs(tmp_path):
    defaults = {"cache": tmp_path / "it's; a cache.db", "backoff": 0, "max_circuits": 2}
    return lambda **options: qj.Jobs(**defaults | options)


def on(service, shots=SHOTS, **options):
    return qp.QNode(ry().func, service.device(**options), shots=shots)


def measure(service, jobs, rows=x, shots=SHOTS, **options):
    K = qj.kernel_matrix(on(service, shots), rows, jobs=jobs, **options)
    within_shot_noise(K, ry_kernel(rows), shots)
    return K


@pytest.mark.parametrize("step", ["submit", "accepted", "poll", "download"])
def test_a_failed_request_never_sends_a_second_job(service, step, new_jobs):
    service.fault, jobs = failing(step, ConnectionError(), 2), new_jobs()
    measure(service, jobs)
    assert jobs.spent == service.billed == (6, 6 * SHOTS) and service.most_queued >= 3


@pytest.mark.parametrize("has_cache", [True, False])
@pytest.mark.parametrize("error", [KeyboardInterrupt(), ConnectionError(SECRET)])
def test_an_interrupted_call_names_its_jobs_and_picks_them_up(service, error, has_cache, new_jobs):
    options = {} if has_cache else {"cache": None}
    service.fault = failing("poll", type(error)(*error.args), 99)
    with pytest.raises((KeyboardInterrupt, qj.JobError)) as caught:
        measure(service, new_jobs(**options))
    assert all(job in str(caught.value) for job in service.all) and SECRET not in str(caught.value)
    service.fault, later = lambda _: None, new_jobs(circuit_budget=0, **options)
    assert later.estimate(qj.kernel_matrix, on(service), x) == (0, 0)
    measure(service, later)
    assert service.billed == (6, 6 * SHOTS) and later.pending() == []


@pytest.mark.parametrize(
    ("kind", "fate", "text"),
    [
        (IBM, ("CANCELLED", ""), "cancelled"),
        (IBM, ("CANCELLED", "1305|RAN TOO LONG"), "max_execution_time"),
        (IBM, ("FAILED", "1517|Circuits do not match the target definition"), "1517"),
        (Braket, ("CANCELLED", ""), "cancelled"),
        (Braket, ("FAILED", "Invalid gate"), "Invalid gate"),
    ],
)
def test_cancelled_timed_out_and_invalid_jobs_are_final(kind, fate, text, new_jobs):
    service = kind()
    service.fate = lambda _: fate
    with pytest.raises(qj.JobError, match=text):
        measure(service, new_jobs(), x[:2])
    assert service.sizes == [1] and new_jobs().pending() == []


def test_a_refused_task_is_neither_repeated_nor_counted(new_jobs):
    service, jobs, calls = Braket(), new_jobs(), []

    def refuse(step):
        calls.append(step)
        raise client_error("ValidationException", 400)

    service.fault = refuse
    with pytest.raises(Exception, match="ValidationException"):
        measure(service, jobs)
    assert calls == ["submit"] and jobs.spent == (0, 0) and jobs.pending() == []


@pytest.mark.parametrize("kind", [IBM, Braket])
def test_only_the_job_that_failed_for_a_passing_reason_is_sent_again(kind, new_jobs):
    service, jobs = kind(), new_jobs(max_circuits=1)
    service.fate = lambda job: job.id.endswith("-2") and ("FAILED", "9999|Internal error")
    measure(service, jobs)
    assert jobs.spent == service.billed == (7, 7 * SHOTS)
    service.fate = lambda _: ("FAILED", "9999|Internal error")
    with pytest.raises(qj.JobError, match="Internal error"):
        measure(service, jobs, [4.0, 5.0])
    assert jobs.spent.circuits == 7 + 1 + jobs.retries


def test_only_the_failed_part_of_a_program_set_is_sent_again(new_jobs):
    service = Braket(program_sets=(100, 10**6))
    service.drops = lambda _: len(service.dropped) < 2
    measure(service, new_jobs(max_circuits=100))
    assert service.sizes == [6, 2]


def test_an_unknown_plugin_is_not_asked_twice():
    device = Plugin()
    device.execute = lambda *_: (calls.append(1), 1 / 0)
    calls = []
    with pytest.raises(ZeroDivisionError):
        qj.kernel_matrix(qp.QNode(ry().func, device, shots=10), x)
    assert calls == [1]


def test_a_script_submits_and_leaves(service, new_jobs):
    pending = new_jobs(max_queued=1).submit(qj.kernel_matrix, on(service), x)
    assert [job.id for job in pending] == list(service.all) and not service.finished
    assert sum(job.shots for job in pending) == 6 * SHOTS and new_jobs().pending() == pending
    service.drain()
    assert new_jobs().submit(qj.kernel_matrix, on(service), x) == []
    measure(service, new_jobs(circuit_budget=0))
    with pytest.raises(ValueError, match="needs Jobs"):
        qj.Jobs().submit(qj.kernel_matrix, on(service), x)


def test_pending_jobs_are_cancelled_and_finished_ones_kept(service, new_jobs):
    service.wait, jobs = 99, new_jobs()
    first, second, *others = (job.id for job in jobs.submit(qj.kernel_matrix, on(service), x))
    assert SECRET.encode() not in pickle.dumps(jobs)
    service.finish(service.all[first])
    assert jobs.cancel(ids=second) == [second]
    with pytest.raises(ValueError, match="Pass a circuit"):
        new_jobs().cancel()
    assert new_jobs().cancel(on(service)) == others and jobs.pending() == []
    service.wait = 0
    measure(service, jobs)
    assert len(service.finished) == 6


def test_a_job_that_the_service_does_not_know_is_kept_until_given_up(new_jobs):
    (job,) = new_jobs().submit(qj.kernel_matrix, on(IBM()), x[:2])
    other_account = IBM()
    with pytest.raises(qj.JobError, match="does not know"):
        measure(other_account, new_jobs(), x[:2])
    assert not other_account.all and new_jobs().cancel(on(other_account)) == [job.id]


def test_waiting_blocks_no_other_thread_and_two_callers_share_their_jobs(new_jobs):
    service, results = IBM(wait=10**9), []
    threads = [
        threading.Thread(target=lambda: results.append(measure(service, new_jobs())), daemon=True)
        for _ in range(2)
    ]
    for thread in threads:
        thread.start()
    while not any(job.polls for job in list(service.all.values())):
        time.sleep(0.01)
    np.testing.assert_allclose(qj.kernel_matrix(ry(), x), ry_kernel(x), atol=1e-12)
    service.wait = 0
    for thread in threads:
        thread.join(60)
    assert (results[0] == results[1]).all() and service.billed == (6, 6 * SHOTS)


@pytest.mark.parametrize(
    ("service", "shots", "expected"),
    [
        (lambda: IBM(max_shots=150, max_experiments=4), 301, [[100] * 4, [100] * 2, [101] * 3]),
        (lambda: Braket(shots=(100, 5000)), 30, [[100]] * 3),
        (lambda: Braket(shots=(1, 200), program_sets=(100, 650)), 400, [[200] * 3] * 2),
        (lambda: Braket(program_sets=(2, 10**6)), 50, [[50] * 2, [50]]),
    ],
)
def test_jobs_are_cut_to_the_limits_of_the_machine(service, shots, expected):
    service, jobs = service(), qj.Jobs()
    estimate = jobs.estimate(qj.kernel_matrix, on(service, shots), x[:3])
    measure(service, jobs, x[:3], shots)
    assert sorted(job.shots for job in service.all.values()) == sorted(expected)
    assert estimate == jobs.spent == service.billed


def test_old_samples_are_reported_and_can_be_refused(service, new_jobs, recwarn):
    first, jobs = measure(service, new_jobs()), new_jobs()
    assert (measure(service, jobs) == first).all() and jobs.reused == (6, 6 * SHOTS)
    assert not any(w.category is qj.OldSamplesWarning for w in recwarn)
    with closing(sqlite3.connect(jobs.cache)) as database, database:
        (taken,) = database.execute("SELECT min(taken) FROM samples_v2").fetchone()
        database.execute("UPDATE samples_v2 SET taken = taken - 7200 WHERE id <= 2")
    assert 0 < time.time() - taken < 100
    service.recalibrate()
    with pytest.warns(qj.OldSamplesWarning, match="6 cached circuits"):
        measure(service, jobs)
    with pytest.warns(qj.OldSamplesWarning, match="4 cached circuits"):
        measure(service, new_jobs(max_age=3600))
    assert service.billed == (8, 8 * SHOTS)


class Killed(BaseException):
    """Stands for the death of the process: nothing more is written until the next call."""


@pytest.mark.parametrize("seed", range(3))
def test_random_faults_at_every_step(service, seed, new_jobs, monkeypatch):
    dice, is_dead = random.Random(seed), [False]

    def fault(_, error=ConnectionError):
        roll = dice.random()
        if roll < 0.04 or is_dead[0]:
            is_dead[0] = True
            raise Killed
        if roll < 0.2:
            raise KeyboardInterrupt if roll < 0.07 else error

    def unreliable(write):
        return lambda *args: (fault("commit", sqlite3.OperationalError), write(*args))[1]

    for name in ("claim", "confirm", "commit", "drop", "release"):
        monkeypatch.setattr(SampleCache, name, unreliable(getattr(SampleCache, name)))
    service.fault, service.wait = fault, 0
    service.fate = lambda _: dice.random() < 0.2 and ("FAILED", "9999|Internal error")
    service.drops = lambda _: dice.random() < 0.2
    circuit, spent = on(service), qj.Cost()
    for _ in range(200):
        jobs, is_dead[0] = new_jobs(), False
        try:
            K = qj.kernel_matrix(circuit, x, jobs=jobs)
            break
        except Killed, KeyboardInterrupt, qj.JobError, ConnectionError, sqlite3.Error:
            pass
        finally:
            spent = spent.plus(*jobs.spent)
    within_shot_noise(K, ry_kernel(x), SHOTS)
    runs = Counter(service.finished) - Counter(getattr(service, "dropped", []))
    assert list(runs.values()) == [1] * 6
    assert spent == service.billed and not service.having("QUEUED") and not jobs.pending()
