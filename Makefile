# Needs only Python 3.11+ and make. Everything lands in .venv/ and .local/.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --editable '.[semantic,verify,plot,flower,encryption,prices]'
# Tests mostly wait for servers and workers. Those of one file share them, so they stay together.
PYTEST := pytest --numprocesses 3 --dist loadfile
QUICK := tests/test_main_path.py tests/engine tests/core/test_keys.py tests/core/test_codec.py \
	tests/core/test_standalone.py tests/flights/test_followers.py tests/flights/test_invalidation.py

.PHONY: demo quick test lowest topologies chaos bench lint

# `make demo KEEP=1` stays up, so that you can look at Flower.
demo: .venv/.demo
	@$(BIN)/python -m worker.demo $(if $(KEEP),--keep)

quick: .venv/.dev
	$(BIN)/$(PYTEST) $(QUICK) $(ARGS)

# `make test ARGS="-n 0"` runs one test at a time.
test: .venv/.dev
	$(BIN)/$(PYTEST) --ignore=tests/topologies $(ARGS)

# On the oldest Celery, kombu and redis-py that pyproject.toml accepts.
lowest: .venv/.lowest
	.venv/lowest/bin/$(PYTEST) tests/core tests/flights tests/network $(ARGS)

topologies: .venv/.dev
	$(BIN)/$(PYTEST) tests/topologies $(ARGS)

# `make chaos ARGS="--seed 7"`. Its two runs take about twelve minutes.
chaos: .venv/.dev
	$(BIN)/python -m tests.chaos $(ARGS)

# `make bench ARGS=--help` lists its parts.
bench: .venv/.bench
	$(BIN)/python -m tests.benchmarks $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11+ is needed: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

# One stamp for each dependency group of pyproject.toml.
.venv/.demo .venv/.dev .venv/.bench: .venv/.%: pyproject.toml | $(BIN)/uv
	$(INSTALL) --python $(BIN)/python --group $*
	@touch $@

.venv/.lowest: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv/lowest
	$(INSTALL) --python .venv/lowest/bin/python --group lowest
	@touch $@
