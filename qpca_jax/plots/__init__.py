"""Matplotlib plots. Each takes optional axes and returns the axes it drew on."""

from .completion import error_curves, kernel_heatmap

__all__ = ["error_curves", "kernel_heatmap"]
