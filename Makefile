PYTHON ?= python3
BIN := .venv/bin
PIP ?= $(BIN)/python -m pip

.PHONY: train test lint pytest benchmark gpu

train: .venv/installed
	$(BIN)/python main.py fit --config configs/countdown.yaml $(ARGS)

test: lint pytest

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

pytest: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist worksteal $(ARGS)

benchmark: .venv/installed
	$(BIN)/python -m benchmarks.step $(ARGS)

gpu: .venv/installed
	$(BIN)/python -c 'import sys, torch; sys.exit(not torch.cuda.is_available() and "torch sees no GPU")'
	HF_HUB_OFFLINE=1 $(BIN)/pytest tests/test_gpu.py tests/policy/test_kernels.py
	HF_HUB_OFFLINE=1 $(BIN)/python -m benchmarks.step --workloads '[qwen2.5-1.5b, qwen3-4b]' $(ARGS)

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "Python 3.15+ is needed: make PYTHON=python3.15")'
	$(PYTHON) -m venv .venv
	$(PIP) install --quiet --constraint constraints.txt --editable '.[dev,benchmark]'
	touch $@
