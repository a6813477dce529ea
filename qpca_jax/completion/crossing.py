"""Complete test rows against a stream's rows, without adding them."""

import numpy as np

from .accuracy import assess, mean_square_error
from .content import Content
from .growth import fit_outside
from .landmarks import choose_overlap, wider_overlap
from .linear import noise_cutoff, regress
from .meter import Meter
from .update import count_probes, draw_probes

_REHEARSED_ROWS = 32


def _by_states(content: Content, overlap: np.ndarray, sides: np.ndarray) -> np.ndarray:
    anchors = content.in_fit(content.nodes[overlap])
    states = fit_outside(content.fit, anchors, sides, content.settings.shots, content.rng(3))
    return content.fit.model.block(states, content.states(slice(None)))


def _by_regression(content: Content, overlap: np.ndarray, sides: np.ndarray) -> np.ndarray:
    far = content.linear(overlap, np.arange(len(content)))
    cutoff = max(content.chain[-1].link.cutoff, noise_cutoff(sides, content.settings.shots))
    completed = regress(far[:, overlap], sides, cutoff) @ far
    if not cutoff:
        completed[:, overlap] = sides
    return completed


def _prefers_states(content: Content, overlap: np.ndarray) -> bool:
    """Follow the stream's choice. If no probe has informed it, rehearse on measured rows."""
    everything = np.arange(len(content))
    rows = np.setdiff1d(everything, overlap)[-_REHEARSED_ROWS:]
    is_fitted = len(content.fit.model.states) == len(content.members)
    if content.uses_states or len(content.chain) > 1 or not is_fitted or not rows.size:
        return content.uses_states
    truth = content.measured(rows, everything)
    errors = [
        by(content, overlap, truth[:, overlap]) - truth for by in (_by_states, _by_regression)
    ]
    return bool(np.linalg.norm(errors[0]) < np.linalg.norm(errors[1]))


def _completed(content: Content, meter: Meter, overlap: np.ndarray) -> np.ndarray:
    sides, settings = meter.sides(overlap), content.settings
    if _prefers_states(content, overlap):
        return _by_states(content, overlap, sides)
    if len(overlap) == len(content) and (settings.overlap is None or not settings.shots):
        return sides
    return _by_regression(content, overlap, sides)


def _to_tolerance(content: Content, meter: Meter) -> np.ndarray:
    """Widen the overlap until probes of the test rows meet the tolerance, or the budget ends."""
    n, settings = len(meter.rows), content.settings
    most = len(content)
    if settings.budget is not None:
        most = min(most, max(1, (settings.budget - count_probes(content, n, 1)) // n))
    overlap = choose_overlap(content, min(content.auto_overlap, most))
    pairs = draw_probes(content, n, overlap)
    while True:
        entries = _completed(content, meter, overlap)
        rows, columns = (ends[~np.isin(pairs[1], overlap)] for ends in pairs)
        if len(overlap) >= most:
            return entries
        if rows.size:
            values = meter.pairs(rows, columns)
            wrong = mean_square_error(entries[rows, columns] - values, values, settings.shots)
            if assess(wrong, entries, settings.shots).relative_error <= settings.tolerance:
                return entries
        overlap = wider_overlap(content, overlap, most)


def crossed(content: Content, meter: Meter) -> np.ndarray:
    """Return the entries of the meter's rows against all rows, from the next update's overlap."""
    meter.own_diagonal()
    if (size := content.settings.overlap) == "auto":
        entries = _to_tolerance(content, meter)
    else:
        entries = _completed(content, meter, choose_overlap(content, size))
    return entries * np.sqrt(np.outer(meter.diagonal, content.diagonal))
