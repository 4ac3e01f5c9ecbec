# Each target installs what it needs into $(VENV), again only when pyproject.toml changes.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --disable-pip-version-check --editable

.PHONY: demo test lint lowest
.NOTPARALLEL:

demo: $(VENV)/has-package
	$(BIN)/python examples/demo.py

test: $(VENV)/has-test
	$(BIN)/python -m pytest -q -n auto $(PYTEST_FLAGS)

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The tests, on the oldest releases that pyproject.toml allows. PYTEST_FLAGS can name a part of them.
lowest: $(VENV)/has-python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv venv --quiet --clear --seed --python $(BIN)/python $(VENV)/lowest
	$(BIN)/uv pip install --python $(VENV)/lowest --resolution lowest-direct --editable '.[test]'
	$(VENV)/lowest/bin/python -m pytest -q -n auto $(PYTEST_FLAGS)

$(VENV)/has-python:
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and \
		sys.exit("graphc needs Python 3.11 or later; name one, as in: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	@touch $@

$(VENV)/has-package: pyproject.toml $(VENV)/has-python
	$(INSTALL) .
	@touch $@

$(VENV)/has-test $(VENV)/has-lint: $(VENV)/has-%: pyproject.toml $(VENV)/has-python
	$(INSTALL) '.[$*]'
	@touch $@ $(VENV)/has-package
