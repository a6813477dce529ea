"""Pickle the models of `script_v1.py`, each with its answers.

Run it on release 0.1.0 only, under each Python, as `python -m tests.released.write_script_v1`.
"""

import pickle
import sys
from pathlib import Path

import jax

from tests.released.circuits import TEST, TRAIN, VALUES

SCRIPT = Path("tests/released/script_v1.py")

if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    __file__ = str(SCRIPT)
    exec(compile(SCRIPT.read_text(), SCRIPT, "exec"))
    for name, model in globals()["models"]().items():
        model.fit(TRAIN, VALUES)
        pickled = pickle.dumps((model, (getattr(model, "predict", None) or model.transform)(TEST)))
        for folder in (sys.prefix, sys.base_prefix):  # These belong to the machine that writes.
            pickled = pickled.replace(folder.encode(), b"_" * len(folder))
        file = f"{name}_python3{sys.version_info.minor}.pickle"
        (SCRIPT.parent / "v1_scripts" / file).write_bytes(pickled)
