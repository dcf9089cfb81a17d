PYTHON ?= python3
BIN := .venv/bin

.PHONY: install quickstart test test-gpu lint

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

quickstart: install
	PATH="$(CURDIR)/$(BIN):$$PATH" mmrl train quickstart
	@echo "(To get the mmrl command in this shell: . $(BIN)/activate)"

test: install
	$(BIN)/python -m pytest

test-gpu: install
	$(BIN)/python -m pytest -m gpu

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
