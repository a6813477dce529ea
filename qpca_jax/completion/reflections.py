"""Search for states where descent gets stuck: on few rows for their dimension.

The overlaps G[l, m] = <z_l|z_m> have the measured magnitudes, and they have a low rank. Averaged
reflections about those two sets do not stop at a local minimum, as descent does.
"""

from collections.abc import Iterator

import numpy as np

from .states import StateModel, Window, gaussian, unit

_STEP = 0.7
_REFLECTIONS = 300
# Below 1, the search is drawn to near misses too, which is all that noisy entries offer.
_RELAXATION = 0.995


def wander(model: StateModel, window: Window, rng: np.random.Generator) -> Iterator[StateModel]:
    """Yield ever new candidates with the model's dimension, from a random start."""
    n, d = len(window.mask), model.dimension
    # A stuck model mistakes its own misfit for noise. True noise also lifts the lowest entry.
    floor = float(np.clip(window.values[window.mask].min(), 0, model.floor))
    contrast = max(1 - floor * d, model.contrast)
    magnitudes = np.sqrt(((window.values - floor) / contrast).clip(0, 1), dtype=np.float32)
    states = unit(gaussian(rng, n, d)).astype(np.complex64)
    point, basis = states @ states.conj().T, np.linalg.qr(states)[0]
    while True:
        for _ in range(_REFLECTIONS):
            measured = point * np.where(window.mask, magnitudes / (abs(point) + 1e-20), 1)
            np.fill_diagonal(measured, 1)
            mirrored = 2 * measured - point
            # One power step follows the leading eigenspace, which moves slowly.
            basis = np.linalg.qr(mirrored @ basis + 0.3 * n / d * basis)[0]
            values, vectors = np.linalg.eigh(basis.conj().T @ mirrored @ basis)
            states = basis @ vectors * np.sqrt(values.clip(1e-6))
            low_rank = states @ states.conj().T
            point += _STEP * (_RELAXATION * (low_rank - mirrored) + measured - point)
        yield StateModel(unit(states.astype(complex)), min(contrast, 1 - floor), floor)
