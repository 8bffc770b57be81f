PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: run test test-quick lint docs install gpu

run: $(READY)
	$(BIN)/sdkt run $(ARGS)

test: $(READY)
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

test-quick: $(READY)
	$(BIN)/pytest -n 2 --dist loadfile -m "not slow" $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	$(BIN)/python docs/make_api.py --check

docs: $(READY)
	$(BIN)/python docs/make_api.py

install: $(READY)

$(READY): setup.cfg pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[torchmeta,sweep,pretrained,easyfsl,dev]"
	@# torchmeta pins torch below 1.10, which it does not need.
	$(BIN)/pip install --quiet --no-deps torchmeta==1.8.0
	touch $@

# On a machine with a GPU: its tests, then its benchmarks (docs/speed.md).
gpu: $(READY)
	$(BIN)/pytest -m gpu
	$(BIN)/python benchmarks/solver.py $(if $(FEATURES),--features $(FEATURES)) gpu
	$(if $(RUN),$(BIN)/python benchmarks/loop.py --device cuda $(RUN))
