"""The tests of failed steps again, through a server for each device."""

import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import ingle
from ingle.backends.remote.client import client

_shared = runpy.run_path(Path(__file__).parents[2] / "test_failed_steps.py")
globals().update({name: test for name, test in _shared.items() if name.startswith("test_")})


@pytest.fixture
def device(device, host):
    return host(device, client_memory=2**62)[1]


@pytest.fixture
def cube(device):
    """A remote device finds errors late, whichever device is behind it."""
    return device


@_shared["WAYS"]
def test_another_release_loses_nothing(device, wrap, monkeypatch, tmp_path):
    device.sync()
    monkeypatch.setattr(client, "__version__", "0.0.0")  # Updates are then sent decomposed.
    _shared["test_a_bad_token_loses_nothing"](device, wrap, 2, tmp_path)


def test_a_thread_whose_update_was_cancelled_hears_of_it(device):
    x = ingle.zeros(2, device=device)
    bad = x[ingle.asarray([2], device=device)]
    with ThreadPoolExecutor(1) as writer, ThreadPoolExecutor(1) as reader:
        writer.submit(x.__setitem__, 0, 5).result()
        with pytest.raises(IndexError):
            bad.tolist()
        assert reader.submit(x.tolist).result() == [0, 0]
        with pytest.raises(IndexError):
            writer.submit(x.tolist).result()
        assert writer.submit(x.tolist).result() == [0, 0]
