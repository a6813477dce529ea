"""Matplotlib plots. Each takes optional axes and returns the axes it drew on."""
