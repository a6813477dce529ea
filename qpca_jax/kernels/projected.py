"""The projected quantum kernel (Huang et al., Power of data in quantum machine learning, 2021)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pennylane as qp
from jaxtyping import Array, Float

from ..backends.base.noise import Noise
from ..backends.jobs.jobs import Jobs
from ..backends.tomography.protocol import Tomography
from ..linalg.marginals import pauli_strings, to_expectations
from ..pca.encoding import probabilities
from ..runtime.arrays import AnyArray, matmul, namespace, squared_norms
from ..runtime.checks import INPUT_TOLERANCE
from ..runtime.host import prefer_host, to_jax
from ..runtime.sharding import any_sharding
from .base import CircuitKernel
from .matrices import as_positive
from .reduced import as_wires, estimate_reduced_states, wire_groups

# The correction for shot noise divides by 1 - t, where t is 2 gamma times a feature's variance.
_MOST_BLUR = 0.5


class Projections(eqx.Module):
    """The Pauli expectations `means` of each group of wires, which are a row's embedding.

    If they were measured, `errors` has the expected squared error of each row's `features`.
    """

    means: Float[AnyArray, "n g p"]
    errors: Float[AnyArray, " n"] | None

    def __len__(self) -> int:
        return len(self.means)

    def __getitem__(self, rows: Any) -> Projections:
        return Projections(self.means[rows], None if self.errors is None else self.errors[rows])

    @property
    def expectations(self) -> Float[AnyArray, "n features"]:
        """X, Y and Z of each wire, or the 15 products of each pair."""
        return self.means.reshape(len(self), -1)

    @property
    def features(self) -> Float[AnyArray, "n features"]:
        """The expectations on the scale where their distance is that of the density matrices."""
        return self.expectations / (self.means.shape[2] + 1) ** 0.25


class ProjectedNoise(Noise):
    """The noise of a Gaussian kernel on measured features. A row's entries share its error."""

    # 2 gamma times the variance of the difference of one feature between two rows.
    blur: Float[AnyArray, ""] = eqx.field(kw_only=True)
    n_features: int = eqx.field(static=True, kw_only=True)

    def variance(self, entries: AnyArray) -> AnyArray:
        exponents = -namespace(entries).log(entries.clip(1e-30, 1))
        return entries**2 * self.blur * (2 * exponents + self.n_features * self.blur / 2)

    def spectral_floor(self, gram: AnyArray) -> AnyArray:
        # Removing the bias turns a semidefinite matrix G into c G - (c - 1) I.
        return namespace(self.blur).expm1((self.n_features * self.blur / 2).clip(max=1))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ProjectedKernel(CircuitKernel[Projections]):
    r"""The kernel $\exp(-\gamma \sum_j \lVert \rho_j(x) - \rho_j(y) \rVert_F^2)$.

    Here $\rho_j$ is the reduced state of a wire or of a pair of wires (Huang et al., 2021). Each
    row is measured alone, at the cost that `reduced_states` gives. Shot noise adds to every squared
    distance, and the kernel removes that bias with the variance of the samples.

    Args:
        circuit: a QNode that prepares the state of one row, or `"states"` if the rows are states.
            Leave it out to take the circuit of the model or stream that gets this kernel.
        params: the circuit's second argument, if it has one.
        gamma: a positive number, or `"scale"` to choose it from the training rows. That gives the
            kernel of scikit-learn's `SVC(gamma="scale")` on the Pauli expectations of the wires.
        gamma_factor: multiplies the value that `"scale"` chooses, for a grid search around it.
        wires: the labels of the wires to compare, or pairs of labels. The default is all wires.
        order: 2 compares every pair of the listed wires.
        jobs: how circuits with shots are sent.
        mitigate: whether to undo a device's readout error and gate noise.
        protocol: `"tomography"` takes the reduced states from a state that is fitted to each row.

    Raises:
        ValueError: `gamma` or `gamma_factor` is not positive, or the circuit is not valid.

    Examples:
        >>> kernel = qj.ProjectedKernel("states", gamma=0.5)
        >>> print(kernel([1, 0], [0, 1]).round(4))
        0.3679
    """

    gamma: Any = "scale"
    gamma_factor: Any = 1.0
    wires: Any = None
    order: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.gamma, str):
            vars(self)["gamma"] = as_positive("gamma", self.gamma)
        elif self.gamma != "scale":
            raise ValueError(f'gamma must be "scale" or a positive number, not {self.gamma!r}.')
        vars(self)["gamma_factor"] = as_positive("gamma_factor", self.gamma_factor)
        vars(self).update(wires=as_wires(self.wires, self.order), order=int(self.order))

    def embed(self, rows: AnyArray, *, key: Any = None) -> Projections:
        rhos, errors = estimate_reduced_states(self, rows, self.wires, self.order, key)
        return Projections(to_expectations(rhos), errors)

    def groups(self, rows: AnyArray) -> list[tuple[Any, ...]]:
        """Name the wires that the kernel compares, without running the circuit.

        Args:
            rows: an array of one or more rows.

        Returns:
            The labels of each single wire or pair, in the order of the embedding.

        Raises:
            ValueError: `wires` names a wire that does not exist.

        Examples:
            >>> qj.ProjectedKernel("states", order=2).groups(np.eye(8))
            [(0, 1), (0, 2), (1, 2)]
        """
        return wire_groups(self, rows, self.wires, self.order)

    def fitted(self, rows: Projections, weights: Any = None) -> Self:
        if not isinstance(self.gamma, str):
            return self
        return replace(self, gamma=self.gamma_factor / _total_variance(rows, weights))

    def gram(self, rows: Projections) -> AnyArray:
        return prefer_host(_block, self.fitted(rows).gamma, rows)

    def cross(self, rows: Projections, columns: Projections) -> AnyArray:
        return prefer_host(_block, self.fitted(columns).gamma, rows, columns)

    def pairs(self, rows: Projections, pairs: np.ndarray) -> AnyArray:
        gamma, left, right = self.fitted(rows).gamma, rows[pairs[:, 0]], rows[pairs[:, 1]]
        exponents = -gamma * squared_norms(left.features - right.features)
        if left.errors is not None and right.errors is not None:
            exponents = _unbiased(exponents, gamma * (left.errors + right.errors), rows)
        return namespace(exponents).exp(exponents.clip(max=0))

    def noise(self, rows: Projections) -> Noise:
        if rows.errors is None:
            return Noise()
        n_features = rows.means[0].size
        blur = 4 * self.fitted(rows).gamma * rows.errors.mean() / n_features
        return ProjectedNoise(self.shots, blur=blur, n_features=n_features)

    def store(self, rows: Projections) -> dict[str, np.ndarray]:
        return {name: np.asarray(array) for name, array in vars(rows).items() if array is not None}

    def recall(self, arrays: Mapping[str, np.ndarray]) -> Projections:
        return Projections(arrays["means"], arrays.get("errors"))


