# Each target sets up what it needs in .venv. It takes Python 3.11 or later and a C++17 compiler.
PYTHON ?= python3
BIN := .venv/bin
SOURCES := pyproject.toml CMakeLists.txt $(wildcard cpp/*/*)
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --config-settings=build-dir=build/venv

.PHONY: demo test lint bench

demo: .venv/has-demo
	$(BIN)/xdcf demo

test: .venv/has-test
	$(BIN)/pytest -q -n auto

lint: .venv/has-test .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror cpp/*/*

bench: .venv/has-bench
	$(BIN)/pytest -q bench $(ARGS)

.venv/has-%: $(SOURCES) constraints.txt | .venv
	$(INSTALL) --editable ".[$*]"
	@touch $@

.venv:
	$(PYTHON) -m venv .venv
