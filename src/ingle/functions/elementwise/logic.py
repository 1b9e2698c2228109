"""Comparisons, logic and bit operations."""

from __future__ import annotations

import math

from ingle.core.dtypes import bool_
from ingle.functions.creation import full_like
from ingle.functions.elementwise.arithmetic import Operand
from ingle.functions.elementwise.complex_numbers import imag, real
from ingle.ir import ops
from ingle.tensor.dispatch import apply
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import converted
from ingle.tensor.rules import gradient
from ingle.tensor.tensor import Tensor


def equal(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 == x2`."""
    return apply(ops.equal, x1, x2)


def not_equal(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 != x2`."""
    return apply(ops.not_equal, x1, x2)


def less(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 < x2`."""
    return apply(ops.less, x1, x2)


def less_equal(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 <= x2`."""
    return apply(ops.less_equal, x1, x2)


def greater(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 > x2`."""
    return apply(ops.greater, x1, x2)


def greater_equal(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 >= x2`."""
    return apply(ops.greater_equal, x1, x2)


def bitwise_and(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 & x2`."""
    return apply(ops.bitwise_and, x1, x2)


def bitwise_or(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 | x2`."""
    return apply(ops.bitwise_or, x1, x2)


def bitwise_xor(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 ^ x2`."""
    return apply(ops.bitwise_xor, x1, x2)


def bitwise_left_shift(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 << x2`. A count of the dtype's width or more shifts every bit out."""
    return apply(ops.bitwise_left_shift, x1, x2)


def bitwise_right_shift(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 >> x2`, keeping the sign."""
    return apply(ops.bitwise_right_shift, x1, x2)


def bitwise_invert(x: Tensor, /) -> Tensor:
    """`~x`."""
    return apply(ops.bitwise_invert, x)


def _truth(x: Operand) -> Operand:
    return converted(x, bool_) if isinstance(x, Tensor) else bool(x)


def logical_and(x1: Operand, x2: Operand, /) -> Tensor:
    """Whether both are true."""
    return apply(ops.bitwise_and, _truth(x1), _truth(x2))


def logical_or(x1: Operand, x2: Operand, /) -> Tensor:
    """Whether either is true."""
    return apply(ops.bitwise_or, _truth(x1), _truth(x2))


def logical_xor(x1: Operand, x2: Operand, /) -> Tensor:
    """Whether exactly one is true."""
    return apply(ops.bitwise_xor, _truth(x1), _truth(x2))


def logical_not(x: Tensor, /) -> Tensor:
    """Whether `x` is false."""
    return apply(ops.bitwise_invert, _truth(x))


def isnan(x: Tensor, /) -> Tensor:
    """Whether `x` is NaN."""
    return apply(ops.not_equal, x, x)


def isinf(x: Tensor, /) -> Tensor:
    """Whether `x` is infinite."""
    if not check_tensor("isinf", x).dtype.is_inexact:
        return full_like(x, False, dtype=bool_)
    if x.dtype.kind == "complex":
        return isinf(real(x)) | isinf(imag(x))
    return abs(x) == math.inf


def isfinite(x: Tensor, /) -> Tensor:
    """Whether `x` is neither infinite nor NaN."""
    if not check_tensor("isfinite", x).dtype.is_inexact:
        return full_like(x, True, dtype=bool_)
    if x.dtype.kind == "complex":
        return isfinite(real(x)) & isfinite(imag(x))
    return abs(x) < math.inf


def where(condition: Tensor, x1: Operand, x2: Operand, /) -> Tensor:
    """`x1` where `condition` holds, and `x2` elsewhere."""
    return apply(ops.where, condition, x1, x2)


gradient(
    ops.where,
    None,
    lambda g, condition: where(condition, g, 0),
    lambda g, condition: where(condition, 0, g),
)
