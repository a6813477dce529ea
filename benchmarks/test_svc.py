"""An SVC on 2,000 rows, beside Qiskit Machine Learning and sQUlearn. First calls count."""

import os

import pytest

from benchmarks.timing import ROOT, in_fresh_process

PEERS = os.environ.get("PEERS_PYTHON", ROOT / ".venv-peers/bin/python")


@pytest.mark.parametrize("library", ["qiskit", "squlearn"])
def test_fit_and_predict(library, benchmark, table):
    ours = benchmark.pedantic(in_fresh_process, ("svc_job", "qpca_jax"))
    theirs = in_fresh_process("svc_job", library, python=PEERS)
    assert ours["labels"] == theirs["labels"]
    table.append(
        {"peer": library, "s": ours["s"], "peer s": theirs["s"], "x": theirs["s"] / ours["s"]}
    )
    assert theirs["s"] / ours["s"] >= 10
