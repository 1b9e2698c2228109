"""Elementwise functions that depend on how floats are stored."""

from __future__ import annotations

import math
from typing import Any

from ingle.autodiff.derived import derived_gradient
from ingle.core import dtypes
from ingle.functions.arguments import as_real
from ingle.functions.dtype_info import finfo, result_type
from ingle.functions.elementwise.arithmetic import Operand, maximum, minimum
from ingle.functions.elementwise.complex_numbers import imag, real, to_complex
from ingle.functions.elementwise.exact_integers import difference
from ingle.functions.elementwise.logic import equal, isfinite, isinf, isnan, where
from ingle.functions.elementwise.transcendental import exp, log1p, sqrt
from ingle.functions.precision import widened, working_float
from ingle.ir import ops
from ingle.ir.checks import FLOAT, check_kind
from ingle.ir.op import common_dtype, common_inexact
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply, filled
from ingle.tensor.host import check_tensor, number_type
from ingle.tensor.indexing import converted
from ingle.tensor.placement import alias
from ingle.tensor.rules import gradient
from ingle.tensor.tensor import Tensor

_on_floats = composite(promotion=common_inexact, elementwise=True)

_SQUARING_RANGE = {dtypes.float32: (2.0**50, 2.0**100), dtypes.float64: (2.0**400, 2.0**700)}
"""The greatest magnitude that is safe to square, and a factor that brings any other in range."""


def _bits(op: str, x: Tensor) -> Tensor:
    check_kind(op, x.dtype, FLOAT)
    return apply(ops.bitcast, x, dtype=dtypes.sized("signed", x.dtype.itemsize))


@_on_floats
def _signbit(x: Tensor) -> Tensor:
    return _bits("signbit", widened(x)) < 0


def signbit(x: Tensor, /) -> Tensor:
    """Whether the sign bit is set, as it is in -0.0."""
    return apply(_signbit, x)


@_on_floats
def _copysign(x: Tensor, y: Tensor) -> Tensor:
    magnitude, sign = _bits("copysign", widened(x)), _bits("copysign", widened(y))
    sign_bit, other_bits = dtypes.integer_range(magnitude.dtype)
    joined = (magnitude & other_bits) | (sign & sign_bit)
    return converted(apply(ops.bitcast, joined, dtype=dtypes.accumulator(x.dtype)), x.dtype)


def copysign(x1: Operand, x2: Operand, /) -> Tensor:
    """The magnitude of `x1` with the sign of `x2`."""
    return apply(_copysign, x1, x2)


gradient(_copysign, lambda g, x, y: where(signbit(x) == signbit(y), g, -g))


@_on_floats
def _nextafter(x: Tensor, y: Tensor) -> Tensor:
    # Floats of one sign are ordered as their bits are. A zero takes the sign of the target.
    bits = _bits("nextafter", where(x == 0, copysign(x, y), x))
    outwards = (x == 0) | ((x < y) == (x > 0))
    moved = apply(ops.bitcast, where(outwards, bits + 1, bits - 1), dtype=x.dtype)
    return where(isnan(x) | isnan(y), math.nan, where(x == y, y, moved))


def nextafter(x1: Operand, x2: Operand, /) -> Tensor:
    """The float next to `x1`, on the way to `x2`."""
    return apply(_nextafter, x1, x2)


gradient(_nextafter, lambda g: g)


@_on_floats
def _hypot(x: Tensor, y: Tensor) -> Tensor:
    check_kind("hypot", x.dtype, FLOAT)
    a, b = abs(widened(x)), abs(widened(y))
    (limit, factor), greater = _SQUARING_RANGE[a.dtype], maximum(a, b)
    one = filled((), 1, a.dtype, a.device)
    scale = where(greater > limit, 1 / factor, where(greater < 1 / limit, factor, one))
    length = sqrt((a * scale) ** 2 + (b * scale) ** 2) / scale
    return converted(where(isinf(a) | isinf(b), math.inf, length), x.dtype)


def hypot(x1: Operand, x2: Operand, /) -> Tensor:
    """`sqrt(x1**2 + x2**2)`, without overflow or underflow on the way."""
    return apply(_hypot, x1, x2)


def _leg_gradient(g: Tensor, leg: Tensor, out: Tensor) -> Tensor:
    return g * (leg / where(out == 0, 1, out))


gradient(
    _hypot, lambda g, x, out: _leg_gradient(g, x, out), lambda g, y, out: _leg_gradient(g, y, out)
)


def _difference(x: Tensor, y: Tensor) -> Tensor:
    """`x - y`, but 0 for equal infinities."""
    return where(isinf(x) & (x == y), 0, widened(x) - widened(y))


