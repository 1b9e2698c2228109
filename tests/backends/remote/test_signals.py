"""Ctrl-C and time-outs in a client."""

import gc
import sys
from concurrent.futures import Future
from unittest import mock

import pytest

import ingle


def test_what_a_client_drops_runs_no_python_that_could_swallow_ctrl_c(host):
    _, remote = host()
    x, double = ingle.ones(3, device=remote), ingle.jit(lambda x: x * 2)
    kept = [double, [double(x) for _ in range(4)], remote._backend.profile_start()]
    assert kept[1][-1].tolist() == [2, 2, 2]
    del x, double
    gc.collect()
    called = []
    sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code))
    try:
        kept.clear()
        gc.collect()
    finally:
        sys.setprofile(None)
    assert set(called) <= {callback.__code__ for callback in gc.callbacks}  # Hypothesis has one.


def test_an_interrupted_read_leaves_its_error_for_the_next(host):
    _, remote = host()
    x = ingle.zeros(2, device=remote)
    x += x[ingle.asarray([1, 2], device=remote)] + 1
    with (
        mock.patch("ingle.backends.remote.client.connection.Future", _Interrupted),
        pytest.raises(KeyboardInterrupt),
    ):
        x.tolist()
    with pytest.raises(IndexError):
        x.tolist()
    assert x.tolist() == [0, 0]


class _Interrupted(Future):
    def result(self, timeout=None):
        raise KeyboardInterrupt
