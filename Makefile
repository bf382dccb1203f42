PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint docs pictures bench

demo: $(VENV)/installed-plot
	$(BIN)/python examples/demo.py

test: $(VENV)/installed-test
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(VENV)/installed-dev
	$(BIN)/mkdocs build --strict

pictures: $(VENV)/installed-test
	mkdir -p build
	$(BIN)/python -m pytest -q tests/test_docs.py::test_snippets --basetemp build/snippets
	for picture in docs/pictures/*.png; do cp $$(find build/snippets -name $${picture##*/}) $$picture; done
	for diagram in docs/pictures/*.dot; do dot -Tsvg $$diagram -o $${diagram%.dot}.svg; done

bench: $(VENV)/installed-bench
	$(BIN)/python -m benchmarks.training
	$(BIN)/python -m benchmarks.degradations
	$(BIN)/python -m benchmarks.speed

$(VENV)/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
