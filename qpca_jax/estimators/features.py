"""Transformers that turn a circuit or its kernel into features."""

from itertools import product
from typing import Any, Self

import numpy as np
import pennylane as qp
from sklearn.base import ClassNamePrefixFeaturesOutMixin, OneToOneFeatureMixin, TransformerMixin
from sklearn.decomposition import KernelPCA
from sklearn.utils import check_random_state

from ..backends.jobs.jobs import Jobs
from ..backends.tomography.protocol import Tomography
from ..kernels.base import Kernel
from ..kernels.projected import ProjectedKernel
from ..runtime.checks import as_count
from .base import CircuitEstimator, KernelEstimator
from .factorization import Spectrum
from .persistence import all_or_nothing
from .training_set import scaled


class QuantumKernelPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, KernelEstimator):
    """Principal components in the feature space of a quantum kernel.

    It is scikit-learn's `KernelPCA` on the kernel of the states that `circuit` prepares from
    `bandwidth * X`. Training maximizes the centered alignment of the kernel with the targets.

    Args:
        circuit: a QNode that prepares the state of one row, or `"states"` if the rows are states.
            None is `feature_map`, or `"states"` for complex rows and density matrices.
        n_components: how many components to keep, or None for all that have any variance.
        kernel: `"fidelity"`, `"projected"` or a `Kernel`.
        gamma: the projected kernel's inverse width, as a number or `"scale"`, its default.
        params: the circuit's second argument, if it has one.
        bandwidth: the factor on the rows before the circuit sees them. None is 1, or for the
            default circuit a value chosen from the variance of the data.
        train: what `fit` first trains on the targets: `"params"`, `"bandwidth"`, `"both"`, True for
            all that there is, or False.
        train_options: keywords for `train_kernel`, such as `steps`, `loss` and `validation`.
        jobs: how circuits with shots are sent.
        mitigate: whether to undo a device's readout error and gate noise.
        protocol: how a circuit with shots is measured: `"pairs"`, `"tomography"` or a `Tomography`.

    Attributes:
        eigenvalues_: those of the centered kernel matrix, largest first.
        eigenvectors_: its eigenvectors, as columns.
        kernel_: the fitted kernel, as a `QuantumKernel`.
        kernel_matrix_: the kernel among the training rows.
        params_: the model's own copy of `params`, after any training.
        bandwidth_: the bandwidth that was given, chosen or trained.
        gamma_: the projected kernel's gamma as a number, or None for a kernel that has none.
        loss_curve_: the loss at each step of training, if there was any.
        record_: the counts and fitted states of tomography, or None.
        n_features_in_: the number of columns of `X`.

    Examples:
        >>> qj.QuantumKernelPCA(n_components=2).fit_transform([[0], [1], [2], [3]]).shape
        (4, 2)
    """

    def __init__(
        self,
        circuit: qp.QNode | str | None = None,
        *,
        n_components: int | None = None,
        kernel: str | Kernel[Any] = "fidelity",
        gamma: float | str | None = None,
        params: Any = None,
        bandwidth: float | None = None,
        train: bool | str = False,
        train_options: dict[str, Any] | None = None,
        jobs: Jobs | None = None,
        mitigate: bool = False,
        protocol: str | Tomography = "pairs",
    ) -> None:
        self.circuit, self.n_components, self.kernel = circuit, n_components, kernel
        self.gamma, self.params, self.bandwidth = gamma, params, bandwidth
        self.train, self.train_options, self.jobs = train, train_options, jobs
        self.mitigate, self.protocol = mitigate, protocol

    @all_or_nothing
    def fit_transform(self, X: Any, y: Any = None, **_: Any) -> np.ndarray:
        """Fit, and return the scores of the training rows without more circuits.

        Args:
            X: the rows.
            y: the targets to train the kernel on. Without `train` they are ignored.

        Returns:
            The scores, with a column for each component.

        Raises:
            ValueError: the data or an option is not valid. The model is then as it was.
            MemoryError: the kernel matrix is larger than the machine's memory.

        Examples:
            >>> qj.QuantumKernelPCA().fit_transform([[0], [1], [2]]).shape
            (3, 2)
        """
        X, y = self._rows_and_targets(X, y)
        matrix = self._fit_kernel(self._make_kernel(X, y), X)
        solver = KernelPCA(self.n_components, kernel="precomputed", random_state=0)
        solver.set_output(transform="default")
        scores = solver.fit_transform(matrix)
        self.eigenvalues_, self.eigenvectors_ = solver.eigenvalues_, solver.eigenvectors_
        self._column_means, self._n_features_out = matrix.mean(0), scores.shape[1]
        return scores

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the components.

        Args:
            X: the rows.
            y: the targets to train the kernel on. Without `train` they are ignored.

        Returns:
            The model itself.

        Raises:
            ValueError: the data or an option is not valid. The model is then as it was.
            MemoryError: the kernel matrix is larger than the machine's memory.

        Examples:
            >>> qj.QuantumKernelPCA(n_components=1).fit([[0], [1], [2]]).eigenvectors_.shape
            (3, 1)
        """
        self.fit_transform(X, y)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return the scores of each row.

        Args:
            X: the rows.

        Returns:
            A matrix with a column for each component.

        Raises:
            ValueError: the rows are not valid, or the circuit has changed since `fit`.

        Examples:
            >>> qj.QuantumKernelPCA(n_components=1).fit([[0], [1], [2]]).transform([[0.5]]).shape
            (1, 1)
        """
        return self._predicted(self._scores, X)

    def _scores(self, block: np.ndarray) -> np.ndarray:
        centered, roots = block - self._column_means, np.sqrt(self.eigenvalues_)
        centered -= centered.mean(1, keepdims=True)
        return centered @ np.asarray(self.eigenvectors_) / np.where(roots > 0, roots, np.inf)


