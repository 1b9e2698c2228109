"""The ufuncs of floats: roots, exponentials, angles, and the parts of a float."""

from __future__ import annotations

import functools
import math

import ingle
from ingle.core import dtypes
from ingle.functions.precision import widened
from ingle.ir import ops
from ingle.ir.op import Op
from ingle.numpy.conversion import cast
from ingle.numpy.ufuncs import elementwise, ufunc
from ingle.tensor.dispatch import apply
from ingle.tensor.tensor import Tensor

__all__ = [
    "acos", "acosh", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh",
    "asin", "asinh", "atan", "atan2", "atanh", "cbrt", "copysign", "cos", "cosh", "deg2rad",
    "degrees", "exp", "exp2", "expm1", "frexp", "hypot", "ldexp", "log", "log1p", "log2", "log10",
    "logaddexp", "logaddexp2", "modf", "nextafter", "rad2deg", "radians", "sin", "sinh", "spacing",
    "sqrt", "tan", "tanh",
]  # fmt: skip


def _primitive(name: str, op: Op) -> ufunc:
    return ufunc(name, functools.partial(apply, op), takes_numbers=True, op=op)


sqrt = _primitive("sqrt", ops.sqrt)
exp = _primitive("exp", ops.exp)
expm1 = _primitive("expm1", ops.expm1)
log = _primitive("log", ops.log)
log1p = _primitive("log1p", ops.log1p)
log2 = _primitive("log2", ops.log2)
log10 = _primitive("log10", ops.log10)
sin = _primitive("sin", ops.sin)
cos = _primitive("cos", ops.cos)
tan = _primitive("tan", ops.tan)
sinh = _primitive("sinh", ops.sinh)
cosh = _primitive("cosh", ops.cosh)
tanh = _primitive("tanh", ops.tanh)
arcsin = asin = _primitive("arcsin", ops.asin)
arccos = acos = _primitive("arccos", ops.acos)
arctan = atan = _primitive("arctan", ops.atan)
arcsinh = asinh = _primitive("arcsinh", ops.asinh)
arccosh = acosh = _primitive("arccosh", ops.acosh)
arctanh = atanh = _primitive("arctanh", ops.atanh)
arctan2 = atan2 = _primitive("arctan2", ops.atan2)
hypot = ufunc("hypot", ingle.hypot)
copysign = ufunc("copysign", ingle.copysign)
nextafter = ufunc("nextafter", ingle.nextafter)
logaddexp = ufunc("logaddexp", ingle.logaddexp)


@elementwise
def exp2(x: Tensor) -> Tensor:
    return ingle.exp(x * math.log(2)) if x.dtype.kind == "complex" else ingle.exp2(x)


@elementwise
def logaddexp2(x: Tensor, y: Tensor) -> Tensor:
    a, b = widened(x), widened(y)
    gap = ingle.where(a == b, 0, -abs(a - b))
    return cast(ingle.maximum(a, b) + ingle.log1p(ingle.exp2(gap)) / math.log(2), x.dtype)


@elementwise
def cbrt(x: Tensor) -> Tensor:
    is_ordinary = ingle.isfinite(x) & (x != 0)
    size = ingle.where(is_ordinary, abs(widened(x)), 1)
    root = size ** (1 / 3)
    root = root - (root - size / (root * root)) / 3  # A Newton step, since 1/3 is rounded.
    return ingle.where(is_ordinary, cast(ingle.where(x < 0, -root, root), x.dtype), x)


@elementwise
def deg2rad(x: Tensor) -> Tensor:
    return cast(widened(x) * (math.pi / 180), x.dtype)


@elementwise
def rad2deg(x: Tensor) -> Tensor:
    return cast(widened(x) * (180 / math.pi), x.dtype)


radians, degrees = deg2rad, rad2deg


@elementwise
def modf(x: Tensor) -> tuple[Tensor, Tensor]:
    whole = ingle.trunc(x)
    return ingle.copysign(ingle.where(ingle.isinf(x), 0, x - whole), x), whole


@elementwise
def spacing(x: Tensor) -> Tensor:
    away = ingle.full_like(x, math.inf)
    if x.dtype is not dtypes.float16:
        away = ingle.where(x < 0, -away, away)
    return ingle.nextafter(x, away) - x


def _format(dtype: dtypes.DType) -> tuple[int, int]:
    """The bits of the fraction, and the exponent's bias."""
    return (52, 1023) if dtype is dtypes.float64 else (23, 127)


def _power_of_two(exponent: Tensor, dtype: dtypes.DType) -> Tensor:
    fraction, bias = _format(dtype)
    bits = cast(exponent + bias, dtypes.sized("signed", dtype.itemsize)) << fraction
    return apply(ops.bitcast, bits, dtype=dtype)


def _scaled(x: Tensor, exponent: Tensor) -> Tensor:
    """`x * 2 ** exponent` in three factors, so that each is a normal number."""
    limit = _format(x.dtype)[1] - 1
    rest = cast(ingle.clip(exponent, -3 * limit, 3 * limit), dtypes.int32)
    last = ingle.clip(rest, -limit, limit)
    second = ingle.clip(rest - last, -limit, limit)
    for part in (rest - last - second, second, last):
        x = x * _power_of_two(part, x.dtype)
    return x


@elementwise
def ldexp(x: Tensor, exponent: Tensor) -> Tensor:
    return cast(_scaled(widened(x), exponent), x.dtype)


@elementwise
def frexp(x: Tensor) -> tuple[Tensor, Tensor]:
    wide = widened(x)
    fraction, bias = _format(wide.dtype)
    size = abs(wide.detach())
    is_subnormal = size < 2.0 ** (1 - bias)
    size = ingle.where(is_subnormal, size * 2.0**fraction, size)
    bits = apply(ops.bitcast, size, dtype=dtypes.sized("signed", wide.dtype.itemsize))
    exponent = cast(bits >> fraction, dtypes.int32) - (bias - 1)
    exponent = ingle.where(is_subnormal, exponent - fraction, exponent)
    exponent = ingle.where(ingle.isfinite(x) & (x != 0), exponent, 0)
    return cast(_scaled(wide, -exponent), x.dtype), exponent
