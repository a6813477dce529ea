"""Factor a Gram matrix: to remove its noise, and to solve a Gaussian process whose rows grow.

The noise variance alpha is fitted again after every batch, and a Cholesky factor of K + alpha I
holds for one alpha only. So the first rows are kept as eigenpairs, which hold for every alpha, and
only the later rows as the Cholesky factor of their Schur complement. With a fixed alpha, all rows
are later rows, and a batch just appends to that factor.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.optimize
from jaxtyping import Float

from ..linalg.products import product

_EPSILON = np.finfo(float).eps
_SMALLEST_NOISE, _LARGEST_NOISE = 1e-8, 100


class Spectrum(NamedTuple):
    """The eigenpairs of a Gram matrix above its noise `floor`, with vectors as columns."""

    values: Float[np.ndarray, " r"]
    vectors: Float[np.ndarray, "n r"]
    floor: float

    @classmethod
    def of(cls, matrix: Float[np.ndarray, "n n"], floor: float = 0.0) -> Spectrum:
        """Keep the eigenvalues above `floor` and above rounding, and at least the largest."""
        values, vectors = scipy.linalg.eigh(matrix, driver="evd")
        kept = values > max(floor, len(matrix) * _EPSILON * values[-1])
        kept[-1] = True
        return cls(values[kept], vectors[:, kept], float(floor))

    def matrix(self) -> Float[np.ndarray, "n n"]:
        """Return the Gram matrix without its noise."""
        return (self.vectors * self.values) @ self.vectors.T

    def project(self, block: Float[np.ndarray, "m n"]) -> Float[np.ndarray, "m n"]:
        """Remove from test rows the directions in which the training matrix is only noise."""
        return block @ self.vectors @ self.vectors.T


def _product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Multiply in the BLAS that the solvers below use, which refuses empty matrices."""
    return product(left, right) if left.size and right.size else left @ right


