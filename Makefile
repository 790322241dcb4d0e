# `make PYTHON=python3.13 test` rebuilds .venv with that interpreter, and later commands keep it.
PYTHON ?= $(if $(realpath .venv/bin/python),.venv/bin/python,python3)
BIN := .venv/bin
PYTEST := pytest --numprocesses auto --maxprocesses 4
WHICH_PYTHON := -c 'import os, sys; print(os.path.realpath(sys.base_prefix), sys.version_info[:2])'

.PHONY: install demo ablation test test-slow test-newest test-lowest constraints gpu-check bench always

install: .venv/installed

# Checked each time, but made anew only for another interpreter, whose packages would not load.
.venv/pyvenv.cfg: always
	@wanted=$$($(PYTHON) $(WHICH_PYTHON)) && \
	if [ "$$wanted" != "$$($(BIN)/python $(WHICH_PYTHON) 2>/dev/null)" ]; then \
		echo "Making .venv with $(PYTHON)" && $(PYTHON) -m venv --clear .venv; \
	fi

.venv/installed: .venv/pyvenv.cfg pyproject.toml constraints.txt
	$(BIN)/pip install --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/python train.py model.nl=embedded_gaussian

ablation: install
	$(BIN)/nlnet sweep variants

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/$(PYTEST) -m "not slow"

test-slow: install
	$(BIN)/$(PYTEST) -m slow

# What `pip install` gives a user today: a current Python, and no constraints.
test-newest: PYTHON = python3.14
test-newest:
	$(PYTHON) -m venv --clear .venv-newest
	.venv-newest/bin/pip install --editable ".[dev]"
	.venv-newest/bin/mypy
	.venv-newest/bin/$(PYTEST)

# Each dependency at exactly its lower bound, on the oldest Python, which has wheels for them all.
test-lowest: PYTHON = python3.11
test-lowest:
	$(PYTHON) -m venv --clear .venv-lowest
	.venv-lowest/bin/python -c "import tomllib; \
		project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
		extras = [line for name, lines in project['optional-dependencies'].items() if name != 'dev' for line in lines]; \
		print('\n'.join(project['dependencies'] + extras).replace('>=', '=='))" > .venv-lowest/lowest.txt
	.venv-lowest/bin/pip install --constraint .venv-lowest/lowest.txt --editable ".[dev]"
	.venv-lowest/bin/$(PYTEST)

# Keeps each pin that still fits pyproject.toml. `make constraints UPGRADE=--upgrade` moves them all.
# CUDA's packages are left to torch, since each of its builds needs different ones.
constraints:
	$(PYTHON) -m venv --clear .venv-uv
	.venv-uv/bin/pip install uv
	cp constraints.txt .venv-uv/pins.txt
	.venv-uv/bin/uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 \
		--quiet --no-annotate --custom-compile-command "make constraints" $(UPGRADE) \
		--output-file .venv-uv/pins.txt
	grep -Ev '^(cuda-|nvidia-|triton=)' .venv-uv/pins.txt > constraints.txt

# Installs nothing, so that it runs without a network: see docs/performance.md.
gpu-check:
	$(PYTHON) scripts/gpu_check.py $(if $(VIDEOS),--videos "$(VIDEOS)")

# The peers get an environment of their own, which sees .venv's packages: all run on one torch.
.venv-bench/installed: .venv/installed benchmarks/requirements.txt
	$(BIN)/python -m venv --clear .venv-bench
	$(BIN)/python -c "import site; print(f'import site; site.addsitedir({site.getsitepackages()[0]!r})')" \
		> "$$(.venv-bench/bin/python -c 'import site; print(site.getsitepackages()[0])')/nlnet.pth"
	.venv-bench/bin/pip install --requirement benchmarks/requirements.txt
	touch $@

bench: .venv-bench/installed
	.venv-bench/bin/python benchmarks/block.py
	.venv-bench/bin/python benchmarks/memory.py
	.venv-bench/bin/python benchmarks/network.py
	.venv-bench/bin/python benchmarks/backbones.py
	.venv-bench/bin/python benchmarks/loader.py
	.venv-bench/bin/python benchmarks/files_to_score.py $(if $(VIDEOS),--videos "$(VIDEOS)")
