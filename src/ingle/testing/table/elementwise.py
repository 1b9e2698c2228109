"""Arithmetic, transcendental functions, comparisons and bit operations."""

from __future__ import annotations

import functools
import math
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import ingle
from ingle.core import dtypes
from ingle.core.dtypes import Array, DType
from ingle.core.errors import ArgumentTypeError, DTypeError, RangeError, ShapeError
from ingle.testing.builders import like_numpy
from ingle.testing.inputs import edges, given, mask, tensor
from ingle.testing.row import (
    BITS,
    COMPLEX,
    FLOATS,
    INTEGERS,
    ORDERED,
    REAL,
    BadCall,
    Row,
    call,
    point,
    refuses,
)

_EXACT: dict[str, Any] = {"exact": True, "signed_zeros": True}
_TRUTH: dict[str, Any] = {"exact": True, "differentiable": False}


def _wrong_dtype(name: str, supported: Sequence[DType], count: int) -> list[BadCall]:
    if dtypes.float32 in supported:
        return []
    return [refuses(DTypeError, f"{name}: .*float32", *[tensor(3).of(dtypes.float32)] * count)]


_row = functools.partial(like_numpy, elementwise=True, every_dtype=True)


def unary(
    name: str, supported: Sequence[DType], low: float = -2, high: float = 2, **traits: Any
) -> Row:
    """A function of one tensor, which is smooth from `low` to `high`."""
    span = {"low": low, "high": high}
    shapes = [tensor(**span), tensor(0, 3), tensor(3, 5, 7, **span), tensor(5, 3, **span).strided()]
    samples = [call(edges()), call(tensor(37, **span)), *(call(x).optional() for x in shapes)]
    bad = [refuses(ArgumentTypeError, "needs a tensor", [1.0]), *_wrong_dtype(name, supported, 1)]
    return _row(name, samples, supported, *bad, **traits)


def binary(name: str, supported: Sequence[DType], low: float = -2, **traits: Any) -> Row:
    """A function of two operands, which is smooth from `low` to 2."""
    numeric = [dtype for dtype in supported if dtype.kind != "bool"]
    optional = [
        call(tensor(low=low), tensor(low=low)),
        call(tensor(0, 3), tensor(3)),
        call(tensor(2, 1, 5, low=low), tensor(3, 1, low=low)),
        call(tensor(5, 3, low=low).strided(), tensor(3, low=low).strided()),
        call(tensor(37, low=low), 3).only(numeric),
        call(3, tensor(37, low=low)).only(numeric),
        call(edges(), 0.5).only(FLOATS),
    ]
    samples = [call(edges(1), edges()), call(tensor(3, 7, low=low), tensor(7, low=low))]
    bad = [refuses(ShapeError, r"\(2, 3\) and \(4,\)", tensor(2, 3), tensor(4))]
    bad += _wrong_dtype(name, supported, 2)
    samples += [sample.optional() for sample in optional]
    return _row(name, samples, supported, *bad, **traits)


def _power(base: Any, exponent: Any) -> Array:
    dtype = np.result_type(base, exponent)
    if dtype.kind == "c":
        return np.asarray(np.power(base, exponent))
    if dtype.kind == "f":  # Whole arrays keep NumPy from its shortcuts for scalar exponents.
        pair = [np.array(x, dtype) for x in np.broadcast_arrays(base, exponent)]
        return np.asarray(np.power(*pair))

    def whole(a: int, b: int) -> int:
        return pow(a, abs(b), 2**64) if b >= 0 or abs(a) == 1 else 0

    return np.asarray(np.frompyfunc(whole, 2, 1)(base, exponent), np.uint64).astype(dtype)


