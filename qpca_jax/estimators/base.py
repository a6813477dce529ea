"""What the kernel estimators share."""

import copy
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from ..pca.encoding import probabilities
from ..runtime.arrays import inexact
from .kernel import QuantumKernel, resolve_bandwidth
from .portable import Portable
from .reference import Reference
from .spectrum import Spectrum


class KernelEstimator(Portable, BaseEstimator):
    """After `fit`, `kernel_` is the kernel and `kernel_matrix_` its raw training matrix."""

    circuit: Any
    params: Any
    bandwidth: Any
    jobs: Any
    mitigate: bool = False
    n_features_in_: int
    feature_names_in_: np.ndarray

    def _validated(self, X: Any, y: Any = "no_validation", **options: Any) -> Any:
        # A circuit may index with whole numbers, so they are not made floats here.
        return validate_data(self, X, y, dtype="numeric", **options)

    def _test_rows(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self._validated(X, reset=False)

    def _make_kernel(self, X: np.ndarray, weights: Any = None) -> QuantumKernel:
        weights = probabilities(weights, len(X))
        mean = np.average(inexact(X), 0, weights)
        variance = float(np.average((X - mean) ** 2, 0, weights).mean())
        bandwidth = resolve_bandwidth(self.bandwidth, self.circuit, X.shape[1], variance)
        params = copy.deepcopy(self.params)
        return QuantumKernel(self.circuit, params, bandwidth, self.jobs, self.mitigate)

    def _fit_kernel(self, X: np.ndarray, kernel: QuantumKernel) -> np.ndarray:
        """Compute the training matrix once. With shots, return its part above the noise."""
        self.kernel_ = kernel
        self._reference = Reference(self.kernel_, X)
        self.kernel_matrix_ = self._reference.gram()
        self._spectrum: Spectrum | None = None
        if not self._reference.shots:
            return self.kernel_matrix_
        self._spectrum = Spectrum.of(self.kernel_matrix_, self._reference.shots)
        return self._spectrum.matrix()

    def _test_kernel(self, X: Any) -> np.ndarray:
        rows = self._test_rows(X)
        block = self._reference.against(rows)
        return block if self._spectrum is None else self._spectrum.project(block)
