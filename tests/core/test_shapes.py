import numpy as np
import pytest

import ingle
from ingle import shapes

pytestmark = pytest.mark.minimums


def test_shape_arithmetic():
    assert shapes.broadcast((2, 1, 0), [3, 1], 1) == (2, 3, 0)
    assert shapes.matmul_shape((5, 1, 2, 3), (4, 3, 6)) == (5, 4, 2, 6)
    assert shapes.matmul_shape((3,), (3,)) == ()
    assert shapes.wrap_index(-1, 4) == 3
    assert shapes.ravel_index((1, -1, 2), (2, 3, 4)) == np.ravel_multi_index((1, 2, 2), (2, 3, 4))


@pytest.mark.parametrize("text", ["[2,3]", " [ 2, 3 ]\r\n", "(2, 3,)", "2,3", "2x3", "2 X 3"])
def test_parse_shape(text):
    assert shapes.parse_shape(text) == (2, 3)


def test_parse_small_shapes():
    assert [shapes.parse_shape(text) for text in ("[]", "( )", "(5,)", "0")] == [(), (), (5,), (0,)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1:5:2", slice(1, 5, 2)),
        (" [::-1] ", slice(None, None, -1)),
        ("3 :", slice(3, None)),
        (":", slice(None)),
        ("2", slice(2, 3)),
        ("-1", slice(-1, None)),
    ],
)
def test_parse_slice(text, expected):
    assert shapes.parse_slice(text) == expected


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: shapes.broadcast((2,), (3,)), ValueError, "don't broadcast"),
        (lambda: shapes.matmul_shape((2, 3), (2, 3)), ValueError, "inner sizes 3 and 2"),
        (lambda: shapes.wrap_index(4, 4), IndexError, "index 4 is out of range"),
        (lambda: shapes.ravel_index((1,), (2, 2)), IndexError, "one index for each axis"),
        (lambda: shapes.parse_shape("[2,a]"), ValueError, r"'a' in '\[2,a\]' is not a size"),
        (lambda: shapes.parse_shape("[2,3"), ValueError, "is not a size"),
        (lambda: shapes.parse_shape(""), ValueError, "is not a size"),
        (lambda: shapes.parse_shape("[-1]"), ValueError, "at least 0"),
        (lambda: shapes.parse_slice("1:2:3:4"), IndexError, "start:stop:step"),
        (lambda: shapes.parse_slice("1.5:"), IndexError, "start:stop:step"),
        (lambda: shapes.parse_slice("::0"), IndexError, "can't be 0"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert isinstance(caught.value, ingle.IngleError)
