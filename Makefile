PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# PostgreSQL refuses to run as root, so for root it lies where another user can reach it.
POSTGRES ?= $(if $(filter 0,$(shell id -u)),/opt/nearkin-postgres,$(CURDIR)/.postgres)
export POSTGRES_BIN ?= $(POSTGRES)/bin

.PHONY: demo test lint postgres

demo: $(VENV)/.train
	$(BIN)/nearkin demo

test: $(VENV)/.dev postgres
	$(BIN)/pytest -q -rs

postgres:
	@test -x "$(POSTGRES_BIN)/initdb" || micromamba create -qy -p "$(POSTGRES)" -c conda-forge postgresql pgvector \
		|| echo "micromamba could not get PostgreSQL with pgvector. Its tests are skipped unless initdb is on the PATH."

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.train: EXTRAS = train
$(VENV)/.dev: EXTRAS = train,dev
$(VENV)/.train $(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$(EXTRAS)]"
	touch $@
