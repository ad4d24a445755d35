# uv reads the Python version from .python-version. `make demo PYTHON=3.15` takes another.
PYTHON ?= $(shell cat .python-version)
UV ?= $(or $(shell command -v uv),.venv-uv/bin/uv)
BIN := .venv/bin
# mypy and import-linter need the source directories laid out as one package.
PACKAGE_ROOT := build/package
SUBPACKAGES := $(filter-out edge,$(patsubst %/__init__.py,%,$(wildcard */__init__.py)))

# uv installs no bytecode, so without a cache each of the tests' subprocesses would compile torch and numpy.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint links install test-debian12 test-debian13 test-jetpack6 test-oldest test-gpu-wheel soak

# A plain install, as on a device: no torch and no converter.
demo: | $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON) .venv-demo
	$(UV) pip install --quiet --python .venv-demo --reinstall-package earedge .
	.venv-demo/bin/earedge demo

# Many tests wait for a server, so there is one more worker than cores. Thread pools would only spin.
# tests/conftest.py sets the order of the files.
test: lint
	OMP_NUM_THREADS=1 OPENCV_FOR_THREADS_NUM=1 \
		$(BIN)/pytest -q --numprocesses $$(($$(nproc) + 1)) --dist loadfile --no-loadscope-reorder

lint: install links
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	MYPYPATH=$(PACKAGE_ROOT) $(BIN)/mypy -p earedge
	PYTHONPATH=$(PACKAGE_ROOT) $(BIN)/lint-imports
	npm install --no-audit --no-fund --silent
	npm run --silent check

links:
	rm -rf $(PACKAGE_ROOT) && mkdir -p $(PACKAGE_ROOT)/earedge
	@ln -s $(addprefix ../../../,$(wildcard edge/*) $(SUBPACKAGES)) $(PACKAGE_ROOT)/earedge

install: .venv/pyvenv.cfg
	$(UV) pip install --quiet --python .venv --editable ".[dev]"
	$(UV) pip install --quiet --python .venv --no-deps --requirement tests/without-dependencies.txt

.venv/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --quiet --clear --seed --python $(PYTHON) .venv

.venv-uv/bin/uv:
	python3 -m venv .venv-uv
	.venv-uv/bin/pip install --quiet uv

test-debian12 test-debian13 test-jetpack6:
	bash tests/platforms/$(@:test-%=%).sh

# TESTS selects test files.
test-oldest: | $(UV)
	UV=$(UV) bash tests/platforms/oldest.sh $(TESTS)

test-gpu-wheel:
	bash tests/platforms/gpu_wheel.sh

soak: install
	$(BIN)/python -m benchmarks.soak --minutes 20 --out runs/soak.json
