"""Drawing classes by their weights."""

from __future__ import annotations

from ingle.core import dtypes
from ingle.core.dtypes import DTypeLike, as_dtype
from ingle.core.errors import ArgumentError, ShapeError
from ingle.functions.arguments import as_count
from ingle.functions.elementwise.logic import isfinite, where
from ingle.functions.elementwise.transcendental import log
from ingle.functions.precision import widened, working_float
from ingle.functions.random import exponential_variates, random_bits
from ingle.functions.reduce.searching import searchsorted
from ingle.functions.reduce.sorting import argmax, topk
from ingle.functions.reduce.statistics import cumulative_max, cumulative_sum
from ingle.functions.shape.indexing import checked_index, signed
from ingle.ir.checks import FLOAT, check_kind
from ingle.ir.ops.reductions import check_holds_positions
from ingle.tensor.dispatch import apply
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import converted
from ingle.tensor.tensor import Tensor


def _without_replacement(weights: Tensor, count: int) -> Tensor:
    """The classes that win a race in which each takes an exponential time at its own rate."""
    times = exponential_variates(weights.shape, weights.dtype, weights.device)
    scores = log(weights) - log(times)
    return argmax(scores, -1, keepdims=True) if count == 1 else topk(scores, count).indices


def _with_replacement(weights: Tensor, count: int) -> Tensor:
    """Uniform points, looked up among the running sums."""
    device = weights.device
    wide = converted(weights, working_float(dtypes.int64, device))
    shares = wide / wide.max(-1, keepdims=True)
    # A parallel sum rounds unevenly, which could give a class of weight 0 a sliver of its own.
    ends = cumulative_max(where(shares > 0, cumulative_sum(shares, -1), 0), -1)
    bits = random_bits((*weights.shape[:-1], count), device)
    return searchsorted(ends, (converted(bits, wide.dtype) + 0.5) * 2.0**-32 * ends[..., -1:])


def multinomial(
    weights: Tensor,
    num_samples: int,
    /,
    replacement: bool = False,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """`num_samples` classes for each row of `weights`, drawn in proportion to them, as in PyTorch.

    Without `replacement` they differ, and classes of weight 0 come only after all others. The
    weights aren't read: a row that is all 0, or has one that is negative or not finite, draws the
    class -1, which is reported as an `IndexingError`.
    """
    op = "multinomial"
    check_kind(op, check_tensor(op, weights).dtype, FLOAT, "weights")
    count = as_count(op, "num_samples", num_samples)
    if not weights.ndim or not weights.shape[-1]:
        raise ShapeError(f"{op}: shape {weights.shape} has no classes along its last axis")
    size = weights.shape[-1]
    if count > size and not replacement:
        raise ArgumentError(f"{op}: can't draw {count} of {size} classes without replacement")
    dtype = weights.device.settings.int_dtype if dtype is None else as_dtype(dtype)
    check_holds_positions(op, dtype, size)
    wide = widened(weights.detach())
    classes = (_with_replacement if replacement else _without_replacement)(wide, count)
    is_sound = (isfinite(wide) & (wide >= 0)).all(-1, keepdims=True)
    is_sound = is_sound & (wide > 0).any(-1, keepdims=True)
    return converted(apply(checked_index, where(is_sound, signed(classes), -1), size=size), dtype)
