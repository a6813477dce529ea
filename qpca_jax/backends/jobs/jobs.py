"""`Jobs`: how circuits with shots are sent, cached, retried and paid for."""

import inspect
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from datetime import UTC, datetime
from itertools import chain, islice
from typing import Any, NamedTuple

import jax
import numpy as np
import pennylane as qp
from pennylane.devices import Device

from ...circuits.tapes import unrecorded
from ...runtime.display import progress_bar
from ..execution.cache import SampleCache, Scratch
from ..execution.requests import Cost, Estimate, SampleRequest
from ..execution.sampler import Sampler
from ..providers import provider_for
from ..providers.base import Provider, QueueProvider
from .account import Account, BudgetError
from .dispatch import Dispatch, built_unrecorded, run_now
from .job_queue import JobQueue
from .modes import DryRun, Submission, SubmittedError, mode_of

__all__ = ["BudgetError", "Cost", "Jobs", "PendingJob", "SampleRequest", "as_jobs"]

Requests = Callable[[], Iterable[SampleRequest]]

# What calls without a cache had got when they failed, until they are repeated.
_UNFINISHED: dict[str, Scratch] = {}
# A simulator's circuits are not built for an estimate, apart from this many to find their depth.
_CIRCUITS_TO_SIZE = 1000


class PendingJob(NamedTuple):
    """A job that has been sent, and whose results have not been collected.

    Attributes:
        id: the service's name for the job, or None if its answer to the submission was lost.
        machine: the machine that runs it.
        circuits: the number of circuits in it.
        shots: the shots of all of them together.
        submitted: when it was sent, in UTC.

    Examples:
        >>> [(job.id, job.machine) for job in qj.Jobs().pending()]
        []
    """

    id: str | None
    machine: str
    circuits: int
    shots: int
    submitted: datetime


