"""The maximum-determinant completion of a whole matrix: repair its blocks, then call chompack."""

from typing import NamedTuple

import numpy as np

from .accuracy import mean_square_error
from .linear import JITTER, attach, leave_one_out
from .patterns import Step


class LinearEstimate(NamedTuple):
    """A completed matrix and its mean square error on the unknown entries.

    `residuals` has the leave-one-out residual of each entry between a step and its overlap, in
    the row of the step, and NaN elsewhere.
    """

    matrix: np.ndarray
    wrong: float
    residuals: np.ndarray


def _chompack(matrix: np.ndarray, mask: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Complete positive semidefinite blocks. Reversed, `order` eliminates rows without fill-in."""
    import chompack
    import cvxopt

    pattern = cvxopt.spmatrix(1.0, *map(cvxopt.matrix, np.nonzero(np.tril(mask))))
    symbolic = chompack.symbolic(pattern, p=order[::-1].tolist())
    rows = np.ravel(symbolic.p)
    jittered = matrix + JITTER * np.eye(len(matrix))
    # Adding a sparse matrix to a cspmatrix takes cubic time, so write its blocks directly.
    blocks = [
        jittered[np.ix_(rows[list(own)], rows[list(clique)])].ravel()
        for own, clique in zip(symbolic.supernodes(), symbolic.cliques(), strict=True)
    ]
    known = chompack.cspmatrix(symbolic, blkval=cvxopt.matrix(np.concatenate(blocks)))
    completed = chompack.psdcompletion(known, reordered=False, tol=JITTER / len(matrix))
    return np.where(mask, matrix, completed)


def linear_estimate(
    measured: np.ndarray, mask: np.ndarray, steps: list[Step], shots: int | None, is_chordal: bool
) -> LinearEstimate:
    """Complete a matrix with a unit diagonal, step by step.

    A pattern that is not chordal has no closed form. There each step reads its overlap from the
    entries completed so far.
    """
    matrix, cutoffs = measured.copy(), []
    order = np.concatenate([step.rows for step in steps])
    starts = np.cumsum([0] + [len(step.rows) for step in steps])
    for (rows, overlap), start in zip(steps, starts, strict=False):
        clique, old = np.concatenate([overlap, rows]), order[:start]
        link = attach(matrix[np.ix_(overlap, overlap)], measured[np.ix_(rows, clique)], shots)
        if not is_chordal:
            _write(matrix, rows, old, link.weights @ matrix[np.ix_(overlap, old)])
        _write(matrix, rows, clique, link.strip)
        cutoffs.append(link.cutoff)
    if is_chordal and len(steps) > 1:
        matrix = _chompack(matrix, mask, order)
    residuals = np.full(mask.shape, np.nan)
    wrong = 0.0
    for (rows, overlap), start, cutoff in zip(steps, starts, cutoffs, strict=False):
        if (far := np.setdiff1d(order[:start], overlap)).size:
            between = np.ix_(rows, overlap)
            blocks = (
                matrix[np.ix_(overlap, overlap)],
                measured[between],
                matrix[np.ix_(overlap, far)],
            )
            residuals[between], reach = leave_one_out(*blocks, cutoff, shots)
            share = 2 * len(rows) * len(far) / np.count_nonzero(~mask)
            wrong += share * reach * mean_square_error(residuals[between], measured[between], shots)
    return LinearEstimate(matrix, wrong, residuals)


def _write(matrix: np.ndarray, rows: np.ndarray, columns: np.ndarray, block: np.ndarray) -> None:
    matrix[np.ix_(rows, columns)] = block
    matrix[np.ix_(columns, rows)] = block.T
