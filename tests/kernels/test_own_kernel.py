"""A kernel that a user builds on prepared states, with an option of its own."""

from dataclasses import dataclass

import numpy as np
import pennylane as qp
import pytest
from numpy.testing import assert_allclose

import qpca_jax as qj
from tests.helpers import qnode, run_python, ry_kernel, sampled

X = np.linspace(0, 2, 6)[:, None]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Power(qj.CircuitKernel):
    power: float = 2

    def embed(self, rows, *, key=None):
        return self.prepare(rows, key)

    def cross(self, rows, columns):
        return rows.fidelities(columns) ** self.power


def rotation(x):
    qp.RY(x[0], 0)


def test_a_stream_refuses_another_option(tmp_path):
    stream = qj.KernelStream(qnode(rotation), kernel=Power(power=3))
    stream.extend(X[:4])
    stream.save(path := tmp_path / "stream.npz")
    with pytest.raises(ValueError, match="another power"):
        qj.KernelStream.load(path, qnode(rotation), kernel=Power(power=1))
    stream = qj.KernelStream.load(path, qnode(rotation), kernel=Power(power=3.0))
    stream.extend(X[4:])
    assert_allclose(stream.matrix(), ry_kernel(X[:, 0]) ** 3, atol=1e-12)


def test_single_entries_cost_single_circuits():
    kernel = Power(sampled(rotation), jobs=(jobs := qj.Jobs()))
    embedding = kernel.embed(X)
    assert_allclose(kernel.diag(embedding), 1)
    assert kernel.pairs(embedding, np.array([[0, 1], [2, 5], [3, 4]])).shape == (3,)
    assert jobs.spent.circuits == 3


def test_a_dataclass_from_a_script_survives_a_pickle():
    script = """
import dataclasses, pickle, qpca_jax as qj

@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Power(qj.CircuitKernel):
    power: int = 2
    embed = lambda self, rows, key=None: self.prepare(rows, key)
    cross = lambda self, rows, columns: rows.fidelities(columns) ** self.power

model = qj.QuantumSVC(qj.feature_map(1), kernel=Power(power=3)).fit([[0], [1]], [4, 7])
print(pickle.loads(pickle.dumps(model)).predict([[0.1], [0.9]]))
"""
    assert run_python("-c", script).strip() == "[4 7]"
