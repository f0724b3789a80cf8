# Everything is installed inside the clone: uv in .tools, Partita and its locked dependencies in .venv.
PYTHON ?= python3
UV := .tools/bin/uv
UV_VERSION := 0.13.15
BIN := .venv/bin
# One more than there are cores, since many tests wait for a process or a disk.
WORKERS ?= $(shell expr $$(nproc 2>/dev/null || echo 2) + 1)

.PHONY: demo test lint install wheel lock

demo: install
	@$(BIN)/partita demo $(ARGS)

test: install
	$(BIN)/pytest -q -n $(WORKERS) --maxprocesses 4 --dist worksteal $(ARGS)

lint: install
	$(UV) lock --quiet --check --python $(PYTHON)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

install: $(UV)
	@$(UV) sync --quiet --frozen --all-extras --python $(PYTHON) --no-python-downloads

wheel: $(UV)
	$(UV) build --wheel --python $(PYTHON) --no-python-downloads

lock: $(UV)
	$(UV) lock --python $(PYTHON) --no-python-downloads

# Debian's Python can lack ensurepip and pip separately, so either one will do.
$(UV):
	@echo "Installing into .tools and .venv ..."
	@if $(PYTHON) -m pip --version >/dev/null 2>&1; then \
		PIP_ROOT_USER_ACTION=ignore $(PYTHON) -m pip install --quiet --disable-pip-version-check --target .tools uv==$(UV_VERSION); \
	else \
		$(PYTHON) -m venv .tools && .tools/bin/pip install --quiet --disable-pip-version-check uv==$(UV_VERSION); \
	fi
