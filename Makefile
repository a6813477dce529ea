PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/.has-plot
	$(BIN)/python examples/quickstart.py

test: .venv/.has-test
	$(BIN)/python -m pytest -n 2 --benchmark-disable

lint: .venv/.has-test .venv/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright

bench: .venv/.has-test .venv-catalyst/.installed
	$(BIN)/python -m pytest benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

# Catalyst pins a JAX that Equinox excludes, so the benchmarks run it from its own environment.
.venv-catalyst/.installed:
	$(PYTHON) -m venv .venv-catalyst
	.venv-catalyst/bin/python -m pip install --quiet pennylane-catalyst
	touch $@
