PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/bin
SCRIPT := src/tellwhy/report/assets/script
export DENO_NO_UPDATE_CHECK := 1

.PHONY: demo test lint

demo: .venv/.installed
	$(BIN)/tellwhy demo

test: .venv/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/deno check --config $(SCRIPT)/deno.json $(SCRIPT)
	$(BIN)/deno lint --config $(SCRIPT)/deno.json $(SCRIPT)
	$(BIN)/deno fmt --check --config $(SCRIPT)/deno.json $(SCRIPT)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e ".[dev]"
	touch .venv/.installed $@
