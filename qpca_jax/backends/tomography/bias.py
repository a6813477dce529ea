"""Remove the bias that each fitted state's own error puts on the kernel and on rho.

A fit with infidelity e is, on average, s |psi><psi| + (1 - s) I / d, where s = 1 - e d / (d - 1).
The errors of different rows are independent, so they pull each entry of the kernel towards 1 / d.
"""

import numpy as np
from jaxtyping import Complex, Float, Inexact

from ...linalg.eigen import fix_phases
from ...linalg.psd import nearest_psd
from ...runtime.arrays import dagger, squared_norms

# A row that is worse than this has a verdict against it, and dividing by its s would add error.
_MOST_CORRECTED = 0.2


def shrinkage(infidelity: np.ndarray, size: int) -> np.ndarray:
    """Return s."""
    return 1 - infidelity.clip(max=_MOST_CORRECTED) * size / (size - 1)


def unbiased_fidelities(
    fidelities: np.ndarray, left: np.ndarray, right: np.ndarray, size: int
) -> np.ndarray:
    """Correct the fidelities of fitted states, given the infidelities of their two sides.

    These are the inner products of (|fit><fit| - (1 - s) I / d) / s, so they form a kernel.
    """
    return 1 / size + (fidelities - 1 / size) / (shrinkage(left, size) * shrinkage(right, size))


def nearest_gram(matrix: Float[np.ndarray, "n n"]) -> Float[np.ndarray, "n n"]:
    """Return a positive semidefinite matrix near this one, in [0, 1] and with a unit diagonal."""
    gram = nearest_psd(matrix.clip(0, 1), np.ones(len(matrix)))
    # The projection can leave entries just below zero. Adding a constant keeps it semidefinite.
    offset = max(0, -gram.min())
    return ((gram + offset) / (1 + offset)).clip(0, 1)


def unbiased_mixture(
    states: Inexact[np.ndarray, "n d"],
    weights: Float[np.ndarray, " n"],
    infidelity: Float[np.ndarray, " n"],
) -> tuple[Inexact[np.ndarray, "n d"], Float[np.ndarray, " n"]]:
    """Return states and weights near these, whose average is an unbiased rho.

    The eigenvectors stay. The eigenvalues are divided by s, and then lowered by the one constant
    that makes those which stay positive add up to 1. Each state gets the global phase that makes
    its overlap with the first eigenvector positive, so that the states have a meaningful mean.
    """
    _, roots, vectors = np.linalg.svd(states * np.sqrt(weights)[:, None], full_matrices=False)
    values = roots**2 / (weights @ shrinkage(infidelity, states.shape[1]))
    lowered = values - ((values.cumsum() - 1) / np.arange(1, len(values) + 1)).max()
    is_kept = lowered > 1e-12
    vectors, factors = fix_phases(vectors[is_kept]), np.sqrt(lowered[is_kept]) / roots[is_kept]
    scores = states @ dagger(vectors)
    corrected = (scores * factors) @ vectors
    masses = squared_norms(corrected)
    # A row of almost no weight may lie among the directions that were dropped as noise.
    is_lost = masses[:, None] < 0.5
    units = np.where(is_lost, states, corrected / np.sqrt(masses.clip(0.5))[:, None])
    return units * np.sign(np.where(scores[:, :1], scores[:, :1], 1)).conj(), weights * masses


def nearest_real(states: Complex[np.ndarray, "n d"]) -> Float[np.ndarray, "n d"]:
    """Return the real unit vectors of highest fidelity to these."""
    real = np.real(states * np.exp(-0.5j * np.angle((states**2).sum(1, keepdims=True))))
    return real / np.linalg.norm(real, axis=1, keepdims=True)
