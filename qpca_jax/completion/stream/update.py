"""Complete new rows against a stream's rows, to add them or as test rows, and judge the result."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..accuracy import (
    NEGLIGIBLE,
    Accuracy,
    assess,
    choose_estimate,
    excess_error,
    mean_square_error,
)
from ..maxdet import MaxDetStep, maxdet_step, noise_cutoff, regression_weights, step_error
from ..state_fit.fit import Problem, fit_test_rows, grow
from ..state_fit.tuning import TUNING
from .blocks import Block, carry_forward
from .design import Pairs, count_probes, widen_to_tolerance
from .entries import EntryCache
from .state import StreamState, Validation

_KEPT_PROBES = 256
_SAMPLED_ROWS, _LATEST_ROWS = 128, 32


@dataclass(frozen=True)
class StreamReport:
    """What one `extend` cost, and how good the entries are that it completed.

    Attributes:
        n_rows: The rows that the stream now has.
        n_new: The rows that were added.
        overlap: How many old rows each new row was evaluated against.
        n_evaluated: The entries that were sent to the device. With tomography it counts the rows'
            own circuits, and with the projected kernel the rows that were measured.
        n_saved: How many more it would have taken to evaluate every new entry.
        n_probes: How many of the evaluated entries served only to check the result.
        n_old_rows_sent: How many of the stream's earlier rows were in those circuits.
        method: What made the matrix as it now stands. It is `"measured"` if every entry is as it
            was measured, and `"landmarks"` in place of `"states"` if the linear estimate is
            better. Rows that are measured alone give `"tomography"` or `"embedded"`.
        dimension: The length of the fitted state vectors, or 0 if there are none.
        error_estimate: An estimate of `completion_error` on the completed entries. For rows that
            are measured alone, it covers all the new entries.
        relative_error: That error, divided by the error of filling in the mean.
        repair: The largest change that was made to a newly measured entry.
        overlap_too_small: Whether the error is above the stream's tolerance.

    Examples:
        >>> report = qj.KernelStream("states").extend(np.eye(4))
        >>> report.n_evaluated, report.method
        (6, 'measured')
    """

    n_rows: int
    n_new: int
    overlap: int
    n_evaluated: int
    n_saved: int
    n_probes: int
    n_old_rows_sent: int
    method: str
    dimension: int
    error_estimate: float
    relative_error: float
    repair: float
    overlap_too_small: bool

    def __repr__(self) -> str:
        return (
            f"StreamReport({self.n_new} new of {self.n_rows} rows, overlap {self.overlap}, "
            f"{self.n_evaluated:,} entries evaluated, {self.n_saved:,} saved, "
            f"method={self.method}, error_estimate={self.error_estimate:.2g}, "
            f"overlap_too_small={self.overlap_too_small})"
        )


def _sample_beyond(state: StreamState, shared: np.ndarray) -> np.ndarray:
    """Return evenly spaced positions outside the shared rows."""
    others = np.setdiff1d(np.arange(len(state)), shared)
    return others[:: len(others) // _SAMPLED_ROWS + 1]


def _linear_mse(
    state: StreamState, shared: np.ndarray, K_new_shared: np.ndarray, cutoff: float
) -> float:
    """Estimate the error of the linear estimate for new rows, without probes."""
    if not (sample := _sample_beyond(state, shared)).size:
        return 0.0
    both, back = np.unique(np.concatenate([shared, sample]), return_inverse=True)
    known, is_measured = (
        state.linear(both, both)[np.ix_(back, back)],
        state.is_measured(shared, sample),
    )
    return step_error(known, is_measured, K_new_shared, cutoff, state.settings.shots)[0]


def _by_states(
    state: StreamState, shared: np.ndarray, K_new_shared: np.ndarray, draw: int = 3
) -> np.ndarray:
    anchors, shots = state.indices(state.nodes[shared]), state.settings.shots
    states = fit_test_rows(state.fit, anchors, K_new_shared, shots, state.rng(draw))
    return state.fit.model.block(states, state.states(slice(None)))


def _by_regression(state: StreamState, shared: np.ndarray, K_new_shared: np.ndarray) -> np.ndarray:
    if state.settings.overlap is None:
        return K_new_shared
    K_shared_all = state.linear(shared, np.arange(len(state)))
    cutoff = max(state.blocks[-1].step.cutoff, noise_cutoff(K_new_shared, state.settings.shots))
    completed = regression_weights(K_shared_all[:, shared], K_new_shared, cutoff) @ K_shared_all
    if not cutoff:
        completed[:, shared] = K_new_shared
    return completed


def _validate(state: StreamState, shared: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return validation entries, and what the state fit and the linear estimate make of them.

    They are the recent probes. Without any, the latest rows are completed again from the shared
    rows alone, and their other measured entries serve.
    """
    rows, columns, values, linear = state.validation
    if values.size:
        return values, state.fit.model.pairs(state.indices(rows), state.indices(columns)), linear
    everything = np.arange(len(state))
    rows = np.setdiff1d(everything, shared)[-_LATEST_ROWS:]
    known = state.measured(rows, everything)
    is_anchored = ~np.isnan(known[:, shared]).any(1)
    rows, known = rows[is_anchored], known[is_anchored]
    is_used = ~np.isnan(known) & ~np.isin(everything, shared) & (everything != rows[:, None])
    if not (shared.size and is_used.any()):
        return values, values, values
    fitted, linear = (by(state, shared, known[:, shared]) for by in (_by_states, _by_regression))
    return known[is_used], fitted[is_used], linear[is_used]


