PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint peers

demo: .venv/installed
	$(BIN)/condflow demo

test: .venv/installed
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

# The benchmarks' environment. LightGBMLSS pins an older PyTorch than it needs.
peers:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --requirement benchmarks/requirements.txt --editable .
	.venv-peers/bin/pip install --quiet --no-deps --requirement benchmarks/requirements-no-deps.txt
