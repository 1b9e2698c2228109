"""Integers keep their last digits in the functions that mix them with fractions."""

import math

import numpy as np
import pytest

import ingle

ODD = 2**24 + 1  # The first integer that float32 lacks.


def test_clip(device):
    x = ingle.asarray([ODD, -3, 7], device=device)
    assert ingle.clip(x, 1.5, math.inf).tolist() == [ODD, 1, 7]
    assert ingle.clip(x, ingle.asarray([0.0, 0.0, 9.0], device=device)).tolist() == [ODD, 0, 9]


def test_bincount_totals_narrow_weights_as_sum_does(device):
    ones = ingle.ones(300, dtype="int8", device=device)
    assert ingle.bincount(ones, ones).tolist() == [0, 300]
    assert ingle.bincount(ones, ones > 0).tolist() == [0, 300]


def test_where_the_device_has_float64(device):
    if not device.supports_dtype("float64"):
        pytest.skip("needs float64")
    place = {"dtype": "int32", "device": device}
    assert ingle.linspace(1, 2**30 + 1, 3, **place).tolist() == [1, 2**29 + 1, 2**30 + 1]
    x = ingle.arange(ODD, ODD + 3, 1.0, **place)
    assert x.tolist() == [ODD, ODD + 1, ODD + 2]
    assert ingle.isclose(x, ODD + 1, rtol=0).tolist() == [False, True, False]


@pytest.mark.parametrize(
    "numbers", [range(5, -7, -4), range(3, 3), range(2**62, 2**62 + 2), range(0, 2**61, 2**60 - 1)]
)
def test_ranges(numbers):
    assert ingle.asarray(numbers, dtype="int64", device="flex").tolist() == list(numbers)


def test_positions_may_be_an_array():
    parts = ingle.split(ingle.arange(4, device="flex"), np.array([1, 3]))
    assert [part.tolist() for part in parts] == [[0], [1, 2], [3]]
