"""Support vector machines and ridge regression, solved by scikit-learn."""

import copy
from typing import Any, Self

import numpy as np
import pennylane as qp
from sklearn import config_context
from sklearn.base import ClassifierMixin, OutlierMixin, RegressorMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import StratifiedKFold
from sklearn.svm import SVC, SVR, OneClassSVM
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from ..backends.jobs.jobs import Jobs
from ..backends.tomography.protocol import Tomography
from ..kernels.base import Kernel
from ..runtime.checks import require_choice
from .base import KernelEstimator
from .persistence import all_or_nothing

_CALIBRATION_FOLDS = 5
# Training inverts the kernel of each batch, which a smaller ridge would leave singular.
_SMALLEST_RIDGE = 1e-8


class _SupportVectorMachine(KernelEstimator):
    tol: float
    max_iter: int
    support_: np.ndarray
    _solver: Any

    def _solve(self, solver: Any, X: np.ndarray, y: Any, sample_weight: Any) -> Self:
        matrix = self._fit_kernel(self._make_kernel(X, y, sample_weight), X, sample_weight)
        weights = None if sample_weight is None else np.asarray(sample_weight)
        # libsvm drops rows of weight zero without renumbering a precomputed kernel.
        rows = np.arange(len(X)) if weights is None else np.flatnonzero(weights)
        if weights is not None and len(rows) < len(X):
            matrix, weights = matrix[np.ix_(rows, rows)], weights[rows]
            y = None if y is None else y[rows]
        solver.tol, solver.max_iter = self.tol, self.max_iter
        solver = self._fit_solver(solver, matrix, y, weights)
        self.support_ = rows[solver.support_].astype(np.int32)
        self._keep_solver(solver)
        # With no support vector, scikit-learn still wants a column.
        self._training.keep_only(self.support_ if len(self.support_) else rows[:1])
        return self

    def _fit_solver(self, solver: Any, matrix: np.ndarray, y: Any, weights: Any) -> Any:
        return solver.fit(matrix, y, sample_weight=weights)

    def _keep_solver(self, solver: Any) -> None:
        """Renumber the solver's support vectors, so that it takes their columns alone."""
        n = len(solver.support_)
        solver.support_ = np.arange(n, dtype=np.int32)
        solver.n_features_in_, solver.shape_fit_ = max(n, 1), (max(n, 1),) * 2
        self._solver, self.n_support_ = solver, solver.n_support_
        self.dual_coef_, self.intercept_ = solver.dual_coef_, solver.intercept_
        self.n_iter_, self.fit_status_ = solver.n_iter_, solver.fit_status_

    @property
    def support_vectors_(self) -> np.ndarray:
        """The training rows that predictions depend on."""
        check_is_fitted(self)
        return self._training.column_rows[: len(self.support_)]

    def _from_solver(self, method: str, X: Any) -> np.ndarray:
        return self._predicted(lambda block: getattr(self._solver, method)(block), X)

    def _restore(self, plain: dict[str, Any]) -> None:
        super()._restore(plain)
        if "solver_" in plain:  # From release 0.1.0.
            self._keep_solver(vars(self).pop("solver_"))


