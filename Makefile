PYTHON ?= python3
AUTOGLUON_PYTHON ?= python3.13
BIN := .venv/bin
# .ci/run passes uv's, which is quicker but ignores pip's configuration.
INSTALL := $(BIN)/pip install
DEMO := runs/demo-$(shell date +%Y%m%d-%H%M%S)

.PHONY: setup demo test lint setup-mlflow-2 setup-espnet setup-autogluon setup-media test-media

setup: .venv/installed

.venv/installed: pyproject.toml requirements/main.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14) and "flocktune needs Python 3.14: make PYTHON=python3.14")'
	$(PYTHON) -m venv .venv
	$(INSTALL) --quiet --constraint requirements/main.txt --editable '.[dev,benchmarks]'
	touch $@

demo: setup
	$(BIN)/python examples/digits_table.py build/digits.parquet
	$(BIN)/flocktune search examples/demo.yaml --run-dir $(DEMO)

test: setup
	$(BIN)/pytest --numprocesses 4 --durations 10 --dist loadgroup --no-loadscope-reorder --ignore tests/media

# For the test against an older server. It takes its other dependencies from .venv.
setup-mlflow-2: .mlflow-2/installed

.mlflow-2/installed: .venv/installed
	$(BIN)/pip install --quiet --upgrade --no-deps --no-compile --target .mlflow-2 \
		mlflow==2.22.5 sqlalchemy==2.0.59 protobuf==6.33.6 importlib_metadata==8.9.0 zipp==4.1.2
	touch $@

# For the comparison with ESPnet's blocks, likewise.
setup-espnet: .espnet/installed

.espnet/installed: .venv/installed
	$(BIN)/pip install --quiet --upgrade --no-deps --no-compile --target .espnet espnet==202511 typeguard==4.8.0
	touch $@

# For benchmarks/winner. AutoGluon has no release for Python 3.14.
setup-autogluon:
	$(AUTOGLUON_PYTHON) -m venv .venv-autogluon
	.venv-autogluon/bin/pip install --quiet 'autogluon.tabular[lightgbm]==1.6.3' torch==2.16.0

# The media extra has an environment of its own, so that the other tests show what works without it.
# It takes what it can from .venv, which saves installing torch's several GB twice.
setup-media: .venv-media/installed

.venv-media/installed: .venv/installed requirements/media.txt
	$(PYTHON) -m venv .venv-media
	realpath .venv/lib/*/site-packages >"$$(realpath .venv-media/lib/*/site-packages)/main.pth"
	.venv-media/bin/pip install --quiet --no-compile --constraint requirements/media.txt --editable '.[dev,dev-callbacks,media]'
	.venv-media/bin/python -m tests.media.download_models
	touch $@

test-media: setup-media
	.venv-media/bin/python -m pytest --numprocesses 2 --dist loadfile tests/media
	TRITON_INTERPRET=1 .venv-media/bin/python -m pytest --confcutdir tests/trainer tests/trainer/test_kernels.py

# mypy can't follow package-dir, so it sees the four folders through a link named flocktune.
lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	mkdir -p build/types && ln -sfn ../.. build/types/flocktune
	$(BIN)/mypy $(addprefix -p flocktune.,cluster orchestrator search_spaces trainer)
	$(BIN)/lint-imports
