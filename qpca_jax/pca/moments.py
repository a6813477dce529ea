"""Add up ensembles batch by batch, in memory that does not grow with the rows."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from ..linalg.operators import Dense, Mixture, PsdOperator
from ..runtime.arrays import squared_norms
from .encoding import directions


class Moments(NamedTuple):
    """The weighted scatter of some vectors is `trace` times `operator`. All arrays are NumPy's.

    `weight` is their total weight. The scatter is taken about `mean`, which may be kept at zero.
    """

    operator: PsdOperator
    trace: float
    weight: float
    mean: np.ndarray

    @classmethod
    def about_mean(cls, rows: np.ndarray, weights: np.ndarray) -> Moments:
        if len(rows) >= rows.shape[1]:
            centered = Mixture(rows, weights / weights.sum()).centered()
            matrix = centered.matrix()
            variance = matrix.trace().real
            if variance > 1e-20 * squared_norms(mean := np.asarray(centered.origin)):
                scatter = Dense(matrix / variance), variance * weights.sum()
                return cls(*scatter, weights.sum(), mean)
        first = rows[weights.argmax()]  # Subtracting a row makes a constant column exactly zero.
        shifted = rows - first
        mean = np.einsum("i,ij->j", weights, shifted) / weights.sum()
        shifted -= mean
        states, lengths = directions(shifted)
        masses = weights * lengths**2
        operator = Mixture(states, masses / masses.sum() if masses.any() else masses)
        return cls(operator, masses.sum(), weights.sum(), first + mean)

    def merged(self, other: Moments) -> Moments:
        """Return the moments of both sets of vectors (Chan, Golub and LeVeque)."""
        counts = np.array([self.weight, other.weight])
        between = Moments.about_mean(np.stack([self.mean, other.mean]), counts)
        parts = [self, other, between][: 3 if between.trace else 2]
        trace = sum(part.trace for part in parts)
        shares = [(part.operator, part.trace / (trace or 1)) for part in parts]
        mixtures = [(op, share) for op, share in shares if isinstance(op, Mixture)]
        n_rows = sum(len(op.rows) for op, _ in mixtures)
        if len(mixtures) == len(parts) and n_rows < self.operator.width:
            rows = np.concatenate([op.vectors() for op, _ in mixtures])
            operator = Mixture(rows, np.concatenate([op.weights * share for op, share in mixtures]))
        else:
            operator = Dense(reduce(np.add, (op.matrix() * share for op, share in shares)))
        return Moments(operator, trace, between.weight, between.mean)

    def compact(self) -> Moments:
        """Hold the matrix in place of the rows once it is the smaller."""
        operator = self.operator
        is_tall = isinstance(operator, Mixture) and len(operator.rows) >= operator.width
        return self._replace(operator=Dense(operator.matrix())) if is_tall else self
