"""A product of half-precision matrices whose sums are kept in float32, to be added to others."""

from __future__ import annotations

from ingle.functions.reduce.statistics import widened
from ingle.ir import ops
from ingle.ir.op import Call
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply
from ingle.tensor.tensor import Tensor


@composite()
def wide_matmul(x: Tensor, y: Tensor) -> Tensor:
    """Tensor cores compute this as fast as the product that is rounded at its end."""
    return apply(ops.matmul, widened(x), widened(y))


def suits_blas(call: Call) -> bool:
    """Whether a call's operands have one half dtype and one batch, and are no mere vectors."""
    x, y = call.inputs
    is_alike = x.dtype is y.dtype and x.shape[:-2] == y.shape[:-2]
    return is_alike and x.dtype.is_half and min(*x.shape[-2:], y.shape[-1]) > 1
