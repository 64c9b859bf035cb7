PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/installed
ROWS := job ingest train-resnet serve predict dicom commands score scale gpu
ONLY ?= $(ROWS)
BUNDLE ?= runs/quick
DEBIAN := chromium dcmtk dicom3tools iproute2 strace
DEBIAN_SLOW := munge orthanc orthanc-dicomweb slurm-wlm
APT := apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends

.PHONY: demo test pytest lint test-slow debian debian-slow bench pin

demo: $(INSTALLED)
	$(BIN)/raycxr demo

test:
	$(MAKE) --jobs=2 --output-sync lint pytest

# Where Python may not write bytecode, each of Ray's processes would compile raycxr again.
pytest: $(INSTALLED)
	$(BIN)/python -m compileall -q raycxr
	$(BIN)/pytest -q -rfEs

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-slow: $(INSTALLED)
	$(BIN)/pytest -q -rfEs -m slow

# Programs that the tests use. Without one, its tests say that they were skipped.
debian:
	$(APT) $(DEBIAN) >/dev/null

debian-slow:
	$(APT) $(DEBIAN) $(DEBIAN_SLOW) >/dev/null

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev,mlflow,onnx,transformers,xrv]'
	touch $@

bench: $(addprefix bench-,$(ONLY))

bench-train-resnet: $(INSTALLED)
	$(BIN)/python benchmarks/train.py

.venv/bench: $(INSTALLED)
	$(BIN)/pip install --quiet -c constraints.txt -e '.[bench]'
	touch $@

bench-serve bench-predict bench-dicom bench-commands: bench-%: .venv/bench | $(BUNDLE)/metrics.json
	$(BIN)/python benchmarks/$*.py $(BUNDLE)

bench-%: .venv/bench
	$(BIN)/python benchmarks/$*.py

runs/quick/metrics.json: | $(INSTALLED)
	$(BIN)/raycxr run ../shared/data/nih-sample --recipe quick --out runs/quick

# CUDA's packages are left to torch, which pins them for each platform.
pin:
	$(BIN)/pip list --format=freeze --exclude-editable --exclude pip --exclude raycxr | grep -Eiv '^(nvidia-|cuda-|triton)' > constraints.txt
