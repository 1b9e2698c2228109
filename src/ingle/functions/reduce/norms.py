"""Vector norms, scaled so that their sums of powers neither overflow nor underflow."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from ingle.core import dtypes
from ingle.core.dtypes import DType
from ingle.core.shapes import Shape, reduced_shape
from ingle.device.shortcuts import is_moderate, try_plain_formula
from ingle.functions.elementwise.arithmetic import maximum
from ingle.functions.elementwise.logic import where
from ingle.functions.elementwise.transcendental import sqrt
from ingle.functions.precision import widened
from ingle.ir import ops
from ingle.tensor.batching import batching, with_leading_axis
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply, apply_many, filled
from ingle.tensor.indexing import converted, reshaped
from ingle.tensor.rules import gradient
from ingle.tensor.tensor import Tensor


class _Range(NamedTuple):
    least: float
    """A lesser sum of squares may have lost terms to underflow."""
    factor: float
    """The power of two that brings the elements of a sum that is too small or too big in range."""
    negligible: float
    """Elements up to this don't affect a sum that is large enough to overflow."""


_RANGES = {
    dtypes.float32: _Range(2.0**-70, 2.0**88, 2.0**30),
    dtypes.float64: _Range(2.0**-800, 2.0**600, 2.0**200),
}


def _in_range(plain: Tensor, shrunk: Tensor, grown: Tensor | None) -> tuple[Tensor, Tensor]:
    """Of the sums of squares at three scales, the one to trust, and its factor."""
    least, factor, _ = _RANGES[plain.dtype]
    overflows, one = plain == math.inf, filled((), 1, plain.dtype, plain.device)
    squares, scale = where(overflows, shrunk, plain), where(overflows, 1 / factor, one)
    if grown is None:
        return squares, scale
    return where(plain < least, grown, squares), where(plain < least, factor, scale)


def sum_of_squares(
    x: Tensor, axes: Shape | None, careful: bool, added: float = 0.0
) -> tuple[Tensor, Tensor]:
    """The sum of `(x * factor) ** 2` in the dtype to compute in, and that factor.

    The factor is 1 unless the plain sum is out of range. As in Blue's algorithm, the sums at three
    scales share one pass over the elements. `added` is what the caller will add to the sum, which
    may hide an underflow. Without `careful`, the factor is always 1.
    """

    def total(y: Tensor) -> Tensor:
        return (y * y).sum(axes, keepdims=axes is not None)

    x = widened(x)
    plain, (least, factor, negligible) = total(x), _RANGES[x.dtype]
    if not careful:
        return plain, filled(plain.shape, 1, x.dtype, x.device)
    # The floor keeps the usual elements from becoming subnormal, which is slow on a CPU.
    shrunk = total(maximum(abs(x), negligible) * (1 / factor))
    return _in_range(plain, shrunk, total(x * factor) if added < least else None)


def joint_sum_of_squares(
    parts: Sequence[Tensor], careful: bool, has_float64: bool
) -> tuple[Tensor, Tensor]:
    """`sum_of_squares` over every element of some tensors that have one wide dtype."""
    dtype = parts[0].dtype
    factor, terms = _RANGES[dtype].factor, []

    def total(wide: DType) -> Tensor:
        return functools.reduce(operator.add, ((converted(x, wide) ** 2).sum() for x in parts))

    if not careful:
        return total(dtype), filled((), 1, dtype, parts[0].device)
    if has_float64 and dtype is dtypes.float32:  # One sum for each part takes the fewest launches.
        squares = total(dtypes.float64)
        return _in_range(*(converted(squares * k, dtype) for k in (1, factor**-2, factor**2)))
    for x in parts:
        # Choose each part's scale first, so that its three sums fuse into one kernel.
        squares, scale = sum_of_squares(x, None, careful)
        length = sqrt(squares)
        norm = length / scale
        terms.append([y * y for y in (norm, length * (1 / factor / scale), norm * factor)])
    return _in_range(*(functools.reduce(operator.add, each) for each in zip(*terms, strict=True)))


