"""Elementwise arithmetic. Operands broadcast, and one of them may be a Python number."""

from __future__ import annotations

import builtins
import functools
import math
from typing import Any, TypeAlias

import numpy as np

from ingle.autodiff.derived import derived_gradient
from ingle.core.dtypes import Number, integer_range
from ingle.core.host_data import convert
from ingle.core.modes import ACTIVE
from ingle.core.promotion import promote
from ingle.core.shapes import as_integer
from ingle.functions.autocasting import to_float32
from ingle.functions.creation import asarray, zeros_like
from ingle.functions.dtype_info import finfo
from ingle.functions.elementwise.complex_numbers import conj, imag, real, to_complex
from ingle.functions.precision import widened
from ingle.ir import ops
from ingle.ir.checks import FLOAT, NUMERIC, REAL, check_kind
from ingle.ir.op import Op, common_dtype
from ingle.tensor.batching import bilinear, linear
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply
from ingle.tensor.host import check_tensor, number_type
from ingle.tensor.indexing import converted
from ingle.tensor.placement import alias
from ingle.tensor.rules import gradient
from ingle.tensor.tensor import Tensor

Operand: TypeAlias = Tensor | Number

gradient(ops.cast, lambda g: g)
gradient(ops.bitcast)


def add(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 + x2`."""
    return apply(ops.add, x1, x2)


gradient(ops.add, lambda g: g, lambda g: g)


def subtract(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 - x2`."""
    return apply(ops.subtract, x1, x2)


gradient(ops.subtract, lambda g: g, lambda g: -g)


def multiply(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 * x2`."""
    return apply(ops.multiply, x1, x2)


gradient(ops.multiply, lambda g, y: g * y, lambda g, x: g * x)


def divide(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 / x2`. Integers become the default float."""
    return apply(ops.divide, x1, x2)


gradient(ops.divide, lambda g, y: g / y, lambda g, y, out: -g * out / y)


def floor_divide(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 // x2`. An integer divided by 0 gives 0, and beside an infinity it is `x1 / x2`."""
    return apply(ops.floor_divide, x1, x2)


gradient(ops.floor_divide, lambda g: zeros_like(g), lambda g: zeros_like(g))


def remainder(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 % x2`, which has the sign of `x2`."""
    return apply(ops.remainder, x1, x2)


gradient(ops.remainder, lambda g: g, lambda g, x, y: -g * (x // y))


@composite(promotion=common_dtype, elementwise=True)
def _fmod(x: Tensor, y: Tensor) -> Tensor:
    check_kind("fmod", x.dtype, REAL)
    if x.dtype.is_integer:
        rest = x % y
        return apply(ops.where, (rest != 0) & ((x < 0) != (y < 0)), rest - y, rest)
    rest = abs(x) % abs(y)  # Exact, as it wouldn't be for operands of opposite signs.
    return apply(ops.where, x < 0, -rest, apply(ops.where, x == 0, x * rest, rest))


def fmod(x1: Operand, x2: Operand, /) -> Tensor:
    """The remainder of a division that rounds towards 0. It has the sign of `x1`."""
    return apply(_fmod, x1, x2)


gradient(_fmod, lambda g: g, lambda g, x, y, out: g * round((out - x) / y))


def pow(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 ** x2`. An integer to a negative power is truncated towards 0."""
    if ACTIVE:
        x1, x2 = to_float32(x1, x2)
    if isinstance(x1, Tensor) and type(x2) in (int, float) and x2 in (2, 3):
        # The usual small powers are products, which cost far less.
        x = converted(x1, promote([x1.dtype, type(x2)], x1.device.settings.defaults))
        return x * x if x2 == 2 else x * x * x
    return apply(ops.pow_, x1, x2)


def _pow_base_gradient(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    y = converted(y, g.dtype)
    # The `where` avoids 0 * inf for y = 0, and the `clip` for an infinite y.
    power = x ** apply(ops.where, y == 0, 0, y - 1)
    if y.dtype.kind == "float":
        y = clip(y, -finfo(y.dtype).max, finfo(y.dtype).max)
    return g * (y * power)


def _pow_exponent_gradient(g: Tensor, x: Tensor, out: Tensor) -> Tensor:
    is_flat = (out == 0) | ((x == 0) & (out == 1))  # At 0 ** 0, as in PyTorch.
    return g * out * apply(ops.log, apply(ops.where, is_flat, 1, converted(x, g.dtype)))


gradient(ops.pow_, _pow_base_gradient, _pow_exponent_gradient)


def square(x: Tensor, /) -> Tensor:
    """`x * x`."""
    return apply(ops.multiply, x, x)


def reciprocal(x: Tensor, /) -> Tensor:
    """`1 / x`."""
    if ACTIVE:
        (x,) = to_float32(x)
    return apply(ops.divide, 1, x)


def positive(x: Tensor, /) -> Tensor:
    """`+x`."""
    check_kind("positive", check_tensor("positive", x).dtype, NUMERIC)
    return alias(x)


def negative(x: Tensor, /) -> Tensor:
    """`-x`."""
    return apply(ops.negative, x)


gradient(ops.negative, lambda g: -g)


def abs(x: Tensor, /) -> Tensor:
    """The magnitude."""
    return apply(ops.abs_, x)


gradient(ops.abs_, lambda g, x: g * conj(sign(x)))


def sign(x: Tensor, /) -> Tensor:
    """-1, 0 or 1; NaN stays NaN. For a complex number, `x / abs(x)` or 0."""
    check_kind("sign", check_tensor("sign", x).dtype, NUMERIC)
    return apply(_sign, x)


@derived_gradient
@composite(elementwise=True)
def _sign(x: Tensor) -> Tensor:
    if x.dtype.kind == "complex":
        # Scaled by the greater part, so that the magnitude is finite.
        peak = apply(ops.where, x == 0, 1, maximum(abs(real(x)), abs(imag(x)))).detach()
        a, b = (
            apply(ops.where, (abs(part) == math.inf) & (x == x), sign(part), part / peak)
            for part in (real(x), imag(x))
        )
        size = apply(ops.where, x == 0, 1, abs(to_complex(a, b)))
        return apply(ops.where, x == 0, 0, to_complex(a / size, b / size))
    if x.dtype.kind == "unsigned":
        return converted(x != 0, x.dtype)
    return apply(ops.where, x > 0, 1, apply(ops.where, x < 0, -1, abs(x)))


def _rounded(op: Op, x: Tensor) -> Tensor:
    return alias(x) if check_tensor(op.name, x).dtype.is_integer else apply(op, x)


def floor(x: Tensor, /) -> Tensor:
    """The greatest whole number that is no greater."""
    return _rounded(ops.floor, x)


def ceil(x: Tensor, /) -> Tensor:
    """The least whole number that is no less."""
    return _rounded(ops.ceil, x)


def trunc(x: Tensor, /) -> Tensor:
    """The whole part."""
    return _rounded(ops.trunc, x)


def _round_integers(x: Tensor, decimals: int) -> Tensor:
    step = 10 ** min(-decimals, 21)
    if step // 2 > integer_range(x.dtype)[1]:
        return zeros_like(x)
    below, rest = x // step, x % step
    goes_up = (rest > step // 2) | ((rest == step // 2) & (below % 2 == 1))
    return multiply(below + converted(goes_up, x.dtype), step)


@composite(elementwise=True)
def _round_decimals(x: Tensor, *, decimals: int) -> Tensor:
    check_kind("round", x.dtype, FLOAT)
    wide = widened(x)
    # A power of ten may be out of range where the result isn't, so it comes as two factors.
    reach = int(math.log10(finfo(wide).max))
    first = min(builtins.abs(decimals), reach)
    factors = [10.0**k for k in (first, min(builtins.abs(decimals) - first, reach)) if k]
    forth, back = (multiply, divide) if decimals > 0 else (divide, multiply)
    scaled = functools.reduce(forth, factors, wide)
    result = functools.reduce(back, factors, round(scaled))
    has_fraction = abs(scaled) < 1 / finfo(wide).eps
    return converted(apply(ops.where, has_fraction, result, wide), x.dtype)


def round(x: Tensor, /, decimals: int = 0) -> Tensor:
    """The nearest number with so many decimals; halves go to the even one.

    A negative count rounds to tens, hundreds and so on. As in NumPy, a float is scaled by a power
    of ten first, so one that is within a rounding of a half counts as a half.
    """
    decimals = as_integer("round", "decimals", decimals)
    if check_tensor("round", x).dtype.kind == "complex":
        return to_complex(round(real(x), decimals), round(imag(x), decimals))
    if x.dtype.is_integer:
        return _round_integers(x, decimals) if decimals < 0 else alias(x)
    return apply(_round_decimals, x, decimals=decimals) if decimals else apply(ops.round_, x)


for _op in (ops.floor, ops.ceil, ops.trunc, ops.round_, _round_decimals):
    gradient(_op, lambda g: zeros_like(g))


def maximum(x1: Operand, x2: Operand, /) -> Tensor:
    """The greater of each pair; NaN if either is."""
    return apply(ops.maximum, x1, x2)


def minimum(x1: Operand, x2: Operand, /) -> Tensor:
    """The lesser of each pair; NaN if either is."""
    return apply(ops.minimum, x1, x2)


def _winners_share(g: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """The gradient where `first` is the greater, and half of it in a tie."""
    return apply(ops.where, first == second, g * 0.5, apply(ops.where, first < second, 0, g))


gradient(
    ops.maximum, lambda g, x, y: _winners_share(g, x, y), lambda g, x, y: _winners_share(g, y, x)
)
gradient(
    ops.minimum, lambda g, x, y: _winners_share(g, y, x), lambda g, x, y: _winners_share(g, x, y)
)


@derived_gradient
@composite(promotion=common_dtype, elementwise=True)
def _clip(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """For bounds that aren't NaN."""
    raised = apply(ops.where, x < low, low, x)
    return apply(ops.where, raised > high, high, raised)


def clip(x: Tensor, /, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """`x` held between `min` and `max`, in its own dtype. At a bound, `x` gets the gradient."""
    result = check_tensor("clip", x)
    are_numbers = type(min) in (int, float) and type(max) in (int, float)
    if are_numbers and x.dtype.kind == "float" and min == min and max == max:
        return apply(_clip, x, min, max)
    for bound, beyond in ((min, ops.less), (max, ops.greater)):
        if bound is not None:
            replaced = apply(beyond, result, bound) | (bound != bound)  # A NaN bound wins.
            if not x.dtype.is_inexact:  # Promotion to a float would round the elements.
                bound = _whole(bound, x)
            result = apply(ops.where, replaced, bound, result)
    return alias(x) if result is x else converted(result, x.dtype)


def _whole(bound: Any, x: Tensor) -> Any:
    """A float as `astype` would convert it to the integer or bool dtype of `x`."""
    if number_type(bound) is None:
        bound = bound if isinstance(bound, Tensor) else asarray(bound, device=x.device)
        return converted(bound, x.dtype) if bound.dtype.is_inexact else bound
    if number_type(bound) is not float:
        return bound
    return convert(np.asarray(bound, float), x.dtype).item()


linear(ops.add, ops.subtract, ops.negative, ops.cast)
bilinear(ops.multiply)
