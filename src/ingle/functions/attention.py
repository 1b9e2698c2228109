"""Scaled dot-product attention."""

from __future__ import annotations

import math

from ingle.core import dtypes
from ingle.core.errors import ShapeError
from ingle.core.shapes import check_broadcasts_to
from ingle.functions.activations import softmax
from ingle.functions.creation import positions
from ingle.functions.logic import where
from ingle.functions.statistics import widened
from ingle.ir.checks import FLOAT, check_kind, shared_dtype
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import converted
from ingle.tensor.tensor import Tensor


@composite()
def _attention(
    q: Tensor, k: Tensor, v: Tensor, *masks: Tensor, causal: bool, scale: float
) -> Tensor:
    check_kind("attention", shared_dtype("attention", *(x._type.spec for x in (q, k, v))), FLOAT)
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ShapeError(
            "attention: needs shapes (..., queries, d), (..., keys, d) and (..., keys, e), "
            f"got {q.shape}, {k.shape} and {v.shape}"
        )
    scores = widened(q @ k.mT) * scale
    for mask in masks:
        check_broadcasts_to("attention's mask", mask.shape, scores.shape)
        scores = where(mask, scores, -math.inf) if mask.dtype is dtypes.bool_ else scores + mask
    queries, keys = scores.shape[-2:]
    if causal and queries > 1:
        last_visible = positions(queries, q.device, 1) + (keys - queries)
        scores = where(positions(keys, q.device) <= last_visible, scores, -math.inf)
    return converted(softmax(scores), v.dtype) @ v


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    /,
    *,
    mask: Tensor | None = None,
    causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """`softmax(q @ k.mT * scale) @ v`, for tensors of shape `(..., heads, positions, width)`.

    A bool mask says which keys a query may see; a float mask is added to the scores. With
    `causal`, the queries are the last positions of the keys' sequence, and none sees a later
    one. The scale defaults to `width ** -0.5`.
    """
    if scale is None:
        scale = max((1, *check_tensor("attention", q).shape[-1:])) ** -0.5
    masks = () if mask is None else (mask,)
    return apply(_attention, q, k, v, *masks, causal=bool(causal), scale=float(scale))