def _total_variance(rows: Projections, weights: Any) -> AnyArray:
    """Return the number of features times the variance of all their values, without shot noise."""
    xp, weights = namespace(rows), probabilities(weights, len(rows))
    n_strings = rows.means.shape[2]
    # Wires that stay in |0> do not count, so that a larger device gives the same kernel.
    idle = np.real(pauli_strings(n_strings.bit_length() // 2)[:, 0, 0])
    is_used = (abs(rows.means - idle) > INPUT_TOLERANCE).any((0, 2)).repeat(n_strings)
    mean = matmul(weights, rows.features * is_used).sum() / xp.maximum(is_used.sum(), 1)
    total = matmul(weights, squared_norms((rows.features - mean) * is_used))
    if rows.errors is not None:
        # Differences below the noise cannot be resolved, so the width never falls under it.
        noise = matmul(weights, rows.errors)
        total = xp.maximum(total - noise, noise)
    return xp.where(total > INPUT_TOLERANCE**2, total, 1)


def _unbiased(exponents: AnyArray, noise: AnyArray, rows: Projections) -> AnyArray:
    """Correct -gamma |f - f'|^2, of which `noise` is expected to be shot noise.

    Gaussian noise on F features convolves the kernel with a Gaussian. Its inverse is
    (1 - t)^(-F / 2) exp(exponents / (1 - t)), with t = 2 noise / F.
    """
    n_features = rows.means[0].size
    t = (2 * noise / n_features).clip(max=_MOST_BLUR)
    return (exponents + noise) / (1 - t) - n_features / 2 * (namespace(t).log1p(-t) + t / (1 - t))


def _block(gamma: Any, left: Projections, right: Projections | None = None) -> AnyArray:
    if right is not None and left.means.shape[1:] != right.means.shape[1:]:
        raise ValueError("The two sets of rows use different wires. Give the device wires=.")
    center, root = left.features.mean(0), gamma**0.5  # Centered, nearby rows lose no digits below.
    first = (left.features - center) * (2**0.5 * root)
    second = first if right is None else (right.features - center) * (2**0.5 * root)
    # NumPy's product of a matrix with its own transpose is exactly symmetric.
    exponents = matmul(first, second.T)
    if right is None and not isinstance(exponents, np.ndarray):
        exponents = (exponents + exponents.T) / 2
    exponents -= squared_norms(first)[:, None] / 2 + squared_norms(second) / 2
    errors = left.errors, (left if right is None else right).errors
    if errors[0] is not None and errors[1] is not None:
        exponents = _unbiased(exponents, gamma * (errors[0][:, None] + errors[1]), left)
    if isinstance(exponents, np.ndarray):
        if right is None:
            np.fill_diagonal(exponents, 0)
        return np.exp(np.minimum(exponents, 0, out=exponents), out=exponents)
    if right is None:
        exponents = jnp.where(jnp.eye(len(left), dtype=bool), 0, exponents)
    return jnp.exp(jnp.minimum(exponents, 0))


@any_sharding
def projected_kernel_matrix(
    circuit: qp.QNode | str,
    X: Any,
    Y: Any = None,
    *,
    params: Any = None,
    gamma: Any = 1.0,
    wires: Any = None,
    order: int = 1,
    jobs: Jobs | None = None,
    key: Any = None,
    mitigate: bool = False,
    protocol: str | Tomography = "pairs",
) -> Float[Array, "n m"]:
    r"""Return $K_{lm} = \exp(-\gamma \sum_j \lVert \rho_j(x_l) - \rho_j(y_m) \rVert_F^2)$.

    Here $\rho_j$ is the reduced state of a wire or of a pair of wires. With shots, single wires
    take three circuits for each row, and the bias that the noise puts on the distances is removed.

    Args:
        circuit: a QNode that prepares the state of one row, or `"states"` if the rows are states.
        X: the rows.
        Y: the rows to compare with, such as the training rows. The default is `X`.
        params: the circuit's second argument, if it has one.
        gamma: a positive number, or `"scale"` to choose it as `ProjectedKernel` does. It is chosen
            from `Y` if there is one, so that a test block matches the Gram matrix of `Y`.
        wires: the labels of the wires to compare, or pairs of labels. The default is all wires.
        order: 2 compares every pair of the listed wires.
        jobs: how circuits with shots are sent.
        key: seeds a simulator's shot noise. Shots under `jit` require it.
        mitigate: whether to undo a device's readout error and gate noise.
        protocol: `"tomography"` takes the reduced states from a state that is fitted to each row.

    Returns:
        A matrix with a row for each row of `X` and a column for each row of `Y`. A Gram matrix is
        exactly symmetric and has a unit diagonal.

    Raises:
        ValueError: `gamma` is not positive, or the wires, the circuit or the rows are not valid.
        MemoryError: the matrix is larger than the machine's memory.

    Examples:
        >>> @qp.qnode(qp.device("lightning.qubit", wires=1))
        ... def circuit(x):
        ...     qp.RY(x[0], wires=0)
        >>> print(qj.projected_kernel_matrix(circuit, [[0.0]], [[np.pi]], gamma=0.5).round(4))
        [[0.3679]]
    """
    options = {"jobs": jobs, "mitigate": mitigate, "protocol": protocol}
    kernel = ProjectedKernel(circuit, params, gamma=gamma, wires=wires, order=order, **options)
    return to_jax(kernel.matrix(X, Y, key=key))
