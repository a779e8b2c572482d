# Each target sets up what it needs in .venv. It takes Python 3.11 or later and a C++17 compiler.
PYTHON ?= python3
VENV ?= .venv
CONSTRAINTS ?= constraints.txt

BIN := $(VENV)/bin
CPP_FILES := $(wildcard cpp/bindings/*.?pp cpp/core/*/*.?pp)
SOURCES := pyproject.toml CMakeLists.txt $(CPP_FILES)
INSTALL := $(BIN)/pip install --quiet --no-compile --constraint $(CONSTRAINTS)
# Packages are compiled to bytecode as they are first imported, so Python must keep it.
unexport PYTHONDONTWRITEBYTECODE
# The build tools live in the environment, so that a second build compiles only what changed.
BUILD := $(INSTALL) --no-build-isolation

# The instruction sets that this machine runs, and the tests that reach the C++ core without torch.
# Of models that share their kernels, one is enough.
ISAS = $(shell $(BIN)/python -c "from xdcf import _core; print(*_core.available)")
FEW_MODELS := -k "not (CDL or CDN or CFGCN or DHCD or LSTM or NCF or Biases or Popular \
	or CFOPM_2 or TLMPM)"
KERNEL_TESTS := tests/kernels tests/psychometric/test_kernels.py tests/bayes/test_row_steps.py \
	tests/bayes/test_predictions.py tests/data/test_kernels.py tests/ranking/test_kernels.py \
	tests/ranking/test_interest.py::test_returns_dislikes_and_repeats_against_plain_counts \
	tests/rules/test_selection.py tests/safety/test_kept_files.py $(FEW_MODELS)
# Bad input meets the same checks under every instruction set.
INPUT_TESTS := tests/data/test_files.py \
	tests/safety/test_forged_files.py::test_a_forged_file_raises_only_our_errors $(FEW_MODELS)
# Whole fits of a ranking, on one thread and on several.
FIT_TESTS := tests/ranking/test_lists.py \
	tests/ranking/test_markets.py::test_lists_do_not_depend_on_threads_or_on_the_order_of_users \
	tests/ranking/test_own_signals.py::test_a_registered_signal_joins_the_others_with_any_number_of_parts

.PHONY: demo test test-isas test-sanitized test-oldest lint bench
.PHONY: sanitized-fits sanitized-inputs sanitized-kernels

demo: $(VENV)/has-demo
	$(BIN)/xdcf demo

# PostgreSQL's tests are skipped unless XDCF_TEST_POSTGRES is the URL of a database to write in.
test: $(VENV)/has-test
	$(BIN)/pytest -q -rfEs -n auto --dist worksteal $(ARGS)

# `make test` covers the widest instruction set, and this the others.
test-isas: $(VENV)/has-test
	echo $(filter-out $(lastword $(ISAS)),$(ISAS)) | tr ' ' '\n' | xargs -P 0 -I {} \
		env XDCF_ISA={} $(BIN)/pytest -q -p no:cacheprovider $(FIT_TESTS) $(KERNEL_TESTS)

# -S keeps the editable install from hiding the sanitised build. Python itself is not built with
# the sanitisers, so their runtime is preloaded, and what Python leaves unfreed is not reported.
# pytrec_eval, the reference for the metrics, frees what it took with new; the core calls neither.
SANITIZED_PYTEST = PYTHONPATH=build/sanitized:$$(echo $(VENV)/lib/*/site-packages) \
	ASAN_OPTIONS=detect_leaks=0:alloc_dealloc_mismatch=0 UBSAN_OPTIONS=print_stacktrace=1 \
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	$(BIN)/python -S -m pytest -q --capture=sys -p no:cacheprovider

# Whole fits are slow here, so only the widest instruction set runs them.
test-sanitized: sanitized-fits sanitized-inputs sanitized-kernels

sanitized-fits: build/sanitized/xdcf $(VENV)/has-test
	$(SANITIZED_PYTEST) $(FIT_TESTS) -k "not test_one_result_for_any_threads"

sanitized-kernels: build/sanitized/xdcf $(VENV)/has-test
	printf '%s\n' $(ISAS) | xargs -P 0 -I {} env XDCF_ISA={} $(SANITIZED_PYTEST) $(KERNEL_TESTS)

sanitized-inputs: build/sanitized/xdcf $(VENV)/has-test
	$(SANITIZED_PYTEST) $(INPUT_TESTS)

test-oldest:
	$(MAKE) test VENV=.venv-oldest CONSTRAINTS=constraints-oldest.txt

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(CPP_FILES)

bench: $(VENV)/has-bench
	$(BIN)/pytest -q bench $(ARGS)

# It needs only the build tools and no pip, so it can run beside an install, on the idle cores.
.PHONY: build/sanitized/xdcf
build/sanitized/xdcf: $(VENV)/can-build
	$(BIN)/cmake -S . -B build/sanitized-objects -G Ninja --log-level=WARNING \
		-DCMAKE_BUILD_TYPE=Debug -DXDCF_SANITIZE=ON -DCMAKE_INSTALL_MESSAGE=NEVER \
		-DCMAKE_MAKE_PROGRAM="$(abspath $(BIN)/ninja)" -DPython_EXECUTABLE="$(abspath $(BIN)/python)" \
		-Dpybind11_DIR="$$($(BIN)/python -m pybind11 --cmakedir)"
	nice $(BIN)/ninja --quiet -C build/sanitized-objects
	rm -rf build/sanitized && mkdir build/sanitized && cp -R python/xdcf $@
	$(BIN)/cmake --install build/sanitized-objects --prefix build/sanitized

# mypy reads the libraries that the tests use, and one install of both is quicker than two.
$(VENV)/has-lint: $(SOURCES) $(VENV)/can-build
	$(BUILD) --config-settings=build-dir=build/$(VENV) --editable ".[test,lint]"
	@touch $@ $(VENV)/has-test

$(VENV)/has-%: $(SOURCES) $(VENV)/can-build
	$(BUILD) --config-settings=build-dir=build/$(VENV) --editable ".[$*]"
	@touch $@

$(VENV)/can-build: $(CONSTRAINTS)
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) scikit-build-core pybind11 cmake ninja setuptools wheel
	@touch $@
