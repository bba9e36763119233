PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: demo sandbox test lint generate soak test-model test-node bench

demo: $(READY) ## Play the incidents on a throwaway cluster; `make demo ONLY=heat` plays one
	$(BIN)/gpumend demo $(ONLY)

sandbox: $(READY) ## Keep that cluster running
	$(BIN)/gpumend sandbox

test: $(READY) ## Everything that needs no GPU and no virtual machine
	$(BIN)/pytest -n 4 --dist loadgroup --no-loadscope-reorder --durations 15

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

generate: $(READY) ## Rewrite the files that are made from the code
	$(BIN)/python -m tests.generated

test-model: $(READY) ## The state machines, long and with a new seed
	GPUMEND_MODEL_RUNS=3000 $(BIN)/pytest tests/plan/test_model.py tests/plan/test_job_model.py --timeout 0 -n auto --maxschedchunk 1

soak: $(READY) ## 5,000 faults on 60 nodes, with planned work, refused writes and kills
	$(BIN)/python -m tests.soak

test-node: $(READY) ## A real kubelet and a real reboot, in QEMU; needs root
	$(BIN)/python -m tests.guest

bench: $(READY) ## 5,000 nodes, against the API server's own time; PARTS="burst hang" runs only those
	$(BIN)/python -m benchmarks $(PARTS)

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gpumend needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[sandbox,dev]'
	touch $@
