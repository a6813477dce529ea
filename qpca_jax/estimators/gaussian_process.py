"""Gaussian process regression on a kernel that grows."""

import copy
import os
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pennylane as qp
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted

from ..backends.jobs.jobs import Jobs
from ..backends.tomography.protocol import Tomography
from ..backends.tomography.record import StateRecord
from ..completion.stream.stream import KernelStream
from ..completion.stream.update import StreamReport
from ..kernels.base import CircuitKernel, Kernel
from ..kernels.choice import KINDS
from ..kernels.rows import STATES, is_states
from ..runtime import storage
from ..runtime.arrays import inexact
from .base import KernelEstimator
from .factorization import Factorization, Spectrum
from .kernel import QuantumKernel
from .persistence import all_or_nothing
from .training_set import TrainingSet, blocks, scaled

_KIND, _VERSION = "QuantumGPR", 2
_SAVED_OPTIONS = "bandwidth gamma alpha standardize overlap method mitigate train"
# Past this share of later rows, fitting alpha on them costs more than new eigenpairs save.
_MOST_LATER_ROWS = 1 / 8


class QuantumGPR(RegressorMixin, KernelEstimator):
    r"""Gaussian process regression on a quantum kernel, for rows that keep arriving.

    The targets have the prior covariance $a (K + \alpha I)$ about their mean. The amplitude $a$ is
    fitted by maximum likelihood, and training maximizes that likelihood too. A `KernelStream` holds
    $K$, so `partial_fit` computes only the new rows' entries.

    Args:
        circuit: a QNode that prepares the state of one row, or `"states"` if the rows are states.
            None is `feature_map`, or `"states"` for complex rows and density matrices.
        kernel: `"fidelity"`, `"projected"` or a `Kernel`.
        gamma: the projected kernel's inverse width, as a number or `"scale"`, its default.
        params: the circuit's second argument, if it has one.
        bandwidth: the factor on the rows before the circuit sees them. None is 1, or for the
            default circuit a value chosen from the variance of the data.
        alpha: the noise variance, relative to the amplitude. None fits it by maximum likelihood
            after every batch, and with shots never below the kernel's own noise.
        standardize: whether to turn the columns into z-scores, with the means and deviations of the
            first batch.
        overlap: how many old rows a new row is evaluated against, or `"auto"`. The other entries
            are completed. None evaluates them all.
        method: how they are completed: `"states"`, `"landmarks"` or `"maxdet"`, as in
            `KernelStream`.
        train: what `fit` first trains on the targets: `"params"`, `"bandwidth"`, `"both"`, True for
            all that there is, or False. `partial_fit` keeps that kernel.
        train_options: keywords for `train_kernel`, such as `steps`, `loss` and `validation`.
        jobs: how circuits with shots are sent.
        mitigate: whether to undo a device's readout error and gate noise.
        protocol: how a circuit with shots is measured: `"pairs"`, `"tomography"` or a `Tomography`.

    Attributes:
        alpha_: the noise variance that was used.
        amplitude_: the prior variance of the function.
        dual_coef_: the weight of each row in the predicted mean.
        y_train_: the targets so far.
        offset_: what is subtracted from each column.
        scale_: what each column is then divided by.
        stream_: the `KernelStream` of the rows so far.
        report_: the `StreamReport` of the latest batch.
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
        >>> y = np.sin(X[:, 0])
        >>> model = qj.QuantumGPR().fit(X[:10], y[:10]).partial_fit(X[10:], y[10:])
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
        standardize: bool = False,
        overlap: int | str | None = None,
        method: str | None = None,
        train: bool | str = False,
        train_options: dict[str, Any] | None = None,
        jobs: Jobs | None = None,
        mitigate: bool = False,
        protocol: str | Tomography = "pairs",
    ) -> None:
        self.circuit, self.kernel, self.gamma = circuit, kernel, gamma
        self.params, self.bandwidth, self.alpha = params, bandwidth, alpha
        self.standardize, self.overlap, self.method = standardize, overlap, method
        self.train, self.train_options, self.jobs = train, train_options, jobs
        self.mitigate, self.protocol = mitigate, protocol

    @all_or_nothing
    def fit(self, X: Any, y: Any) -> Self:
        """Start a new stream with these rows.

        Args:
            X: the rows.
            y: a number for each row.

        Returns:
            The model itself.

        Raises:
            ValueError: the data or an option is not valid. The model is then as it was.
            MemoryError: the kernel matrix is larger than the machine's memory.

        Examples:
            >>> model = qj.QuantumGPR().fit([[0], [1], [2]], [0, 1, 4])
            >>> model.kernel_matrix_.shape
            (3, 3)
        """
        X, y = self._validated(X, y, y_numeric=True)
        self._check_alpha()
        self.offset_, self.scale_ = np.zeros(X.shape[1:]), np.ones(X.shape[1:])
        if self.standardize:
            values = inexact(X)
            self.offset_ = values.mean(0)
            self.scale_ = np.where((values != values[0]).any(0), values.std(0), 1)
        kernel = self._for_stream(self._make_kernel(self._standardized(X), y))
        self.stream_ = KernelStream(kernel=kernel, overlap=self.overlap, method=self.method)
        self.report_, self._unfinished = self.stream_.extend(self._scaled(X)), {}
        self._keep_kernel(self.stream_.kernel)
        return self._solve(y.astype(float), None)

    @all_or_nothing
    def partial_fit(self, X: Any, y: Any) -> Self:
        """Add rows. Only their own entries of the kernel are computed.

        The factorization of the kernel matrix is updated too, unless the old entries change, as
        they do with shots and with `method="states"`.

        Args:
            X: the new rows.
            y: a number for each row.

        Returns:
            The model itself.

        Raises:
            ValueError: the data is not valid, or the circuit has changed since `fit`. The model is
                then as it was, and a retry does not pay for the same circuits again.

        Examples:
            >>> model = qj.QuantumGPR().fit([[0], [1], [2]], [0, 1, 4])
            >>> model.partial_fit([[3]], [9]).report_.n_evaluated
            3
        """
        if not hasattr(self, "stream_"):
            return self.fit(X, y)
        X, y = self._validated(X, y, y_numeric=True, reset=False)
        self._check_alpha()
        rows, y = self._scaled(X), y.astype(float)
        self._require_room(len(rows), len(rows))
        # A copy of the stream grows. It outlives a failure, so a retry finds what it has paid for.
        unfinished = self._unfinished
        if not np.array_equal(unfinished.get("rows", ()), rows):
            unfinished.update(stream=copy.copy(self.stream_), report=None, rows=rows.copy())
        if len(unfinished["stream"]) == len(self.stream_):
            unfinished["report"] = unfinished["stream"].extend(rows)
        self.stream_, self.report_ = unfinished["stream"], unfinished["report"] or self.report_
        self._unfinished = {}
        return self._solve(np.concatenate([self.y_train_, y]), self._factorization)

    def _check_alpha(self) -> None:
        if self.alpha is not None and not 0 < self.alpha < np.inf:
            raise ValueError(f"alpha must be positive or None, not {self.alpha!r}.")

    def _for_stream(self, kernel: Kernel[Any]) -> Kernel[Any]:
        """Return the kernel without a memory of samples, since a stream keeps its own entries."""
        jobs = self.kernel_.jobs or getattr(self.kernel_.kernel, "jobs", None)
        return replace(kernel, jobs=jobs) if isinstance(kernel, CircuitKernel) else kernel

    def _training_defaults(self) -> dict[str, Any]:
        return {"task": "regression", "loss": "gp", "ridge": self.alpha}

    def _training_options(self) -> dict[str, Any]:
        options = super()._training_options()
        if self.standardize and isinstance(held := options.get("validation"), tuple | list):
            options["validation"] = (
                self._standardized(self._validated(held[0], reset=False)),
                *held[1:],
            )
        return options

    def _require_room(self, n_rows: int, n_among_them: int) -> None:
        """Refuse new rows whose measured entries are out of reach, before any is recorded."""
        if self.stream_.shots:
            n_old = len(self.stream_) if self.stream_.is_fully_measured else 1
            self.stream_.kernel.require_room(n_rows, n_old + n_among_them)

    def _standardized(self, X: np.ndarray) -> np.ndarray:
        """Return z-scores, or else the rows as they are, since a circuit may index with them."""
        is_identity = not self.offset_.any() and (self.scale_ == 1).all()
        return X if is_identity else (X - self.offset_) / self.scale_

    def _scaled(self, X: np.ndarray) -> np.ndarray:
        return scaled(self._standardized(X), self.bandwidth_)

    @property
    def kernel_matrix_(self) -> np.ndarray:
        """The kernel among the rows so far."""
        check_is_fitted(self)
        return self.stream_.matrix()

    @property
    def record_(self) -> StateRecord | None:
        """The counts and fitted states of the rows so far, or None without tomography."""
        check_is_fitted(self)
        return self.stream_.record

    def _solve(self, y: np.ndarray, old: Factorization | None) -> Self:
        """Solve for all the targets. `old` factors the kernel among some first rows."""
        centered, found = y - y.mean(), None
        if self._is_updatable(self.alpha):
            with suppress(np.linalg.LinAlgError):  # Then rounding outweighs alpha.
                found = self._updated(old, centered)
        if found is None:
            found = Factorization.of_spectrum(self._spectrum(), self.alpha or 1.0)
            found = found if self.alpha else found.with_likeliest_alpha(centered)
        self.y_train_, self._factorization, self.alpha_ = y, found, float(found.alpha)
        self.dual_coef_, self.amplitude_ = found.solve(centered)
        self._keep_stream_rows()
        return self

    def _is_updatable(self, alpha: float | None) -> bool:
        """Tell whether the kernel is exact, and alpha keeps it well away from singular."""
        is_regular = alpha is None or alpha > 10 * len(self.stream_) * np.finfo(float).eps
        # A linear completion adds entries and leaves the old ones, which a state fit does not.
        keeps_entries = self.stream_.is_fully_measured or self.method in ("landmarks", "maxdet")
        return keeps_entries and is_regular and not self.stream_.shots

    def _updated(self, old: Factorization | None, targets: np.ndarray) -> Factorization:
        n, alpha = len(self.stream_), self.alpha
        if old is None or not old.is_whole:
            is_usable = False
        elif alpha is None:
            is_usable = n - len(old.first.vectors) <= _MOST_LATER_ROWS * n
        else:
            is_usable = old.alpha == alpha
        if old and is_usable:
            found = old.extended(self.stream_.matrix(slice(old.n_rows, n)))
        else:
            found = Factorization.of_matrix(self.stream_.matrix(), alpha)
        return found.with_likeliest_alpha(targets) if alpha is None else found

    def _spectrum(self) -> Spectrum:
        matrix = self.stream_.matrix()
        return Spectrum.of(matrix, float(self.stream_.noise.spectral_floor(matrix)))

    def _keep_stream_rows(self) -> None:
        """Compare test rows directly where that is exact, so that the stream keeps none of them."""
        vars(self).pop("_training", None)
        if not self.stream_.shots and self.stream_.is_fully_measured:
            stream = self.stream_
            self._training = TrainingSet(
                stream.kernel, stream.rows, 1.0, fingerprint=stream._state.fingerprint
            )

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return the predicted mean of each row.

        Args:
            X: the rows.
            return_std: whether to return the standard deviation of a new observation too. It
                includes the noise `alpha_`, and any shot noise in the row's entries.

        Returns:
            The means, or a pair of the means and the standard deviations.

        Raises:
            ValueError: the rows are not valid, or the circuit has changed since `fit`.

        Examples:
            >>> model = qj.QuantumGPR().fit([[0], [1], [2]], [0, 1, 4])
            >>> mean, std = model.predict([[1], [5]], return_std=True)
            >>> print(std[0] < std[1])
            True
        """
        X = self._test_rows(X)
        rows, stream = self._scaled(X), self.stream_
        if return_std and self._factorization is None:  # A pickle leaves it out.
            self._factorization = Factorization.of_spectrum(self._spectrum(), self.alpha_)

        def moments(block: np.ndarray) -> np.ndarray:
            if not (return_std and self._factorization):
                return block @ self.dual_coef_
            sampling = stream.noise.variance(block) @ self.dual_coef_**2
            explained = self._factorization.explained(block)
            return np.column_stack([block @ self.dual_coef_, explained, sampling])

        if hasattr(self, "_training"):
            found = self._training.map(moments, rows)
        else:
            self._require_room(len(rows), 0)
            spans = blocks(len(rows), len(stream), stream.shots)
            found = np.concatenate([moments(stream.cross(rows[span])) for span in spans])
        if not return_std:
            return self.y_train_.mean() + found
        mean, explained, sampling = found.T
        unexplained = np.maximum(self.kernel_.diag(self._standardized(X)) - explained, 0)
        variance = self.amplitude_ * (unexplained + self.alpha_) + sampling
        return self.y_train_.mean() + mean, np.sqrt(variance)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model without its circuit to one file, whole or not at all, and pickle-free.

        Args:
            path: the file. `train_options` are not kept in it.

        Raises:
            ValueError: the model is not fitted, or `stream_` has other rows than its targets.

        Examples:
            >>> model = qj.QuantumGPR().fit([[0], [1], [2]], [0, 1, 4])
            >>> import tempfile
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     model.save(f"{folder}/model.npz")
        """
        check_is_fitted(self)
        stream, arrays = self.stream_.export()
        kernel, protocol = self.stream_.kernel, self.protocol
        circuit = None if self.kernel_._lacks_circuit else getattr(kernel, "circuit", None)
        settings = {
            "options": {
                name: np.array(getattr(self, name)).item() for name in _SAVED_OPTIONS.split()
            },
            "kernel": self.kernel if isinstance(self.kernel, str) else None,
            "bandwidth": self.kernel_.bandwidth,
            "own_circuit": isinstance(circuit, qp.QNode),
            "states": is_states(circuit),
            "columns": list(getattr(self, "feature_names_in_", ())),
            "stream": stream,
            "protocol": asdict(protocol) if isinstance(protocol, Tomography) else protocol,
        }
        own = {"gpr_targets": self.y_train_, "gpr_offset": self.offset_, "gpr_scale": self.scale_}
        verify = partial(
            self._opened,
            circuit=circuit,
            params=None if "params" in stream else self.params_,
            kernel=None if type(kernel) in KINDS.values() else kernel,
        )
        storage.save(path, _KIND, _VERSION, settings, arrays | own, verify=verify)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        circuit: qp.QNode | str | None = None,
        *,
        params: Any = None,
        kernel: Kernel[Any] | None = None,
        jobs: Jobs | None = None,
    ) -> Self:
        """Open a saved model. No circuit is run.

        Args:
            path: a file that `save` wrote.
            circuit: the circuit that the model was fitted with, on any device, if it was your own.
            params: its parameters, if they were objects that the file could not hold.
            kernel: the model's kernel, if it was of a class of your own.
            jobs: how circuits with shots are sent from now on.

        Returns:
            The fitted model.

        Raises:
            ValueError: the file is damaged, or the circuit is missing or is not the same.

        Examples:
            >>> model = qj.QuantumGPR().fit([[0], [1], [2]], [0, 1, 4])
            >>> import tempfile
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     model.save(f"{folder}/model.npz")
            ...     print(qj.QuantumGPR.load(f"{folder}/model.npz").y_train_)
            [0. 1. 4.]
        """
        _, settings, arrays = storage.load(path, _KIND, _VERSION)
        if settings["own_circuit"] and circuit is None and getattr(kernel, "circuit", None) is None:
            raise ValueError(f"{path} was fitted with a circuit of your own. Pass it as circuit=.")
        model = cls._opened(settings, arrays, circuit, params, kernel, jobs)
        return model._solve(arrays["gpr_targets"], None)

    @classmethod
    def _opened(
        cls, settings: Any, arrays: Any, circuit: Any, params: Any, kernel: Any, jobs: Any = None
    ) -> Self:
        protocol = settings.get("protocol", "pairs")
        protocol = Tomography(**protocol) if isinstance(protocol, dict) else protocol
        circuit = STATES if settings.get("states") else circuit
        model = cls(circuit, jobs=jobs, protocol=protocol, **settings["options"])
        model.offset_, model.scale_ = arrays["gpr_offset"], arrays["gpr_scale"]
        model.n_features_in_ = len(model.offset_)
        if settings["columns"]:
            model.feature_names_in_ = np.array(settings["columns"], object)
        model.kernel_ = adapter = QuantumKernel(
            circuit, params, settings["bandwidth"], jobs, model.mitigate, protocol
        )
        adapter.kernel = kernel or "fidelity"
        model._resume(settings["stream"], arrays)
        found = model.stream_.kernel
        if kernel is None and isinstance(found, CircuitKernel):
            kernel = replace(found, circuit=None, params=None, jobs=None)
        model.kernel = settings.get("kernel", "fidelity") or kernel or found
        model.params = adapter.params = model.stream_.params
        adapter.kernel = model.kernel
        model._keep_kernel(found)
        if len(model.stream_) != len(arrays["gpr_targets"]):
            raise ValueError("The model's stream_ has other rows than its targets. Fit it again.")
        return model

    def _resume(self, settings: Any, arrays: Any) -> None:
        kernel = self._for_stream(self.kernel_._resolve(self.offset_[None].real)[0])
        options = {name: getattr(kernel, name, None) for name in ("params", "jobs")}
        options["kernel"] = None if type(kernel) in KINDS.values() else kernel
        circuit = getattr(kernel, "circuit", None)
        self.stream_ = KernelStream.restore(settings, arrays, circuit, **options)
        self._unfinished: dict[str, Any] = {}
        self._factorization: Factorization | None = None

    def _export(self) -> dict[str, Any]:
        plain = super()._export()
        for name in ("_training", "_factorization", "_unfinished"):
            plain.pop(name, None)
        if "stream_" in plain:
            plain["stream_"] = self.stream_.export()
        return plain | ({"report_": asdict(self.report_)} if "report_" in plain else {})

    def _restore(self, plain: dict[str, Any]) -> None:
        super()._restore(plain)
        if "stream_" in plain:
            self._resume(*plain["stream_"])
            self._keep_stream_rows()
        if "report_" in plain:
            self.report_ = StreamReport(**plain["report_"])
