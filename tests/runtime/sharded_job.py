"""Compare sharded results with single-device ones. Arguments: [port, process id] for two hosts."""

import contextlib
import sys

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose

import qpca_jax as qj
from tests.helpers import gram, plain, qnode, reupload

rng = np.random.default_rng(0)
X, params = rng.normal(size=(16, 3)), rng.normal(size=(2, 2, 3))


def whole(array):
    return multihost_utils.process_allgather(array, tiled=True)


def check(device, mesh):
    circuit, expected = qnode(reupload, device, 3), np.asarray(plain(reupload)(X.T, params))
    rho = expected.T @ expected.conj() / len(X)
    sharding = NamedSharding(mesh, PartitionSpec("rows"))
    rows = jax.make_array_from_callback(X.shape, sharding, lambda index: X[index])

    def density(rows):
        return qj.Ensemble.from_circuit(circuit, rows, params=params).density_matrix()

    def kernel(rows):
        return qj.kernel_matrix(circuit, rows, params=params)

    def loss(p, rows):
        pcs = qj.principal_components(qj.Ensemble.from_circuit(circuit, rows, params=p), 2)
        K = qj.kernel_matrix(circuit, rows, params=p)
        return pcs.values.sum() + qj.target_alignment(K, np.arange(16) % 2, centered=True)

    states = qj.states(circuit, rows, params=params)
    assert states.addressable_shards[0].data.shape == (4, 8)
    assert_allclose(whole(states), expected, atol=1e-13)
    for transform in (lambda f: f, jax.jit):
        assert_allclose(whole(transform(density)(rows)), rho, atol=1e-13)
        assert_allclose(whole(transform(kernel)(rows)), gram(expected), atol=1e-13)
    assert_allclose(
        whole(qj.kernel_matrix(circuit, rows, X[:3], params=params)), gram(expected)[:, :3]
    )
    code = jax.jit(density).lower(rows).compile().as_text()
    assert "[16,8]" not in code and "[8,16]" not in code, "a device holds all the states"
    gradient = jax.jit(jax.grad(loss))
    assert_allclose(whole(gradient(params, rows)), gradient(params, X), atol=1e-11)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_num_cpu_devices", 2 if sys.argv[1:] else 4)
    if sys.argv[1:]:
        address = f"127.0.0.1:{sys.argv[1]}"
        jax.distributed.initialize(address, 2, int(sys.argv[2]), coordinator_bind_address=address)
    check("lightning.qubit", jax.make_mesh((4,), ("rows",), (AxisType.Auto,)))
    explicit = jax.make_mesh((4,), ("rows",), (AxisType.Explicit,))
    with jax.set_mesh(explicit) if not sys.argv[1:] else contextlib.nullcontext():
        check("qpca.jax", explicit)
    print("equal")
