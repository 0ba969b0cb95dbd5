PYTHON ?= python3
BIN := .venv/bin

# Two lanes of about equal length run at once. Then the tests that need the cores to themselves run alone.
CLUSTER := $(addprefix tests/,constraints install kube kubeclient guest)
ALONE := alone or guest
# With a fixed seed, a failure in CI can be repeated.
PYTEST := PYTHONHASHSEED=$${PYTHONHASHSEED:-0} $(BIN)/pytest

.PHONY: demo test test-cluster test-machine test-alone lint bench

demo: .venv/installed
	$(BIN)/python examples/demo.py

test: .venv/installed-dev
	$(MAKE) --no-print-directory --jobs 2 --keep-going test-cluster test-machine
	$(MAKE) --no-print-directory test-alone

test-cluster:
	$(PYTEST) -m 'not ($(ALONE))' $(CLUSTER)

test-machine:
	@report=$$($(PYTEST) --quiet -m 'not ($(ALONE))' $(addprefix --ignore=,$(CLUSTER)) 2>&1); \
	status=$$?; printf '\n%s\n' "$$report"; exit $$status

test-alone:
	$(PYTEST) -m '$(ALONE)'

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# `make bench ONLY="core replay"` runs some of them.
bench: .venv/installed-dev
	$(BIN)/python -m bench $(ONLY)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed
