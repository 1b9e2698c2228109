import math
import pickle

import numpy as np
import pytest

import ingle
from ingle import TensorData, Tolerance

pytestmark = pytest.mark.minimums


def test_to_and_from_a_device(device):
    data = ingle.arange(6.0, device=device).reshape((2, 3)).T.to_data()
    assert (data.shape, data.dtype) == ((3, 2), ingle.float32)
    assert bytes(data.bytes) == np.float32([0, 3, 1, 4, 2, 5]).tobytes()
    assert ingle.asarray(data, device=device).tolist() == data.tolist()


@pytest.mark.parametrize("dtype", ["bool", "uint8", "bfloat16", "float64", "complex64"])
@pytest.mark.parametrize("shape", [(), (3, 1), (0, 2)])
def test_bytes_are_aligned_and_lead_back(dtype, shape):
    data = TensorData([1] * math.prod(shape), shape, dtype)
    assert not data.size or data.numpy().ctypes.data % 64 == 0
    again = TensorData.from_bytes(data.bytes, shape, dtype)
    assert again == data == pickle.loads(pickle.dumps(data))
    assert hash(again) == hash(data)


def test_it_is_immutable():
    source = np.zeros(2)
    data = TensorData(source)
    source[0] = 1
    np.array(data)[1] = 1
    assert data.tolist() == [0, 0]
    assert data.bytes.readonly
    with pytest.raises(ValueError, match="read-only"):
        data.numpy()[0] = 1


def test_conversion_follows_astype():
    assert TensorData([-1.9, 300.0, math.nan]).convert("int8").tolist() == [-1, 127, 0]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: TensorData([1, 2, 3], (2, 2)), r"3 values don't fill shape \(2, 2\)"),
        (lambda: TensorData(["a"]), "needs numbers"),
        (lambda: TensorData.from_bytes(bytes(7), 2, "float32"), "takes 8 bytes, not 7"),
        (lambda: TensorData.from_bytes(b"\x02", 1, "bool"), "0 or 1"),
        (lambda: TensorData.from_bytes("text", 4, "uint8"), "needs a contiguous buffer"),
    ],
)
def test_bad_data(make, message):
    with pytest.raises(ingle.DataError, match=message):
        make()


@pytest.mark.parametrize(
    ("x", "y", "tolerance", "agree"),
    [
        (1.0, 1.0, Tolerance.exact(), True),
        (1.0, 1.5, Tolerance.absolute(0.5), False),
        (1.0, 1.25, Tolerance.absolute(0.5), True),
        (3.0, 4.0, Tolerance.relative(0.25), False),
        (3.0, 4.0, Tolerance.relative(0.3), True),
        (0.0, 0.75, Tolerance(rel=0.5, abs=0.5), False),
        (math.inf, math.inf, Tolerance(), True),
        (math.inf, -math.inf, Tolerance(rel=1), False),
        (math.inf, 1e300, Tolerance(rel=1), False),
        (math.nan, math.nan, Tolerance(), True),
        (math.nan, 0.0, Tolerance(abs=math.inf), False),
        (2**62, 2**62 + 2, Tolerance.absolute(1), False),
        (np.uint8(1), np.uint8(2), Tolerance.absolute(2), True),
        (1j, 1.001j, Tolerance(), True),
    ],
)
def test_tolerance(x, y, tolerance, agree):
    assert tolerance.accepts(x, y) == tolerance.accepts(y, x) == agree


def test_a_mismatch_says_where():
    data = TensorData([[1.0, 2.0], [3.0, 4.0]])
    data.assert_approx_eq([[1, 2], [3, 4.001]], Tolerance(rel=1e-3))
    with pytest.raises(AssertionError, match=r"1 of 4 values.*\n  at \(1, 0\): 3.0 and 5.0"):
        data.assert_approx_eq([[1.0, 2.0], [5.0, 4.0]])
    with pytest.raises(ingle.MismatchError, match="shapes differ"):
        data.assert_approx_eq([1.0, 2.0])
    with pytest.raises(ingle.MismatchError, match="1 of 1 values"):
        TensorData(1.0).assert_approx_eq(2.0)
    with pytest.raises(ingle.MismatchError, match="dtypes differ"):
        data.assert_eq(data.convert("int32"))
    data.assert_eq(data.convert("int32"), strict=False)


def test_a_bad_tolerance():
    with pytest.raises(ValueError, match="rel <= 1"):
        Tolerance(rel=-1)
