"""Make scores independent of the phases that neither a state nor an eigenvector really has."""

import numpy as np
from jaxtyping import Float, Inexact

from ..runtime.arrays import AnyArray, abs2, namespace, without_gradient

# An amplitude below this share of a row's largest is too small to give the row its phase.
_NEGLIGIBLE = 1e-6


def aligned(amplitudes: Inexact[AnyArray, "n k"]) -> Inexact[AnyArray, "n k"]:
    """Remove each state's global phase, by making its first non-zero amplitude positive."""
    xp, sizes = namespace(amplitudes), abs2(without_gradient(amplitudes))
    first = (sizes >= _NEGLIGIBLE**2 * sizes.max(1, keepdims=True)).argmax(1)
    pivots = xp.take_along_axis(amplitudes, first[:, None], axis=1)
    pivots = xp.where(abs2(pivots) > 0, pivots, 1)
    return amplitudes * (abs(pivots) / pivots)


def component_phases(
    amplitudes: Inexact[np.ndarray, "n k"], weights: Float[np.ndarray, " n"]
) -> Inexact[np.ndarray, " k"]:
    """Return the phase to give each component, so that it depends only on the states.

    It puts the most variance into the real parts of the aligned amplitudes, and makes the first
    large one of them positive.
    """
    # A state that is orthogonal to the first component has no phase relative to it.
    scores = aligned(amplitudes) * (abs(amplitudes[:, :1]) >= _NEGLIGIBLE)
    moments = weights @ scores**2
    phases = np.exp(0.5j * np.angle(moments)) if np.iscomplexobj(scores) else np.ones(len(moments))
    real = np.real(scores * phases.conj()) * (weights > 0)[:, None]
    first = (abs(real) >= 0.6 * abs(real).max(0)).argmax(0)
    return phases * np.where(real[first, np.arange(len(phases))] < 0, -1, 1)


def mixed_scores(
    vectors: Inexact[np.ndarray, "k d"], rhos: Inexact[AnyArray, "n d d"]
) -> tuple[Inexact[np.ndarray, "n k"], Float[np.ndarray, "n k"]]:
    """Return what stands for the amplitudes of density matrices, and their probabilities."""
    bras, rows, images = vectors.conj(), np.arange(len(rhos)), np.asarray(rhos) @ vectors.T
    found = np.einsum("jd,ndj->nj", bras, images).real.clip(0)
    # The first component that a state has any weight on stands in for its phase.
    first = (found >= _NEGLIGIBLE**2 * found.max(1, keepdims=True)).argmax(1)
    roots = np.sqrt(found[rows, first, None])
    return images[rows, :, first] @ bras.T / np.where(roots > 0, roots, 1), found
