PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -q -n 2 --dist loadfile

.PHONY: quickstart test test-all test-sample lint

# A stamp for each extra, so that it is installed once, and again when setup.py changes.
.PRECIOUS: .venv/.installed-%
.venv/.installed-%: setup.py
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.$(if $(filter-out core,$*),[$*])'
	touch $@

quickstart: .venv/.installed-core
	$(BIN)/jaxrl train --config=quickstart --recipe=dump $(FLAGS)

test: .venv/.installed-dev
	$(PYTEST) -m 'not slow'

test-all: .venv/.installed-dev .venv/.installed-parity
	$(PYTEST)

test-sample: .venv/.installed-dev .venv/.installed-parity
	$(PYTEST) -m slow --sample 3

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