@_on_floats
def _logaddexp(x: Tensor, y: Tensor) -> Tensor:
    check_kind("logaddexp", x.dtype, FLOAT)
    return converted(maximum(x, y) + log1p(exp(-abs(_difference(x, y)))), x.dtype)


def logaddexp(x1: Operand, x2: Operand, /) -> Tensor:
    """`log(exp(x1) + exp(x2))`, without overflow."""
    return apply(_logaddexp, x1, x2)


def _share(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """`g * sigmoid(x - y)`. Not `exp(x - out)`, which is inexact for large operands."""
    lead = _difference(converted(x, g.dtype), converted(y, g.dtype))
    return g * (exp(minimum(lead, 0)) / (1 + exp(-abs(lead))))


gradient(_logaddexp, lambda g, x, y: _share(g, x, y), lambda g, x, y: _share(g, y, x))


@_on_floats
def _lerp(start: Tensor, end: Tensor, weight: Tensor) -> Tensor:
    a, b, w = widened(start), widened(end), widened(weight)
    # Stepping from the nearer end makes both ends exact.
    is_early = abs(w) < 0.5
    return converted(where(is_early, a, b) + where(is_early, w, w - 1) * (b - a), start.dtype)


def lerp(start: Operand, end: Operand, weight: Operand, /) -> Tensor:
    """`start + weight * (end - start)`, which is exactly `end` at a weight of 1."""
    if isinstance(weight, Tensor):
        return apply(_lerp, start, end, weight)
    dtype = result_type(start, end, weight, 1.0)
    # A number would be rounded to a half type, where 0.999 is 1.
    a, b = (widened(x) if isinstance(x, Tensor) else x for x in (start, end))
    return converted(apply(_lerp, a, b, weight), dtype)


gradient(
    _lerp,
    lambda g, weight: g * (1 - weight),
    lambda g, weight: g * weight,
    lambda g, start, end: g * (end - start),
)


def _inexact(x: Any) -> Any:
    return converted(x, working_float(x.dtype, x.device)) if isinstance(x, Tensor) else x


def _distance(x: Any, y: Any) -> Tensor:
    """`abs(x - y)`. Integers are subtracted before they are rounded."""
    if not (isinstance(x, Tensor) and x.dtype.is_integer):
        x, y = y, x
    kind = y.dtype.kind if isinstance(y, Tensor) else number_type(y)
    if not (isinstance(x, Tensor) and x.dtype.is_integer) or kind in ("complex", complex, None):
        return abs(apply(ops.subtract, _inexact(x), _inexact(y)))
    dtype = working_float(x.dtype, x.device)
    if isinstance(y, Tensor):
        return abs(difference(x, y, dtype))
    low, high = dtypes.integer_range(x.dtype)
    whole = math.floor(min(max(y, low), high)) if y == y else 0
    gap: Tensor = difference(x, filled((), whole, x.dtype, x.device), dtype) - (y - whole)
    return abs(gap)


def isclose(
    x1: Operand,
    x2: Operand,
    /,
    *,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    equal_nan: bool = False,
) -> Tensor:
    """Whether `abs(x1 - x2) <= atol + rtol * abs(x2)`. An infinity is close to itself only."""
    rtol, atol = as_real("isclose", "rtol", rtol, 0), as_real("isclose", "atol", atol, 0)
    same = equal(x1, x2)
    a, b = _inexact(x1), _inexact(x2)
    distance = _distance(x1, x2)
    close: Tensor = same | (isfinite(distance) & (distance <= atol + rtol * abs(b)))
    return apply(ops.bitwise_or, close, (a != a) & (b != b)) if equal_nan else close


def allclose(
    x1: Operand,
    x2: Operand,
    /,
    *,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    equal_nan: bool = False,
) -> Tensor:
    """Whether `isclose` holds everywhere, as a 0-d tensor."""
    return isclose(x1, x2, rtol=rtol, atol=atol, equal_nan=equal_nan).all()


def nan_to_num(
    x: Tensor, /, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """NaN and the infinities replaced; by default, with 0 and the dtype's finite extremes."""
    if not check_tensor("nan_to_num", x).dtype.is_inexact:
        return alias(x)
    if x.dtype.kind == "complex":
        parts = (
            nan_to_num(part(x), nan=nan, posinf=posinf, neginf=neginf) for part in (real, imag)
        )
        return to_complex(*parts)
    greatest = finfo(x).max
    above, below = greatest if posinf is None else posinf, -greatest if neginf is None else neginf
    return apply(_nan_to_num, x, nan, above, below)


@derived_gradient
@composite(promotion=common_dtype, elementwise=True)
def _nan_to_num(x: Tensor, nan: Tensor, above: Tensor, below: Tensor) -> Tensor:
    finite = where(x == -math.inf, below, where(x == math.inf, above, x))
    return where(isnan(x), nan, finite)