@composite()
def _euclidean_norm(
    x: Tensor, *, axes: Shape, count: float, careful: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """`root_mean_square` of `x`, a scale factor without gradient, and that of `x * factor`."""
    squares, factor = sum_of_squares(x, axes, careful)
    length = sqrt(squares if count == 1 else squares / count)
    return length / factor, factor, length


try_plain_formula(_euclidean_norm, lambda call, operands, out: is_moderate(out[0]))


def _euclidean_norm_gradient(
    g: Sequence[Tensor], x: Tensor, out: Sequence[Tensor], axes: Shape, count: float
) -> Tensor:
    factor = out[1].detach()
    scaled = widened(x) * factor
    # A higher derivative has to see how the length depends on `x`.
    length = root_mean_square(scaled, axes, count) if x.requires_grad else out[2]
    return scaled / where(length == 0, math.inf, length * count) * (g[0] + g[2] * factor)


gradient(_euclidean_norm, _euclidean_norm_gradient)
batching(with_leading_axis, _euclidean_norm)


def root_mean_square(x: Tensor, axes: Shape, count: float) -> Tensor:
    """`sqrt(sum(x ** 2) / count)`, with the axes kept. At a zero, its gradient is 0."""
    return apply_many(_euclidean_norm, x, axes=axes, count=count * 1.0, careful=True)[0]


def _power(x: Tensor, exponent: float) -> Tensor:
    """`x ** exponent`, with a gradient of 0 at 0 in place of an infinite one."""
    safe = where(x == 0, 1, x)
    result = sqrt(safe) if exponent == 0.5 else safe**exponent
    return where(x == 0, 0 if exponent > 0 else math.inf, result)


def safe_scale(x: Tensor, p: float, axes: Shape) -> Tensor:
    """A constant to divide `x` by, so that its powers of order `p` stay in range: usually 1."""
    sizes = abs(widened(x.detach()))
    if x.size == 0 or p == 0:
        return filled(reduced_shape(x.shape, axes, True), 1, sizes.dtype, x.device)
    # For a negative order, the least element has the greatest power.
    peak = apply(ops.max_ if p > 0 else ops.min_, sizes, axes=axes, keepdims=True)
    limit = 2.0 ** (40 / max(abs(p), 1))
    is_far = ((peak > limit) & (peak < math.inf)) | ((peak < 1 / limit) & (peak > 0))
    return where(is_far, peak, 1)


def _plain_norm(x: Tensor, p: float, axes: Shape) -> Tensor:
    """The norm of order `p`, with the axes kept, for elements whose powers are in range."""
    sizes = abs(widened(x))
    if p == 0:
        return converted(sizes != 0, sizes.dtype).sum(axes, keepdims=True)
    if p == 1 or (p > 0 and x.size == 0):
        return sizes.sum(axes, keepdims=True)
    if math.isinf(p):
        return apply(ops.max_ if p > 0 else ops.min_, sizes, axes=axes, keepdims=True)
    powers = sizes**p if p > 1 else _power(sizes, p)
    return _power(powers.sum(axes, keepdims=True), 1 / p)


def unit_vectors(x: Tensor, p: float, axes: Shape, eps: Tensor | float) -> Tensor:
    """`x` over the greater of its norm and `eps`, which is finite even where the norm isn't."""
    if p == 2:  # Finding a unit first would take another pass over the elements.
        _, factor, length = apply_many(_euclidean_norm, x, axes=axes, count=1.0, careful=True)
        return widened(x) * factor.detach() / length.clip(eps * factor.detach())
    unit = safe_scale(x, p, axes)
    scaled = widened(x) / unit
    return scaled / _plain_norm(scaled, p, axes).clip(eps / unit)


def p_norm(x: Tensor, p: float, axes: Shape, keepdims: bool) -> Tensor:
    """The norm of order `p`, in the dtype to compute in. At a zero, its gradient is 0."""
    x = abs(x) if x.dtype.kind == "complex" else x
    if p == 2:
        norm = root_mean_square(x, axes, 1)
    elif p in (0, 1) or math.isinf(p):
        norm = _plain_norm(x, p, axes)
    else:
        unit = safe_scale(x, p, axes)
        norm = _plain_norm(widened(x) / unit, p, axes) * unit
    return reshaped(norm, reduced_shape(x.shape, axes, keepdims))
