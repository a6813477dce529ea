"""Submit jobs to a service and collect them, so that no step can lose a job or repeat one.

A job is recorded under a random tag before it is sent, and gets its id as soon as the service
answers. If the answer is lost, the tag finds the job. The record is dropped in the transaction
that stores the samples.
"""

import os
import socket
import time
import uuid
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import psutil

from ..execution.cache import JobRecord, SampleCache
from ..execution.requests import Cost, DeviceCircuit
from ..providers.base import Outcome, QueueProvider, UnknownJobError
from .account import Account, is_mistake

_LONGEST_SUBMISSION = 300  # Seconds after which another process is no longer thought to be sending.
_SENDING: set[str] = set()


class JobError(RuntimeError):
    """A job ended without results, or could not be reached. Finished jobs have been kept."""


def _this_process() -> str:
    return f"{socket.gethostname()} {os.getpid()}"


def _is_being_sent(job: JobRecord) -> bool:
    if job.sender in ("", _this_process()):
        return job.tag in _SENDING
    host, _, pid = job.sender.rpartition(" ")
    is_alive = host != socket.gethostname() or psutil.pid_exists(int(pid))
    return is_alive and time.time() - job.submitted < _LONGEST_SUBMISSION


class JobQueue:
    """The jobs of one machine that a cache knows."""

    def __init__(self, provider: QueueProvider, cache: SampleCache, account: Account) -> None:
        self.provider, self.cache, self.account = provider, cache, account
        self.refresh()

    def _is_final(self, error: Exception) -> bool:
        return is_mistake(error) or self.provider.is_refusal(error)

    def _ask[T](self, question: Callable[[], T]) -> T | None:
        """Return the service's answer, or None if it will not say, as without the permission."""
        try:
            return self.account._retry(question, self._is_final)
        except Exception as error:
            if self._is_final(error):
                return None
            raise JobError(f"{self.provider.name} cannot be reached.") from error

    def refresh(self) -> None:
        self._ask(self.provider.refresh)
        self.calibration = self.provider.calibration()

    def send(
        self, circuits: Sequence[DeviceCircuit], digests: list[str], latest_entry: int
    ) -> JobRecord | None:
        """Queue a job, unless another thread or process has come first with its circuits."""
        provider, sampler = self.provider, self.provider.sampler
        packed = provider.pack(circuits)
        job = JobRecord(
            tag=f"qpca-{uuid.uuid4().hex}",
            id=None,
            machine=provider.name,
            calibration=self.calibration,
            submitted=time.time(),
            sender=_this_process(),
            shots=circuits[0].shots,
            qubits=list(map(sampler.device.wires.index, sampler.labels(circuits[0].n_wires))),
            digests=digests,
        )
        _SENDING.add(job.tag)
        try:
            if self.account._retry(partial(self.cache.claim, job, latest_entry)):
                submit = partial(provider.submit, circuits, packed, job.tag)
                return self._confirm(job._replace(id=self._submit(job, submit)))
            return None
        except BaseException:
            self.cache.release(job)
            raise
        finally:
            _SENDING.discard(job.tag)

    def _submit(self, job: JobRecord, submit: Callable[[], str]) -> str:
        attempt = 0
        while True:
            try:
                return submit()
            except Exception as error:
                if not self.provider.is_refusal(error):
                    self.account._pause(attempt)
                    if found := self._find(job):
                        return found
                if self._is_final(error) or attempt == self.account.retries:
                    self.cache.drop(job)
                    raise
            attempt += 1

    def _find(self, job: JobRecord) -> str | None:
        found = self._ask(lambda: self.provider.find(job.tag, job.submitted) or "")
        if found is None:
            message = (
                f"{job.machine} did not confirm a job, and does not let us search for its tag "
                f"{job.tag}. It is taken not to have arrived."
            )
            warnings.warn(message, stacklevel=2)
        return found or None

    def _confirm(self, job: JobRecord) -> JobRecord:
        if self.account._retry(partial(self.cache.confirm, job)):
            self.account._count(Cost(len(job.digests), len(job.digests) * job.shots))
        return job

    def _identified(self, job: JobRecord) -> JobRecord | None:
        """Return the job with its id if that can be known yet, or None if it never arrived."""
        known = job if job.id else next((j for j in self.cache.jobs() if j.tag == job.tag), None)
        if known is None or known.id or _is_being_sent(known):
            return known
        if found := self._find(known):
            return self._confirm(known._replace(id=found))
        self.cache.drop(known)
        return None

    def _poll(self, job: JobRecord) -> Outcome | None:
        if job.id is None:
            return None
        poll = partial(self.provider.poll, job.id, job.qubits)
        try:
            return self.account._retry(poll, lambda error: isinstance(error, UnknownJobError))
        except UnknownJobError as error:
            if self.cache.is_temporary:
                return Outcome(failure="is unknown to the service", may_resend=True)
            raise JobError(
                f"The service does not know job {job.id}. Use the account that sent it, or give "
                "it up with jobs.cancel(circuit)."
            ) from error
        except Exception as error:  # Its text is left out, since it may quote a credential.
            raise JobError(f"Job {job.id} cannot be reached: {type(error).__name__}.") from error

    def collect(
        self, jobs: list[JobRecord], *, is_watched: bool
    ) -> tuple[list[JobRecord], list[tuple[JobRecord, Outcome]]]:
        """Look at each job once, and store what has finished. Return those left and those ended."""
        left, ended = [], []
        try:
            for job in filter(None, map(self._identified, jobs)):
                if (outcome := self._poll(job)) is None:
                    left.append(job)
                else:
                    ended.append((job, outcome))
        except JobError:  # One that failed stays on record, so that the next call can report it.
            self._store([(job, end) for job, end in ended if not end.failure], is_watched)
            raise
        self._store(ended, is_watched)
        return left, ended

    def _store(self, ended: list[tuple[JobRecord, Outcome]], is_watched: bool) -> None:
        if any(outcome.samples for _, outcome in ended):
            self.refresh()
        for job, outcome in ended:
            found = zip(job.digests, outcome.samples, strict=bool(outcome.samples))
            results = [(digest, bits) for digest, bits in found if bits is not None]
            origin = self._origin(job, str(job.id), is_watched) if results else ("", "", 0.0)
            self.account._retry(partial(self.cache.commit, results, origin, job))

    def _origin(self, job: JobRecord, job_id: str, is_watched: bool) -> tuple[str, str, float]:
        """Return the machine, calibration and time of a job that has finished."""
        calibration: Any = job.calibration
        if self.calibration != calibration:
            calibration = self._ask(partial(self.provider.calibration_of, job_id, job))
        ended = time.time() if is_watched else self._ask(partial(self.provider.ended, job_id))
        return job.machine, calibration or f"unknown, {job.tag}", max(ended or 0, job.submitted)

    def cancel(self, record: JobRecord) -> str | None:
        """Cancel a job and return its id. One that has finished already is collected."""
        job = self._identified(record)
        if job is None or job.id is None:
            return None
        try:
            if self.collect([job], is_watched=False)[1]:
                return None
        except JobError as error:
            if not isinstance(error.__cause__, UnknownJobError):
                raise
            self.cache.drop(job)
            return job.id
        self._ask(partial(self.provider.cancel, job.id))
        _, ended = self.collect([job], is_watched=True)
        return None if any(outcome.samples for _, outcome in ended) else job.id
