"""Kernels between the states of rows, and what is computed from them."""
