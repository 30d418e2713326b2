PYTHON ?= python3
BIN := .venv/bin
LOWEST := .venv-lowest/bin

.PHONY: demo test test-lowest lint peers

demo: .venv/installed
	$(BIN)/condflow demo

test: .venv/installed
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile

# Each dependency at the lowest version that pyproject.toml allows. The test tools, which have no
# floors, are installed afterwards and leave those versions alone. Old releases may use what
# their own, newer dependencies deprecate.
test-lowest:
	$(PYTHON) -m venv --clear .venv-lowest
	$(LOWEST)/pip install --quiet uv
	$(LOWEST)/uv pip install --python $(LOWEST)/python --resolution lowest-direct --editable '.[dask]'
	$(LOWEST)/uv pip install --python $(LOWEST)/python --quiet pytest hypothesis openpyxl
	$(LOWEST)/pytest -q -W ignore::DeprecationWarning tests/cli tests/estimators/test_answers.py \
		'tests/test_docs.py::test_code_runs[README.md]' \
		tests/estimators/test_scale.py::test_members_train_on_a_dask_cluster_though_a_worker_dies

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
