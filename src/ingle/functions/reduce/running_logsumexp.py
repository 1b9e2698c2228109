"""The running log-sum-exp."""

from __future__ import annotations

from ingle.core.shapes import wrap_axis
from ingle.functions.elementwise.logic import isfinite, where
from ingle.functions.elementwise.transcendental import exp, log
from ingle.functions.precision import inexact_dtype, widened
from ingle.functions.reduce.statistics import cumulative_max
from ingle.functions.shape.manipulation import flip, moveaxis
from ingle.functions.shape.windows import framed
from ingle.ir.checks import FLOAT, check_kind
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply
from ingle.tensor.indexing import converted
from ingle.tensor.rules import gradient
from ingle.tensor.tensor import Tensor

_RADIX = 4


@composite()
def _rescaled_sums(terms: Tensor, peaks: Tensor, *, axis: int) -> Tensor:
    """The running sum of `terms * exp(peaks)`, over `exp(peaks)`. The peaks never fall.

    One shift for the whole axis would make the early sums underflow. Each round here multiplies the
    number of terms in every sum, so rounding errors grow with the logarithm of the length only.
    """
    terms, peaks = moveaxis(terms, axis, -1), moveaxis(peaks, axis, -1)
    size, reach = terms.shape[-1], 1
    while reach < size:
        total = terms
        for back in range(reach, min(reach * _RADIX, size), reach):
            earlier, before = (framed(x, (back,), (size,)) for x in (terms, peaks))
            total = total + earlier * exp(where(before < peaks, before - peaks, 0))
        terms, reach = total, reach * _RADIX
    return moveaxis(terms, -1, axis)


def _rescaled_sums_gradient(g: Tensor, peaks: Tensor, axis: int) -> Tensor:
    backwards = apply(_rescaled_sums, flip(g, axis=axis), -flip(peaks, axis=axis), axis=axis)
    return flip(backwards, axis=axis)


gradient(_rescaled_sums, _rescaled_sums_gradient)


def logcumsumexp(x: Tensor, /, axis: int = -1) -> Tensor:
    """`log(cumulative_sum(exp(x)))` along an axis, without overflow or underflow."""
    dtype = inexact_dtype("logcumsumexp", x)
    check_kind("logcumsumexp", dtype, FLOAT)
    axis = wrap_axis("logcumsumexp", axis, x.ndim)
    wide = widened(converted(x, dtype))
    peaks = cumulative_max(wide.detach(), axis)
    terms = exp(where(isfinite(peaks), wide - peaks, 0))
    return converted(peaks + log(apply(_rescaled_sums, terms, peaks, axis=axis)), dtype)
