"""Distances between vectors.

They are norms of differences. A matrix product would be faster, but its terms cancel for points
that are close together, which are the ones that matter to a nearest neighbour.
"""

from __future__ import annotations

import functools
import math
from typing import Any

from ingle.core.errors import ShapeError
from ingle.core.shapes import broadcast, with_size
from ingle.device.backend import Backend, Kernel
from ingle.device.implementations import implements
from ingle.functions.arguments import as_real, sorted_axes
from ingle.functions.autocasting import autocasts_to_float32
from ingle.functions.creation import zeros_like
from ingle.functions.elementwise.arithmetic import sign
from ingle.functions.elementwise.logic import where
from ingle.functions.precision import inexact_dtype, widened
from ingle.functions.reduce.norms import p_norm
from ingle.ir import ops
from ingle.ir.checks import FLOAT, check_kind
from ingle.ir.library_ops import check_matrices
from ingle.ir.op import Call, Spec
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply
from ingle.tensor.indexing import converted
from ingle.tensor.rules import gradient
from ingle.tensor.tensor import Tensor

_BLOCK_ELEMENTS = 1 << 18


def _differences(x: Tensor, y: Tensor) -> Tensor:
    return x[..., None, :] - y[..., None, :, :]


@composite()
def _cdist(x: Tensor, y: Tensor, *, p: float) -> Tensor:
    differences = _differences(x, y)
    return p_norm(differences, p, (differences.ndim - 1,), False)


@composite()
def _cdist_backward(g: Tensor, out: Tensor, x: Tensor, y: Tensor, *, p: float) -> Tensor:
    """The gradient of `x`. A distance of 0 passes none."""
    differences = _differences(x, y)
    if p == 0:
        return zeros_like(differences).sum(-2)
    lengths = where(out == 0, math.inf, out)[..., None]
    if p == 2:
        slopes = differences / lengths
    elif p == 1:
        slopes = sign(differences)
    elif p == math.inf:
        is_greatest = abs(differences) == lengths
        slopes = where(is_greatest, sign(differences) / is_greatest.sum(-1, keepdims=True), 0)
    else:
        shares = where(differences == 0, 1, abs(differences) / lengths)
        slopes = sign(differences) * shares ** (p - 1)
    return (slopes * g[..., None]).sum(-2)


gradient(
    _cdist,
    lambda g, out, x, y, p: apply(_cdist_backward, g, out, x, y, p=p),
    lambda g, out, x, y, p: apply(_cdist_backward, g.mT, out.mT, y, x, p=p),
)


@implements("dispatch", "flex", _cdist, _cdist_backward)
@implements("dispatch", "libtorch", _cdist, _cdist_backward)
def _in_blocks(backend: Backend, call: Call) -> Kernel | None:
    """A few rows of `x` at a time: a backend that doesn't fuse stores every pair's difference."""
    *by_rows, y = call.inputs
    *batch, rows, _ = call.output.shape
    step = max(_BLOCK_ELEMENTS // max(math.prod((*batch, *y.shape[-2:])), 1), 1)
    if step >= rows:
        return None
    blank = Spec((), call.output.dtype, scalar=True)
    zeros = backend.kernel_for(ops.full.call(blank, shape=call.output.shape))

    @functools.cache
    def kernel(count: int) -> Kernel:
        parts = [x._replace(shape=with_size(x.shape, x.ndim - 2, count)) for x in by_rows]
        return backend.kernel_for(call.op.call(*parts, y, **call.attrs))

    def run(*arrays: Any) -> Any:
        result = zeros(0.0)
        for start in range(0, rows, step):
            block = (..., slice(start, start + step), slice(None))
            parts = [array[block] for array in arrays[:-1]]
            result[block] = kernel(min(step, rows - start))(*parts, arrays[-1])
        return result

    return run


@autocasts_to_float32
def cdist(x1: Tensor, x2: Tensor, /, p: float = 2.0) -> Tensor:
    """The distance of order `p` from each row of `x1` to each row of `x2`. Batches broadcast."""
    dtype = inexact_dtype("cdist", x1, x2)
    check_kind("cdist", dtype, FLOAT)
    for x in (x1, x2):
        check_matrices("cdist", x.shape)
    if x1.shape[-1] != x2.shape[-1]:
        raise ShapeError(f"cdist: the rows of shapes {x1.shape} and {x2.shape} differ in length")
    broadcast("cdist", (x1.shape[:-2], x2.shape[:-2]))
    operands = (widened(converted(x, dtype)) for x in (x1, x2))
    return converted(apply(_cdist, *operands, p=as_real("cdist", "p", p, 0)), dtype)


@autocasts_to_float32
def pairwise_distance(
    x1: Tensor, x2: Tensor, /, p: float = 2.0, eps: float = 1e-6, keepdims: bool = False
) -> Tensor:
    """The norm of `x1 - x2 + eps` along the last axis. The operands broadcast."""
    op = "pairwise_distance"
    dtype = inexact_dtype(op, x1, x2)
    check_kind(op, dtype, FLOAT)
    broadcast(op, (x1.shape, x2.shape))
    a, b = (widened(converted(x, dtype)) for x in (x1, x2))
    differences = a - b + as_real(op, "eps", eps)
    axes = sorted_axes(op, differences, -1)
    return converted(p_norm(differences, as_real(op, "p", p), axes, bool(keepdims)), dtype)
