PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
ROWS := ingest input train-cnn train-resnet search serve predict score scale gpu
ONLY ?= $(ROWS)
BUNDLE ?= runs/quick

.PHONY: demo test lint test-slow bench pin

demo: $(INSTALLED)
	$(BIN)/raycxr demo

test: lint
	$(BIN)/pytest -q

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-slow: $(INSTALLED)
	$(BIN)/pytest -q -m slow

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@

bench: $(addprefix bench-,$(ONLY))

bench-train-%: $(INSTALLED)
	$(BIN)/python benchmarks/train.py $*

bench-search-optuna: $(INSTALLED)
	$(BIN)/python benchmarks/search.py --against optuna

bench-serve bench-predict: bench-%: $(INSTALLED) | $(BUNDLE)/metrics.json
	$(BIN)/pip install --quiet -c constraints.txt -e '.[bench]'
	$(BIN)/python benchmarks/$*.py $(BUNDLE)

bench-%: $(INSTALLED)
	$(BIN)/python benchmarks/$*.py

runs/quick/metrics.json: | $(INSTALLED)
	$(BIN)/raycxr run ../shared/data/nih-sample --recipe quick --out runs/quick

# CUDA's packages are left to torch, which pins them for each platform.
pin:
	$(BIN)/pip list --format=freeze --exclude-editable --exclude pip | grep -Eiv '^(nvidia-|cuda-|triton)' > constraints.txt
