# Each target sets up what it needs in .venv. Pass flags to the server with `make serve ARGS="..."`.
PYTHON ?= python3
BIN = .venv/bin

.PHONY: serve test test-full lint

serve: .venv/has-video
	$(BIN)/flm serve $(ARGS)

test: .venv/has-test
	$(BIN)/pytest $(ARGS)

test-full: .venv/has-test .venv/has-oracle
	$(BIN)/pytest -m full $(ARGS)

lint: .venv/has-test .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/has-%: pyproject.toml requirements.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv
