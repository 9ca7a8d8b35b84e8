# Short for `python run.py TASK ARGUMENTS`: make TASK ARGS="ARGUMENTS"
PYTHON ?= python3

.PHONY: serve test test-full lint
serve test test-full lint:
	$(PYTHON) run.py $@ $(ARGS)
