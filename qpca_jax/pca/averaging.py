"""Run a QNode on copies of rho, by the protocol of Gordon et al."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain, islice, product, starmap
from typing import Any

import jax
import numpy as np
import pennylane as qp
from pennylane import measurements as m
from pennylane.ops import MidMeasure
from pennylane.tape import QuantumScript

from ..backends.execution.devices import is_remote, with_float_angles
from ..backends.jobs.jobs import Jobs, as_jobs
from ..backends.jobs.modes import is_dry_run
from ..backends.sampled.jobs_device import JobsDevice
from ..circuits.decomposition import relabeled
from ..circuits.tapes import unrecorded
from ..runtime.checks import as_generator, as_key
from ..runtime.host import as_numpy_views, is_staging
from .ensemble import Ensemble, require_ensemble

_MOST_EXACT_CIRCUITS = 100_000
_LINEAR = (m.ExpectationMP, m.ProbabilityMP, m.DensityMatrixMP, m.CountsMP, m.SampleMP)


def draw_rows(
    rng: np.random.Generator, weights: np.ndarray, shots: int, copies: int
) -> tuple[np.ndarray, np.ndarray]:
    """Draw a row for each copy in each shot. Return the distinct draws and their shots."""
    weights = np.asarray(weights, float)
    draws = rng.choice(len(weights), (shots, copies), p=weights / weights.sum())
    return np.unique(draws, axis=0, return_counts=True)


def most_draws(
    _: Any, weights: np.ndarray, shots: int, copies: int, n_draws: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return as many distinct draws as chance could give, for a dry run that has no key."""
    every = product(np.flatnonzero(weights), repeat=copies)
    draws = np.array(list(islice(every, n_draws or shots)))
    total = shots if n_draws is None else n_draws * max(1, shots // n_draws)
    return draws, (total + np.arange(len(draws))) // len(draws)


def _registers(wires: Any, n_qubits: int) -> list[list[Any]]:
    wires = list(
        range(n_qubits) if wires is None else [wires] if isinstance(wires, int | str) else wires
    )
    nested = [
        isinstance(item, Sequence | np.ndarray) and not isinstance(item, str) for item in wires
    ]
    labels = [label for item in wires for label in item] if all(nested) else wires
    registers = [labels[i : i + n_qubits] for i in range(0, len(labels), n_qubits)]
    is_uneven = all(nested) and any(len(item) != n_qubits for item in wires)
    if not labels or is_uneven or len(labels) % n_qubits or len(set(labels)) < len(labels):
        raise ValueError(f"wires must hold {n_qubits} distinct wires for each copy, not {wires}.")
    return registers


def _squared(observable: Any) -> Any:
    if observable.pauli_rep:
        square = observable.pauli_rep @ observable.pauli_rep
        real = qp.pauli.PauliSentence(
            {word: np.real(c) for word, c in square.items() if np.real(c)}
        )
        return real.operation(wire_order=observable.wires)
    matrix = np.asarray(qp.matrix(observable))
    return qp.Hermitian(matrix @ matrix, observable.wires)


def _linear_parts(measurement: Any) -> list[Any]:
    if isinstance(measurement, m.VarianceMP) and measurement.obs is not None:
        return [qp.expval(measurement.obs), qp.expval(_squared(measurement.obs))]
    if not isinstance(measurement, _LINEAR):
        raise ValueError(
            f"{measurement} is not linear in rho, so it is not an average over the states. "
            "Measure expval, var, probs, counts or sample, on several copies if need be."
        )
    return [measurement]


def _pool(measurement: Any, results: list[Any], shares: Any, rng: np.random.Generator) -> Any:
    if isinstance(measurement, m.CountsMP):
        total: Counter[Any] = Counter()
        for counts in results:
            total.update(counts)
        return dict(sorted(total.items()))
    if isinstance(measurement, m.SampleMP):
        samples = np.concatenate([np.atleast_1d(result) for result in results])
        return samples[rng.permutation(len(samples))]
    return sum(share * result for share, result in zip(shares, results, strict=True))


@qp.transform
def ensemble_average(
    tape: QuantumScript,
    ensemble: Ensemble,
    *,
    wires: Any = None,
    key: Any = None,
    jobs: Jobs | None = None,
) -> tuple[list[QuantumScript], Callable[..., Any]]:
    r"""Run a QNode with an ensemble's average state $\rho$ as its input.

    With shots, every shot draws its own row for each copy of $\rho$, which is how a device
    prepares it. Without shots the result is the exact average.

    Args:
        tape: the QNode, or a tape.
        ensemble: the states and their probabilities.
        wires: where $\rho$ goes, by default wires 0 to w - 1. For several copies, give a list of
            wires for each.
        key: fixes the draws of the rows.
        jobs: how a QNode with shots sends its circuits.

    Returns:
        A QNode that takes the same arguments, or for a tape, tapes and their postprocessing.

    Raises:
        ValueError: `wires` does not fit the ensemble, a measurement is not linear in $\rho$, the
            exact average takes more than 100,000 circuits, or a QNode with shots is under `jit`.

    Examples:
        >>> @qp.qnode(qp.device("default.qubit"))
        ... def z():
        ...     return qp.expval(qp.Z(0))
        >>> print(qj.ensemble_average(z, qj.Ensemble([[1, 0], [0, 1]], weights=[3, 1]))())
        0.5
    """
    require_ensemble(ensemble)
    registers = _registers(wires, ensemble.n_qubits)
    if any(
        isinstance(op, qp.Projector) or (isinstance(op, MidMeasure) and op.postselect is not None)
        for op in tape.operations
    ):
        raise ValueError("Postselection is not linear in rho, so it cannot be averaged.")
    parts = [_linear_parts(measurement) for measurement in tape.measurements]
    flat = [part for group in parts for part in group]
    circuits, weights = as_numpy_views(ensemble.preparations())
    if key is None and as_jobs(jobs).cache is not None:
        key = 0  # Other draws would not find their samples, or their queued jobs, again.
    draws, shots, shares, order = _share_out(tape, weights, len(registers), key)

    @cache
    def prepare(copy: int, row: int) -> list[Any]:
        labels = dict(enumerate(registers[copy]))
        operations = list(map(with_float_angles, relabeled(circuits.operations(row), labels)))
        # Every device can load a state as its first operation, but not all can later on.
        loads = int(copy == 0 and bool(operations) and isinstance(operations[0], qp.StatePrep))
        later = (
            op.decomposition() if isinstance(op, qp.StatePrep) else [op]
            for op in operations[loads:]
        )
        # On a device without wires, the identities give every tape the same wire order.
        is_ordered = loads and list(operations[0].wires) == registers[copy]
        idle = () if is_ordered else map(qp.Identity, registers[copy])
        return [*operations[:loads], *idle, *chain(*later)]

    with unrecorded():
        tapes = [
            QuantumScript([*chain(*starmap(prepare, enumerate(rows))), *tape.operations], flat, n)
            for rows, n in zip(draws.tolist(), shots, strict=True)
        ]

    def combine(results: Sequence[Any]) -> Any:
        columns = [list(results)] if len(flat) == 1 else map(list, zip(*results, strict=True))
        pooled = (
            _pool(part, column, shares, np.random.default_rng(order))
            for part, column in zip(flat, columns, strict=True)
        )
        values = [[next(pooled) for _ in group] for group in parts]
        answers = tuple(v[0] if len(v) == 1 else v[1] - v[0] ** 2 for v in values)
        return answers[0] if len(answers) == 1 else answers

    return tapes, combine


@ensemble_average.register
def _on_qnode(qnode: qp.QNode, *args: Any, **options: Any) -> qp.QNode:
    """Put the QNode's device behind `Jobs`, unless it is a simulator that runs exactly."""
    averaged: Any = ensemble_average.generic_apply_transform(qnode, *args, **options)
    jobs, key = options.get("jobs"), options.get("key")
    if qnode.shots or jobs is not None or is_remote(qnode.device):
        is_cached = key is not None and as_jobs(jobs).cache is not None
        seed = jax.random.key_data(as_key(key)).tolist() if is_cached else None
        averaged.device = JobsDevice(qnode.device, jobs, seed)
    return averaged


def _share_out(tape: QuantumScript, weights: Any, copies: int, key: Any) -> tuple[Any, ...]:
    """Return the rows, shots and share of each circuit, and a seed that reshuffles the shots."""
    if not tape.shots:
        if len(weights) ** copies > _MOST_EXACT_CIRCUITS:
            raise ValueError(
                f"The exact average takes {len(weights) ** copies:,} circuits, and the limit is "
                f"{_MOST_EXACT_CIRCUITS:,}. Set shots, or use ensemble.density_matrix()."
            )
        draws = np.indices((len(weights),) * copies).reshape(copies, -1).T
        return draws, [None] * len(draws), weights[draws].prod(1), 0
    samples = any(isinstance(measurement, m.SampleMP) for measurement in tape.measurements)
    if tape.shots.has_partitioned_shots or (samples and tape.batch_size):
        raise ValueError("ensemble_average takes no shot vector, and cannot broadcast samples.")
    if is_staging():
        raise ValueError(
            "With shots, ensemble_average cannot run under jit, which would repeat the same "
            "draws in every call. Call it eagerly."
        )
    rng = as_generator(key)
    total = tape.shots.total_shots or 0
    draw = most_draws if key is None and is_dry_run() else draw_rows
    draws, shots = draw(rng, weights, total, copies)
    return draws, shots.tolist(), shots / total, rng.integers(2**32)
