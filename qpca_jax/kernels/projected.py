"""The projected quantum kernel (Huang et al., Power of data in quantum machine learning, 2021)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qp
from jaxtyping import Array, Float

from ..circuits.batches import Batch
from ..circuits.routes import bind, stack_rows
from ..circuits.sampling.devices import shots_of
from ..circuits.sampling.jobs import Jobs
from ..circuits.sampling.recorded import record_rows
from ..runtime.arrays import Tensor, abs2, float_dtype, is_traced, matmul, namespace, spans
from ..runtime.checks import as_array, require
from ..runtime.host import localize, prefer_host, to_jax
from ..runtime.memory import require_memory
from ..runtime.sharding import any_sharding, mesh_of
from .measured import measured_bloch_vectors

_BLOCK_BYTES = 2**28


def _bloch_vectors(states: Tensor) -> Tensor:
    """Return <X>, <Y> and <Z> of every wire, with shape (n, 3 w)."""
    xp, n = namespace(states), len(states)
    columns = []
    for wire in range(states.shape[1].bit_length() - 1):
        if states.ndim == 3:
            rest = states.shape[1] >> (wire + 1)
            rho = xp.einsum("naibajb->nij", states.reshape(n, *(2**wire, 2, rest) * 2))
            coherence, z = rho[:, 1, 0], (rho[:, 0, 0] - rho[:, 1, 1]).real
        else:
            halves = states.reshape(n, 2**wire, 2, -1)
            zero, one = halves[:, :, 0], halves[:, :, 1]
            coherence, z = (zero.conj() * one).sum((1, 2)), (abs2(zero) - abs2(one)).sum((1, 2))
        columns += [2 * coherence.real, 2 * coherence.imag, z]
    return xp.stack(columns, axis=1)


def _features(batch: Batch) -> Tensor:
    """Reduce the states a block at a time, since only three numbers per wire are kept."""
    like = batch.like
    size = max(1, _BLOCK_BYTES * len(batch) // (like.size * like.dtype.itemsize))
    if len(batch) <= size or mesh_of(batch) is not None:
        return _bloch_vectors(localize(batch.states()))
    if not is_traced(batch):
        return np.concatenate([_features(batch.take(span)) for span in spans(len(batch), size)])
    blocks = np.resize(np.arange(len(batch)), (-(-len(batch) // size), size))
    features = jax.lax.map(jax.checkpoint(lambda r: _bloch_vectors(batch.take(r).evolve())), blocks)
    return features.reshape(blocks.size, -1)[: len(batch)]


def _gaussian(gamma: Tensor, left: Tensor, right: Tensor = None) -> Tensor:
    xp, is_square = namespace(gamma, left), right is None
    center = left.mean(0)  # Nearby rows then lose no digits in the expansion below.
    left, right = left - center, (left if is_square else right) - center
    distances = (left**2).sum(1)[:, None] + (right**2).sum(1) - 2 * matmul(left, right.T)
    if is_square:
        distances = (distances + distances.T) * (1 - xp.eye(len(left))) / 2
    # The squared Frobenius distance of two qubit states is half that of their Bloch vectors.
    return xp.exp(-gamma / 2 * xp.maximum(distances, 0))


@any_sharding
def projected_kernel_matrix(
    circuit: qp.QNode,
    X: Any,
    Y: Any = None,
    *,
    params: Any = None,
    gamma: Any = 1.0,
    jobs: Jobs | None = None,
    key: Any = None,
) -> Float[Array, "n m"]:
    """Return K[l, m] = exp(-gamma sum_j |rho_j(x_l) - rho_j(y_m)|_F^2).

    rho_j is the reduced state of wire j. Unlike the fidelity, this does not vanish on many qubits.
    With shots it takes three circuits per row; `jobs` and `key` are as in `kernel_matrix`.

    >>> @qp.qnode(qp.device("lightning.qubit", wires=1))
    ... def circuit(x):
    ...     qp.RY(x[0], wires=0)
    >>> print(qj.projected_kernel_matrix(circuit, [[0.0]], [[np.pi]], gamma=0.5).round(4))
    [[0.3679]]
    """
    gamma = as_array("gamma", gamma)
    if gamma.ndim or jnp.iscomplexobj(gamma):
        raise ValueError(f"gamma must be one real number, not {gamma!r}.")
    gamma = require(gamma, ~((gamma > 0) & (gamma < np.inf)), "gamma must be positive and finite.")
    rows, n = stack_rows(X, Y)
    shape = (n, len(rows) - n or n)
    require_memory("The kernel matrix", shape, float_dtype(), "Compute it in pieces, X against Y.")
    if shots_of(circuit):
        features = measured_bloch_vectors(record_rows(circuit, rows, params), jobs=jobs, key=key)
    else:
        features = _features(bind(circuit, rows, params))
    sides = (features,) if Y is None else (features[:n], features[n:])
    return to_jax(prefer_host(_gaussian, gamma, *sides))
