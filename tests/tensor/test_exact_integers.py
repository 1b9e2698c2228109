"""Integers keep their last digits in the functions that mix them with fractions."""

import math
import operator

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


def needs(device, dtype):
    if not device.supports_dtype(dtype):
        pytest.skip(f"{device} lacks {dtype}")


@pytest.mark.parametrize(
    ("shape", "value", "dtype"),
    [((3000, 3000, 3), 200, "uint8"), ((512, 512), 40000, "uint16"), ((70000,), -32768, "int16")],
)
def test_the_sum_of_many_narrow_integers(device, shape, value, dtype):
    needs(device, "int64")
    x = ingle.full(shape, value, dtype=dtype, device=device)
    assert x.sum().item() == value * x.size
    assert x.mean().item() == value


def test_other_totals_of_many_narrow_integers(device):
    needs(device, "int64")
    x = ingle.full(2**17, 40000, dtype="uint16", device=device)
    assert ingle.cumulative_sum(x)[-1].item() == 40000 * x.size
    assert ingle.bincount(ingle.zeros_like(x), x).tolist() == [40000 * x.size]
    assert x.sum(dtype="uint32").item() == 40000 * x.size % 2**32


def test_a_total_is_widened_only_if_it_might_not_fit(fresh_flex, monkeypatch):
    x = ingle.ones((2**16 + 2, 2), dtype="uint16", device=fresh_flex)
    totals = x.sum(1), x[1:].sum(0), x.sum(0)
    assert [each.dtype for each in totals] == [ingle.uint32, ingle.uint32, ingle.int64]
    monkeypatch.setattr(ingle.Device, "supports_dtype", lambda _, dtype: dtype is not ingle.int64)
    with pytest.raises(ingle.DTypeError, match="dtype="):
        x.sum()


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_timestamps(device, dtype):
    needs(device, dtype)
    t = 1700000000 + ingle.arange(1000, dtype=dtype, device=device)
    assert (t > 1700000010.5).sum().item() == 989
    assert t.std().item() == pytest.approx(288.675, abs=1e-3)
    assert t[:100].var().item() == 833.25
    assert t.mean().item() == np.float32(1700000499.5)


COMPARISONS = [operator.lt, operator.le, operator.eq, operator.ne, operator.ge, operator.gt]


@pytest.mark.parametrize("compare", COMPARISONS)
def test_comparisons_with_floats_are_pythons(device, compare):
    needs(device, "int64")
    integers = [-(2**63), -ODD, 0, 2**24, ODD, 2**53 + 1, 2**63 - 1]
    floats = [-math.inf, -(2.0**63), -(2.0**24), 0.5, 2.0**24, 2.0**53, 2.0**63, math.nan]
    x = ingle.asarray(integers, dtype="int64", device=device)
    expected = [[compare(a, b) for a in integers] for b in floats]
    assert compare(x, ingle.asarray(floats, device=device)[:, None]).tolist() == expected
    assert [compare(x, b).tolist() for b in floats] == expected


def test_a_float_threshold_may_vary_under_jit(device):
    count = ingle.jit(lambda t, limit: (t > limit).sum())
    t = ODD + ingle.arange(10, device=device)
    assert [count(t, ODD + k + 0.5).item() for k in range(5)] == [9, 8, 7, 6, 5]


def test_linspace_ends_at_its_endpoint(device):
    needs(device, "int64")
    assert ingle.linspace(0, 2**60 + 1, 2, dtype="int64", device=device).tolist() == [0, 2**60 + 1]


def test_ranges_and_closeness(device):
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