class QuantumSVC(ClassifierMixin, _SupportVectorMachine):
    """A support vector classifier on a quantum kernel.

    It is scikit-learn's `SVC` on the kernel of the states that `circuit` prepares from
    `bandwidth * X`. Training maximizes the centered alignment of the kernel with the classes.

    Args:
        circuit: a QNode that prepares the state of one row, or `"states"` if the rows are states.
            None is `feature_map`, or `"states"` for complex rows and density matrices.
        kernel: `"fidelity"`, `"projected"` or a `Kernel`.
        gamma: the projected kernel's inverse width, as a number or `"scale"`, its default.
        params: the circuit's second argument, if it has one.
        bandwidth: the factor on the rows before the circuit sees them. None is 1, or for the
            default circuit a value chosen from the variance of the data.
        C: the penalty on rows inside the margin. A larger one fits the training rows more closely.
        probability: whether to offer `predict_proba`. This solves five more times, on the same
            kernel matrix, and needs two rows of each class.
        class_weight: a factor on `C` for each class, as a dict, or `"balanced"`.
        decision_function_shape: `"ovr"` for a score for each class, or `"ovo"` for each pair of
            classes.
        break_ties: whether tied votes among three or more classes go to the highest score.
        tol: the tolerance at which the solver stops.
        max_iter: the most iterations of the solver, or -1 for no limit.
        random_state: shuffles the folds behind `predict_proba`. None takes them in order.
        train: what `fit` first trains on the targets: `"params"`, `"bandwidth"`, `"both"`, True for
            all that there is, or False.
        train_options: keywords for `train_kernel`, such as `steps`, `loss` and `validation`.
        jobs: how circuits with shots are sent.
        mitigate: whether to undo a device's readout error and gate noise.
        protocol: how a circuit with shots is measured: `"pairs"`, `"tomography"` or a `Tomography`.

    Attributes:
        classes_: the class labels.
        class_weight_: the factor on `C` of each class.
        support_: the row numbers of the support vectors.
        support_vectors_: those rows.
        n_support_: how many there are of each class.
        dual_coef_: their weights, laid out as in `SVC`.
        intercept_: the constant for each pair of classes.
        n_iter_: the iterations that the solver took.
        fit_status_: 0 if the solver converged, and 1 if it reached `max_iter`.
        kernel_: the fitted kernel, as a `QuantumKernel`.
        kernel_matrix_: the kernel among the training rows.
        params_: the model's own copy of `params`, after any training.
        bandwidth_: the bandwidth that was given, chosen or trained.
        gamma_: the projected kernel's gamma as a number, or None for a kernel that has none.
        loss_curve_: the loss at each step of training, if there was any.
        record_: the counts and fitted states of tomography, or None.
        n_features_in_: the number of columns of `X`.

    Examples:
        >>> model = qj.QuantumSVC(kernel="projected").fit([[0], [1]], ["a", "b"])
        >>> print(model.predict([[0.9]]), model.n_support_)
        ['b'] [1 1]
    """

    _calibration: CalibratedClassifierCV | None = None

    def __init__(
        self,
        circuit: qp.QNode | str | None = None,
        *,
        kernel: str | Kernel[Any] = "fidelity",
        gamma: float | str | None = None,
        params: Any = None,
        bandwidth: float | None = None,
        C: float = 1.0,
        probability: bool = False,
        class_weight: Any = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        tol: float = 1e-3,
        max_iter: int = -1,
        random_state: Any = None,
        train: bool | str = False,
        train_options: dict[str, Any] | None = None,
        jobs: Jobs | None = None,
        mitigate: bool = False,
        protocol: str | Tomography = "pairs",
    ) -> None:
        self.circuit, self.kernel, self.gamma = circuit, kernel, gamma
        self.params, self.bandwidth, self.C = params, bandwidth, C
        self.probability, self.class_weight = probability, class_weight
        self.decision_function_shape, self.break_ties = decision_function_shape, break_ties
        self.tol, self.max_iter, self.random_state = tol, max_iter, random_state
        self.train, self.train_options, self.jobs = train, train_options, jobs
        self.mitigate, self.protocol = mitigate, protocol

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the classifier.

        Args:
            X: the rows.
            y: the class of each row.
            sample_weight: a weight for each row, which scales its part in the loss.

        Returns:
            The model itself.

        Raises:
            ValueError: the data or an option is not valid. The model is then as it was.
            MemoryError: the kernel matrix is larger than the machine's memory.

        Examples:
            >>> model = qj.QuantumSVC().fit([[0], [1]], ["a", "b"])
            >>> print(model.classes_)
            ['a' 'b']
        """
        X, y = self._validated(X, y)
        if y.dtype.kind not in "biuU":  # Before any circuit is paid for.
            check_classification_targets(y)
        labels, counts = np.unique(y, return_counts=True)
        if len(labels) < 2:
            raise ValueError("y must have at least two classes, but it has 1 class.")
        if self.probability and counts.min() < 2:
            raise ValueError(
                f"probability=True needs two rows of each class, but {labels[counts.argmin()]} has "
                "one sample."
            )
        require_choice("decision_function_shape", self.decision_function_shape, ("ovr", "ovo"))
        options = {"class_weight": self.class_weight, "break_ties": self.break_ties}
        solver = SVC(kernel="precomputed", C=self.C, **options)
        return self._solve(solver, X, y, sample_weight)

    def _training_defaults(self) -> dict[str, Any]:
        return {"task": "classification", "C": self.C, "balance": self.class_weight == "balanced"}

    def _fit_solver(self, solver: Any, matrix: np.ndarray, y: Any, weights: Any) -> Any:
        self._calibration = None
        if not self.probability:
            return solver.fit(matrix, y, sample_weight=weights)
        n_folds = int(np.unique(y, return_counts=True)[1].min().clip(2, _CALIBRATION_FOLDS))
        seed = self.random_state
        seed = None if seed is None else check_random_state(seed).randint(2**31 - 1)
        folds = StratifiedKFold(n_folds, shuffle=seed is not None, random_state=seed)
        self._calibration = CalibratedClassifierCV(solver, cv=folds).set_params(ensemble=False)
        with config_context(enable_metadata_routing=False):
            fitted: Any = self._calibration.fit(matrix, y, weights)
        return fitted.calibrated_classifiers_[0].estimator

    def _keep_solver(self, solver: Any) -> None:
        super()._keep_solver(solver)
        self.classes_, self.class_weight_ = solver.classes_, solver.class_weight_

    def predict(self, X: Any) -> np.ndarray:
        """Return the class of each row.

        Args:
            X: the rows.

        Returns:
            One of `classes_` for each row.

        Raises:
            ValueError: the rows are not valid, or the circuit has changed since `fit`.

        Examples:
            >>> model = qj.QuantumSVC().fit([[0], [1]], ["a", "b"])
            >>> print(model.predict([[0.1], [0.9]]))
            ['a' 'b']
        """
        return self._from_solver("predict", X)

    def decision_function(self, X: Any) -> np.ndarray:
        """Return each row's signed distance from the boundary, or its score for each class.

        Args:
            X: the rows.

        Returns:
            For two classes, one number a row that is positive for the second. For more, a matrix as
            `decision_function_shape` says.

        Raises:
            ValueError: the rows are not valid, or the circuit has changed since `fit`.

        Examples:
            >>> model = qj.QuantumSVC().fit([[0], [1]], ["a", "b"])
            >>> print(model.decision_function([[0.1], [0.9]]) > 0)
            [False  True]
        """
        check_is_fitted(self)
        # The solver itself keeps a score for each class, which the probabilities are fitted to.
        solver = copy.copy(self._solver)
        solver.decision_function_shape = self.decision_function_shape
        return self._predicted(solver.decision_function, X)

    def _has_probabilities(self) -> bool:
        if not self.probability:
            raise AttributeError("predict_proba needs probability=True.")
        return True

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class, for a model with `probability=True`.

        They come from Platt scaling: a sigmoid of the decision function, fitted to its
        cross-validated values. Near the boundary the likeliest class may differ from `predict`.

        Args:
            X: the rows.

        Returns:
            A matrix with a column for each of `classes_`, whose rows sum to 1.

        Raises:
            ValueError: the rows are not valid, or the circuit has changed since `fit`.

        Examples:
            >>> X, y = np.arange(10)[:, None], np.arange(10) > 4
            >>> model = qj.QuantumSVC(probability=True).fit(X, y)
            >>> print(model.predict_proba([[1], [8]]).argmax(1))
            [0 1]
        """
        if self._calibration is None:
            raise NotFittedError("Call fit with probability=True before predict_proba.")
        return self._predicted(self._calibration.predict_proba, X)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the logarithm of `predict_proba`.

        Args:
            X: the rows.

        Returns:
            A matrix with a column for each of `classes_`.

        Raises:
            ValueError: the rows are not valid, or the circuit has changed since `fit`.

        Examples:
            >>> X, y = np.arange(10)[:, None], np.arange(10) > 4
            >>> model = qj.QuantumSVC(probability=True).fit(X, y)
            >>> model.predict_log_proba([[1]]).shape
            (1, 2)
        """
        return np.log(self.predict_proba(X))


class QuantumSVR(RegressorMixin, _SupportVectorMachine):
    """Support vector regression on a quantum kernel.

    It is scikit-learn's `SVR` on the kernel of the states that `circuit` prepares from
    `bandwidth * X`. Training maximizes the centered alignment of the kernel with the targets.

    Args:
        circuit: a QNode that prepares the state of one row, or `"states"` if the rows are states.
            None is `feature_map`, or `"states"` for complex rows and density matrices.
        kernel: `"fidelity"`, `"projected"` or a `Kernel`.
        gamma: the projected kernel's inverse width, as a number or `"scale"`, its default.
        params: the circuit's second argument, if it has one.
        bandwidth: the factor on the rows before the circuit sees them. None is 1, or for the
            default circuit a value chosen from the variance of the data.
        C: the penalty on errors. A larger one fits the training rows more closely.
        epsilon: errors up to this size, in the units of `y`, cost nothing.
        tol: the tolerance at which the solver stops.
        max_iter: the most iterations of the solver, or -1 for no limit.
        train: what `fit` first trains on the targets: `"params"`, `"bandwidth"`, `"both"`, True for
            all that there is, or False.
        train_options: keywords for `train_kernel`, such as `steps`, `loss` and `validation`.
        jobs: how circuits with shots are sent.
        mitigate: whether to undo a device's readout error and gate noise.
        protocol: how a circuit with shots is measured: `"pairs"`, `"tomography"` or a `Tomography`.

    Attributes:
        support_: the row numbers of the support vectors.
        support_vectors_: those rows.
        n_support_: how many there are, in an array of one entry.
        dual_coef_: their weights in the prediction, of shape (1, support vectors).
        intercept_: the constant in the prediction.
        n_iter_: the iterations that the solver took.
        fit_status_: 0 if the solver converged, and 1 if it reached `max_iter`.
        kernel_: the fitted kernel, as a `QuantumKernel`.
        kernel_matrix_: the kernel among the training rows.
        params_: the model's own copy of `params`, after any training.
        bandwidth_: the bandwidth that was given, chosen or trained.
        gamma_: the projected kernel's gamma as a number, or None for a kernel that has none.
        loss_curve_: the loss at each step of training, if there was any.
        record_: the counts and fitted states of tomography, or None.
        n_features_in_: the number of columns of `X`.

    Examples:
        >>> X = np.linspace(0, 3, 20)[:, None]
        >>> qj.QuantumSVR(C=10).fit(X, np.sin(X[:, 0])).score(X, np.sin(X[:, 0])) > 0.9
        True
    """

    def __init__(
        self,
        circuit: qp.QNode | str | None = None,
        *,
        kernel: str | Kernel[Any] = "fidelity",
        gamma: float | str | None = None,
        params: Any = None,
        bandwidth: float | None = None,
        C: float = 1.0,
        epsilon: float = 0.1,
        tol: float = 1e-3,
        max_iter: int = -1,
        train: bool | str = False,
        train_options: dict[str, Any] | None = None,
        jobs: Jobs | None = None,
        mitigate: bool = False,
        protocol: str | Tomography = "pairs",
    ) -> None:
        self.circuit, self.kernel, self.gamma = circuit, kernel, gamma
        self.params, self.bandwidth, self.C = params, bandwidth, C
        self.epsilon, self.tol, self.max_iter = epsilon, tol, max_iter
        self.train, self.train_options, self.jobs = train, train_options, jobs
        self.mitigate, self.protocol = mitigate, protocol

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the regressor.

        Args:
            X: the rows.
            y: a number for each row.
            sample_weight: a weight for each row, which scales its part in the loss.

        Returns:
            The model itself.

        Raises:
            ValueError: the data or an option is not valid. The model is then as it was.
            MemoryError: the kernel matrix is larger than the machine's memory.

        Examples:
            >>> print(qj.QuantumSVR().fit([[0], [1]], [0, 1]).support_)
            [0 1]
        """
        X, y = self._validated(X, y, y_numeric=True)
        solver = SVR(kernel="precomputed", C=self.C, epsilon=self.epsilon)
        return self._solve(solver, X, y, sample_weight)

    def _training_defaults(self) -> dict[str, Any]:
        return {"task": "regression", "C": self.C, "epsilon": self.epsilon}

    def predict(self, X: Any) -> np.ndarray:
        """Return the prediction for each row.

        Args:
            X: the rows.

        Returns:
            One number for each row.

        Raises:
            ValueError: the rows are not valid, or the circuit has changed since `fit`.

        Examples:
            >>> print(qj.QuantumSVR().fit([[0], [1]], [0, 1]).predict([[0.5]]).round(2))
            [0.5]
        """
        return self._from_solver("predict", X)


