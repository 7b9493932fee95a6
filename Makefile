# Needs only Python 3.11+ and make. Everything lands in .venv/ and .local/.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[semantic,verify,plot,flower,encryption,prices]'

.PHONY: demo test topologies chaos bench lint

# `make demo KEEP=1` stays up, so that you can look at Flower.
demo: .venv/.demo
	@$(BIN)/python -m worker.demo $(if $(KEEP),--keep)

test: .venv/.dev
	$(BIN)/pytest --ignore=tests/topologies $(ARGS)

topologies: .venv/.dev
	$(BIN)/pytest tests/topologies $(ARGS)

# `make chaos ARGS="--seed 7"`. It takes about ten minutes.
chaos: .venv/.dev
	$(BIN)/python -m tests.chaos $(ARGS)

# `make bench ARGS=--help` lists its parts.
bench: .venv/.bench
	$(BIN)/python -m tests.benchmarks $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11+ is needed: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

# One stamp for each dependency group of pyproject.toml.
.venv/.demo .venv/.dev .venv/.bench: .venv/.%: pyproject.toml | $(BIN)/uv
	$(INSTALL) --group $*
	@touch $@
