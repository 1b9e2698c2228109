"""The running log-sum-exp."""

from __future__ import annotations

from ingle.core.shapes import wrap_axis
from ingle.functions.elementwise.logic import isfinite, where
from ingle.functions.elementwise.transcendental import exp, log
from ingle.functions.precision import inexact_dtype, widened
from ingle.functions.reduce.statistics import cumulative_max
from ingle.functions.shape.manipulation import along, concat, flip
from ingle.ir.checks import FLOAT, check_kind
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply
from ingle.tensor.indexing import converted
from ingle.tensor.rules import gradient
from ingle.tensor.tensor import Tensor


@composite()
def _rescaled_sums(terms: Tensor, peaks: Tensor, *, axis: int) -> Tensor:
    """The running sum of `terms * exp(peaks)`, over `exp(peaks)`. The peaks never fall.

    One shift for the whole axis would make the early sums underflow. Each round here doubles the
    number of terms in every sum, so rounding errors grow with the logarithm of the length only.
    """
    reach = 1
    while reach < terms.shape[axis]:
        head, earlier, later = (
            along(axis, part) for part in (slice(reach), slice(-reach), slice(reach, None))
        )
        before, after = peaks[earlier], peaks[later]
        carried = terms[earlier] * exp(where(before < after, before - after, 0))
        terms = concat([terms[head], terms[later] + carried], axis=axis)
        reach *= 2
    return terms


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
