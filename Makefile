# `make demo` and `make test` install whatever is missing, then run.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint test-tools

demo: .venv/installed
	deploy/need nats-server
	$(BIN)/tidegate demo

# Raylets abort on a busy machine, so the tests that start Ray run alone.
test: export PATH := $(CURDIR)/$(BIN):$(PATH)
test: test-tools
	$(BIN)/pytest -q -m "not live" -n auto --maxprocesses 4 --dist loadfile
	$(BIN)/pytest -q -m live

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-tools: .venv/installed-dev
	tests/setup.sh

$(BIN)/uv:
	$(PYTHON) -c 'import ensurepip' 2>/dev/null || deploy/need python3-venv
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv --editable '.[dev]'
	touch $@ .venv/installed
