"""Qiskit's backends: IBM's machines, and those that answer in this process."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import groupby
from typing import Any

import numpy as np
from qiskit_ibm_runtime import IBMBackend, SamplerV2, exceptions

from ..execution.cache import JobRecord, SampleCache
from ..execution.identity import digest, gate_errors
from ..execution.internals import qiskit_options
from ..execution.requests import DeviceCircuit, Structure
from ..execution.sampler import Sampler
from .base import Limits, Outcome, Provider, QueueProvider, UnknownJobError
from .transpiling import Transpiler

__all__ = ["IBMBackend", "IBMProvider", "QiskitProvider"]

_SAMPLER_JOB_SHOTS = 10_000_000


class QiskitProvider(Provider):
    """One job is one Sampler job. The i-th wire of the device is the circuit's i-th qubit."""

    def __init__(self, sampler: Sampler) -> None:
        super().__init__(sampler)
        if sampler.readout_noise:
            raise ValueError(f"{sampler.readout_noise[0].name} cannot run on a Qiskit backend.")
        self.backend: Any = self.device.backend
        self.transpiler = Transpiler(sampler)
        stated = {"max_experiments": self.backend.max_circuits}
        if hasattr(type(self.backend), "configuration"):
            stated |= vars(self.backend.configuration())
        self.limits = Limits(
            max_shots=stated.get("max_shots") or _SAMPLER_JOB_SHOTS,
            max_circuits=stated["max_experiments"] or _SAMPLER_JOB_SHOTS,
            max_total_shots=_SAMPLER_JOB_SHOTS,
        )

    def calibration(self) -> str:
        target = self.backend.target
        lifetimes = [qubit and (qubit.t1, qubit.t2) for qubit in target.qubit_properties or ()]
        errors = [entry for entry in gate_errors(target) if entry[2]]
        return digest((), errors, lifetimes)[:16] if errors else super().calibration()

    def place(self, structures: Iterable[Structure], n_wires: int, cache: SampleCache) -> Any:
        return self.sampler.labels(n_wires), self.transpiler.place(structures, n_wires, cache)

    def readout_qubits(self) -> Any:
        return self.transpiler.readout_qubits()

    def size(self, structure: Structure) -> tuple[int, int]:
        template = self.transpiler.template(structure, self.transpiler.n_wires)
        return template.circuit.depth(), template.two_qubit_gates

    def pack(self, circuits: Sequence[DeviceCircuit]) -> list[Any]:
        """Give each stretch of like circuits one transpiled circuit, and a row of angles each."""
        pubs, flat = [], [(circuit, *self.flatten(circuit.operations)) for circuit in circuits]
        for kind, group in groupby(
            flat, lambda f: (f[1], f[0].n_wires, f[0].fold, f[0].is_readout)
        ):
            template = self.transpiler.template(*kind)
            angles = np.array([angles for _, _, angles in group], float)
            shots = circuits[0].shots
            if template.circuit.num_parameters:
                pubs.append((template.circuit, template.values(angles), shots))
            else:
                pubs += [(template.circuit, None, shots)] * len(angles)
        return pubs

    def _sampler(self) -> Any:
        sampler: Any = SamplerV2(mode=self.device.session or self.backend)
        sampler.options.update(**qiskit_options(self.device)[0])
        return sampler

    def run(
        self, circuits: Sequence[DeviceCircuit], rng: np.random.Generator | None
    ) -> list[np.ndarray]:
        sampler = self._sampler()
        if rng is not None and not self.is_remote:  # Qiskit takes a seed of 0 for none.
            sampler.options.simulator.seed_simulator = int(rng.integers(1, 2**31))
        results = sampler.run(self.pack(circuits)).result()
        self.track(circuits)
        return _samples(results)


def _samples(results: Any) -> list[np.ndarray]:
    arrays = (result.data["c"].to_bool_array(order="little") for result in results)
    return [bits for array in arrays for bits in array.reshape(-1, *array.shape[-2:])]


def _calibration_name(properties: Any) -> str:
    """Return the time of a calibration, and a digest of what it measured."""
    if properties is None:
        return ""
    found = [*properties.qubits, *(gate.parameters for gate in properties.gates)]
    values = [entry.value for entries in found for entry in entries]
    return f"{properties.last_update_date.astimezone(UTC)} {digest((), values)[:8]}"


class IBMProvider(QiskitProvider, QueueProvider):
    """A machine behind IBM's runtime service."""

    max_queued = 10

    def __init__(self, sampler: Sampler) -> None:
        super().__init__(sampler)
        self._jobs: dict[str, Any] = {}

    def refresh(self) -> None:
        self.backend.properties(refresh=True)

    def calibration(self) -> str:
        return _calibration_name(self.backend.properties())

    def submit(self, circuits: Sequence[DeviceCircuit], packed: Any, tag: str) -> str:
        sampler = self._sampler()
        environment = sampler.options.environment
        environment.job_tags = [*(environment.job_tags or ()), tag]
        job = sampler.run(packed)
        self._jobs[job.job_id()] = job
        self.track(circuits)
        return job.job_id()

    def find(self, tag: str, since: float) -> str | None:
        return next((job.job_id() for job in self.backend.service.jobs(job_tags=[tag])), None)

    def _job(self, job_id: str) -> Any:
        if job_id not in self._jobs:
            try:
                self._jobs[job_id] = self.backend.service.job(job_id)
            except exceptions.RuntimeJobNotFound as error:
                raise UnknownJobError(job_id) from error
        return self._jobs[job_id]

    def poll(self, job_id: str, qubits: list[int]) -> Outcome | None:
        job = self._job(job_id)
        try:
            return Outcome(_samples(job.result())) if job.in_final_state() else None
        except exceptions.RuntimeInvalidStateError:
            return Outcome(failure="was cancelled")
        except exceptions.RuntimeJobMaxTimeoutError:
            return Outcome(failure="ran past its max_execution_time")
        except exceptions.RuntimeJobFailureError as error:
            return Outcome.failed(error.message)

    def ended(self, job_id: str) -> float:
        finished = self._job(job_id).metrics()["timestamps"]["finished"]
        return datetime.fromisoformat(str(finished)).timestamp()

    def calibration_of(self, job_id: str, job: JobRecord) -> str | None:
        ended = datetime.fromtimestamp(self.ended(job_id)).astimezone()
        return _calibration_name(self.backend.properties(datetime=ended)) or None

    def cancel(self, job_id: str) -> None:
        self._job(job_id).cancel()
        del self._jobs[job_id]  # This handle now says "cancelled", whatever the service did.

    def is_refusal(self, error: Exception) -> bool:
        final = (
            exceptions.IBMInputValueError,
            exceptions.IBMNotAuthorizedError,
            exceptions.RuntimeProgramNotFound,
        )
        # The client raises its own error while it handles the one that has the HTTP status.
        statuses = (getattr(e, "status_code", 0) for e in (error, error.__context__))
        is_rejected = any(400 <= status < 500 and status not in (408, 429) for status in statuses)
        return is_rejected or isinstance(error, final)
