PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
SOURCES := setup.cfg $(shell find bin remorapy collectors templates -type f -not -name '*.pyc')
# Most tests wait for a job, so more workers than cores pay.
WORKERS ?= 3

.PHONY: demo test lint benchmark clean

demo: $(VENV)/.demo
	PATH="$(BIN):$$PATH" remorapy mpiexec -n 2 python slurm/heat.py

# Tests measure real loads, which other workers can disturb. One that fails must pass alone.
test: $(VENV)/.test
	$(BIN)/pytest --cache-clear -n $(WORKERS) || { test $$? = 1 && $(BIN)/pytest --last-failed; }

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
# mypy and import-linter can't follow package_dir, so they get the installed copy.
	cd $(VENV) && $(BIN)/mypy --config-file "$(CURDIR)/pyproject.toml" -p remorapy
	cd $(VENV) && $(BIN)/lint-imports --no-cache "$(CURDIR)/pyproject.toml"

benchmark: $(VENV)/.benchmark
	$(BIN)/python benchmarks/overhead.py

# Installs the project with the extra of that name.
$(VENV)/.%: $(SOURCES)
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	rm -rf build
	$(BIN)/pip install --quiet ".[$*]"
	touch $@

clean:
	rm -rf $(VENV) build remorapy.egg-info