def _refitted(
    state: StreamState, shared: np.ndarray, linear_mse: float | None
) -> tuple[StreamState, float]:
    """Bring the states up to date and choose the estimate. Return its error too."""
    shots, (*_, values, linear) = state.settings.shots, state.validation
    if values.size and np.mean((linear - values) ** 2) < NEGLIGIBLE**1.5:
        return replace(state, linear_share=1.0), 0.0
    n_wires = state.fingerprint and state.fingerprint.n_wires
    problem = Problem(state.entries, shots, 2**n_wires if n_wires else None)
    n, n_first = len(state.fitted_nodes), len(state.blocks[0].measured)
    state = replace(state, fit=grow(state.fit, problem, n, n_first, state.rng(2)))
    model, start = state.fit.model, max(0, n - TUNING.window)
    columns, recent = state.entries(start, n)
    is_known = ~np.isnan(recent) & (columns < np.arange(start, n)[:, None])
    fitted = model.block(model.states[start:], model.states[columns])
    excess = excess_error(fitted[is_known], recent[is_known], shots)
    share, mse = choose_estimate(*_validate(state, shared), excess, linear_mse, shots)
    return replace(state, linear_share=share), mse


def _blocks_with(old: StreamState, shared: np.ndarray, measured: np.ndarray) -> tuple[Block, ...]:
    """Return the blocks with one more, for new rows against the shared ones and themselves."""
    nodes, start, shots = old.nodes[shared], old.next_node, old.settings.shots
    if old.settings.overlap is None:
        step = MaxDetStep(measured, np.zeros((len(measured), 0)), 0.0)
        return (*old.blocks, Block(start, nodes, measured, step))
    if len(old.blocks) <= 1 and np.array_equal(nodes, np.arange(start)):
        # While every entry is measured, all rows form one block and are repaired together.
        whole = np.block([[old.measured(shared, shared), measured[:, :start].T], [measured]])
        return (Block(0, nodes[:0], whole, maxdet_step(np.zeros((0, 0)), whole, shots)),)
    step = maxdet_step(old.linear(shared, shared), measured, shots)
    return (*carry_forward(old.blocks, nodes), Block(start, nodes, measured, step))


def _added(
    old: StreamState, cache: EntryCache, shared: np.ndarray, probes: Pairs
) -> tuple[StreamState, Accuracy]:
    """Measure against one set of shared rows, complete the rest, and estimate the error."""
    diagonal, K_new_shared, values = cache.measure(shared, probes, with_gram=True)
    K_new = cache.gram / np.sqrt(np.outer(diagonal, diagonal))
    np.fill_diagonal(K_new, 1)
    shots, new = old.settings.shots, np.arange(len(K_new))
    state = replace(
        old,
        rows=np.concatenate([old.rows, cache.rows]) if len(old) else cache.rows,
        nodes=np.concatenate([old.nodes, old.next_node + new]),
        diagonal=np.concatenate([old.diagonal, diagonal]),
        blocks=_blocks_with(old, shared, np.hstack([K_new_shared, K_new])),
    )
    step, sample = state.blocks[-1].step, np.union1d(_sample_beyond(old, shared), probes[1])
    completed = step.weights @ old.linear(shared, sample) if sample.size else np.zeros((0, 0))
    probed = probes[0], np.searchsorted(sample, probes[1])
    latest = old.next_node + probes[0], old.nodes[probes[1]], values, completed[probed]
    joined = Validation(*map(np.concatenate, zip(old.validation, latest, strict=True)))
    state = replace(state, validation=joined.where(slice(-max(_KEPT_PROBES, len(values)), None)))
    mse = 0.0 if values.size else _linear_mse(old, shared, K_new_shared, step.cutoff)
    if old.settings.method == "states":
        # Where nothing is unknown now, earlier probes still speak for the rest of the matrix.
        is_probed = values.size or (joined.values.size and not sample.size)
        beyond = shared if sample.size else np.arange(len(state))
        state, mse = _refitted(state, beyond, None if is_probed else mse)
    if not sample.size:
        return state, Accuracy()
    if state.uses_states:
        completed = state.estimate(len(old) + new, sample)
    if values.size:
        mse = mean_square_error(completed[probed] - values, values, shots)
    return state, assess(mse, completed, shots)


