PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/ready
TESTABLE := $(VENV)/testable
# pip finds torch wherever it is set up to look. uv installs the rest several times faster.
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt

.PHONY: demo test test-gpu lint bench bench-gpu install

demo: $(READY)
	$(BIN)/actstore demo actstore-demo

test: $(TESTABLE)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup

test-gpu: $(TESTABLE)
	$(BIN)/pytest -m gpu

lint: $(TESTABLE)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: $(TESTABLE)
	$(BIN)/python -m benchmarks

bench-gpu: $(TESTABLE)
	$(BIN)/python -m benchmarks gpu

install: $(TESTABLE)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile --no-deps --constraint constraints.txt uv torch
	$(INSTALL) --editable '.[acoustics]'
	$(BIN)/python scripts/fetch_spacy_pipeline.py
	touch $@

$(TESTABLE): $(READY)
	$(INSTALL) --editable '.[acoustics,allosaurus,fasttext,s3,dev]'
	scripts/install_ppgs.sh $(BIN)/python $(INSTALL)
	touch $@