def _floor_divide(x: Any, y: Any) -> Any:
    """Beside an infinity, the standard prefers `x / y` to Python's result."""
    is_infinite = np.isinf(x) | np.isinf(y)
    return np.where(is_infinite, x / y, x // y) if is_infinite.any() else x // y


def _erf(x: Array) -> Array:
    return np.asarray(np.vectorize(math.erf, [float])(x))


def _erfinv(x: Array) -> Array:
    def inverse(value: float) -> float:
        size = abs(value)
        if not size < 1:
            return value * math.inf if size == 1 else math.nan
        y = statistics.NormalDist().inv_cdf((1 - size) / 2) / -math.sqrt(2)
        if size < 0.5:  # `1 - size` lost digits, which a step of Newton's method restores.
            y -= (math.erf(y) - size) * math.exp(y * y) * math.sqrt(math.pi) / 2
        return math.copysign(y, value)

    return np.asarray(np.vectorize(inverse, [float])(x))


def _in_double(function: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy would compute on narrow integers in a narrow float."""
    return lambda *operands: function(*[np.multiply(x, 1.0) for x in operands])


def _curve(name: str, low: float = -2, high: float = 2) -> Row:
    return unary(name, FLOATS, low, high, signed_zeros=True)


def _acosh(x: Any) -> Any:
    return np.where(x < 1, np.nan, np.arccosh(x))  # musl's isn't NaN for large negatives.


_INEQUALITIES = ("less", "less_equal", "greater", "greater_equal")
_WHOLE_LINE = "exp exp2 expm1 sin cos atan sinh cosh tanh asinh"
_ORIGIN = call(given([0]), given([0]))
_POWERS_OF_ZERO = [
    point(call(given([0] * 4), given([0, 0.5, 1, 2])), [0, math.inf, 1, 0], 0),
    point(call(given([0]), given([-1])), -math.inf, -math.inf),
]

ROWS = [
    unary("negative", REAL, **_EXACT),
    unary("abs", REAL, **_EXACT, points=[point(call(given([0.0, -0.0])), 0)]),
    *(unary(name, REAL, **_EXACT, every_dtype=False) for name in ("positive", "square")),
    unary("signbit", FLOATS, **_TRUTH),
    binary("copysign", FLOATS, **_EXACT),
    binary("hypot", FLOATS, points=[point(_ORIGIN, 0, 0)]),
    binary("logaddexp", FLOATS, 0.1),
    *(unary(name, REAL, **_EXACT) for name in ("floor", "ceil", "trunc", "round")),
    unary("sign", REAL, **_EXACT, every_dtype=False),
    unary("reciprocal", FLOATS, 0.5, every_dtype=False),
    *(_curve(name) for name in _WHOLE_LINE.split()),
    *(_curve(name, 0.1) for name in ("sqrt", "log", "log1p", "log2", "log10")),
    *(_curve(name, -0.9, 0.9) for name in ("tan", "asin", "acos", "atanh")),
    unary("acosh", FLOATS, 1.1, 4, signed_zeros=True, reference=_acosh),
    unary("erf", FLOATS, reference=_erf, signed_zeros=True),
    unary("erfinv", FLOATS, -0.9, 0.9, reference=_erfinv, signed_zeros=True),
    like_numpy("exp of integers", [call(tensor(9))], BITS, reference=_in_double(np.exp)),
    binary("add", ORDERED, **_EXACT),
    binary("multiply", ORDERED, **_EXACT, underflows=True),
    binary("subtract", REAL, **_EXACT),
    binary("divide", FLOATS, 0.5, signed_zeros=True),
    like_numpy("divide of integers", [call(tensor(9), tensor(9))], INTEGERS),
    binary("floor_divide", REAL, 0.5, reference=_floor_divide, signed_zeros=True),
    binary("remainder", REAL, 0.5, signed_zeros=True),
    binary("pow", REAL, 0.5, reference=_power, signed_zeros=True, points=_POWERS_OF_ZERO),
    Row("small powers", ingle.pow, _power, [call(tensor(9), n) for n in (2, 3, 0, 1)], REAL),
    binary("atan2", FLOATS, signed_zeros=True, points=[point(_ORIGIN, 0, 0)]),
    *(
        binary(name, ORDERED, exact=True, points=[point(_ORIGIN, 0.5, 0.5)])
        for name in ("maximum", "minimum")
    ),
    *(binary(name, ORDERED, **_TRUTH) for name in ("equal", "not_equal", *_INEQUALITIES)),
    *(binary(f"bitwise_{name}", BITS, **_TRUTH) for name in ("and", "or", "xor")),
    *(binary(f"bitwise_{side}_shift", INTEGERS, **_TRUTH) for side in ("left", "right")),
    unary("bitwise_invert", BITS, **_TRUTH),
    *(
        binary(f"logical_{name}", ORDERED, **_TRUTH, every_dtype=False)
        for name in ("and", "or", "xor")
    ),
    *(
        unary(name, ORDERED, **_TRUTH, every_dtype=False)
        for name in ("logical_not", "isnan", "isinf", "isfinite")
    ),
    _row(
        "where",
        [
            call(mask(3, 7), tensor(3, 1), tensor(7)),
            call(mask(9), tensor(9), -math.inf).only(FLOATS),
            call(mask(9), 3, tensor(9)).only(REAL),
            call(mask(), tensor(0), tensor()).optional(),
            call(mask(3, 5).strided(), tensor(3, 5).strided(), tensor(5)).optional(),
        ],
        ORDERED,
        refuses(DTypeError, "where: needs bool", tensor(3), tensor(3), tensor(3)),
        refuses(ShapeError, "don't broadcast", mask(2), tensor(3), tensor(3)),
        exact=True,
    ),
    _row(
        "clip",
        [
            call(tensor(3, 7), min=1, max=5),
            call(edges(), max=1),
            call(tensor(3, 7), min=tensor(7, high=0), max=tensor(3, 1, low=0)),
            call(tensor(3), min=given([0, math.nan, 1])).only(FLOATS),
            call(tensor(3)).optional(),
        ],
        REAL,
        refuses(RangeError, "300", tensor(3).of(dtypes.uint8), max=300),
        exact=True,
        every_dtype=False,
        points=[point(call(given([-1, 0, 1, 2]), min=0, max=1), [0, 1, 1, 0])],
        excused={"singular gradient": "Where the bounds meet, no one operand moves the result."},
    ),
]


def _nextafter(dtype: DType) -> Row:
    def reference(x: Array, y: Array) -> Array:
        nearest = np.nextafter(x.astype(dtype.numpy), y.astype(dtype.numpy)).astype(np.float64)
        return np.where(x == y, y, nearest)

    samples = [call(edges(1), edges())]
    return like_numpy(f"nextafter {dtype}", samples, [dtype], reference=reference, **_EXACT)


def _isclose(x: Any, y: Any, rtol: float = 1e-5, atol: float = 1e-8, **options: bool) -> Any:
    """NumPy would round wide integers."""
    if x.dtype.kind not in "iu":
        return np.isclose(x, y, rtol, atol, **options)
    x, y = x.astype(object), np.asarray(y, object)
    return np.asarray(abs(x - y) <= atol + rtol * abs(y), bool)


def _allclose(*args: Any, **options: Any) -> Any:
    return _isclose(*args, **options).all()


_CLOSENESS = [
    call(edges(1), edges(), rtol=0.3, equal_nan=True).only(FLOATS),
    call(tensor(5, 7), tensor(7), atol=1.25, rtol=0),
    call(tensor(9), 1, rtol=0.6),
]

ROWS += [
    *map(_nextafter, FLOATS),
    _row(
        "nan_to_num",
        [call(edges(), nan=1, posinf=9, neginf=-9), call(tensor(5), posinf=3, neginf=-3)],
        (*REAL, *COMPLEX),
        points=[point(call(edges()), dtype=dtypes.float64)],
        exact=True,
        every_dtype=False,
    ),
    *(
        _row(name, _CLOSENESS, (*REAL, *COMPLEX), reference=reference, **_TRUTH, every_dtype=False)
        for name, reference in (("isclose", _isclose), ("allclose", _allclose))
    ),
]
