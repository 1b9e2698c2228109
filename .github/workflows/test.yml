name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  suite:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install Mesa's software Vulkan driver
        run: sudo apt-get update -qq && sudo apt-get install -y -qq libvulkan1 mesa-vulkan-drivers
      - name: Install PyTorch without CUDA
        run: |
          python -m venv .venv
          .venv/bin/pip install --index-url https://download.pytorch.org/whl/cpu \
            "$(grep '^torch==' requirements-test.txt)"
      - run: make lint docs test

  browser:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    env:
      CHROMIUM: google-chrome
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: make test-browser

  platforms:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04, python: "3.14", devices: "flex,cpu" }
          - { os: ubuntu-24.04-arm, python: "3.12", devices: "flex,cpu" }
          - { os: macos-15, python: "3.13", devices: "flex,cpu,wgpu" } # Metal
          - { os: windows-2025, python: "3.13", devices: "flex,cpu,wgpu" } # Direct3D 12, in software
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    env:
      INGLE_TEST_DEVICES: ${{ matrix.devices }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: pip install ".[cpu,wgpu]" pytest pytest-xdist
      - run: ingle devices
      - name: The op table and random programs
        run: python -m pytest -n auto tests/platforms
      - name: Files, caches, threads and jit
        env:
          INGLE_TEST_DEVICES: flex,cpu
        run: >-
          python -m pytest -n auto tests/store tests/formats/test_safetensors.py
          tests/formats/test_npz.py tests/engine/test_caches.py tests/runtimes/cpu
          tests/transforms/jit
