"""Pickles hold a script's functions as bytecode, and open under another version of Python."""

import pickle
import sys
from pathlib import Path
from types import ModuleType

import pytest
from numpy.testing import assert_allclose

from qpca_jax.backends.execution import pickling
from tests.released.circuits import TEST, TRAIN, VALUES

FOLDER = Path(__file__).parent
OF_FUNCTIONS = ["ridge", "gpr", "pca", "template"]


@pytest.fixture
def main(monkeypatch, tmp_path):
    """An empty script, in a folder that does not have the old one."""
    monkeypatch.setitem(sys.modules, "__main__", module := ModuleType("__main__"))
    monkeypatch.chdir(tmp_path)
    return module


def define_as_a_notebook_does(main):
    exec(compile((FOLDER / "script_v1.py").read_text(), "<cell>", "exec"), vars(main))


def assert_answers_as_released(name, python):
    model, released = pickle.loads((FOLDER / f"v1_scripts/{name}_{python}.pickle").read_bytes())
    for twin in (model, pickle.loads(pickle.dumps(model))):
        answer = getattr(twin, "predict", None) or twin.transform
        assert_allclose(answer(TEST), released, atol=1e-8)


@pytest.mark.parametrize("name", OF_FUNCTIONS)
def test_functions_are_compiled_again_from_their_file(name, main, monkeypatch):
    monkeypatch.chdir(FOLDER.parents[1])
    assert_answers_as_released(name, "python311")


@pytest.mark.parametrize("name", [*OF_FUNCTIONS, "classes"])
def test_code_is_taken_from_the_running_script(name, main):
    define_as_a_notebook_does(main)
    assert_answers_as_released(name, "python311")


@pytest.mark.skipif(sys.version_info[:2] != (3, 14), reason="these hold the bytecode of 3.14")
@pytest.mark.parametrize("name", [*OF_FUNCTIONS, "classes"])
def test_the_same_python_needs_no_source(name, main):
    assert_answers_as_released(name, "python314")


@pytest.mark.parametrize("name", ["ridge", "gpr", "pca", "classes"])
def test_a_missing_source_is_named(name, main):
    with pytest.raises(ValueError, match=r"another version of Python.*source of .* was not found"):
        assert_answers_as_released(name, "python311")


def test_an_edited_function_is_refused(main):
    edited = (FOLDER / "script_v1.py").read_text().replace("qp.CNOT([0, 1])", "qp.CZ([0, 1])")
    exec(compile(edited, "<cell>", "exec"), vars(main))
    with pytest.raises(ValueError, match="changed"):
        assert_answers_as_released("ridge", "python311")


def test_todays_pickles_name_their_python(main, monkeypatch):
    define_as_a_notebook_does(main)
    model = main.models()["ridge"].fit(TRAIN, VALUES)
    with monkeypatch.context() as then:
        then.setattr(pickling, "MAGIC_NUMBER", b"\0\0\r\n")
        pickled = pickle.dumps(model)
    assert_allclose(pickle.loads(pickled).predict(TEST), model.predict(TEST), atol=1e-12)
    del main.rotations
    with pytest.raises(ValueError, match="source of rotations"):
        pickle.loads(pickled).predict(TEST)
