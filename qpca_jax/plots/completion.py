"""Plots of completed kernels, and of their error."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..runtime.checks import as_rows
from .axes import axes_or_new


def kernel_heatmap(K: Any, mask: Any = None, *, ax: Any = None) -> Any:
    """Draw a kernel or a block of one: blue where `mask` says measured, and orange elsewhere."""
    matrix = np.asarray(as_rows("K", K, ndim=2))
    known = np.ones(matrix.shape, bool) if mask is None else np.asarray(mask, bool)
    if known.shape != matrix.shape:
        raise ValueError(f"mask must have the shape of K, {matrix.shape}, not {known.shape}.")
    ax = axes_or_new(ax)
    style = {"vmin": matrix.min(), "vmax": matrix.max(), "interpolation": "nearest"}
    parts = [("measured", known, "Blues"), ("completed", ~known, "Oranges")]
    for place, (label, shown, colors) in enumerate(part for part in parts if part[1].any()):
        image = ax.imshow(np.ma.array(matrix, mask=~shown), cmap=colors, **style)
        bar = ax.inset_axes((1.03, 0.52 * (1 - place), 0.04, 0.48))
        ax.figure.colorbar(image, cax=bar, label=label)
    ax.set(xlabel="column", ylabel="row")
    return ax


def error_curves(
    overlaps: Any, errors: Mapping[str, Any], *, rank: float | None = None, ax: Any = None
) -> Any:
    """Draw completion error against overlap, one curve for each label, and mark the `rank`.

    Errors with axes (repeat, overlap) are drawn as their median, with the quartiles shaded.
    """
    ax = axes_or_new(ax)
    for label, values in errors.items():
        repeats = np.atleast_2d(values)
        if repeats.shape[1:] != np.shape(overlaps):
            raise ValueError(f"errors[{label!r}] must have one value for each of the overlaps.")
        low, median, high = np.quantile(repeats, [0.25, 0.5, 0.75], axis=0)
        (line,) = ax.plot(overlaps, median, marker="o", markersize=3, label=label)
        ax.fill_between(overlaps, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    if rank is not None:
        ax.axvline(rank, color="gray", linestyle=":", label="rank")
    ax.set(xlabel="overlap", ylabel="error on the unknown entries", yscale="log")
    ax.legend(fontsize="small")
    return ax
