import array
import math

import numpy as np
import pytest

import ingle
from ingle.core import dtypes

pytestmark = pytest.mark.minimums


def test_python_numbers_take_the_devices_defaults(device):
    settings = device.settings
    for data, dtype in [
        (True, ingle.bool),
        ([1, True], settings.int_dtype),
        (range(3), settings.int_dtype),
        ([[1], [2.5]], settings.float_dtype),
        ([], settings.float_dtype),
        ((1, 2j), ingle.complex64),
    ]:
        x = ingle.asarray(data, device=device)
        assert x.dtype is dtype
        np.testing.assert_array_equal(x.numpy(), data)


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_an_array_keeps_its_dtype_or_is_refused(device, dtype):
    source = np.arange(6).reshape(2, 3).astype(dtype.numpy)[::-1, ::2].T
    if device.supports_dtype(dtype):
        result = ingle.asarray(source, device=device).numpy()
        np.testing.assert_array_equal(result, source, strict=True)
    else:
        with pytest.raises(ingle.DTypeError, match=dtype.name):
            ingle.asarray(source, device=device)


@pytest.mark.parametrize(
    ("data", "dtype", "values"),
    [
        (np.array([1, 2], ">i4"), ingle.int32, [1, 2]),
        (np.float64(0.1), ingle.float64, 0.1),
        (array.array("h", [1, -2]), ingle.int16, [1, -2]),
        (b"\x01\xff", ingle.uint8, [1, 255]),
        ([np.ones(2, np.int8), np.zeros(2, np.int8)], ingle.int8, [[1, 1], [0, 0]]),
    ],
)
def test_other_sources(data, dtype, values):
    x = ingle.asarray(data, device="flex")
    assert (x.dtype, x.tolist()) == (dtype, values)


def test_a_list_of_tensors(device):
    x = ingle.arange(2.0, device=device)
    assert ingle.asarray([x, x + 2], device=device).tolist() == [[0, 1], [2, 3]]
    assert ingle.asarray([x[1], 5], device=device).tolist() == [1, 5]


def test_wide_integers_are_exact():
    for values, dtype in ([2**64 - 1, 1], ingle.uint64), ([-(2**63), 2**53 + 1], ingle.int64):
        assert ingle.asarray(values, dtype=dtype, device="flex").tolist() == values
    assert ingle.asarray([10**30], dtype=ingle.float64, device="flex").tolist() == [1e30]


def test_floats_saturate_as_integers():
    x = ingle.asarray([-1.9, 1e9, math.nan], dtype=ingle.int8, device="flex")
    assert x.tolist() == [-1, 127, 0]
    assert ingle.asarray(1e9, dtype=ingle.int8, device="flex").tolist() == 127


@pytest.mark.parametrize(
    ("data", "options", "error", "message"),
    [
        ([[1, 2], [3]], {}, ingle.ShapeError, "ragged.*a list of 1 and a list of 2"),
        ([1, [2]], {}, ingle.ShapeError, "a number and a list of 1"),
        (["1"], {}, ingle.DataError, "needs numbers"),
        ([1, None], {}, ingle.DataError, "NoneType"),
        ("12", {}, ingle.DataError, "needs numbers"),
        ({1: 2}, {}, ingle.DataError, "dict"),
        ([2**31], {}, ingle.RangeError, "2147483648 doesn't fit int32"),
        ([-1], {"dtype": "uint8"}, ingle.RangeError, "-1 doesn't fit uint8"),
        ([10**400], {"dtype": "float64"}, ingle.RangeError, "float64"),
        ([1j], {"dtype": "float32"}, ingle.DTypeError, "imaginary"),
        ([1], {"dtype": "float33"}, ingle.DTypeError, "float33"),
        (np.zeros(1, "M8[s]"), {}, ingle.DTypeError, "M8"),
        ([1], {"copy": False}, ingle.ArgumentError, "needs a copy"),
    ],
)
def test_bad_data(data, options, error, message):
    with pytest.raises(error, match=message):
        ingle.asarray(data, device="flex", **options)


def test_shared_memory_is_never_written():
    host = np.zeros(3, np.float32)
    for _ in range(2):
        x = ingle.asarray(host, device="flex", copy=False)
        x += 1
    assert host.tolist() == [0, 0, 0]
    x = ingle.asarray(host, device="flex", copy=False)
    host[0] = 7
    assert x.tolist() == [7, 0, 0]


def test_copy_true_leaves_shared_memory():
    host = np.zeros(2, np.float32)
    copied = ingle.asarray(ingle.asarray(host, device="flex", copy=False), copy=True)
    host[0] = 7
    assert copied.tolist() == [0, 0]


@pytest.mark.parametrize("dtype", [None, "uint8", "int64", "uint64", "float16", "float64", "bool"])
@pytest.mark.parametrize(
    "data",
    [3, -1, 0.1, [[3], [4]], [300], [2**63], [2**70], [[1], [2, 3]], [1e300, 1.5], [[0.1], [-0.0]]],
)
def test_a_few_numbers_are_read_as_many_are(data, dtype):
    def outcome(data):
        try:
            x = ingle.asarray(data, dtype=dtype, device="flex")
        except ingle.IngleError as error:
            return type(error)
        return x.dtype, x.numpy()[0].tobytes()

    assert outcome([data]) == outcome([data] * 100)
