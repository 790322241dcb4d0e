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