class Factorization(NamedTuple):
    """K + alpha I, from the eigenpairs of its `first` rows and a factor for the later ones.

    `border` is the first rows against the later ones, in that eigenbasis. `lower` is the Cholesky
    factor of the Schur complement. If `first` has lost eigenpairs, there are no later rows.
    """

    first: Spectrum
    alpha: float
    border: Float[np.ndarray, "r m"]
    lower: Float[np.ndarray, "m m"]

    @classmethod
    def of_spectrum(cls, spectrum: Spectrum, alpha: float) -> Factorization:
        return cls(spectrum, alpha, np.zeros((len(spectrum.values), 0)), np.zeros((0, 0)))

    @classmethod
    def of_matrix(cls, matrix: np.ndarray, alpha: float | None) -> Factorization:
        """Factor an exact Gram matrix, in the form that suits a fixed alpha or one to be fitted."""
        if alpha is not None:
            empty = Spectrum(np.zeros(0), np.zeros((0, 0)), 0.0)
            return cls.of_spectrum(empty, alpha).extended(matrix)
        values, vectors = scipy.linalg.eigh(matrix, driver="evd")
        return cls.of_spectrum(Spectrum(values.clip(0), vectors, 0.0), 1.0)

    @property
    def n_rows(self) -> int:
        return len(self.first.vectors) + len(self.lower)

    @property
    def is_whole(self) -> bool:
        """Whether no eigenpair was dropped, so that rows can be added."""
        return len(self.first.values) == len(self.first.vectors)

    @property
    def _roots(self) -> Float[np.ndarray, "r 1"]:
        return np.sqrt(self.first.values + self.alpha)[:, None]

    def _rotated(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Split columns into their first rows, in the eigenbasis, and their later rows."""
        n = len(self.first.vectors)
        return _product(self.first.vectors.T, columns[:n]), columns[n:]

    def _whitened(self, first: np.ndarray, later: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Apply an inverse square root of K + alpha I to rotated columns."""
        later = later - _product(self.border.T, first / self._roots**2)
        later = scipy.linalg.solve_triangular(self.lower, later, lower=True, check_finite=False)
        return first / self._roots, later

    def extended(self, strip: Float[np.ndarray, "new all"]) -> Factorization:
        """Add rows, given their entries against the old rows and then themselves."""
        n, m = self.n_rows, len(self.lower)
        border, later = self._rotated(strip[:, :n].T)
        first, later = self._whitened(border, later)
        corner = strip[:, n:] - _product(first.T, first) - _product(later.T, later)
        lower = np.zeros((m + len(strip),) * 2)
        lower[:m, :m], lower[m:, :m] = self.lower, later.T
        lower[m:, m:] = _cholesky(corner, self.alpha)
        return self._replace(border=np.hstack([self.border, border]), lower=lower)

    def _explained_corner(self) -> Float[np.ndarray, "m m"]:
        scaled = self.border / self._roots
        return _product(scaled.T, scaled)

    def with_likeliest_alpha(self, targets: Float[np.ndarray, " n"]) -> Factorization:
        """Return the factorization at the noise variance of maximum likelihood."""
        corner = _product(self.lower, self.lower.T) + self._explained_corner()
        corner[np.diag_indices_from(corner)] -= self.alpha
        parts = self._parts(targets)

        def at(log_alpha: float) -> Factorization:
            moved = self._replace(alpha=float(np.exp(log_alpha)))
            return moved._replace(lower=_cholesky(corner - moved._explained_corner(), moved.alpha))

        @cache
        def deviance(log_alpha: float) -> float:
            return at(log_alpha)._deviance(*parts)

        def of_first_rows(log_alpha: float) -> float:
            alone = self.of_spectrum(self.first, np.exp(log_alpha))
            return alone._deviance(parts[0], parts[1][:0], parts[2])

        # The eigenvalues that were cut are each up to `floor`, spread over all the rows.
        smallest = max(_SMALLEST_NOISE, self.first.floor / self.n_rows)
        grid = np.linspace(np.log(smallest), np.log(_LARGEST_NOISE), 50)
        best, last = min(range(len(grid)), key=lambda i: of_first_rows(grid[i])), None
        while best != last:
            near = {max(best - 1, 0), best, min(best + 1, len(grid) - 1)}
            best, last = min(near, key=lambda i: (deviance(grid[i]), i != best)), best
        bounds = max(grid[0], grid[best] - 0.5), grid[best] + 0.5
        return at(scipy.optimize.fminbound(deviance, *bounds))  # pyright: ignore

    def _parts(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Return the rotated targets, and their squared length outside the kept eigenvectors."""
        first, later = self._rotated(targets[:, None])
        if self.is_whole:
            return first, later, 0.0
        return first, later, float(((targets - self.first.vectors @ first[:, 0]) ** 2).sum())

    def _amplitude(self, first: np.ndarray, later: np.ndarray, lost: float) -> float:
        kept = sum((part**2).sum() for part in self._whitened(first, later))
        return float(kept + lost / self.alpha) / self.n_rows

    def _deviance(self, first: np.ndarray, later: np.ndarray, lost: float) -> float:
        """Return -2 log likelihood at the best amplitude, up to a constant."""
        volume = 2 * (np.log(self._roots).sum() + np.log(self.lower.diagonal()).sum())
        volume += (len(self.first.vectors) - len(self.first.values)) * np.log(self.alpha)
        return self.n_rows * np.log(self._amplitude(first, later, lost) + 1e-300) + volume

    def solve(self, targets: Float[np.ndarray, " n"]) -> tuple[Float[np.ndarray, " n"], float]:
        """Return (K + alpha I)^-1 targets, and the prior variance of maximum likelihood."""
        parts = self._parts(targets)
        later = self._whitened(*parts[:2])[1]
        later = scipy.linalg.solve_triangular(self.lower.T, later, check_finite=False)
        first = (parts[0] - _product(self.border, later)) / self._roots**2
        weights = np.concatenate([_product(self.first.vectors, first), later])
        return weights[:, 0], self._amplitude(*parts)

    def explained(self, block: Float[np.ndarray, "m n"]) -> Float[np.ndarray, " m"]:
        """Return k^T (K + alpha I)^-1 k for each row k of a block of test rows."""
        first, later = self._whitened(*self._rotated(block.T))
        return np.einsum("ij,ij->j", first, first) + np.einsum("ij,ij->j", later, later)


def _cholesky(matrix: np.ndarray, alpha: float) -> np.ndarray:
    """Return the factor of matrix + alpha I, or raise `LinAlgError`. It overwrites `matrix`."""
    matrix[np.diag_indices_from(matrix)] += alpha
    return scipy.linalg.cholesky(matrix, lower=True, overwrite_a=True, check_finite=False)
