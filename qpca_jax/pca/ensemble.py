"""Ensembles of quantum states (Gordon, Cerezo, Cincio and Coles, 2022)."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qp
from jaxtyping import Array, Float, Inexact

from ..backends.base.states import Amplitudes, Preparations, PreparedStates
from ..backends.bind import bind
from ..backends.execution.sampler import Sampler
from ..backends.jobs.jobs import Jobs
from ..backends.sampled.recording import Recorded
from ..backends.tomography.protocol import Tomography
from ..backends.tomography.record import StateRecord
from ..backends.tomography.states import TomographyStates
from ..linalg.operators import (
    Dense,
    Mixture,
    PsdOperator,
    export_operator,
    pivoted_cholesky,
    restore_operator,
)
from ..runtime.arrays import AnyArray, inexact, is_traced, namespace, pad_to
from ..runtime.checks import as_rows, require_choice, require_unit
from ..runtime.host import as_numpy_views, owned_copy, prefer_host, to_jax
from ..runtime.memory import require_memory
from ..runtime.sharding import any_sharding
from .encoding import covariance_encoding, density_matrices, probabilities, unit_encoding


class Ensemble(eqx.Module):
    r"""States $\psi_i$ with probabilities $p_i$, which quantum PCA takes as its data.

    Their average is $\rho = \sum_i p_i |\psi_i\rangle\langle\psi_i|$ (Gordon et al.,
    [arXiv:2204.03495](https://arxiv.org/abs/2204.03495)). The class methods build an ensemble from
    data, from a circuit, from measured states or from density matrices.

    Args:
        states: one unit vector in each row, real or complex. A width that is not a power of two is
            padded with zeros.
        weights: a non-negative number for each state. They are rescaled to sum to 1, and are equal
            by default.

    Raises:
        ValueError: a state is no unit vector, or the weights are negative or all zero.

    Examples:
        >>> print(qj.Ensemble([[1, 0], [0, 1]], weights=[3, 1]).density_matrix())
        [[0.75 0.  ]
         [0.   0.25]]
    """

    # An ensemble from a circuit keeps its circuits too. With shots, they are all that it has.
    _operator: PsdOperator | None
    _circuits: tuple[Preparations, AnyArray] | None
    _wide: PreparedStates | None = None

    def __init__(
        self, states: Any, weights: Any = None, *, _circuits: Any = None, _wide: Any = None
    ) -> None:
        if _circuits is None and not isinstance(states, Dense | Mixture):
            fix = "Normalize them, or use Ensemble.from_data."
            rows = require_unit("states", inexact(as_rows("states", states, ndim=2)), fix)
            states = Mixture(owned_copy(rows), probabilities(weights, len(rows)))
        self._operator, self._circuits, self._wide = to_jax(states), _circuits, _wide

    @classmethod
    @any_sharding
    def from_data(cls, X: Any, *, weights: Any = None, encoding: str = "unit") -> Ensemble:
        r"""Use the entries of each row of `X` as the amplitudes of a state.

        Args:
            X: the rows, real or complex, of any width.
            weights: a non-negative number for each row.
            encoding: "unit" scales each row to length 1. "covariance" centers the columns and
                weights each row by its squared length, so that $\rho$ is the covariance matrix of
                `X` over its trace.

        Returns:
            An ensemble of pure states.

        Raises:
            ValueError: `X` has NaN, a row is zero for "unit", or all are equal for "covariance".

        Examples:
            >>> print(qj.Ensemble.from_data([[3, 4]]).states)
            [[0.6 0.8]]
        """
        require_choice("encoding", encoding, ("unit", "covariance"))
        rows = as_rows("X", X, ndim=2)
        encode = unit_encoding if encoding == "unit" else covariance_encoding
        return cls(encode(rows, probabilities(weights, len(rows))))

    @classmethod
    @any_sharding
    def from_circuit(
        cls,
        circuit: qp.QNode,
        X: Any,
        *,
        params: Any = None,
        weights: Any = None,
        protocol: str | Tomography | None = None,
        jobs: Jobs | None = None,
        key: Any = None,
    ) -> Ensemble:
        """Take the state that a circuit prepares for each row of `X`, pure or mixed.

        With shots, by default nothing is run: the ensemble keeps the circuits, on the wires that
        they touch, for `diagonalize` and `ensemble_average`. On `qpca.mps` with more than 16 wires
        it has no amplitudes either, and its components come from the overlaps of the states.

        Args:
            circuit: a QNode for one row.
            X: the rows.
            params: the circuit's second argument, if it has one.
            weights: a non-negative number for each row.
            protocol: with shots, "tomography" or a `Tomography` measures the rows now, and averages
                them as `from_record` does. An exact simulator ignores it.
            jobs: how the circuits of tomography are sent.
            key: seeds a simulator's shot noise in tomography.

        Returns:
            The ensemble.

        Raises:
            ValueError: the rows or the weights are not valid, or the circuit has no single state.
            MemoryError: the state vectors do not fit in memory.

        Examples:
            >>> qj.Ensemble.from_circuit(qj.feature_map(2), [[0, 1], [2, 3]])
            Ensemble(2 pure states on 8 qubits)
        """
        rows = as_rows("X", X)
        weights = probabilities(weights, len(rows))
        prepared = bind(circuit, rows, params, jobs=jobs, key=key, protocol=protocol)
        return cls.from_prepared(prepared, weights)

    @classmethod
    def from_record(cls, record: StateRecord, *, weights: Any = None) -> Ensemble:
        """Average measured states, and remove the bias that their errors put on the eigenvalues.

        No measurement shows a global phase, so each state's overlap with the first component is
        made positive. The mean and the covariance are those of that choice.

        Args:
            record: the result of `measure_states`.
            weights: a non-negative number for each row.

        Returns:
            An ensemble of pure states.

        Raises:
            ValueError: `record` is no `StateRecord`, or the weights are not valid.

        Examples:
            >>> circuit = qp.set_shots(qj.sim_circuit(1, n_wires=1).qnode(), 1000)
            >>> qj.Ensemble.from_record(qj.measure_states(circuit, [[0, 0], [1, 2]], key=0))
            Ensemble(2 pure states on 1 qubits)
        """
        if not isinstance(record, StateRecord):
            raise ValueError(f"record must be a StateRecord, not a {type(record).__name__}.")
        return cls.from_prepared(TomographyStates(record), probabilities(weights, len(record)))

    @classmethod
    def from_prepared(cls, prepared: PreparedStates, weights: AnyArray) -> Ensemble:
        """Average rows that are bound to a backend already.

        Args:
            prepared: the rows' states, as a kernel's `prepare` returns them.
            weights: a probability for each row. They are not checked, and must sum to 1.

        Returns:
            The ensemble.
        """
        operator = prepared.average(weights)
        is_wide = operator is None and prepared.circuits.sampler is None
        circuits, wide = jax.tree.map(
            lambda a: a.copy() if isinstance(a, np.ndarray) else a,
            (prepared.circuits, prepared if is_wide else None),
        )
        return cls(operator, _circuits=(circuits, to_jax(weights)), _wide=wide)

    @classmethod
    @any_sharding
    def from_density_matrices(cls, rhos: Any, *, weights: Any = None) -> Ensemble:
        r"""Average mixed states. They have no phases, so the mean is 0 and $Q = \rho$.

        Args:
            rhos: density matrices, of shape (N, d, d).
            weights: a non-negative number for each matrix.

        Returns:
            An ensemble that keeps only the average.

        Raises:
            ValueError: a matrix is not Hermitian, positive semidefinite and of trace 1.

        Examples:
            >>> qj.Ensemble.from_density_matrices([np.eye(2) / 2])
            Ensemble(mixed states on 1 qubits)
        """
        rhos = density_matrices(rhos)
        return cls(Dense.average(rhos, probabilities(weights, len(rhos))))

    @property
    def sampler(self) -> Sampler | None:
        """The device and shots of an ensemble that can only be measured."""
        return None if self._operator is not None else self._gates.sampler

    @property
    def _gates(self) -> Preparations:
        """The circuits of an ensemble that has no operator."""
        assert self._circuits
        return self._circuits[0]

    @property
    def tomography_sampler(self) -> Sampler | None:
        """The device and shots that tomography measured rho with, if its circuits are known."""
        return self._gates.sampler if self._circuits and self._operator is not None else None

    @property
    def wide_states(self) -> PreparedStates | None:
        """The states of a circuit that is too wide for amplitudes, which give their overlaps."""
        return self._wide

    @property
    def operator(self) -> PsdOperator:
        """Rho, as a matrix or as weighted rows."""
        if self._wide is not None:
            raise ValueError(
                f"This needs the 2**{self.n_qubits} amplitudes of each state, and a wide circuit "
                "has only their overlaps. Those give principal_components, centering_report and "
                "phase_estimation. Pass the ensemble itself to transform and infidelity."
            )
        if self._operator is None:
            raise ValueError(
                "This ensemble's circuit has shots, so its states and matrices cannot be read. "
                "Build it with protocol='tomography', or use the variational solver, "
                "qpca_jax.diagonalize(ensemble, k)."
            )
        return self._operator

    @property
    def is_mixed(self) -> bool:
        """Whether the members are density matrices, of which only the average is kept."""
        return self._gates.has_channels if self.sampler else isinstance(self._operator, Dense)

    @property
    def max_rank(self) -> int:
        """An upper bound on the rank of rho."""
        if self._operator is not None:
            return self._operator.max_rank
        size = 2**self.n_qubits
        return size if self.is_mixed else min(len(self.weights), size)

    @property
    def is_real(self) -> bool:
        """Whether rho is known to be real. The arrays must be concrete."""
        if self._operator is not None:
            return not any(
                np.iscomplex(leaf).any()
                for leaf in jax.tree.leaves(self._operator)
                if leaf.dtype.kind == "c"
            )
        return self._gates.is_real

    def preparations(self) -> tuple[Preparations, AnyArray]:
        """Say how a device prepares the average state: by drawing one circuit for each shot.

        Returns:
            The circuits, whose `operations(i)` are the gates of the i-th, and their probabilities.
        """
        if self._circuits is not None:
            return self._circuits
        if isinstance(self.operator, Mixture):
            return Amplitudes(self.states), self.weights
        # Eigenvectors would hand a solver its answer, so a matrix is split by Cholesky's method.
        with jax.ensure_compile_time_eval():
            states, weights = pivoted_cholesky(self.operator.entries)
            kept = slice(None) if is_traced(weights) else np.asarray(weights) > 0
            return Amplitudes(pad_to(states[kept], 2**self.n_qubits)), weights[kept] / weights.sum()

    @property
    def n_features(self) -> int:
        """The width of the states before padding."""
        if self._circuits is not None:
            return 2 ** self._circuits[0].n_wires
        return self.operator.width

    @property
    def n_qubits(self) -> int:
        """The number of qubits w that hold a state."""
        return max(1, (self.n_features - 1).bit_length())

    def _pure(self) -> Mixture:
        if isinstance(self.operator, Dense):
            raise ValueError("A mixed ensemble keeps only its average. Use density_matrix().")
        return self.operator

    @property
    def states(self) -> Inexact[Array, "n d"]:
        """The states of a pure ensemble, padded to 2**w."""
        return to_jax(pad_to(as_numpy_views(self._pure()).vectors(), 2**self.n_qubits))

    @property
    def weights(self) -> Float[Array, " n"]:
        """The probabilities of the states."""
        return to_jax(self._pure().weights if self._circuits is None else self._circuits[1])

    @any_sharding
    def _matrix(self, what: str, center: bool) -> Array:
        size, operator = 2**self.n_qubits, self.operator
        dtype = jnp.result_type(float, *(leaf.dtype for leaf in jax.tree.leaves(operator)))
        fix = "principal_components does not need it."
        require_memory(what, (size, size), dtype, fix)

        def matrix(operator: PsdOperator) -> AnyArray:
            return pad_to((operator.centered() if center else operator).matrix(), size, size)

        return to_jax(prefer_host(matrix, operator))

    def density_matrix(self) -> Inexact[Array, "d d"]:
        r"""Return the average state $\rho = \sum_i p_i |\psi_i\rangle\langle\psi_i|$.

        Returns:
            A matrix of shape (2**w, 2**w).

        Raises:
            ValueError: the ensemble has no amplitudes, since its circuit has shots or is wide.
            MemoryError: the matrix does not fit in memory.

        Examples:
            >>> print(qj.Ensemble(np.eye(2)).density_matrix().diagonal())
            [0.5 0.5]
        """
        return self._matrix("The density matrix", center=False)

    def covariance(self) -> Inexact[Array, "d d"]:
        r"""Return the covariance $Q = \rho - |\mu\rangle\langle\mu|$ about the mean $\mu$.

        Returns:
            A matrix of shape (2**w, 2**w).

        Raises:
            ValueError: the ensemble has no amplitudes, since its circuit has shots or is wide.
            MemoryError: the matrix does not fit in memory.

        Examples:
            >>> print(qj.Ensemble(np.eye(2)).covariance()[0])
            [ 0.25 -0.25]
        """
        return self._matrix("The covariance matrix", center=True)

    @any_sharding
    def mean(self) -> Inexact[Array, " d"]:
        r"""Return the mean state $\mu = \sum_i p_i \psi_i$.

        Returns:
            A vector of 2**w amplitudes, of length at most 1. It is zero for mixed states.

        Raises:
            ValueError: the ensemble has no amplitudes, since its circuit has shots or is wide.

        Examples:
            >>> print(qj.Ensemble(np.eye(2)).mean())
            [0.5 0.5]
        """
        return to_jax(pad_to(as_numpy_views(self.operator).mean(), 2**self.n_qubits))

    @any_sharding
    def symmetrized(self) -> Ensemble:
        r"""Return the ensemble of $+\psi_i$ and $-\psi_i$, whose covariance is $\rho$ itself.

        Returns:
            An ensemble of twice the states, with mean 0. One that is mixed or has shots has no
            phases, and is returned as it is.

        Raises:
            ValueError: the ensemble's circuit is too wide for amplitudes.

        Examples:
            >>> print(qj.Ensemble(np.eye(2)).symmetrized().mean())
            [0. 0.]
        """
        if self.sampler or self.is_mixed:
            return self
        mixture = as_numpy_views(self._pure())
        xp, states = namespace(mixture), mixture.vectors()
        return Ensemble(Mixture(xp.concatenate([states, -states]), xp.tile(mixture.weights / 2, 2)))

    def export(self) -> dict[str, Any]:
        """Turn the ensemble into plain data for `restore`.

        Returns:
            The arrays of its average, or the gates and the device of an ensemble with shots.

        Raises:
            ValueError: its circuit is too wide for amplitudes. Pickle it, or build it again.
        """
        if not self.sampler:
            return export_operator(self.operator)
        return {"weights": np.asarray(self.weights), "circuits": self._gates.export()}

    @classmethod
    def restore(cls, plain: dict[str, Any]) -> Ensemble:
        """Rebuild an exported ensemble.

        Args:
            plain: what `export` returned.

        Returns:
            An ensemble with the same average state.
        """
        if "circuits" not in plain:
            return cls(restore_operator(plain))
        return cls(None, _circuits=(Recorded.restore(plain["circuits"]), to_jax(plain["weights"])))

    def __repr__(self) -> str:
        kind = "circuits" if self.sampler else "pure states"
        is_mixed = isinstance(self._operator, Dense)
        content = "mixed states" if is_mixed else f"{self.weights.shape[-1]} {kind}"
        return f"Ensemble({content} on {self.n_qubits} qubits)"


def require_ensemble(ensemble: Any) -> None:
    """Check that an argument is an `Ensemble`."""
    if not isinstance(ensemble, Ensemble):
        raise ValueError(
            f"ensemble must be an Ensemble, not a {type(ensemble).__name__}. Build one with "
            "Ensemble.from_data(X) or Ensemble.from_circuit(circuit, X)."
        )
