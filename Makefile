PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint stubs

# PHOTOS=folder audits your own pictures in place of the samples.
demo: .venv/installed
	$(BIN)/sufficio demo $(if $(PHOTOS),"$(PHOTOS)")

test: .venv/installed-dev
	$(BIN)/pytest

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

stubs:
	PYTHON=$(PYTHON) proto/generate.sh

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Sufficio needs Python 3.11 or later: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.[cpu,export]'
	@touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.[cpu,export,dev]'
	@touch $@ .venv/installed
