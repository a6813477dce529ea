"""Hermitian products and leading eigenpairs, with derivatives that stay finite."""