class QuantumOneClassSVM(OutlierMixin, _SupportVectorMachine):
    """A detector of unusual rows on a quantum kernel, fitted on ordinary rows alone.

    It is scikit-learn's `OneClassSVM` (Schölkopf et al.,
    [doi:10.1162/089976601750264965](https://doi.org/10.1162/089976601750264965)) on the kernel of
    the states that `circuit` prepares from `bandwidth * X`.

    Args:
        circuit: a QNode that prepares the state of one row, or `"states"` if the rows are states.
            None is `feature_map`, or `"states"` for complex rows and density matrices.
        kernel: `"fidelity"`, `"projected"` or a `Kernel`.
        gamma: the projected kernel's inverse width, as a number or `"scale"`, its default.
        params: the circuit's second argument, if it has one.
        bandwidth: the factor on the rows before the circuit sees them. None is 1, or for the
            default circuit a value chosen from the variance of the data.
        nu: about the share of training rows that are taken for outliers, from 0 to 1.
        tol: the tolerance at which the solver stops.
        max_iter: the most iterations of the solver, or -1 for no limit.
        jobs: how circuits with shots are sent.
        mitigate: whether to undo a device's readout error and gate noise.
        protocol: how a circuit with shots is measured: `"pairs"`, `"tomography"` or a `Tomography`.

    Attributes:
        offset_: the value of `score_samples` below which a row is an outlier.
        support_: the row numbers of the support vectors.
        support_vectors_: those rows.
        n_support_: how many there are, in an array of one entry.
        dual_coef_: their weights in the prediction, of shape (1, support vectors).
        intercept_: the constant in the prediction.
        n_iter_: the iterations that the solver took.
        fit_status_: 0 if the solver converged, and 1 if it reached `max_iter`.
        kernel_: the fitted kernel, as a `QuantumKernel`.
        kernel_matrix_: the kernel among the training rows.
        params_: the model's own copy of `params`.
        bandwidth_: the bandwidth that was given or chosen.
        gamma_: the projected kernel's gamma as a number, or None for a kernel that has none.
        record_: the counts and fitted states of tomography, or None.
        n_features_in_: the number of columns of `X`.

    Examples:
        >>> model = qj.QuantumOneClassSVM(nu=0.1).fit(np.linspace(-1, 1, 20)[:, None])
        >>> print(model.predict([[0.6], [4]]))
        [ 1 -1]
    """

    def __init__(
        self,
        circuit: qp.QNode | str | None = None,
        *,
        kernel: str | Kernel[Any] = "fidelity",
        gamma: float | str | None = None,
        params: Any = None,
        bandwidth: float | None = None,
        nu: float = 0.5,
        tol: float = 1e-3,
        max_iter: int = -1,
        jobs: Jobs | None = None,
        mitigate: bool = False,
        protocol: str | Tomography = "pairs",
    ) -> None:
        self.circuit, self.kernel, self.gamma = circuit, kernel, gamma
        self.params, self.bandwidth, self.nu = params, bandwidth, nu
        self.tol, self.max_iter, self.jobs = tol, max_iter, jobs
        self.mitigate, self.protocol = mitigate, protocol

    @all_or_nothing
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the region that holds most of the rows.

        Args:
            X: the rows.
            y: ignored.
            sample_weight: a weight for each row, which scales its part in the loss.

        Returns:
            The model itself.

        Raises:
            ValueError: the data or an option is not valid. The model is then as it was.
            MemoryError: the kernel matrix is larger than the machine's memory.

        Examples:
            >>> model = qj.QuantumOneClassSVM(nu=0.1).fit(np.linspace(-1, 1, 20)[:, None])
            >>> model.offset_.shape
            (1,)
        """
        solver = OneClassSVM(kernel="precomputed", nu=self.nu)
        self._solve(solver, self._validated(X), None, sample_weight)
        self.offset_ = solver.offset_
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Tell ordinary rows from outliers.

        Args:
            X: the rows.

        Returns:
            1 for an ordinary row, and -1 for an outlier.

        Raises:
            ValueError: the rows are not valid, or the circuit has changed since `fit`.

        Examples:
            >>> model = qj.QuantumOneClassSVM(nu=0.1).fit(np.linspace(-1, 1, 20)[:, None])
            >>> print(model.predict([[4]]))
            [-1]
        """
        return self._from_solver("predict", X)

    def decision_function(self, X: Any) -> np.ndarray:
        """Return each row's signed distance from the edge of the region.

        Args:
            X: the rows.

        Returns:
            One number for each row, which is negative for an outlier.

        Raises:
            ValueError: the rows are not valid, or the circuit has changed since `fit`.

        Examples:
            >>> model = qj.QuantumOneClassSVM(nu=0.1).fit(np.linspace(-1, 1, 20)[:, None])
            >>> print(model.decision_function([[4]]) < 0)
            [ True]
        """
        return self._from_solver("decision_function", X)

    def score_samples(self, X: Any) -> np.ndarray:
        """Return `decision_function` plus `offset_`.

        Args:
            X: the rows.

        Returns:
            One number for each row, which is lower for a more unusual row.

        Raises:
            ValueError: the rows are not valid, or the circuit has changed since `fit`.

        Examples:
            >>> model = qj.QuantumOneClassSVM(nu=0.1).fit(np.linspace(-1, 1, 20)[:, None])
            >>> print(model.score_samples([[4], [0]]).argmin())
            0
        """
        return self._from_solver("score_samples", X)


