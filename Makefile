# Every target makes .venv first. PYTHON=/path/to/python3.12 chooses the interpreter, and TORCH_INDEX=URL
# the package index for torch, such as PyTorch's own one for CPU builds.
VENV := .venv
BIN := $(VENV)/bin
# Asked for by itself, so that a CPU build which is already at hand is taken before other packages pull in another.
TORCH := $(shell grep '^torch==' requirements-dev.txt)

PYTEST := $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: demo test test-slow lint

demo: $(VENV)/.installed
	$(BIN)/python train.py --nnmode ff_gnn_attention

test: $(VENV)/.developing
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/.developing
	$(PYTEST) -m slow

lint: $(VENV)/.developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/.installed: pyproject.toml requirements-dev.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet $(if $(TORCH_INDEX),--index-url $(TORCH_INDEX)) $(TORCH)
	$(BIN)/python -m pip install --quiet --constraint requirements-dev.txt --editable .
	touch $@

$(VENV)/.developing: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --requirement requirements-dev.txt
	touch $@

$(BIN)/python:
	@for python in $(or $(PYTHON),python3.11 python3.12 python3.13 python3.14 python3 python); do \
	  if $$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then \
	    $$python -m venv $(VENV) && exit 0; \
	    rm -rf $(VENV); echo "$$python cannot make a virtual environment. On Debian or Ubuntu, install python3-venv." >&2; exit 1; \
	  fi; \
	done; \
	echo "graphpress needs Python 3.11 or later, and none was found." >&2; \
	echo "Get one with 'uv python install 3.12' or 'pyenv install 3.12', then run: make PYTHON=/path/to/python3.12" >&2; \
	exit 1
