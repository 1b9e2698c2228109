"""The parts of a float, and the tools that the functions share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from ingle.compiler.kernel.builder import Register
from ingle.core import dtypes
from ingle.core.dtypes import DType

T = TypeVar("T")


class Format(NamedTuple):
    fraction_bits: int
    bias: int
    signed: DType
    """The integer dtype of the same width."""


_SINGLE, _DOUBLE = Format(23, 127, dtypes.int32), Format(52, 1023, dtypes.int64)


def by_precision(x: Register, single: T, double: T) -> T:
    return single if x.dtype is dtypes.float32 else double


def format_of(x: Register) -> Format:
    return by_precision(x, _SINGLE, _DOUBLE)


def opaque(x: Register) -> Register:
    """An optimization barrier, which stops a shader compiler from reassociating around `x`."""
    return x.math("opaque")


def bits_of(x: Register) -> Register:
    return x.bitcast(format_of(x).signed)


def _size_bits(x: Register) -> Register:
    """The bits of |x|. The mask is opaque, or a compiler could assume that `x` is finite."""
    bits = bits_of(x)
    return bits & opaque(bits.like(dtypes.integer_range(bits.dtype)[1]))


def _bits_of_number(number: float, like: Register) -> int:
    return int(np.array(number, like.dtype.numpy).view(format_of(like).signed.numpy))


def nearest_whole(x: Register, factor: float) -> tuple[Register, Register]:
    """x * factor rounded, as a float and an int32. The sum below leaves it in the low bits."""
    rounder = 1.5 * 2 ** format_of(x).fraction_bits
    shifted = opaque(x.fma(factor, rounder))
    return shifted - rounder, (bits_of(shifted) - _bits_of_number(rounder, x)).to(dtypes.int32)


def is_finite(x: Register) -> Register:
    return _size_bits(x) < _bits_of_number(math.inf, x)


def size_up_to(x: Register, limit: float) -> Register:
    """The lesser of |x| and `limit`. NaN gives the limit."""
    return _size_bits(x).at_most(_bits_of_number(limit, x)).bitcast(x.dtype)


def is_infinite(x: Register) -> Register:
    return ~is_finite(x) & x.eq(x)


def or_nan(result: Register, *operands: Register) -> Register:
    for operand in operands:
        result = operand.ne(operand).select(math.nan, result)
    return result


def significand(x: Register) -> tuple[Register, Register]:
    """Integers `m`, unsigned, and `e` such that |x| = m * 2**e."""
    (fraction_bits, bias, _), size = format_of(x), _size_bits(x)
    field = (size >> fraction_bits).at_least(1)
    whole = size - ((field - 1) << fraction_bits)
    return whole.unsigned(), field.to(dtypes.int32) - (bias + fraction_bits)


def power_of_two(n: Register, like: Register) -> Register:
    fraction_bits, bias, signed = format_of(like)
    return ((n + bias).to(signed) << fraction_bits).bitcast(like.dtype)


def scaled(x: Register, n: Register) -> Register:
    """x * 2**n. Two factors reach both the subnormals and infinity."""
    half = n >> 1
    return opaque(x * power_of_two(half, x)) * power_of_two(n - half, x)


def high_half(x: Register) -> Register:
    """`x` with half of its significand, so that the product of two such is exact."""
    return (bits_of(x) & -(1 << (format_of(x).fraction_bits + 2) // 2)).bitcast(x.dtype)


def polynomial(x: Register, coefficients: Sequence[float]) -> Register:
    """The constant term comes first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.fma(x, coefficient)
    return total
