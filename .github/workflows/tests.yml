name: tests

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "0 5 * * 1" # A dependency's release can break us without a commit of ours.

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  make:
    name: make ${{ matrix.target }} on Python ${{ matrix.python }}
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - { target: test test-slow, python: "3.11" }
          - { target: test test-slow, python: "3.13" }
          - { target: test-lowest, python: "3.11" }
          - { target: test-newest, python: "3.14" }
    env:
      PIP_NO_CACHE_DIR: "1" # A second copy of torch's CUDA packages could fill the disk.
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: make ${{ matrix.target }} PYTHON=python

  # The commands of docs/machines.md, which need no make.
  pip:
    name: quick tests on ${{ matrix.system }}
    runs-on: ${{ matrix.system }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        system: [windows-latest, macos-latest]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install --constraint constraints.txt --editable ".[dev]"
      - run: python -m pytest --numprocesses auto -m "not slow"
      - run: python -m pytest -m slow tests/cli/test_systems.py tests/cli/test_prepare.py
      - run: python train.py model.nl=embedded_gaussian
