"""Tests that need only pytest and NumPy, for browsers and emulators. `make test` skips them."""

import sys

collect_ignore = ["test_host.py"] if sys.platform == "emscripten" else ["test_browser.py"]


def pytest_addoption(parser):
    parser.addoption("--sample", type=int, default=1, help="check one row of the table in so many")
    parser.addoption("--programs", type=int, default=30, help="random programs on each device")
