"""The tests of failed steps again, through a server for each device."""

import runpy
from pathlib import Path

import pytest

_shared = runpy.run_path(Path(__file__).parents[1] / "test_failed_steps.py")
globals().update({name: test for name, test in _shared.items() if name.startswith("test_")})


@pytest.fixture
def device(device, host):
    return host(device, client_memory=2**62)[1]


@pytest.fixture
def cube(device):
    """A remote device finds errors late, whichever device is behind it."""
    return device