class Jobs(Account):
    """The budget, the cache and the other rules for sending circuits to a device.

    Pass it as `jobs=` to any function, model or stream whose circuit has shots.

    Args:
        max_circuits: the most circuits in one job. A machine's own limits apply as well.
        max_shots: the most shots in one job, over all its circuits.
        max_queued: the most jobs in the service's queue at once: 10 on IBM and 100 on Braket.
        cache: an SQLite file for samples, queued jobs and layouts. A circuit that is there for the
            same machine, shots and key is not sent again. Without one, a call that fails on
            hardware keeps its jobs until the process ends.
        max_age: seconds or a `timedelta`. Cached samples that are older are measured again.
        retries: how often a failed request to the service is repeated, and how often a job that
            failed for a passing reason is sent again.
        backoff: the seconds before the first retry. They double each time.
        circuit_budget: the most circuits that may be sent in all, failed jobs included.
        shot_budget: the same for shots.
        progress: whether to show a progress bar.
        v1_machine: the machine, such as "ibm_fez", that filled a cache of release 0.1.0. That
            release did not record IBM's machines or those of unknown plugins, so their samples
            are used only when named here.

    Attributes:
        spent: the `Cost` of every job that the device has accepted.
        reused: the `Cost` of what was taken from the cache instead.

    Raises:
        ValueError: if a count or a time is out of range.

    Examples:
        >>> @qp.qnode(qp.device("default.qubit", wires=1), shots=100)
        ... def circuit(x):
        ...     qp.RY(x[0], wires=0)
        >>> qj.Jobs().estimate(qj.kernel_matrix, circuit, [[0], [1], [2], [3]])
        Estimate(circuits=6, shots=600, depth=2, two_qubit_gates=0)
    """

    _thread: int | None = None
    _memory: Scratch | None = None

    def __repr__(self) -> str:
        return f"Jobs(max_circuits={self.max_circuits}, cache={self.cache!r}, spent={self.spent})"

    def __sklearn_clone__(self) -> Jobs:
        return self  # The clones of an estimator draw on one budget.

    def estimate(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Estimate:
        """Return the most that `function(*args, **kwargs)` would send, without sending it.

        The function runs on made-up samples, and models and streams are left as they were.
        Circuits that are cached or queued cost nothing. Where the count depends on the samples, as
        for a stream that widens its overlap, the result is an upper bound.

        Args:
            function: anything that spends, such as `qj.kernel_matrix`, `model.fit` or
                `stream.extend`. If it has a `jobs` argument, it is given these jobs.
            *args: its arguments.
            **kwargs: its keyword arguments.

        Returns:
            The circuits and shots, and the depth and two-qubit gates of the largest circuit.

        Examples:
            >>> circuit = qj.sim_circuit(1, n_wires=1).qnode(shots=100)
            >>> model = qj.QuantumSVC(circuit)
            >>> qj.Jobs().estimate(model.fit, np.arange(8).reshape(4, 2), [0, 0, 1, 1]).circuits
            6
        """
        owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
        if hasattr(owner, "__sklearn_clone__") and name.startswith("fit"):
            # A pipeline or a search does not undo its own fit, as our models do.
            function = getattr(owner.__sklearn_clone__(), name)  # pyright: ignore
        with DryRun() as dry_run:
            self._call(function, args, kwargs)
        return dry_run.estimate()

    def submit(
        self, function: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> list[PendingJob]:
        """Queue the circuits of `function(*args, **kwargs)`, and return without waiting.

        The same call with the same cache collects them later, from any process. A call that
        measures in steps, each depending on the last, gets one step further each time.

        Args:
            function: anything that spends, as in `estimate`.
            *args: its arguments.
            **kwargs: its keyword arguments.

        Returns:
            The pending jobs. There are none if the call could finish.

        Raises:
            ValueError: if there is no `cache` in which the jobs could be found again.

        Examples:
            >>> circuit = qj.sim_circuit(1, n_wires=1).qnode(shots=100)
            >>> qj.Jobs().submit(qj.kernel_matrix, circuit, np.eye(2))  # A simulator has no queue.
            []
        """
        with Submission() as submission:
            try:
                self._call(function, args, kwargs)
            except Exception:  # Inside `jit`, JAX replaces our error with its own.
                if submission.jobs is None:
                    raise
        return (submission.jobs or self).pending()

    def _call(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> None:
        with suppress(ValueError):  # It has no signature.
            if "jobs" in inspect.signature(function).parameters:
                kwargs = {"jobs": as_jobs(self)} | kwargs
        jax.block_until_ready(function(*args, **kwargs))

    def _caches(self) -> Iterator[SampleCache]:
        for place in self._scratches.copy() if self.cache is None else [self.cache]:
            with closing(SampleCache(place)) as cache:
                yield cache

    def pending(self) -> list[PendingJob]:
        """List the jobs that have been sent and not collected. The service is not asked.

        Returns:
            A `PendingJob` for each. With a cache, those of other processes are included.

        Examples:
            >>> qj.Jobs().pending()
            []
        """
        return [
            PendingJob(
                job.id,
                job.machine,
                len(job.digests),
                len(job.digests) * job.shots,
                datetime.fromtimestamp(job.submitted, UTC),
            )
            for cache in self._caches()
            for job in cache.jobs()
        ]

    def cancel(self, circuit: Any = None, *, ids: str | Iterable[str] | None = None) -> list[str]:
        """Cancel pending jobs. Any that has finished in the meantime is collected instead.

        Args:
            circuit: a QNode or device of the machine whose jobs to cancel. It can be left out in
                the process that sent them.
            ids: the jobs to cancel, or None for all.

        Returns:
            The ids of the jobs that were cancelled.

        Raises:
            ValueError: if an id is not pending, or its machine cannot be reached without `circuit`.

        Examples:
            >>> qj.Jobs().cancel()
            []
        """
        samplers = list(self._samplers.values())
        if circuit is not None:
            device = circuit.device if isinstance(circuit, qp.QNode) else circuit
            if not isinstance(device, Device):
                raise ValueError("circuit must be a QNode or a device. Pass job ids as ids=.")
            samplers = [Sampler(device, 1)]
        providers = {p.name: p for p in map(provider_for, samplers) if isinstance(p, QueueProvider)}
        machines = {job.id: job.machine for job in self.pending()}
        chosen = {i for i, name in machines.items() if circuit is None or name in providers}
        if ids is not None:
            chosen = {ids} if isinstance(ids, str) else set(ids)
        for job_id in chosen:
            if job_id not in machines:
                raise ValueError(f"Job {job_id} is not pending.")
            if machines[job_id] not in providers:
                raise ValueError(f"Pass a circuit on {machines[job_id]} to cancel its jobs.")
        cancelled = []
        for cache in self._caches():
            for name, provider in providers.items():
                if jobs := [j for j in cache.jobs() if j.machine == name and j.id in chosen]:
                    cancelled += map(JobQueue(provider, cache, self).cancel, jobs)
        return list(filter(None, cancelled))

    @property
    def mode(self) -> DryRun | Submission | None:
        """The `estimate` or `submit` that is under way, if any."""
        return mode_of(self._thread)

    @property
    def is_dry_run(self) -> bool:
        """Whether an `estimate` is under way."""
        return isinstance(self.mode, DryRun)

    def remembering(self) -> Jobs:
        """Give a model its view of these jobs.

        Returns:
            Jobs with the same budget, which keep a temporary cache if they have no other.
        """
        return self._view(_memory=self._own_memory)

    def run(
        self,
        sampler: Sampler,
        requests: Requests,
        seed: list[int] | None,
        calibration: Sequence[SampleRequest] = (),
    ) -> None:
        """Run the requests, and give each its samples.

        Args:
            sampler: the device.
            requests: a function that lists the circuits. It may be called several times.
            seed: fixes a simulator's noise.
            calibration: requests that get their samples first, and again whenever those that
                follow ran under another calibration of the machine.
        """
        provider, mode = provider_for(sampler), self.mode

        def everything() -> Iterator[SampleRequest]:
            return chain(calibration, requests())

        if sampler.is_billed or self.cache is not None or self._memory is not None:
            dispatch = Dispatch(self, provider, requests, calibration, seed)
            if not dispatch.is_empty:
                self._run_cached(dispatch)
        elif (cost := self._checked_cost(sampler, everything())).circuits > len(calibration):
            if isinstance(mode, DryRun):
                with unrecorded():
                    first = islice(requests(), _CIRCUITS_TO_SIZE)
                    structures = {provider.flatten(request.operations())[0] for request in first}
                mode.add(cost, map(provider.size, structures))
            else:
                self._run_direct(provider, everything(), cost, seed)
        if isinstance(mode, DryRun):
            with unrecorded():
                for request in everything():
                    request.use(np.zeros((1, request.n_wires), np.uint8))

    @unrecorded()
    def _checked_cost(self, sampler: Sampler, requests: Iterable[SampleRequest]) -> Cost:
        """Count the requests, and refuse any that cannot run before the first is paid for."""
        cost = Cost()
        for request in requests:
            self._require_fit(sampler, request)
            cost = cost.plus(1, request.shots)
        return cost

    def _run_cached(self, dispatch: Dispatch) -> None:
        mode, provider = self.mode, dispatch.provider
        is_queued = isinstance(provider, QueueProvider)
        if isinstance(mode, Submission) and is_queued and self.cache is None:
            raise ValueError(
                "submit needs Jobs(cache=...), in which to find the jobs again. Give a model or a "
                "stream the same jobs."
            )
        name = dispatch.name if self.cache is None and provider.sampler.is_billed else ""
        place = self.cache or _UNFINISHED.get(name) or self._memory or Scratch()
        with closing(SampleCache(place)) as cache:
            dispatch.open(cache)
            if isinstance(mode, DryRun):
                sizes = map(provider.size, dispatch.main_structures())
                mode.add_once(dispatch.unsent(), self._memory, sizes)
                return
            if is_queued:
                self._samplers[provider.name] = provider.sampler
            if isinstance(place, Scratch):
                self._scratches.add(place)
                if name:  # Paid samples outlive a failure, but the next call draws anew.
                    _UNFINISHED[name] = place
            is_complete = dispatch.complete(wait=not isinstance(mode, Submission))
            if isinstance(mode, Submission) and not is_complete:
                mode.jobs = self
                raise SubmittedError
            dispatch.deliver()
            _UNFINISHED.pop(name, None)

    def _run_direct(
        self, provider: Provider, requests: Iterable[SampleRequest], cost: Cost, seed: Any
    ) -> None:
        """Run on a simulator, holding one job's worth at a time and storing nothing."""
        self._require_budget(cost)
        rng = None if seed is None else np.random.default_rng(seed)
        with progress_bar(cost.circuits, "circuits", self.progress) as bar:
            for job, circuits in built_unrecorded(self._split(requests)):
                for request, bits in zip(job, run_now(self, provider, circuits, rng), strict=True):
                    request.use(bits)
                bar.update(len(job))

    def _split(self, requests: Iterable[SampleRequest]) -> Iterator[tuple[list[Any], list[Any]]]:
        job, circuits, shots = [], [], 0
        for request in requests:
            if len(job) == self.max_circuits or shots + request.shots > self.max_shots:
                yield job, circuits
                job, circuits, shots = [], [], 0
            job.append(request)
            circuits.append(request.build(request.shots))
            shots += request.shots
        yield job, circuits


def as_jobs(jobs: Any) -> Jobs:
    """Check the `jobs` argument, and supply the default."""
    if jobs is not None and not isinstance(jobs, Jobs):
        raise ValueError(f"jobs must be a qpca_jax.Jobs, not a {type(jobs).__name__}.")
    jobs = jobs or Jobs()
    # XLA runs callbacks on threads of its own, so they are told whose mode to follow.
    return jobs._view(_thread=threading.get_ident()) if mode_of() else jobs