class QuantumNystroem(ClassNamePrefixFeaturesOutMixin, TransformerMixin, KernelEstimator):
    """Features whose dot products approximate a quantum kernel, for linear models on many rows.

    Each row is compared only with a few training rows drawn at random, the *landmarks*. With shots
    and pairs, a row then costs one circuit for each landmark. Training maximizes the centered
    alignment of the kernel with the targets.

    Args:
        circuit: a QNode that prepares the state of one row, or `"states"` if the rows are states.
            None is `feature_map`, or `"states"` for complex rows and density matrices.
        n_components: the number of landmarks, and of features.
        kernel: `"fidelity"`, `"projected"` or a `Kernel`.
        gamma: the projected kernel's inverse width, as a number or `"scale"`, its default.
        params: the circuit's second argument, if it has one.
        bandwidth: the factor on the rows before the circuit sees them. None is 1, or for the
            default circuit a value chosen from the variance of the data.
        random_state: seeds the choice of landmarks.
        train: what `fit` first trains on the targets: `"params"`, `"bandwidth"`, `"both"`, True for
            all that there is, or False.
        train_options: keywords for `train_kernel`, such as `steps`, `loss` and `validation`.
        jobs: how circuits with shots are sent.
        mitigate: whether to undo a device's readout error and gate noise.
        protocol: how a circuit with shots is measured: `"pairs"`, `"tomography"` or a `Tomography`.

    Attributes:
        components_: the landmarks.
        component_indices_: their row numbers.
        normalization_: the inverse square root of their kernel matrix.
        kernel_: the fitted kernel, as a `QuantumKernel`.
        kernel_matrix_: the kernel among the landmarks.
        params_: the model's own copy of `params`, after any training.
        bandwidth_: the bandwidth that was given, chosen or trained.
        gamma_: the projected kernel's gamma as a number, or None for a kernel that has none.
        loss_curve_: the loss at each step of training, if there was any.
        record_: the counts and fitted states of tomography, or None.
        n_features_in_: the number of columns of `X`.

    Examples:
        >>> qj.QuantumNystroem(n_components=3).fit_transform(np.arange(10)[:, None]).shape
        (10, 3)
    """

    def __init__(
        self,
        circuit: qp.QNode | str | None = None,
        *,
        n_components: int = 100,
        kernel: str | Kernel[Any] = "fidelity",
        gamma: float | str | None = None,
        params: Any = None,
        bandwidth: float | None = None,
        random_state: Any = None,
        train: bool | str = False,
        train_options: dict[str, Any] | None = None,
        jobs: Jobs | None = None,
        mitigate: bool = False,
        protocol: str | Tomography = "pairs",
    ) -> None:
        self.circuit, self.n_components, self.kernel = circuit, n_components, kernel
        self.gamma, self.params, self.bandwidth = gamma, params, bandwidth
        self.random_state, self.train, self.train_options = random_state, train, train_options
        self.jobs, self.mitigate, self.protocol = jobs, mitigate, protocol

    @all_or_nothing
    def fit(self, X: Any, y: Any = None) -> Self:
        """Choose the landmarks, and compute the kernel among them.

        Args:
            X: the rows.
            y: the targets to train the kernel on. Without `train` they are ignored.

        Returns:
            The model itself.

        Raises:
            ValueError: the data or an option is not valid. The model is then as it was.
            MemoryError: the kernel matrix is larger than the machine's memory.

        Examples:
            >>> qj.QuantumNystroem(n_components=2).fit([[0], [1], [2]]).components_.shape
            (2, 1)
        """
        (X, y), n = self._rows_and_targets(X, y), as_count("n_components", self.n_components)
        chosen = check_random_state(self.random_state).permutation(len(X))[:n].copy()
        self.component_indices_, self.components_ = chosen, X[chosen]
        matrix = self._fit_kernel(self._make_kernel(X, y, n_compared=len(chosen)), X[chosen])
        values, vectors, _ = self._training.spectrum or Spectrum.of(matrix)
        self.normalization_ = vectors / np.sqrt(values) @ vectors.T
        self._n_features_out = len(chosen)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return the features of each row.

        Args:
            X: the rows.

        Returns:
            A matrix with a column for each landmark.

        Raises:
            ValueError: the rows are not valid, or the circuit has changed since `fit`.

        Examples:
            >>> features = qj.QuantumNystroem().fit([[0], [1]]).transform([[1]])
            >>> print((features @ features.T).round(6))
            [[1.]]
        """
        return self._predicted(lambda block: block @ self.normalization_, X)


class QuantumReducedStates(OneToOneFeatureMixin, TransformerMixin, CircuitEstimator):
    """The reduced states of a circuit's wires, as features for any classical model.

    A wire gives the expectations of $X$, $Y$ and $Z$, and a pair of wires those of the 15 products
    of $I$, $X$, $Y$ and $Z$ other than $II$. The projected kernel is a Gaussian kernel on these
    features (Huang et al., [arXiv:2011.01938](https://arxiv.org/abs/2011.01938)), and training
    maximizes its centered alignment with the targets. Without training, `fit` runs no circuit.

    Args:
        circuit: a QNode that prepares the state of one row, or `"states"` if the rows are states.
            None is `feature_map`, or `"states"` for complex rows and density matrices.
        wires: the labels of the wires, or pairs of labels. None is all wires.
        order: 2 takes every pair of the listed wires.
        params: the circuit's second argument, if it has one.
        bandwidth: the factor on the rows before the circuit sees them. None is 1, or for the
            default circuit a value chosen from the variance of the data.
        train: what `fit` first trains on the targets: `"params"`, `"bandwidth"`, `"both"`, True for
            all that there is, or False.
        train_options: keywords for `train_kernel`, such as `steps`, `loss` and `validation`.
        jobs: how circuits with shots are sent.
        mitigate: whether to undo a device's readout error and gate noise.
        protocol: `"tomography"` takes the features from a state that is fitted to each row. By
            default a row costs what `reduced_states` says.

    Attributes:
        wires_: the wire or pair of wires behind each group of features, as tuples of labels.
        kernel_: the projected kernel on these features, as a `QuantumKernel`.
        params_: the model's own copy of `params`, after any training.
        bandwidth_: the bandwidth that was given, chosen or trained.
        loss_curve_: the loss at each step of training, if there was any.
        n_features_in_: the number of columns of `X`.

    Examples:
        >>> qj.QuantumReducedStates(wires=[0, 1]).fit_transform([[0.0], [1.0]]).shape
        (2, 6)
    """

    def __init__(
        self,
        circuit: qp.QNode | str | None = None,
        *,
        wires: Any = None,
        order: int = 1,
        params: Any = None,
        bandwidth: float | None = None,
        train: bool | str = False,
        train_options: dict[str, Any] | None = None,
        jobs: Jobs | None = None,
        mitigate: bool = False,
        protocol: str | Tomography = "pairs",
    ) -> None:
        self.circuit, self.wires, self.order = circuit, wires, order
        self.params, self.bandwidth, self.train = params, bandwidth, train
        self.train_options, self.jobs, self.mitigate = train_options, jobs, mitigate
        self.protocol = protocol

    def _kernel_settings(self) -> dict[str, Any]:
        kernel = ProjectedKernel(wires=self.wires, order=self.order)
        return super()._kernel_settings() | {"kernel": kernel}

    @all_or_nothing
    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the circuit, and train it if asked.

        Args:
            X: the rows.
            y: the targets to train the kernel on. Without `train` they are ignored.

        Returns:
            The model itself.

        Raises:
            ValueError: the data or an option is not valid. The model is then as it was.

        Examples:
            >>> qj.QuantumReducedStates(wires=[0, 1, 2], order=2).fit([[0.0]]).wires_
            [(0, 1), (0, 2), (1, 2)]
        """
        X, y = self._rows_and_targets(X, y)
        kernel = self._make_kernel(X, y, n_compared=0)
        assert isinstance(kernel, ProjectedKernel)
        self.wires_ = kernel.groups(scaled(X, self.bandwidth_))
        self._keep_rows(kernel, X)
        self._training.rows = X[:1].copy()  # One row tells the default circuit its width.
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return the Pauli expectations of each row.

        Args:
            X: the rows.

        Returns:
            A matrix with 3 columns for each wire, or 15 for each pair.

        Raises:
            ValueError: the rows are not valid, or the circuit has changed since `fit`.

        Examples:
            >>> @qp.qnode(qp.device("lightning.qubit", wires=["a", "b"]))
            ... def circuit(x):
            ...     qp.RY(x[0], wires="b")
            >>> model = qj.QuantumReducedStates(circuit, wires=["b"]).fit([[0.0]])
            >>> print(model.transform([[np.pi / 3]]).round(3) + 0)
            [[0.866 0.    0.5  ]]
        """
        rows = self._test_rows(X)
        return np.array(self._training.embed(rows).expectations, float)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the observable behind each column.

        Args:
            input_features: the names of the columns of `X`. They are only checked.

        Returns:
            One name for each column of `transform`.

        Raises:
            ValueError: `input_features` are not those of `fit`.

        Examples:
            >>> @qp.qnode(qp.device("lightning.qubit", wires=["a", "b"]))
            ... def circuit(x):
            ...     qp.RY(x[0], wires="b")
            >>> model = qj.QuantumReducedStates(circuit, wires=["b"]).fit([[0.0]])
            >>> print(model.get_feature_names_out())
            ['X(b)' 'Y(b)' 'Z(b)']
        """
        super().get_feature_names_out(input_features)
        names = [
            " ".join(f"{pauli}({wire})" for pauli, wire in zip(string, group, strict=True))
            for group in self.wires_
            for string in list(product("IXYZ", repeat=len(group)))[1:]
        ]
        return np.array(names, object)