def _largest_overlap(old: StreamState, n_new: int, n_among_new: int) -> int:
    """Return the largest overlap that the budget pays for."""
    budget = old.settings.budget
    if budget is None or n_among_new + n_new * len(old) <= budget:
        return len(old)
    return (budget - n_among_new - count_probes(old, n_new, 1)) // n_new


def extended(old: StreamState, cache: EntryCache) -> tuple[StreamState, StreamReport]:
    """Return the state with the cache's rows added, and the report."""
    n_new, settings = len(cache.rows), old.settings
    n_among_new, is_auto = n_new * (n_new - 1) // 2, settings.overlap == "auto"
    if (most := _largest_overlap(old, n_new, n_among_new)) < bool(len(old)):
        least = n_among_new + count_probes(old, n_new, 1) + n_new if len(old) else n_among_new
        raise ValueError(
            f"A batch of {n_new} rows takes at least {least:,} circuits, but the budget is "
            f"{settings.budget:,}. Add fewer rows at a time, or raise the budget."
        )
    attempt = partial(_added, old, cache)
    state, shared, probes, accuracy = widen_to_tolerance(old, n_new, most, attempt)
    overlap, new = len(shared), len(old) + np.arange(n_new)
    if is_auto and len(old) >= old.auto_overlap:
        # An overlap that was ample is tried a little smaller next time.
        is_ample = accuracy.relative_error < settings.tolerance / 2
        state = replace(state, auto_overlap=max(4, overlap - is_ample * (overlap // 8)))
    last, method = state.blocks[-1], settings.method.replace("states", "landmarks")
    is_whole = settings.overlap is None or (len(state.blocks) == 1 and not last.step.cutoff)
    kept = state.estimate(new, np.append(shared, new)) if state.uses_states else last.step.entries
    # "auto" was asked for the tolerance, even where that is below the shot noise.
    is_missed = is_auto and accuracy.relative_error > settings.tolerance
    report = StreamReport(
        n_rows=len(state),
        n_new=n_new,
        overlap=overlap,
        n_evaluated=n_among_new + cache.n_evaluated,
        n_saved=n_new * len(old) - cache.n_evaluated,
        n_probes=len(probes[0]),
        n_old_rows_sent=len(cache.sent),
        method="states" if state.uses_states else "measured" if is_whole else method,
        dimension=state.fit.model.dimension * state.uses_states,
        error_estimate=accuracy.error,
        relative_error=accuracy.relative_error,
        repair=float(abs(kept[-n_new:] - last.measured[-n_new:]).max()),
        overlap_too_small=is_missed or accuracy.is_poor(settings.tolerance),
    )
    return cache.closed(state, keep=False), report


def _tested(
    state: StreamState, cache: EntryCache, shared: np.ndarray, probes: Pairs
) -> tuple[np.ndarray, Accuracy]:
    """Measure test rows against one set of shared rows, complete the rest, and judge that."""
    settings, shots = state.settings, state.settings.shots
    if settings.overlap != "auto":
        probes = probes[0][:0], probes[1][:0]
    diagonal, K_new_shared, values = cache.measure(shared, probes, with_gram=False)
    entries = _by_regression(state, shared, K_new_shared)
    mse = _linear_mse(state, shared, K_new_shared, state.blocks[-1].step.cutoff)
    # A stream that is fully measured has not yet had to choose its estimate.
    is_undecided = len(state.blocks) == 1 and len(shared) < len(state)
    if state.uses_states or (is_undecided and settings.method == "states"):
        fitted, spread = _by_states(state, shared, K_new_shared), 0.0
        if len(shared) < TUNING.enough_anchors * state.fit.model.dimension:
            # Probed rows had a batch to go by, which a test row lacks. Where the shared rows alone
            # leave its state open, a fit from other starts disagrees.
            spread = np.mean((fitted - _by_states(state, shared, K_new_shared, draw=4)) ** 2)
        excess = excess_error(fitted[:, shared], K_new_shared, shots)
        share, mse = choose_estimate(*_validate(state, shared), max(excess, spread), mse, shots)
        entries = fitted + share * (entries - fitted)
    if values.size:
        mse = mean_square_error(entries[probes] - values, values, shots)
    return entries * np.sqrt(np.outer(diagonal, state.diagonal)), assess(mse, entries, shots)


def crossed(state: StreamState, cache: EntryCache) -> tuple[np.ndarray, Accuracy]:
    """Return the entries of the cache's rows against all rows, sharing what an update would."""
    n = len(cache.rows)
    most = max(1, _largest_overlap(state, n, 0))
    entries, *_, accuracy = widen_to_tolerance(state, n, most, partial(_tested, state, cache))
    return entries, accuracy
