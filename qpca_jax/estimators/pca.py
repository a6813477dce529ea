"""Quantum PCA as a scikit-learn transformer."""

import copy
import numbers
from typing import Any, Self

import jax
import numpy as np
import pennylane as qp
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from ..backends.base.dense import DenseStates
from ..backends.base.states import PreparedStates
from ..backends.bind import bind
from ..backends.jobs.jobs import Jobs
from ..backends.tomography.protocol import Tomography, Unsuitable
from ..backends.tomography.record import StateRecord
from ..backends.tomography.states import TomographyStates, as_protocol
from ..circuits.fingerprint import Fingerprint
from ..linalg.eigen import fix_phases
from ..linalg.operators import export_operator, restore_operator
from ..linalg.products import product
from ..pca.combinations import Combinations
from ..pca.components import principal_components
from ..pca.encoding import density_matrices, probabilities
from ..pca.ensemble import Ensemble
from ..pca.moments import Moments
from ..pca.scores import aligned, component_phases, mixed_scores
from ..pca.variational.diagonalize import diagonalize
from ..pca.variational.fit import VariationalFit
from ..runtime.arrays import abs2, inexact, spans, squared_norms
from ..runtime.checks import INPUT_TOLERANCE, as_count, as_rows, require_choice
from ..runtime.host import as_numpy_views
from .base import Estimator
from .kernel import as_bandwidth
from .persistence import all_or_nothing
from .training_set import CHANGED_CIRCUIT, scaled

# The first rows, which choose the components' phases. They are kept for `partial_fit`.
_GAUGE_ROWS = 100
# The entries of density matrices that are held at once.
_BLOCK_ENTRIES = 2**23


def _weights(X: Any, sample_weight: Any) -> Any:
    """Return the weights that were given, or else those of an ensemble, with a mean of 1."""
    if sample_weight is None and isinstance(X, Ensemble):
        return np.asarray(X.weights) * len(X.weights)
    return sample_weight


class QuantumPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    r"""Principal components as the leading eigenvectors $v_j$ of the rows' average state.

    Each row becomes a state $\rho_i$, through an encoding or a circuit, and their average is
    $\rho = \sum_i p_i \rho_i$ (Gordon et al., [arXiv:2204.03495](https://arxiv.org/abs/2204.03495)).
    Without a circuit, `X` may also hold states: complex vectors, density matrices of shape
    (n, d, d), or an `Ensemble` of pure states, whose weights then count.

    Args:
        n_components: a count, a share of the variance between 0 and 1, or None for all.
        encoding: "unit" scales each row, real or complex, to length 1. "covariance" gives the
            results of `sklearn.decomposition.PCA`.
        circuit: a QNode that prepares the states from `bandwidth * X`, in place of an encoding. It
            may be noisy.
        params: the circuit's second argument, if it has one.
        bandwidth: the factor on the rows before the circuit sees them.
        solver: "exact", "variational", or "auto", which is exact wherever $\rho$ is known.
        solver_options: keywords for `diagonalize`.
        scores: what `transform` returns. "amplitudes" are $\langle v_j|\psi\rangle$, which may be
            complex and change with a state's global phase. "aligned" removes that phase, or a real
            state's sign, and returns the real parts. "probabilities" are
            $\langle v_j|\rho_i|v_j\rangle$. "auto" aligns complex rows, density matrices and a
            circuit's states, and returns the amplitudes of real rows.
        protocol: how a circuit with shots is measured. "tomography", or a `Tomography`, fits each
            row's state. The default is that, unless the variational solver is asked for, by
            `solver` or by its options, or the circuit does not suit tomography. Then the solver
            trains on the device.
        jobs: how circuits with shots are sent.
        mitigate: whether to undo a device's noise in the variational solver's eigenvalues and
            scores. Tomography always fits the noise along with the states.

    Attributes:
        components_: the eigenvectors as rows, or None if the solver trained on a device or the
            circuit is too wide for amplitudes.
        explained_variance_ratio_: their eigenvalues, as shares of a total of 1.
        explained_variance_: the same, in the units of the data for "covariance".
        n_components_: how many components there are.
        mean_: the mean row for "covariance", and zero otherwise.
        n_samples_seen_: the rows so far, counted with their weights.
        ensemble_: the `Ensemble` that was diagonalized.
        fit_: the result of `diagonalize`, if the variational solver ran.
        record_: the counts and fitted states of tomography, or None.
        n_features_in_: the number of columns of `X`.

    Examples:
        >>> model = qj.QuantumPCA(1, encoding="covariance").fit([[3, 0], [-3, 0], [0, 1], [0, -1]])
        >>> print(model.components_.round(6), model.explained_variance_ratio_)
        [[1. 0.]] [0.9]
    """

    # A circuit that is too wide for amplitudes keeps its rows, and components that combine them.
    _wide_rows: np.ndarray | None = None
    _combinations: Combinations | None = None

    def __init__(
        self,
        n_components: float | None = None,
        *,
        encoding: str = "unit",
        circuit: qp.QNode | None = None,
        params: Any = None,
        bandwidth: float = 1.0,
        solver: str = "auto",
        solver_options: dict[str, Any] | None = None,
        scores: str = "auto",
        protocol: str | Tomography | None = None,
        jobs: Jobs | None = None,
        mitigate: bool = False,
    ) -> None:
        self.n_components, self.encoding, self.scores = n_components, encoding, scores
        self.circuit, self.params, self.bandwidth = circuit, params, bandwidth
        self.solver, self.solver_options = solver, solver_options
        self.protocol, self.jobs, self.mitigate = protocol, jobs, mitigate

    def _rows(self, X: Any, reset: bool) -> np.ndarray:
        dtype = [np.float64, np.uint8] if self.circuit is None else "numeric"
        rows = self._validated(X, reset=reset, dtype=dtype)
        if self.circuit is None and rows.ndim > 2:
            if self.encoding != "unit":
                raise ValueError('X has more than two axes. Density matrices need encoding="unit".')
            rows = np.asarray(density_matrices(rows))
        if reset:
            self._bandwidth = as_bandwidth(self.bandwidth)
            self._params, self._fingerprint, self._gauge = copy.deepcopy(self.params), None, None
            self.record_: StateRecord | None = None
            self._masses, self._has_mixed_rows = np.zeros(0), False
            self._wide_rows = self._combinations = None
        if self.circuit is None:
            return rows
        if self._fingerprint and not self._fingerprint.matches(self.circuit, self._params):
            raise ValueError(CHANGED_CIRCUIT)
        return scaled(rows, self._bandwidth)

    @all_or_nothing
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the components.

        Args:
            X: the rows.
            y: ignored.
            sample_weight: a weight for each row, which counts as that many copies of it.

        Returns:
            The model itself.

        Raises:
            ValueError: an option, the rows or the weights are not valid.

        Examples:
            >>> print(qj.QuantumPCA().fit(np.eye(2), sample_weight=[3, 1]).explained_variance_)
            [0.75 0.25]
        """
        self._add(self._rows(X, reset=True), _weights(X, sample_weight), None)
        return self

    @all_or_nothing
    def fit_transform(
        self, X: Any, y: Any = None, sample_weight: Any = None, **_: Any
    ) -> np.ndarray:
        """Fit, and return the scores of the same rows. Tomography measures them only once.

        Args:
            X: the rows.
            y: ignored.
            sample_weight: a weight for each row, which counts as that many copies of it.

        Returns:
            The scores, with a column for each component.

        Raises:
            ValueError: an option, the rows or the weights are not valid.

        Examples:
            >>> print(qj.QuantumPCA(1).fit_transform([[4, 3], [4, -3]]).round(6).ravel())
            [0.8 0.8]
        """
        rows = self._rows(X, reset=True)
        self._add(rows, _weights(X, sample_weight), None)
        return self._scores(rows, self.record_)

    @all_or_nothing
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add any number of rows. The result equals `fit` on all rows so far.

        Args:
            X: the new rows.
            y: ignored.
            sample_weight: a weight for each row, which counts as that many copies of it.

        Returns:
            The model itself.

        Raises:
            ValueError: the rows are not valid, the circuit has changed, or the solver trains on a
                device. The model is then as it was.

        Examples:
            >>> qj.QuantumPCA(1).partial_fit([[1, 0]]).partial_fit([[0, 1]]).n_samples_seen_
            2
        """
        moments = getattr(self, "_moments", None)
        rows = self._rows(X, reset=moments is None and self._wide_rows is None)
        if self.circuit is not None:
            is_same = not self._fingerprint or self._fingerprint.matches(self.circuit, self.params)
            if not is_same or (self.bandwidth or 1) != self._bandwidth:
                raise ValueError(CHANGED_CIRCUIT)
        self._add(rows, _weights(X, sample_weight), moments, is_partial=True)
        return self

    @property
    def _options(self) -> dict[str, Any]:
        """The keywords for `diagonalize`."""
        return ({} if self.jobs is None else {"jobs": self.jobs}) | (self.solver_options or {})

    def _bind(self, rows: np.ndarray, protocol: Any) -> PreparedStates:
        assert self.circuit is not None
        jobs, key = map(self._options.get, ("jobs", "key"))
        return bind(self.circuit, rows, self._params, jobs=jobs, key=key, protocol=protocol)

    def _prepare(self, rows: np.ndarray) -> PreparedStates:
        """Bind new training rows, by tomography where that is asked for or is the default."""
        if protocol := self.record_ or self.protocol:
            return self._bind(rows, protocol)
        has_options = self.solver == "auto" and self._options.keys() - {"jobs", "key"}
        if self.solver == "variational" or has_options:
            return self._bind(rows, None)
        try:
            return self._bind(rows, "tomography")
        except Unsuitable:
            if self.solver == "exact":
                raise
            return self._bind(rows, None)

    def _ensemble(self, rows: np.ndarray, masses: Any) -> Ensemble:
        """Return the ensemble of the new rows, or of all so far if they have no moments."""
        if self.circuit is None and rows.ndim == 3:
            return Ensemble.from_density_matrices(rows, weights=masses)
        if self.circuit is None:
            return Ensemble.from_data(rows, weights=masses, encoding=self.encoding)
        if self._wide_rows is not None:
            rows, masses = np.concatenate([self._wide_rows, rows]), np.append(self._masses, masses)
        prepared = self._prepare(rows)
        if (new := prepared.measurements) is None:
            ensemble = Ensemble.from_prepared(prepared, masses / masses.sum())
            if ensemble.wide_states is not None:
                self._wide_rows, self._masses = rows.copy(), masses
            return ensemble
        self.record_ = record = new if self.record_ is None else self.record_ + new
        self._masses = np.concatenate([self._masses, masses])
        return Ensemble.from_record(record, weights=self._masses)

    @property
    def _share(self) -> float | None:
        """`n_components`, if it is a share of the variance."""
        wanted = self.n_components
        if isinstance(wanted, numbers.Integral) or not isinstance(wanted, numbers.Real):
            return None
        if not 0 < float(wanted) < 1:
            raise ValueError(f"n_components as a share must be between 0 and 1, not {wanted}.")
        return float(wanted)

    def _check_options(self) -> None:
        require_choice("encoding", self.encoding, ("unit", "covariance"))
        require_choice("solver", self.solver, ("auto", "exact", "variational"))
        require_choice("scores", self.scores, ("auto", "aligned", "amplitudes", "probabilities"))
        as_protocol(self.protocol)
        # A mistake in n_components must not wait until circuits have been paid for.
        if self._share is None and self.n_components is not None:
            as_count("n_components", self.n_components)
        if self.encoding != "unit" and self.circuit is not None:
            raise ValueError("A circuit is an encoding of its own. Leave encoding out.")
        if self.encoding != "unit" and self.scores in ("aligned", "probabilities"):
            raise ValueError(
                f'scores="{self.scores}" is for rows that are states. Use encoding="unit".'
            )

    @jax.enable_x64()
    def _add(
        self,
        rows: np.ndarray,
        sample_weight: Any,
        moments: Moments | None,
        is_partial: bool = False,
    ) -> None:
        """Fit to the moments so far and the new rows."""
        self._check_options()
        weights = np.asarray(probabilities(sample_weight, len(rows)))
        count = len(rows) if sample_weight is None else np.asarray(sample_weight, float).sum()
        seen = max(int(np.count_nonzero(weights)), round(count))
        is_first = moments is None and self._wide_rows is None
        self.n_samples_seen_ = seen + (0 if is_first else self.n_samples_seen_)
        masses, is_unit = weights * count, self.encoding == "unit"
        ensemble = self._ensemble(rows, masses) if is_unit else None
        if self.circuit is not None and not self._fingerprint:
            self._fingerprint = Fingerprint.of(self.circuit, rows, self._params)
        self._has_mixed_rows |= ensemble is not None and ensemble.is_mixed
        if self.record_ is not None:
            moments = None  # The bias is removed from all rows together.
        if ensemble is None:
            variance = self._accumulate(Moments.about_mean(inexact(rows), masses), moments)
        elif ensemble.sampler is None and self._wide_rows is None:
            operator = jax.tree.map(np.asarray, ensemble.operator)
            new = Moments(operator, count, count, np.zeros(operator.width))
            variance = self._accumulate(new, moments)
        elif is_partial and ensemble.sampler:
            raise ValueError(
                "partial_fit needs exact states or tomography, but this model trains on the "
                "device. Use fit."
            )
        else:
            self.ensemble_, self._moments, variance = ensemble, None, 1.0
        if self.solver == "variational" or (self.solver == "auto" and self.ensemble_.sampler):
            # A device prepares the rows themselves, for as long as all of them are at hand.
            own = self.ensemble_ if moments else ensemble or self._ensemble(rows, weights)
            self._solve_variationally(own)
        else:
            self._solve_exactly()
        self.explained_variance_ = self.explained_variance_ratio_ * variance
        self.n_components_ = self._n_features_out = len(self.explained_variance_)
        self._phases: Any = 1
        if self._aligns(rows):
            self._fix_gauge(rows, masses)

    def _accumulate(self, new: Moments, old: Moments | None) -> float:
        """Add a batch to the moments so far, and return the total variance."""
        self._moments = total = (new if old is None else old.merged(new)).compact()
        self.ensemble_, self.mean_ = Ensemble(total.operator), total.mean
        # Like scikit-learn, divide by n - 1, unless the weights count under two rows.
        lost = self.encoding == "covariance" and total.weight > 2 - INPUT_TOLERANCE
        return total.trace / (total.weight - lost)

    def _aligns(self, rows: np.ndarray) -> bool:
        """Tell whether the scores of these rows lose their global phase."""
        if self.scores != "auto" or self.encoding != "unit":
            return self.scores == "aligned"
        are_states = self.circuit is not None or np.iscomplexobj(rows) or rows.ndim > 2
        return are_states or self._gauge is not None

    def _solve_exactly(self) -> None:
        wanted, share, width = self.n_components, self._share, self.ensemble_.n_features
        if share or wanted is None:
            k = width if self._has_mixed_rows else min(width, self.n_samples_seen_)
            k = k if self._wide_rows is None else len(self._wide_rows)
        else:
            k = as_count("n_components", wanted, most=width)
        found = principal_components(self.ensemble_, k)
        if share:
            k = int(np.searchsorted(np.cumsum(np.asarray(found.values)), share, "right")) + 1
        self.explained_variance_ratio_ = np.array(found.values)[:k]
        self.components_: Any = None
        if (own := as_numpy_views(found.combinations)) is None:
            self.components_ = np.array(found.vectors)[:k, :width]
        else:
            self._combinations = Combinations(own.states, own.coefficients[:k], own.offsets[:k])

    def _solve_variationally(self, ensemble: Ensemble) -> None:
        if not isinstance(self.n_components, numbers.Integral):
            raise ValueError("The variational solver needs n_components as a count.")
        k = as_count("n_components", self.n_components, most=ensemble.n_features)
        options: dict[str, Any] = {"mitigate": self.mitigate} | self._options
        self.fit_ = diagonalize(ensemble, k, **options)
        vectors = self.fit_.components.vectors
        if vectors is None and not ensemble.sampler:  # The rows are classical, so these may be too.
            vectors = fix_phases(self.fit_.layer.vectors(np.array(self.fit_.outcomes)))
        self.explained_variance_ratio_ = np.array(self.fit_.components.values)
        self.components_ = None if vectors is None else np.array(vectors)[:, : ensemble.n_features]

    def _fix_gauge(self, rows: np.ndarray, weights: np.ndarray) -> None:
        """Give the components the phases that the first rows choose, whatever the solver."""
        if self._gauge and self._gauge[0].ndim != rows.ndim:  # Vectors and density matrices.
            rows, weights = self._gauge[0][:0], weights[:0]
        pieces = zip(self._gauge or (rows[:0], weights[:0]), (rows, weights), strict=True)
        self._gauge = tuple(np.concatenate([a, b[:_GAUGE_ROWS]])[:_GAUGE_ROWS] for a, b in pieces)
        if self.n_components_ == 1:
            return
        rows, weights = self._gauge
        record = self.record_ and self.record_[: len(rows)]
        phases = component_phases(self._projected(rows, record)[0], weights)
        if self.components_ is None:
            self._phases = phases
        else:
            self.components_ = self.components_ * phases[:, None]

    def transform(self, X: Any) -> np.ndarray:
        r"""Return each row's scores on the components, in the form that `scores` names.

        A mixed state has no amplitudes. In their place it gets
        $\langle v_j|\rho_i|v_1\rangle / \sqrt{\langle v_1|\rho_i|v_1\rangle}$, which for a pure
        state are the aligned ones.

        Args:
            X: the rows.

        Returns:
            The scores, with a column for each component.

        Raises:
            ValueError: the rows are not valid, or the circuit has changed since `fit`.

        Examples:
            >>> model = qj.QuantumPCA(2, scores="probabilities").fit([[1, 0], [1, 0], [0, 1]])
            >>> print(model.transform([np.diag([0.9, 0.1])]))
            [[0.9 0.1]]
        """
        check_is_fitted(self)
        return self._scores(self._rows(X, reset=False))

    def score_samples(self, X: Any) -> np.ndarray:
        r"""Return the share of each row that the components hold, from 0 to 1.

        For a state this is $\sum_j \langle v_j|\rho_i|v_j\rangle$. For "covariance" it is the share
        of the row's squared distance from the mean. A low share marks an unusual row.

        Args:
            X: the rows.

        Returns:
            One number for each row.

        Raises:
            ValueError: the rows are not valid, the circuit has changed since `fit`, or it has both
                shots and noise channels.

        Examples:
            >>> print(qj.QuantumPCA(1).fit([[1, 0]]).score_samples([[2, 0], [3, 4]]).round(6))
            [1.   0.36]
        """
        check_is_fitted(self)
        rows = self._rows(X, reset=False)
        kept = self._probabilities(rows).sum(1)
        if self.encoding == "unit":
            return kept
        total = squared_norms(inexact(rows) - self.mean_)
        return np.divide(kept, total, out=np.ones(len(rows)), where=total > 0)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean of `score_samples`.

        Args:
            X: the rows.
            y: ignored.

        Returns:
            A share from 0 to 1.

        Raises:
            ValueError: as `score_samples` does.

        Examples:
            >>> qj.QuantumPCA(1).fit([[1, 0]]).score([[1, 0], [0, 1]])
            0.5
        """
        return float(self.score_samples(X).mean())

    def _scores(self, rows: np.ndarray, record: StateRecord | None = None) -> np.ndarray:
        if self.scores == "probabilities":
            return self._probabilities(rows, record)
        amplitudes = self._projected(rows, record)[0] * np.conj(self._phases)
        return np.asarray(aligned(amplitudes).real) if self._aligns(rows) else amplitudes

    def _probabilities(self, rows: np.ndarray, record: StateRecord | None = None) -> np.ndarray:
        if self._has_mixed_rows and self.components_ is None:
            raise ValueError(
                "With shots, the probabilities of a circuit with noise channels are not measured. "
                'Use transform with scores="aligned", or a circuit without shots.'
            )
        amplitudes, found = self._projected(rows, record)
        return abs2(amplitudes) if found is None else found

    @jax.enable_x64()
    def _projected(
        self, rows: Any, record: StateRecord | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the rows' amplitudes, and their probabilities if they are mixed states.

        A `record` has these rows, measured already.
        """
        if self._combinations is not None:
            return np.asarray(self._combinations.projections(self._bind(rows, None))), None
        if self.circuit is not None and self.components_ is None:
            jobs = self._options.get("jobs")
            options = {"params": self._params, "jobs": jobs, "mitigate": self.mitigate}
            found = np.array(self.fit_.scores(self.circuit, rows, **options))
            return np.real(found) if self.ensemble_.is_real else found, None
        if self.circuit is not None:
            prepared = TomographyStates(record) if record else self._bind(rows, self.record_)
            if isinstance(prepared, DenseStates) and prepared.is_mixed:
                blocks = spans(len(rows), max(1, _BLOCK_ENTRIES >> 2 * prepared.n_wires))
                parts = [mixed_scores(self.components_, prepared[span].array()) for span in blocks]
                return np.vstack([p[0] for p in parts]), np.vstack([p[1] for p in parts])
            rows = np.asarray(prepared.amplitudes())
            rows = rows if np.iscomplexobj(self.components_) or rows.imag.any() else rows.real
        elif rows.ndim == 3:
            return mixed_scores(self.components_, rows)
        elif self.encoding == "unit":
            rows = np.asarray(Ensemble.from_data(rows).states)[:, : rows.shape[1]]
        bras = np.conj(self.components_).T
        return product(inexact(rows), bras) - np.einsum("i,ij->j", self.mean_, bras), None

    def inverse_transform(self, X: Any) -> np.ndarray:
        """Return the rows that have these scores.

        Args:
            X: amplitudes or aligned scores, with a column for each component.

        Returns:
            Data for "covariance", and otherwise state vectors that are not renormalized.

        Raises:
            ValueError: the scores have the wrong shape or are probabilities, or `components_` is
                None.

        Examples:
            >>> model = qj.QuantumPCA(1, encoding="covariance").fit([[0, 5], [2, 5]])
            >>> print(model.inverse_transform([[3]]))
            [[4. 5.]]
        """
        check_is_fitted(self)
        if self.scores == "probabilities":
            raise ValueError('Probabilities do not determine a row. Use scores="amplitudes".')
        if self.components_ is None:
            cause = (
                "were measured with shots" if self._wide_rows is None else "have too many qubits"
            )
            raise ValueError(f"The components {cause}, so they have no amplitudes.")
        scores = np.asarray(as_rows("X", X, ndim=2))
        if scores.shape[1] != self.n_components_:
            raise ValueError(
                f"X must have {self.n_components_} scores a row, not {scores.shape[1]}."
            )
        return scores @ self.components_ + self.mean_

    def _export(self) -> dict[str, Any]:
        plain = dict(vars(self))
        moments = plain.get("_moments")
        if "ensemble_" in plain:
            plain["ensemble_"] = None if moments or self._combinations else self.ensemble_.export()
            plain["_combinations"] = self._combinations and self._combinations.coefficients
            plain["_fingerprint"] = self._fingerprint and self._fingerprint.export()
            plain["record_"] = self.record_ and self.record_.export()
        if moments:
            plain["_moments"] = export_operator(moments.operator), *moments[1:]
        if "fit_" in plain:
            settings, arrays = self.fit_.export()
            ansatz = self.fit_.layer.ansatz if settings["own_ansatz"] else None
            plain["fit_"] = settings, arrays, ansatz
        return plain

    @jax.enable_x64()
    def _restore(self, plain: dict[str, Any]) -> None:
        vars(self).update(plain)
        if "ensemble_" in plain:
            self.record_ = plain["record_"] and StateRecord.restore(*plain["record_"])
            if self._wide_rows is None:
                self.ensemble_ = Ensemble.restore(plain["ensemble_"] or plain["_moments"][0])
            else:
                states, coefficients = self._bind(self._wide_rows, None), plain["_combinations"]
                self.ensemble_ = Ensemble.from_prepared(states, self._masses / self._masses.sum())
                self._combinations = Combinations(states, coefficients, 0 * coefficients[:, 0])
            self._fingerprint = plain["_fingerprint"] and Fingerprint.restore(
                *plain["_fingerprint"]
            )
        if moments := plain.get("_moments"):
            self._moments = Moments(restore_operator(moments[0]), *moments[1:])
        if "fit_" in plain:
            settings, arrays, ansatz = plain["fit_"]
            self.fit_ = VariationalFit.restore(settings, arrays, ansatz=ansatz)
