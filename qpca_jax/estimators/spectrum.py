"""The part of a Gram matrix that stands above its noise."""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from ..kernels.noise import noise_floor


class Spectrum(NamedTuple):
    """The eigenpairs of a Gram matrix above its noise `floor`, with vectors as columns."""

    values: np.ndarray
    vectors: np.ndarray
    floor: float

    @classmethod
    def of(cls, matrix: np.ndarray, shots: int | None) -> "Spectrum":
        floor = float(noise_floor(matrix, shots))
        values, vectors = scipy.linalg.eigh(matrix, driver="evd")
        kept = values > max(floor, len(matrix) * np.finfo(float).eps * values[-1])
        kept[-1] = True
        return cls(values[kept], vectors[:, kept], floor)

    def matrix(self) -> np.ndarray:
        return (self.vectors * self.values) @ self.vectors.T

    def project(self, block: np.ndarray) -> np.ndarray:
        """Remove from test rows the directions in which the training matrix is only noise."""
        return block @ self.vectors @ self.vectors.T
