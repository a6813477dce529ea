"""Ensembles of states and their principal components."""
