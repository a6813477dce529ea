PYTHON ?= python$(shell cat .python-version)
SUITES ?= benchmarks
BIN := .venv/bin

.PHONY: demo test test-slow lint bench docs pictures

demo: .venv/.has-plot
	$(BIN)/python examples/quickstart.py

test: .venv/.has-test
	$(BIN)/python -m pytest -n 2 --benchmark-disable -m "not slow"

test-slow: .venv/.has-test
	$(BIN)/python -m pytest -n 2 --benchmark-disable -m slow

lint: .venv/.has-test .venv/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright

bench: .venv/.has-test .venv-catalyst/.installed .venv-peers/.installed
	$(BIN)/python -m pytest $(SUITES) --benchmark-quiet $(ARGS)

docs: .venv/.has-docs
	$(BIN)/mkdocs build --strict

pictures: .venv/.has-test
	$(BIN)/python docs/render.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

# These peers pin versions that clash with ours, so the benchmarks run them from their own homes.
PEERS_catalyst := pennylane-catalyst
PEERS_peers := qiskit-machine-learning squlearn "qiskit-ibm-runtime<0.46"
PYTHON_catalyst ?= $(PYTHON)
# sQUlearn needs Qulacs, which has no build for Python 3.14.
PYTHON_peers ?= python3.13

.venv-%/.installed:
	$(PYTHON_$*) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet $(PEERS_$*)
	touch $@
