"""Complete test rows against a stream's rows, without adding them."""

import numpy as np

from .content import Content
from .growth import fit_outside
from .landmarks import choose_overlap
from .linear import noise_cutoff, regress
from .meter import Meter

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


def crossed(content: Content, meter: Meter) -> np.ndarray:
    """Return the entries of the meter's rows against all rows, from the next update's overlap."""
    size = content.settings.overlap
    overlap = choose_overlap(content, content.auto_overlap if size == "auto" else size)
    meter.own_diagonal()
    entries = meter.sides(overlap)
    is_as_measured = len(overlap) == len(content) and (size is None or not content.settings.shots)
    if _prefers_states(content, overlap):
        entries = _by_states(content, overlap, entries)
    elif not is_as_measured:
        entries = _by_regression(content, overlap, entries)
    return entries * np.sqrt(np.outer(meter.diagonal, content.diagonal))
