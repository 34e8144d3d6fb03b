PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: serve test conformance lint format peers examples models bench

serve: .venv/base
	$(BIN)/primd serve $(ARGS)

# ARGS='-m system' runs the rest: the slow tests, such as those of whole servers.
test: .venv/test
	$(BIN)/python -m pytest -n 2 --dist worksteal $(or $(ARGS),-m 'not system')

# ONNX's own operator tests.
conformance: .venv/test
	$(BIN)/python -m tests.conformance $(ARGS)

lint: .venv/lint .venv/test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/lint
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format --quiet .

# Real oneDNN, for the benchmarks and the differential tests. Needs micromamba.
peers: .peers/onednn/lib/libdnnl.so

.peers/onednn/lib/libdnnl.so:
	micromamba create --quiet --yes --prefix $(CURDIR)/.peers/onednn -c conda-forge 'onednn=3.13'

examples: .venv/examples
	$(BIN)/python examples/feed_forward.py
	$(BIN)/python examples/embed.py
	$(BIN)/python examples/generate.py --bits 4 --tokens 20
	$(BIN)/python examples/train.py

# Real models beside PyTorch and ONNX Runtime. It fails if a result is wrong.
models: .venv/examples .venv/peers
	$(BIN)/python -m benchmarks.models $(ARGS)
	$(BIN)/python -m benchmarks.onnx_files
	$(BIN)/python -m benchmarks.generation --rounds 0
	$(BIN)/python -m benchmarks.training $(ARGS)

bench: .venv/base peers
	$(BIN)/python -m benchmarks.kernels $(ARGS)

.venv/base: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("primd needs Python 3.11 or newer; try: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(PIP) -e .
	@touch $@

# An extra of pyproject.toml, by name.
.venv/%: .venv/base
	$(PIP) -e '.[$*]'
	@touch $@
