PYTHON ?= python3
BIN := .venv/bin
# Python compiles the few files that are used, which is much quicker than pip compiling them all.
# It must be allowed to keep them, or every process that a test starts compiles torch again.
unexport PYTHONDONTWRITEBYTECODE
PIP := $(BIN)/pip install --quiet --no-compile --constraint constraints.txt
PYTEST := pytest --quiet --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: demo test pytest test-oldest test-cross lint types docs

# Trains on a synthetic load, and leaves a forecast and its plot in demo/.
demo: .venv/product
	mkdir -p demo
	$(BIN)/python examples/sample.py demo/synthetic-load.csv
	$(BIN)/gatewise train forecast demo/synthetic-load.csv --time time --target load \
		--known temperature --horizon 24 -o demo/load.gw
	$(BIN)/gatewise predict demo/load.gw demo/synthetic-load.csv \
		-o demo/forecast.csv --plot demo/forecast.png

# mypy has one thread, so the tests run beside it.
test: lint
	$(MAKE) --jobs 2 docs types pytest

pytest: .venv/tools
	OMP_NUM_THREADS=1 $(BIN)/$(PYTEST)

# Runs the tests with every dependency at the floor that pyproject.toml declares.
# conda-forge's torch needs its own libstdc++, and a wheel that is imported first loads the system's.
# The tests of exported C inherit that, and their sanitiser would refuse it.
OLDEST ?= .venv-oldest
test-oldest: $(OLDEST)/tools
	LD_PRELOAD=$$(ls $(abspath $(OLDEST))/lib/libstdc++.so.6 2>/dev/null) \
		ASAN_OPTIONS=verify_asan_link_order=0 OMP_NUM_THREADS=1 $(OLDEST)/bin/$(PYTEST)

# Runs exported C on an emulated Cortex-M4, and the CPU's kernels on an emulated aarch64.
CROSS := gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm \
	gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo) env DEBIAN_FRONTEND=noninteractive
test-cross: .venv/tools
	dpkg --status $(CROSS) >/dev/null 2>&1 || { $(AS_ROOT) apt-get update -qq && \
		$(AS_ROOT) apt-get install -qq --no-install-recommends $(CROSS); }
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --capture no tests/ship/cross

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports

types: .venv/tools
	$(BIN)/mypy

# Builds the manual into site/.
docs: .venv/tools
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

.venv/product: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) torch
	$(PIP) --editable .
	touch $@

.venv/tools: .venv/product
	$(PIP) --editable '.[dev]'
	touch $@

# PyPI's torch for Linux brings gigabytes of CUDA, so conda-forge's CPU build comes first.
$(OLDEST)/bin/pip:
	if command -v micromamba >/dev/null; then \
		micromamba create --quiet --yes --prefix $(abspath $(OLDEST)) --channel conda-forge \
			python=3.11 pip pytorch-cpu==$$($(PYTHON) tests/floors.py | sed -n 's/^torch==//p'); \
	else $(PYTHON) -m venv $(OLDEST); fi

$(OLDEST)/tools: pyproject.toml | $(OLDEST)/bin/pip
	$(PYTHON) tests/floors.py >$(OLDEST)/floors.txt
	$(OLDEST)/bin/pip install --quiet --no-compile --constraint $(OLDEST)/floors.txt --editable '.[test]'
	touch $@
