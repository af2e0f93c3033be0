PYTHON ?= python3
CORPUS ?= $(firstword $(wildcard data/ud-ewt ../shared/data/ud-ewt) data/ud-ewt)
CITIES ?= $(firstword $(wildcard $(dir $(CORPUS))truth/cities.csv*) data/truth/cities.csv)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt
PYTEST := OMP_NUM_THREADS=1 OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest --numprocesses 2 --dist worksteal
DEMO_MODEL := sentence-transformers/all-MiniLM-L6-v2
# Packages are compiled when first imported. If that is not kept, each process does it again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-models lint docs bench gpu-check dev

demo: .venv/installed
	@echo "The demo downloads $(DEMO_MODEL) (90 MB) from the Hugging Face Hub, once."
	@echo "Its corpus is examples/sample: 500 sentences, model-labelled with parts of speech."
	$(BIN)/featstore build --model $(DEMO_MODEL) --corpus examples/sample --store demo/store
	$(BIN)/featstore probe --model $(notdir $(DEMO_MODEL)) --control --store demo/store
	$(BIN)/featstore report --model $(notdir $(DEMO_MODEL)) --store demo/store --out demo/report

test: dev
	$(PYTEST) -m "not hub"

test-models: dev
	$(PYTEST) -m hub

docs: dev
	$(BIN)/mkdocs build --strict

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: dev
	$(BIN)/python benchmarks/peers.py --corpus $(CORPUS) --cities $(CITIES) --page docs/reference/performance.md

# It installs nothing, so it needs no network. Without .venv, it takes what $(PYTHON) has.
gpu-check:
	PYTHONPATH=. $(firstword $(wildcard $(BIN)/python) $(PYTHON)) benchmarks/gpu_check.py

dev: .venv/installed-dev

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else \
		"featstore needs Python 3.11 or later. Name one: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/installed: setup.cfg constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[hf]'
	@touch $@

.venv/installed-dev: setup.cfg constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[dev]'
	@# The peers of tests and benchmarks. Some pins are years old, and they run without them.
	$(INSTALL) --no-deps neurox==1.0.9 lmprobe==0.10.3 minicons==0.3.39 wonderwords==3.0.1
	@# For a test of its tokenizer, which needs none of the older NumPy that it asks for.
	$(INSTALL) --no-deps mistral-common==1.13.1
	@touch $@ .venv/installed