class QuantumKernelRidge(RegressorMixin, KernelEstimator):
    r"""Kernel ridge regression on a quantum kernel.

    A row's prediction is $k^T (K + \alpha I)^{-1} y$, where $K$ is the kernel among the training
    rows and $k$ that of the row against them. Training minimizes the leave-one-out error.

    Args:
        circuit: a QNode that prepares the state of one row, or `"states"` if the rows are states.
            None is `feature_map`, or `"states"` for complex rows and density matrices.
        kernel: `"fidelity"`, `"projected"` or a `Kernel`.
        gamma: the projected kernel's inverse width, as a number or `"scale"`, its default.
        params: the circuit's second argument, if it has one.
        bandwidth: the factor on the rows before the circuit sees them. None is 1, or for the
            default circuit a value chosen from the variance of the data.
        alpha: the ridge. A larger one gives a smoother fit. None is scikit-learn's 1, plus with
            shots the noise in the kernel's eigenvalues.
        train: what `fit` first trains on the targets: `"params"`, `"bandwidth"`, `"both"`, True for
            all that there is, or False.
        train_options: keywords for `train_kernel`, such as `steps`, `loss` and `validation`.
        jobs: how circuits with shots are sent.
        mitigate: whether to undo a device's readout error and gate noise.
        protocol: how a circuit with shots is measured: `"pairs"`, `"tomography"` or a `Tomography`.

    Attributes:
        dual_coef_: the weight of each training row, with a column for each target if there are
            several.
        alpha_: the ridge that was used.
        kernel_: the fitted kernel, as a `QuantumKernel`.
        kernel_matrix_: the kernel among the training rows.
        params_: the model's own copy of `params`, after any training.
        bandwidth_: the bandwidth that was given, chosen or trained.
        gamma_: the projected kernel's gamma as a number, or None for a kernel that has none.
        loss_curve_: the loss at each step of training, if there was any.
        record_: the counts and fitted states of tomography, or None.
        n_features_in_: the number of columns of `X`.

    Examples:
        >>> X = np.linspace(0, 3, 20)[:, None]
        >>> model = qj.QuantumKernelRidge(alpha=1e-6).fit(X, np.sin(X[:, 0]))
        >>> print(model.predict([[np.pi / 2]]).round(3))
        [1.]
    """

    def __init__(
        self,
        circuit: qp.QNode | str | None = None,
        *,
        kernel: str | Kernel[Any] = "fidelity",
        gamma: float | str | None = None,
        params: Any = None,
        bandwidth: float | None = None,
        alpha: float | None = None,
        train: bool | str = False,
        train_options: dict[str, Any] | None = None,
        jobs: Jobs | None = None,
        mitigate: bool = False,
        protocol: str | Tomography = "pairs",
    ) -> None:
        self.circuit, self.kernel, self.gamma = circuit, kernel, gamma
        self.params, self.bandwidth, self.alpha = params, bandwidth, alpha
        self.train, self.train_options, self.jobs = train, train_options, jobs
        self.mitigate, self.protocol = mitigate, protocol

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the regressor, to one target or several.

        Args:
            X: the rows.
            y: a number for each row, or a column for each target.
            sample_weight: a weight for each row, which scales its part in the loss.

        Returns:
            The model itself.

        Raises:
            ValueError: the data or an option is not valid. The model is then as it was.
            MemoryError: the kernel matrix is larger than the machine's memory.

        Examples:
            >>> qj.QuantumKernelRidge().fit([[0], [1], [2]], np.ones((3, 2))).dual_coef_.shape
            (3, 2)
        """
        X, y = self._validated(X, y, y_numeric=True, multi_output=True)
        matrix = self._fit_kernel(self._make_kernel(X, y, sample_weight), X, sample_weight)
        self.alpha_: Any = 1 + (self._training.floor or 0.0) if self.alpha is None else self.alpha
        solver = KernelRidge(alpha=self.alpha_, kernel="precomputed")
        self.dual_coef_ = solver.fit(matrix, y, sample_weight).dual_coef_
        return self

    def _training_defaults(self) -> dict[str, Any]:
        ridge = 1.0 if self.alpha is None else max(float(np.mean(self.alpha)), _SMALLEST_RIDGE)
        return {"task": "regression", "loss": "ridge", "ridge": ridge}

    def predict(self, X: Any) -> np.ndarray:
        """Return the prediction for each row.

        Args:
            X: the rows.

        Returns:
            One number for each row, or a column for each target.

        Raises:
            ValueError: the rows are not valid, or the circuit has changed since `fit`.

        Examples:
            >>> print(qj.QuantumKernelRidge().fit([[0]], [4]).predict([[0]]).round(6))
            [2.]
        """
        return self._predicted(lambda block: block @ self.dual_coef_, X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
