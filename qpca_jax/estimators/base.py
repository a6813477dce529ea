"""What the estimators share: checking rows, making and training a kernel, and keeping it."""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import equinox as eqx
import jax
import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, check_is_fitted, check_X_y, validate_data

from ..backends.tomography.record import StateRecord
from ..kernels.base import Kernel
from ..kernels.projected import ProjectedKernel
from ..kernels.rows import STATES, as_dense, is_states
from ..kernels.training.train import train_kernel
from ..pca.encoding import probabilities
from ..pca.ensemble import Ensemble
from ..runtime.arrays import abs2, inexact
from ..runtime.checks import as_rows, require_choice, require_present
from .digests import digest
from .kernel import QuantumKernel, as_bandwidth, marked_as_states
from .persistence import PersistentMixin
from .sharing import Workspace, adopt
from .training_set import TrainingSet

_NO_TARGETS = "no_validation"


def _is_clean(array: Any, ndim: int, kinds: str, length: int | None = None) -> bool:
    """Tell whether this is a plain, finite array that scikit-learn would leave as it is."""
    if type(array) is not np.ndarray or array.ndim != ndim or array.dtype.kind not in kinds:
        return False
    return bool(array.size and length in (None, len(array)) and np.isfinite(array).all())


class Estimator(PersistentMixin, BaseEstimator):
    """A scikit-learn estimator whose rows may also be sparse, complex or quantum states."""

    params: Any
    n_features_in_: int
    feature_names_in_: np.ndarray

    def _validated(
        self, X: Any, y: Any = _NO_TARGETS, *, reset: bool = True, **options: Any
    ) -> Any:
        """Return dense rows, with the targets if there are any."""
        if (
            _is_clean(X, 2, "f")
            and X.dtype == float
            and (y is _NO_TARGETS or _is_clean(y, 1, "biuf", len(X)))
        ):
            # In a search on a few hundred rows, the full checks take as long as the solver.
            validate_data(self, X, reset=reset, skip_check_array=True)
            return X if y is _NO_TARGETS else (X, y)
        if isinstance(X, Ensemble) or scipy.sparse.issparse(X):
            X = np.asarray(as_dense("X", X))
        require_present("X", X)
        require_present("y", y)
        if options.get("y_numeric") and np.asarray(y).dtype.kind in "US":
            y = np.asarray(y, float)  # scikit-learn converts objects, but leaves text as it is.
        # A circuit may index with whole numbers, so they are not made floats here.
        options = {"dtype": "numeric", "allow_nd": True} | options
        if not np.iscomplexobj(X if hasattr(X, "dtype") else np.asarray(X)):
            return validate_data(self, X, y, reset=reset, **options)
        # scikit-learn refuses complex numbers, so it checks the real parts.
        rows = inexact(np.asarray(as_rows("X", X)))
        checked = (check_array if y is _NO_TARGETS else partial(check_X_y, y=y))(
            rows.real, **options
        )
        validate_data(self, X, reset=reset, skip_check_array=True)
        return rows if y is _NO_TARGETS else (rows, checked[1])

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the settings, by name.

        Args:
            deep: whether to list the entries of a dict of `params` too, as `params__name`.

        Returns:
            What `set_params` takes.

        Examples:
            >>> qj.QuantumSVC(params={"scale": 0.5}).get_params()["params__scale"]
            0.5
        """
        entries = self.params if deep and isinstance(self.params, Mapping) else {}
        named = {f"params__{name}": v for name, v in entries.items() if isinstance(name, str)}
        return super().get_params(deep) | named

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class CircuitEstimator(Estimator):
    """An estimator that turns its settings into a kernel, and may train it."""

    bandwidth: Any
    jobs: Any
    protocol: Any
    train: Any = False
    train_options: Any = None
    kernel_: QuantumKernel
    _training: TrainingSet
    # The name of the workspace that this clone may use. Only a clone has one.
    _search: str | None = None

    def _validated(self, X: Any, y: Any = _NO_TARGETS, **options: Any) -> Any:
        return super()._validated(marked_as_states(X), y, **options)

    def __sklearn_clone__(self) -> Self:
        twin = super().__sklearn_clone__()
        if self._search is not None and not Workspace.named(self._search):
            self._workspace = Workspace()
            self._search = self._workspace.name
        twin._search = self._search or ""
        return twin

    @property
    def params_(self) -> Any:
        """The circuit's parameters: the model's own copy, trained if it was asked to."""
        check_is_fitted(self)
        return self.kernel_.params

    @property
    def bandwidth_(self) -> float:
        """The bandwidth that was given, chosen from the data, or trained."""
        check_is_fitted(self)
        return as_bandwidth(self.kernel_.bandwidth)

    def _kernel_settings(self) -> dict[str, Any]:
        """Return those of the model's settings that a `QuantumKernel` takes."""
        return {
            name: vars(self)[name] for name in QuantumKernel().get_params() if name in vars(self)
        }

    def _training_defaults(self) -> dict[str, Any]:
        """Return the keywords of `train_kernel` that suit this model."""
        return {}

    def _training_options(self) -> dict[str, Any]:
        return self._training_defaults() | dict(self.train_options or {})

    def _make_kernel(
        self, X: np.ndarray, y: Any = None, weights: Any = None, *, n_compared: int | None = None
    ) -> Kernel[Any]:
        """Set `kernel_` for these rows, and return the kernel behind it.

        A Gram matrix of `n_compared` rows, by default all, must be within reach.
        """
        settings = self._kernel_settings()
        if isinstance(inner := settings["kernel"], QuantumKernel):
            defaults = QuantumKernel().get_params() | {"kernel": inner}
            given = {name: value for name, value in settings.items() if value is not defaults[name]}
            given["protocol"] = inner.protocol if self.protocol == "pairs" else self.protocol
            settings = inner.get_params() | given
        if settings["params"] is None:
            settings["params"] = getattr(settings["kernel"], "params", None)
        settings["params"] = copy.deepcopy(settings["params"])
        self.kernel_ = adapter = QuantumKernel(**settings)
        vars(adapter)["_shared_jobs"] = self._default_jobs()
        shares = probabilities(weights, len(X))
        variance = 1.0
        if adapter._lacks_circuit and adapter.bandwidth is None:
            deviations = X - np.average(inexact(X), 0, shares)
            variance = float(np.average(abs2(deviations), 0, shares).mean()) or 1.0
        kernel, adapter.bandwidth = adapter._resolve(X, variance)
        if is_states(getattr(kernel, "circuit", None)):
            adapter.circuit = STATES  # Later rows need not be complex to be states.
        kernel.require_room(*[len(X) if n_compared is None else n_compared] * 2)
        vars(self).pop("loss_curve_", None)
        if self.train is False or self.train is None:
            return kernel
        if y is None:
            raise ValueError(
                "Training the kernel needs targets. Pass y to fit, or leave train out."
            )
        self._train(kernel, X[shares > 0], np.asarray(y)[shares > 0])
        return adapter._resolve(X)[0]

    def _train(self, kernel: Kernel[Any], X: np.ndarray, y: np.ndarray) -> None:
        adapter, what = self.kernel_, self.train
        if what is True:
            what = "bandwidth" if adapter.params is None else "both"
        require_choice("train, if not True or False,", what, ("params", "bandwidth", "both"))
        options = self._training_options()
        options |= {"params": adapter.params, "bandwidth": adapter.bandwidth, "train": what}
        if options.get("loss") != "svm":
            options.pop("C", None)  # Then the fits of a search over C can share one training.

        @jax.enable_x64()
        def train() -> tuple[Any, float, np.ndarray]:
            fit = train_kernel(None, X, y, kernel=kernel, **options)
            params = jax.tree.map(lambda a: np.array(a) if eqx.is_array(a) else a, fit.params)
            return params, float(fit.bandwidth), np.array(fit.history)

        workspace = None if kernel.shots else Workspace.named(self._search)
        found = workspace.once(digest(kernel, X, y, options), train) if workspace else train()
        adapter.params, adapter.bandwidth, self.loss_curve_ = copy.deepcopy(found)

    def _keep_rows(self, kernel: Kernel[Any], X: np.ndarray) -> None:
        workspace = Workspace.named(self._search)
        self._training = TrainingSet.of(kernel, X, self.bandwidth_, workspace)

    def _rows_and_targets(self, X: Any, y: Any) -> tuple[np.ndarray, Any]:
        """Check the arguments of a transformer's `fit`, which reads `y` only to train."""
        if y is None or not self.train:
            return self._validated(X), None
        return self._validated(X, y, multi_output=True)

    def _test_rows(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self._validated(X, reset=False)

    def _export(self) -> dict[str, Any]:
        plain = dict(vars(self))
        # An unfitted clone is on its way to a worker, which shares among the fits that it gets.
        if "kernel_" in plain or not Workspace.named(self._search):
            plain.pop("_search", None)
        if "kernel_" in plain:
            plain["kernel_"] = self.kernel_.get_params(deep=False)
        if "_training" in plain:
            plain["_training"] = self._training.export()
        return plain

    def _restore(self, plain: dict[str, Any]) -> None:
        vars(self).update(plain)
        if plain.get("_search"):
            adopt(plain["_search"])
        if "kernel_" in plain:
            self.kernel_ = QuantumKernel(**plain["kernel_"])
        if "_training" in plain:
            self._training = TrainingSet.restore(plain["_training"], self.kernel_._resolve)


class KernelEstimator(CircuitEstimator):
    """An estimator that is fitted on the Gram matrix of its training rows."""

    @property
    def kernel_matrix_(self) -> np.ndarray:
        """The kernel among the training rows, as computed or measured. It costs no circuit."""
        check_is_fitted(self)
        return self._training.matrix()

    @property
    def record_(self) -> StateRecord | None:
        """The counts and fitted states of the training rows, or None without tomography."""
        check_is_fitted(self)
        return self._training.record

    @property
    def gamma_(self) -> float | None:
        """The projected kernel's gamma as a number, or None for a kernel that has none."""
        check_is_fitted(self)
        return self.kernel_.gamma  # pyright: ignore[reportReturnType]

    def _fit_kernel(self, kernel: Kernel[Any], X: np.ndarray, weights: Any = None) -> np.ndarray:
        """Compute the training matrix once. With shots, return its part above the noise."""
        self._keep_rows(kernel, X)
        matrix = self._training.measure(weights)
        self._keep_kernel(self._training.kernel)
        return matrix

    def _keep_kernel(self, fitted: Kernel[Any]) -> None:
        """Put into `kernel_` what a kernel has chosen from the training rows."""
        if isinstance(fitted, ProjectedKernel):
            self.kernel_.gamma = float(fitted.gamma)
        elif not hasattr(fitted, "gamma"):
            self.kernel_.gamma = None
        if type(fitted).fitted not in (Kernel.fitted, ProjectedKernel.fitted):
            self.kernel_.kernel = fitted

    def _predicted(self, function: Callable[[np.ndarray], np.ndarray], X: Any) -> np.ndarray:
        """Apply a function to the kernel of test rows against the training rows, in blocks."""
        rows = self._test_rows(X)
        return self._training.map(function, rows)
