PYTHON ?= python3
CHIP_PYTHON ?= python3.12
BIN := .venv/bin
# Files run in the order that tests/conftest.py gives them, with the light ones last.
PYTEST := $(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: quickstart test test-all test-sample lint gpu-check
.PHONY: compile-check compile-check-h100 compile-check-tpu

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

test-all: .venv/.installed-dev .venv/.installed-parity .venv-openenv/.installed
	$(PYTEST) --dist load

test-sample: .venv/.installed-dev .venv/.installed-parity .venv-openenv/.installed
	$(PYTEST) -m slow --sample 2 --dist load

# OpenEnv's server wants an older `mcp` than ours, so the tests run it from here.
.venv-openenv/.installed:
	$(PYTHON) -m venv .venv-openenv
	.venv-openenv/bin/python -m pip install --quiet 'openenv>=0.10'
	touch $@

# Each chip's compiler has an environment of its own. The GPU kernels need Python 3.12.
.PRECIOUS: .venv-%/.installed
.venv-%/.installed: setup.py
	test -x .venv-$*/bin/python || $(CHIP_PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet --editable '.[$*]'
	touch $@

compile-check: compile-check-h100 compile-check-tpu

compile-check-h100: .venv-cuda/.installed
	.venv-cuda/bin/python scripts/measure/compile_check.py h100

compile-check-tpu: .venv-tpu/.installed
	.venv-tpu/bin/python scripts/measure/compile_check.py v5e v6e

# Uses the Python that is active, because a GPU machine often has its own JAX and no network.
gpu-check:
	$(PYTHON) -m scripts.gpu_check $(FLAGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
