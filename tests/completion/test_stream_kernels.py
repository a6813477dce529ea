"""Streams of other kernels than a circuit's fidelity, and of other rows than real arrays."""

import pickle

import numpy as np
import pennylane as qp
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import qpca_jax as qj
from tests.helpers import gram, qnode, random_states, reupload, sampled

RNG = np.random.default_rng(0)
X, PARAMS = RNG.normal(size=(14, 3)), RNG.normal(size=(1, 2, 3))


class Quadratic(qj.Kernel):
    """Its width is that of the training rows, and its rank is 10 on three features."""

    def __init__(self, width=None):
        self.width = width

    def embed(self, rows, *, key=None):
        return rows

    def fitted(self, rows, weights=None):
        return Quadratic(self.width or rows.var())

    def cross(self, rows, columns):
        return (1 + rows @ columns.T / (self.width or 1)) ** 2


@pytest.mark.parametrize("options", [{}, {"wires": [(0, 1), (2, 1)]}])
def test_a_projected_stream_keeps_its_first_gamma(options, tmp_path):
    circuit, kernel = qnode(reupload), qj.ProjectedKernel(**options)
    stream = qj.KernelStream(circuit, kernel=kernel, params=PARAMS, overlap=2)
    stream.extend(X[:6])
    assert_allclose(
        stream.matrix(),
        qj.projected_kernel_matrix(circuit, X[:6], params=PARAMS, gamma="scale", **options),
    )
    K = qj.projected_kernel_matrix(circuit, X, params=PARAMS, gamma=stream.kernel.gamma, **options)
    stream.save(path := tmp_path / "stream.npz")
    loaded = [qj.KernelStream.load(path, circuit, kernel=k) for k in (None, kernel, "projected")]
    for twin in (*loaded, pickle.loads(pickle.dumps(stream))):
        assert_allclose(twin.cross(X[6:]), K[6:, :6])
        assert twin.extend(X[6:]).method == "embedded" and twin.is_fully_measured
        twin.drop([0])
        assert_allclose(twin.matrix(), K[1:, 1:])
    for other in ("fidelity", qj.ProjectedKernel(gamma=7.0)):
        with pytest.raises(ValueError, match="was saved with"):
            qj.KernelStream.load(path, circuit, kernel=other)
    with pytest.raises(ValueError, match="have changed"):
        qj.KernelStream.load(path, circuit, params=2 * PARAMS)


def test_a_projected_stream_measures_each_row_once(tmp_path):
    circuit, jobs, kernel = sampled(reupload, shots=2000), qj.Jobs(), qj.ProjectedKernel(gamma=1)
    stream = qj.KernelStream(circuit, kernel=kernel, params=PARAMS, jobs=jobs, key=0)
    stream.extend(X[:8])
    block = stream.cross(X[8:11])
    stream.save(tmp_path / "stream.npz")
    stream = qj.KernelStream.load(tmp_path / "stream.npz", circuit, jobs=jobs)
    report = stream.extend(X[8:])
    assert (jobs.spent.circuits, report.n_evaluated) == (3 * len(X), 3)
    assert_allclose(stream.matrix(slice(8, 11), slice(8)), block)
    exact = qj.projected_kernel_matrix(qnode(reupload), X, params=PARAMS)
    assert (stream.matrix().diagonal() == 1).all()
    error = np.linalg.norm((stream.matrix() - exact)[8:]) / np.linalg.norm(exact[8:])
    assert 0.5 < error / report.error_estimate < 2
    stream.drop(slice(None))
    assert stream.extend(X[:2]).n_rows == 2


def test_the_state_fit_is_for_the_fidelity_alone():
    with pytest.raises(ValueError, match="only the fidelity"):
        qj.KernelStream(qnode(reupload), kernel="projected", params=PARAMS, method="states")


def test_a_kernel_of_your_own_is_completed_linearly(tmp_path, rng):
    rows, stream = rng.normal(size=(40, 3)), qj.KernelStream(kernel=Quadratic(), overlap=10)
    stream.extend(rows[:25])
    stream.save(path := tmp_path / "stream.npz")
    for kernel, message in ((None, "a Quadratic. Pass"), (Quadratic(5.0), "have changed")):
        with pytest.raises(ValueError, match=message):
            qj.KernelStream.load(path, kernel=kernel)
    stream = qj.KernelStream.load(path, kernel=stream.kernel)
    assert stream.extend(rows[25:]).method == "landmarks" and not stream.mask().all()
    assert_allclose(stream.matrix(), (1 + rows @ rows.T / rows[:25].var()) ** 2, atol=1e-6)


@pytest.mark.parametrize("circuit", ["states", qnode(lambda x: qp.StatePrep(x, 0))])
@pytest.mark.parametrize("overlap", [None, 4])
def test_complex_and_sparse_rows(circuit, overlap, tmp_path, rng):
    states, stream = random_states(rng, 16, 2), qj.KernelStream(circuit, overlap=overlap)
    states[:2] = np.eye(2)
    stream.extend([[1, 0], [0, 1]])
    stream.extend(scipy.sparse.csr_array(states[2:8]))
    stream.save(tmp_path / "stream.npz")
    stream = qj.KernelStream.load(tmp_path / "stream.npz", circuit)
    assert_allclose(stream.cross(states[8:]), gram(states)[8:, :8], atol=1e-6)
    stream.extend(qj.Ensemble(states[8:]))
    assert_allclose(stream.matrix(), gram(states), atol=1e-6)
