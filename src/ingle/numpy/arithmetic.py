"""The ufuncs of arithmetic."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import ingle
from ingle.core import dtypes
from ingle.core.errors import ArgumentError
from ingle.ir import ops
from ingle.numpy.conversion import cast, is_known_true
from ingle.numpy.logic import precedes
from ingle.numpy.ufuncs import elementwise, elementwise_with_numbers, ufunc
from ingle.tensor.dispatch import apply
from ingle.tensor.tensor import Tensor

__all__ = [
    "abs", "absolute", "add", "ceil", "conj", "conjugate", "divide", "divmod", "fabs",
    "float_power", "floor", "floor_divide", "fmax", "fmin", "fmod", "gcd", "heaviside", "lcm",
    "maximum", "minimum", "mod", "multiply", "negative", "positive", "pow", "power", "reciprocal",
    "remainder", "rint", "sign", "square", "subtract", "true_divide", "trunc",
]  # fmt: skip

add = ufunc("add", operator.add, takes_numbers=True)
subtract = ufunc("subtract", operator.sub, takes_numbers=True)
multiply = ufunc("multiply", operator.mul, takes_numbers=True, op=ops.multiply)
divide = true_divide = ufunc("divide", operator.truediv, takes_numbers=True, op=ops.divide)
remainder = mod = ufunc("remainder", operator.mod, takes_numbers=True, op=ops.remainder)
fmod = ufunc("fmod", ingle.fmod)
negative = ufunc("negative", operator.neg)
positive = ufunc("positive", operator.pos)
fabs = ufunc("fabs", operator.abs)
sign = ufunc("sign", ingle.sign)


def _absolute(x: Tensor) -> Tensor:
    return x.copy() if x.dtype is dtypes.bool_ else apply(ops.abs_, x)


abs = absolute = ufunc("absolute", _absolute, op=ops.abs_)


@elementwise
def conjugate(x: Tensor) -> Tensor:
    return ingle.conj(x) if x.dtype.kind == "complex" else x.copy()


conj = conjugate


@elementwise
def square(x: Tensor) -> Tensor:
    return x * x


@elementwise
def reciprocal(x: Tensor) -> Tensor:
    return 1 / x if x.dtype.is_inexact else ingle.where(ingle.abs(x) == 1, x, 0)


def _floor_divide(x: Any, y: Any) -> Tensor:
    quotient = x // y
    if quotient.dtype.is_integer:
        return quotient
    # Beside an infinity, Ingle follows the Array API and NumPy follows Python.
    if not isinstance(y, Tensor) and math.isfinite(y):
        return quotient if y == 0 else ingle.where(ingle.isinf(x), math.nan, quotient)
    x, y = (
        each if isinstance(each, Tensor) else ingle.full_like(quotient, each) for each in (x, y)
    )
    rounds_down = ingle.isinf(y) & (x != 0) & (x == x) & ((x < 0) != (y < 0))
    return ingle.where(ingle.isinf(x) & (y != 0), math.nan, ingle.where(rounds_down, -1, quotient))


floor_divide = ufunc("floor_divide", _floor_divide, takes_numbers=True)


@elementwise_with_numbers
def divmod(x: Any, y: Any) -> tuple[Tensor, Tensor]:
    return _floor_divide(x, y), x % y


def _power(x: Any, y: Any) -> Tensor:
    if isinstance(y, Tensor):
        is_negative = y.dtype.kind == "signed" and is_known_true(y < 0)
    elif y == 2:
        return x * x
    elif x.dtype.is_inexact:
        return apply(ops.sqrt, x) if y == 0.5 else 1 / x if y == -1 else x**y
    else:
        is_negative = y < 0
    if is_negative:
        raise ArgumentError("power: integers to negative integer powers are not allowed")
    return x**y


pow = power = ufunc("power", _power, takes_numbers=True, op=ops.pow_)
float_power = ufunc("float_power", operator.pow, takes_numbers=True)


def _extreme(op: Any, x: Any, y: Any) -> Tensor:
    some = x if isinstance(x, Tensor) else y
    if some.dtype.kind != "complex":
        return apply(op, x, y)
    x, y = (each if isinstance(each, Tensor) else ingle.full_like(some, each) for each in (x, y))
    loses = precedes(x, y) if op is ops.maximum else precedes(y, x)
    return ingle.where((x == x) & (loses | (y != y)), y, x)


maximum = ufunc("maximum", functools.partial(_extreme, ops.maximum), True, ops.maximum)
minimum = ufunc("minimum", functools.partial(_extreme, ops.minimum), True, ops.minimum)


@elementwise
def fmax(x: Tensor, y: Tensor) -> Tensor:
    return ingle.where(y != y, x, ingle.where(x != x, y, _extreme(ops.maximum, x, y)))


@elementwise
def fmin(x: Tensor, y: Tensor) -> Tensor:
    return ingle.where(y != y, x, ingle.where(x != x, y, _extreme(ops.minimum, x, y)))


@elementwise
def floor(x: Tensor) -> Tensor:
    return ingle.floor(x) if x.dtype.is_inexact else x.copy()


@elementwise
def ceil(x: Tensor) -> Tensor:
    return ingle.ceil(x) if x.dtype.is_inexact else x.copy()


@elementwise
def trunc(x: Tensor) -> Tensor:
    return ingle.trunc(x) if x.dtype.is_inexact else x.copy()


rint = ufunc("rint", ingle.round)


@elementwise
def heaviside(x: Tensor, at_zero: Tensor) -> Tensor:
    return ingle.where(x == 0, at_zero, ingle.where(x == x, cast(x > 0, x.dtype), x))


@elementwise
def gcd(x: Tensor, y: Tensor) -> Tensor:
    unsigned = dtypes.sized("unsigned", x.dtype.itemsize)
    a, b = ingle.broadcast_arrays(cast(ingle.abs(x), unsigned), cast(ingle.abs(y), unsigned))
    # Euclid takes longest on Fibonacci numbers, which gain two bits in three steps.
    for step in range(x.dtype.bits * 3 // 2 + 1):
        if step % 8 == 0 and is_known_true((b == 0).all()):
            break
        a, b = ingle.where(b == 0, a, b), a % b
    return cast(a, x.dtype)


@elementwise
def lcm(x: Tensor, y: Tensor) -> Tensor:
    unsigned = dtypes.sized("unsigned", x.dtype.itemsize)
    a, b = cast(ingle.abs(x), unsigned), cast(ingle.abs(y), unsigned)
    return cast(a // gcd.on_tensors(a, b) * b, x.dtype)
