"""Benchmarks that time qpca_jax beside its peers. See docs/performance.md."""
