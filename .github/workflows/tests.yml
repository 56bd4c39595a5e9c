# What .ci/run runs, less the tests of the corpus, which is not in the repository.
name: tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  make:
    strategy:
      fail-fast: false
      # A machine for each, as three of them install their own TensorFlow and torch.
      matrix:
        target: [lint, test, test-full, test-floors, test-newest-python]
    runs-on: ubuntu-24.04 # it has a C compiler, Chromium, PostgreSQL and iproute2
    timeout-minutes: 90
    env:
      PYTEST_ADDOPTS: --without-corpus
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/setup-go@v6
        with:
          go-version: stable
          cache: false # there is no go.sum to key it by
      - name: Allow the tests their network namespaces
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Make room for TensorFlow and torch
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: make ${{ matrix.target }}
