"""The `--out` option that the plotting examples share."""

import argparse
from pathlib import Path


def parser(description):
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("--out", type=Path, default=Path("figures"), help="folder for the plots")
    return arguments


def save(figure, folder, name):
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / name, dpi=110)
    print(f"saved {folder / name}")
