name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tests:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.15"] # the oldest and the newest that we support
    container:
      # scripts/setup needs Debian. The tests need an init to reap what they kill, and vLLM needs shared memory.
      image: python:${{ matrix.python }}-bookworm
      options: --init --shm-size=4g
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # some tests compare with the released commit
          persist-credentials: false
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run

  compose-drill:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install --constraint requirements-dev.txt -e '.[dev]'
      - run: docker info # without an engine the drill would skip, and this job would pass
      - run: pytest -m long -rs tests/stack/test_compose_drill.py
