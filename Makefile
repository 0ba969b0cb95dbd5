PYTHON ?= python3
BIN := .venv/bin

# These run beside the cluster's tests, and are over before those that measure the kernel's CPU shares.
BESIDE := $(addprefix tests/,api cli colocation config constraints core ledger replay)
CLUSTER := $(addprefix tests/,install kube kubeclient)
OTHERS := $(filter-out $(BESIDE) $(CLUSTER),$(sort $(patsubst %/,%,$(dir $(wildcard tests/*/test_*.py)))))

.PHONY: demo test test-beside test-systems lint bench

demo: .venv/installed
	$(BIN)/python examples/demo.py

test: .venv/installed-dev
	$(MAKE) --no-print-directory --jobs 2 --keep-going test-systems test-beside

test-systems:
	$(BIN)/pytest $(CLUSTER) $(OTHERS)

test-beside:
	@report=$$($(BIN)/pytest --quiet $(BESIDE) 2>&1); status=$$?; printf '\n%s\n' "$$report"; exit $$status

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
