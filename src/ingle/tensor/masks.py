"""Where a mask is true. One count is read, and everything else stays on the device."""

from __future__ import annotations

from ingle.core.dtypes import index_dtype
from ingle.ir import ops
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply, create, filled
from ingle.tensor.tensor import Tensor


@composite()
def true_positions_(mask: Tensor, *, count: int) -> Tensor:
    """The positions of a bool vector's `count` true elements."""
    dtype = index_dtype(mask.size)
    found = filled((count,), 0, dtype, mask.device)
    if count == 0:
        return found
    # The k-th true element lands in slot k. False ones offer a 0, which changes no maximum.
    slots = apply(ops.scan, apply(ops.cast, mask, dtype=dtype), axis=0, combine="sum") - 1
    offers = apply(ops.where, mask, create(ops.iota, mask.device, size=mask.size, dtype=dtype), 0)
    return apply(ops.scatter, found, slots, offers, axis=0, mode="max")


def true_positions(mask: Tensor) -> Tensor:
    """The row-major positions of a bool tensor's true elements."""
    flat = apply(ops.reshape, mask, shape=(mask.size,))
    ones = apply(ops.cast, flat, dtype=index_dtype(mask.size))
    count = apply(ops.sum_, ones, axes=(0,), keepdims=False)
    del ones  # Or the read would write them to memory.
    return apply(true_positions_, flat, count=int(count))
