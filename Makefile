PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready

.PHONY: demo test test-gpu lint bench bench-gpu install

demo: $(READY)
	$(BIN)/actstore demo actstore-demo

test: $(READY)
	$(BIN)/pytest

test-gpu: $(READY)
	$(BIN)/pytest -m gpu

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: $(READY)
	$(BIN)/python -m benchmarks

bench-gpu: $(READY)
	$(BIN)/python -m benchmarks gpu

install: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[acoustics,dev]'
	$(BIN)/python scripts/fetch_spacy_pipeline.py
	touch $@
