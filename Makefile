# Each target installs what it needs into $(VENV) first.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The files start in the order of tests/conftest.py. A test that hangs prints its threads' stacks.
PYTEST_FLAGS ?= -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder -o faulthandler_timeout=300
CORE := $(wildcard tfshard/codec/core/*.[ch])
BUILT := tfshard/codec/_core.abi3.so
OLDEST_PYTHON := 3.11
NEWEST_PYTHON := 3.14

# Without bytecode, each of the tests' subprocesses would compile Beam and TensorFlow again.
unexport PYTHONDONTWRITEBYTECODE
# Otherwise uv knows only its own certificates, and cannot reach a private package index.
export UV_SYSTEM_CERTS := 1

.PHONY: install demo test test-all test-full test-floors test-newest-python lint flink benchmark clean
.PHONY: install-floors install-newest-python

install: $(VENV)/.has-base $(BUILT)
	@# One environment may serve several checkouts: it follows the one that make runs in.
	@$(BIN)/python -I -c 'import tfshard; assert tfshard.__file__.startswith("$(CURDIR)/")' \
		2>/dev/null || $(BIN)/pip install --quiet --no-deps --editable .

demo: install
	$(BIN)/tfshard convert examples/plants.csv -o out/demo --shard-size 20kB --overwrite
	$(BIN)/tfshard head out/demo -n 3
	$(BIN)/tfshard info out/demo

test: $(VENV)/.has-test install
	$(BIN)/pytest $(PYTEST_FLAGS) -m "not full"

# Adds the tests that need torch, Ray, Grain, Go or a browser.
test-all: test test-full

test-full: $(VENV)/.has-test-all install
	$(BIN)/pytest $(PYTEST_FLAGS) -m full

# The smoke test on the oldest Python and the lowest versions that pyproject.toml allows.
# The dataflow extra is left out: it only adds to Beam, and would raise protobuf above its floor.
install-floors test-floors: EXTRAS := audio,avro,bigquery,delta,huggingface,iceberg,image,postgresql,ray,s3,sqlite,tensorflow,torch
# The google-api-core that goes with this protobuf announces the end of Python 3.11 on stderr.
test-floors: export PYTHONWARNINGS := ignore:You are using a Python version:FutureWarning
test-floors: install-floors
	$(call smoke_test,floors)

install-floors: $(BIN)/uv
	.ci/make-venv $(BIN)/uv $(OLDEST_PYTHON) $(VENV)/floors
	$(BIN)/uv pip compile --quiet --python $(VENV)/floors --resolution lowest-direct --no-deps \
		--extra $(EXTRAS) pyproject.toml > $(VENV)/floors/floors.txt
	$(call install_libraries,floors,--constraint $(VENV)/floors/floors.txt)

# The smoke test on the newest Python that Beam supports, with the newest version of everything.
install-newest-python test-newest-python: EXTRAS := audio,avro,bigquery,dataflow,delta,huggingface,iceberg,image,postgresql,ray,s3,sqlite,tensorflow,torch
test-newest-python: install-newest-python
	$(call smoke_test,newest-python)

install-newest-python: $(BIN)/uv
	.ci/make-venv $(BIN)/uv $(NEWEST_PYTHON) $(VENV)/newest-python
	$(call install_libraries,newest-python)

# Leaves just the smoke test's libraries in the environment $(VENV)/$(1), with the uv flags $(2).
# It builds nothing in the checkout, so it may run beside other targets.
define install_libraries
$(BIN)/uv pip install --quiet --python $(VENV)/$(1) --exact --upgrade \
	--group smoke $(2) --requirements pyproject.toml --extra $(EXTRAS)
endef

# Installs tfshard as a user would, into the environment $(VENV)/$(1), and tests it.
# pytest runs in tests/, so that its subprocesses import that copy and not the checkout.
define smoke_test
rm -rf build/lib.*
$(BIN)/uv pip install --quiet --python $(VENV)/$(1) --reinstall-package tfshard ".[$(EXTRAS)]"
$(VENV)/$(1)/bin/python .ci/check_versions.py $(1) $(EXTRAS)
cd tests && $(abspath $(VENV))/$(1)/bin/pytest $(PYTEST_FLAGS) $$(grep -v '^#' smoke.txt)
endef

lint: $(VENV)/.has-test install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@# mypy does not follow setup.py's package_dir, so it checks the tree that gets installed.
	rm -rf build/typed
	$(BIN)/python setup.py --quiet build_py --build-lib build/typed
	cd build/typed && $(abspath $(BIN))/mypy --config-file "$(CURDIR)/pyproject.toml" -p tfshard
	$(CC) -std=c11 -O3 -Wall -Wextra -Wconversion -Wshadow -Werror -fPIC -shared \
		-DPy_LIMITED_API=0x030B0000 -o build/strict.so $(filter %.c,$(CORE)) \
		-isystem "$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("include"))')"

# Not part of test-all: it needs a Maven repository that serves Beam's Flink job server.
flink: $(VENV)/.has-test install
	PYTHON=$(BIN)/python deploy/flink/fetch-job-server.sh
	$(BIN)/pytest -m flink tests/runners

benchmark: $(VENV)/.has-test-all install
	$(BIN)/python -m benchmarks

clean:
	rm -rf build out $(BUILT)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(BIN)/uv: | $(BIN)/python
	$(BIN)/pip install --quiet uv

$(VENV)/.has-base: pyproject.toml | $(BIN)/python
	@echo "Installing tfshard and Apache Beam into $(VENV). This takes a few minutes, once."
	$(BIN)/pip install --quiet --editable . "setuptools>=77"
	touch $@

$(VENV)/.has-test: pyproject.toml | $(BIN)/python
	@echo "Installing TensorFlow and the other test tools into $(VENV). This takes a few minutes, once."
	$(BIN)/pip install --quiet --editable ".[test]"
	touch $@ $(VENV)/.has-base

# With uv: pip tries one boto3 after another, for many minutes, to suit both moto and s3fs.
$(VENV)/.has-test-all: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --upgrade uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable ".[test-all]"
	touch $@ $(VENV)/.has-test $(VENV)/.has-base

$(BUILT): $(CORE) | $(VENV)/.has-base
	$(BIN)/python setup.py --quiet build_ext --inplace
	touch $@
