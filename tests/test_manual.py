"""The code in the README, the docs and the examples runs as a user would run it."""

import re

import numpy as np
import pytest
from sklearn.datasets import load_digits

from tests.helpers import ROOT, run_python

BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    p for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(p.read_text())
]


@pytest.fixture(autouse=True)
def _no_window(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "Agg")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text("\n".join([*BLOCK.findall(page.read_text()), "print('finished')"]))
    assert run_python(script, cwd=tmp_path).endswith("finished\n")


def example(name, folder, *args):
    return run_python(ROOT / "examples" / name, *args, cwd=folder)


def percentages(text):
    return [float(number) for number in re.findall(r"([\d.]+)%", text)]


def test_quickstart(tmp_path):
    assert min(percentages(example("quickstart.py", tmp_path))[-2:]) > 95


def test_train_kernel(tmp_path):
    before, after, baseline = percentages(example("train_kernel.py", tmp_path))
    assert after > before and min(after, baseline) > 90


def test_train_encoder(tmp_path):
    before, after = percentages(example("train_encoder.py", tmp_path))
    assert after > before + 5


def test_three_devices(tmp_path):
    errors = re.findall(r"mitigate=False: ([\d.]+)", example("three_devices.py", tmp_path))
    assert max(map(float, errors[:2])) < 0.06 < float(errors[2])


def test_molecules(tmp_path):
    output = example("molecules.py", tmp_path, "--points", 11)
    aligned, random = map(float, re.findall(r"rho\| = ([\d.]+)", output))
    assert random < aligned / 3 and ", converged" in output


def test_mnist_on_enlarged_digits(tmp_path):
    digits = load_digits()
    images = np.pad(digits.images.repeat(3, 1).repeat(3, 2), [(0, 0), (2, 2), (2, 2)])
    np.savez(tmp_path / "data.npz", images=images.astype(np.uint8), labels=digits.target)
    output = example("mnist.py", tmp_path, "--data", "data.npz")
    mean = (digits.data / np.linalg.norm(digits.data, axis=1, keepdims=True)).mean(0)
    assert f"|mu|^2 = {mean @ mean:.6f}" in output
    assert len(list(tmp_path.glob("figures/*.png"))) == 3
