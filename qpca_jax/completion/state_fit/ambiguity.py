"""Find the other state fits that explain the measured entries just as well."""

import numpy as np

from ...runtime.arrays import abs2
from .model import StateModel, gaussian, nearest_rotation

_CUTS, _SAMPLED_ROWS, _ALIGNMENTS = 512, 32, 10
# Rotations are drawn by shaking the shared states by these multiples of their own error.
_SHAKES = 3.0 ** np.arange(5)[:, None, None]
# Refitting the states could shrink the change in the measured entries by about this factor.
_REFIT = 10


def _with_mirror_phases(shared: np.ndarray) -> np.ndarray:
    """Return the states with the phases at which their conjugates are nearest a rotated copy."""
    shared = shared * np.exp(-1j * np.angle(shared @ shared[0].conj()))[:, None]
    for _ in range(_ALIGNMENTS):  # The first state is no guide for those orthogonal to it.
        image = shared.conj() @ nearest_rotation(shared.conj(), shared)
        shared = shared * np.exp(0.5j * np.angle(np.vecdot(shared, image)))[:, None]
    return shared


def ambiguity(
    model: StateModel, mask: np.ndarray, starts: np.ndarray, noise: float, rng: np.random.Generator
) -> float:
    """Return the mean square error that comes from rotations which no measured entry can see.

    Cut the rows at one of the `starts`. The later states can all be rotated, or mirrored, in any
    way that leaves the shared states as they are to within the `noise` of an entry. That moves
    the part of each state that the shared states leave unexplained. The worst cut counts.
    """
    worst, n_unknown = 0.0, np.count_nonzero(~mask)
    for start in starts[:: len(starts) // _CUTS + 1]:
        is_shared = mask[start:, :start].any(0)
        earlier, new = np.split(model.states, [start])
        shared, old = earlier[is_shared], earlier[~is_shared]
        if not (n_pairs := len(old) * len(new)):
            continue
        old, new = (states[:: len(states) // _SAMPLED_ROWS + 1] for states in (old, new))
        shared = _with_mirror_phases(shared)
        bras = np.vstack([shared, old]).conj().T
        for mirror in (np.asarray, np.conj):
            jitter = (noise / (2 * len(new))) ** 0.5 * _SHAKES * gaussian(rng, *shared.shape)
            others = mirror(new) @ nearest_rotation(mirror(shared), shared + jitter)
            moved = model.contrast * (abs2(others @ bras) - abs2(new @ bras))
            seen, unseen = (part.mean((1, 2)) for part in np.split(moved**2, [len(shared)], 2))
            hidden = (unseen - _REFIT * seen)[seen <= _REFIT * noise].max(initial=0)
            worst = max(worst, hidden * 2 * n_pairs / n_unknown)
    return float(worst)
