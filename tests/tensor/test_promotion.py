import itertools
import math

import numpy as np
import pytest

import ingle
from ingle.core import dtypes

INTEGERS = (*dtypes.SIGNED, *dtypes.UNSIGNED)
INEXACT = (ingle.float16, ingle.float32, ingle.float64, *dtypes.COMPLEX)


def one(dtype):
    return ingle.ones(1, dtype=dtype, device="flex")


@pytest.mark.parametrize("family", [INTEGERS, INEXACT])
def test_within_a_kind_promotion_is_numpys(family):
    for a, b in itertools.product(family, repeat=2):
        expected = np.result_type(a.numpy, b.numpy)
        if a.is_integer and expected.kind == "f":
            with pytest.raises(ingle.DTypeError, match="astype"):
                one(a) + one(b)
        else:
            assert (one(a) + one(b)).dtype.numpy == ingle.result_type(a, b).numpy == expected
        assert ingle.can_cast(a, b) == np.can_cast(a.numpy, b.numpy)


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        ("bool", "int8", "int8"),
        ("int64", "float16", "float16"),
        ("bfloat16", "float16", "float32"),
        ("int64", "complex64", "complex64"),
        ("int8", 1, "int8"),
        ("bool", 1, "int32"),
        ("int8", 0.5, "float32"),
        ("bfloat16", 0.5, "bfloat16"),
        ("float64", 1j, "complex128"),
        ("float16", np.float64(2), "float16"),
    ],
)
def test_across_kinds_and_with_numbers(left, right, expected):
    other = one(right) if isinstance(right, str) else right
    assert (one(left) * other).dtype.name == (other * one(left)).dtype.name == expected


def test_mixed_signs_compare_by_value(device):
    if not device.supports_dtype(ingle.int64):
        pytest.skip("needs int64")
    signed = ingle.asarray([-1], dtype=ingle.int32, device=device)
    unsigned = ingle.asarray([2**32 - 1], dtype=ingle.uint32, device=device)
    assert ((signed < unsigned).tolist(), (signed + unsigned).tolist()) == ([True], [2**32 - 2])


def test_a_number_that_does_not_fit_is_refused_every_time():
    assert (one("uint8") + 254).tolist() == [255]
    with pytest.raises(ingle.RangeError, match="256 doesn't fit uint8"):
        one("uint8") + 256


def test_a_float_too_great_for_the_dtype_is_infinite(device):
    assert (ingle.ones(1, device=device) * 1e39).tolist() == [math.inf]


def test_dtype_facts():
    assert ingle.finfo(ingle.bfloat16).eps == 2**-7
    assert ingle.finfo(one("complex64")).dtype is ingle.float32
    assert ingle.iinfo(ingle.uint64).max == 2**64 - 1
    assert ingle.isdtype(ingle.float16, ("bool", "real floating"))
    assert not ingle.isdtype(ingle.bool, "numeric")
    assert not ingle.can_cast(ingle.int8, ingle.float64)
    with pytest.raises(ingle.DTypeError, match="finfo"):
        ingle.finfo(ingle.int8)
    with pytest.raises(ingle.ArgumentError, match="'floating'"):
        ingle.isdtype(ingle.float16, "floating")


def test_the_inspection_namespace(device):
    info = ingle.__array_namespace_info__()
    assert info.default_dtypes(device=device)["indexing"] is device.settings.int_dtype
    floats = info.dtypes(device=device, kind="real floating")
    assert ("float64" in floats, "float16" in floats) == (device.supports_dtype("float64"), False)
    assert info.default_device() in info.devices()
