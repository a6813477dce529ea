"""The file format of everything that can be saved: a NumPy archive with a JSON header."""

import json
import os
import tempfile
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

_HEADER = "header"


def save(
    path: str | os.PathLike[str],
    kind: str,
    version: int,
    settings: Mapping[str, Any],
    arrays: Mapping[str, Any],
) -> None:
    """Write a file whole or not at all, so that a failure leaves the old one in place."""
    target = Path(path).resolve()
    header = json.dumps({"kind": kind, "version": version, "settings": settings})
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=f".{target.name}.") as folder:
        draft = Path(folder) / target.name
        with draft.open("wb") as file:
            np.savez(file, allow_pickle=False, **{_HEADER: np.array(header)}, **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)


def load(
    path: str | os.PathLike[str], kind: str, newest: int
) -> tuple[int, dict[str, Any], dict[str, np.ndarray]]:
    """Return the version, settings and arrays of a saved file. It runs no code from the file."""
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                arrays = {name: archive[name] for name in archive.files}
            header = json.loads(str(arrays.pop(_HEADER)))
            found, version, settings = header["kind"], header["version"], header["settings"]
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, OSError) as error:
            raise ValueError(f"{path} is truncated, damaged or not a saved {kind}.") from error
    if found != kind:
        raise ValueError(f"{path} holds a {found}, not a {kind}.")
    if version > newest:
        raise ValueError(f"{path} has format {version}, and needs a newer qpca_jax to open.")
    return version, settings, arrays
