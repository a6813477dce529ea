"""Estimate the error of completed entries, and choose between the two estimates by it."""

from typing import NamedTuple

import numpy as np

from ..backends.base.noise import shot_variance
from .state_fit.tuning import TUNING

TOLERANCE = 0.1
# Errors this close to the shot noise of a measured entry are not the overlap's fault.
_NOISE_MARGIN = 1.5
# A mean square error that is rounding for any purpose.
NEGLIGIBLE = 1e-12


class CompletionWarning(UserWarning):
    """A completion is poor, or was not made by the method that was asked for."""


class Accuracy(NamedTuple):
    """Mean squares over the completed entries: of their errors, and of three yardsticks."""

    mse: float = 0.0
    size: float = 0.0
    spread: float = 0.0
    noise: float = 0.0

    @property
    def error(self) -> float:
        """The estimate of `completion_error`."""
        return (self.mse / (self.size or 1)) ** 0.5

    @property
    def relative_error(self) -> float:
        """The error over that of filling in the mean."""
        return (self.mse / max(self.spread, NEGLIGIBLE)) ** 0.5

    def is_poor(self, tolerance: float) -> bool:
        return self.relative_error > tolerance and self.mse > _NOISE_MARGIN**2 * self.noise


def mean_square_error(residuals: np.ndarray, measured: np.ndarray, shots: int | None) -> float:
    """Estimate the mean square error against the truth, from residuals against noisy entries."""
    if not residuals.size:
        return 0.0
    total, noise = np.mean(residuals**2), shot_variance(measured, shots).mean()
    # A difference smaller than its own standard error cannot be told from that error.
    return float(max(total - noise, min(total, noise) * (2 / residuals.size) ** 0.5))


def assess(mse: float, completed: np.ndarray, shots: int | None) -> Accuracy:
    """Set a mean square error against a sample of completed entries."""
    if not mse:
        return Accuracy()
    size, spread = np.mean(completed**2), completed.var()
    noise = shot_variance(completed, shots).mean()
    # The truth is the estimate plus errors that are about orthogonal to it.
    return Accuracy(mse, float(size + mse), float(spread + mse), float(noise))


def excess_error(fitted: np.ndarray, measured: np.ndarray, shots: int | None) -> float:
    """Return how much worse a fit's measured entries are than the raw ones, in mean square."""
    # A residual holds the noise once, and the raw entry is off by as much again.
    excess = (fitted - measured) ** 2 - 2 * shot_variance(measured, shots)
    return max(0.0, float(excess.sum()) / max(1, excess.size))


def choose_estimate(
    values: np.ndarray,
    fitted: np.ndarray,
    linear: np.ndarray,
    excess: float,
    linear_mse: float | None,
    shots: int | None,
) -> tuple[float, float]:
    """Choose between the state fit and the linear estimate, by validation entries.

    Args:
        values: Measured entries that neither estimate has seen. There may be none.
        fitted: What the state fit makes of them.
        linear: What the linear estimate makes of them.
        excess: The fit's `excess_error`. A poor fit can beat the linear estimate on unknown
            entries and still spoil the known ones.
        linear_mse: The linear estimate's error on the unknown entries, or None if the validation
            entries were drawn from those.
        shots: The shots behind each entry, or None.

    Returns:
        The share of the linear estimate in the result, which is 1 if the fit is not used, and the
        result's mean square error.
    """
    fit_error = mean_square_error(fitted - values, values, shots)
    linear_error = mean_square_error(linear - values, values, shots)
    linear_mse = linear_error if linear_mse is None else linear_mse
    # Unknown entries can be harder than the validation entries. If those are so easy that the
    # linear estimate is exact on them, they say nothing about the fit.
    fit_mse = max(fit_error, linear_mse)
    if linear_error > NEGLIGIBLE:
        fit_mse = fit_error * max(1, linear_mse / linear_error)
    # A fit that is hardly more than the mean can win on unknown entries, and erase the known ones.
    is_underfit = values.size and excess > values.var() / 2
    # Under shots both errors often lie at the noise's floor. Rounding must not break that tie.
    if is_underfit or fit_mse + excess > (1 + 1e-6) * linear_mse:
        return 1.0, linear_mse
    # Under shots, the fit shrinks or drops the axes that are as weak as the noise. They barely
    # show in the entries, but predictions need them, and the linear estimate still holds some.
    share = fit_error / max(linear_error, NEGLIGIBLE) / 2 if shots else 0.0
    return min(TUNING.most_linear_share, share), max(fit_mse, excess)
