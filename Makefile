PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test test-quick setup lint docs gpu

demo: .venv/.package
	$(BIN)/graphsage demo

# Two processes fill two cores, so only the tests that use the fixture `two_threads` get threads, which must not spin.
# Freed memory is kept, because faulting it in again is slow on virtual machines.
test test-quick: export OMP_NUM_THREADS = 1
test test-quick: export OMP_WAIT_POLICY = passive
test test-quick: export MALLOC_TRIM_THRESHOLD_ = 268435456
test test-quick: export MALLOC_MMAP_THRESHOLD_ = 33554432

test: setup
	$(BIN)/pytest -n 2 --dist worksteal

test-quick: setup
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow and not triton"

# On a GPU: the kernels' contract, every task on the device, and then the benchmark.
gpu: setup
	$(BIN)/pytest -m triton -k "not compiles"
	$(BIN)/python benchmarks/gpu.py

setup: .venv/.tools

docs: setup
	$(BIN)/mkdocs build --strict

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.package: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) --editable .
	touch $@

.venv/.tools: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) --editable '.[dev]'
	touch $@ .venv/.package
