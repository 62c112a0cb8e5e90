PYTHON ?= python3
VENV := .venv
INSTALL := $(VENV)/bin/pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint bench-install

demo: $(VENV)/.has-train
	$(VENV)/bin/waferscreen demo

test: $(VENV)/.has-dev
	$(VENV)/bin/pytest --numprocesses=2 --dist=loadfile

lint: $(VENV)/.has-dev
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache
	$(VENV)/bin/mkdocs build --strict

bench-install: $(VENV)/.has-bench

$(VENV)/.has-%: pyproject.toml constraints.txt | $(VENV)/bin/pip
	$(INSTALL) ".[$*]"
	touch $@

$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)
