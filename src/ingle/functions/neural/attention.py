"""Scaled dot-product attention.

In the ops, `q`, `k` and `v` are `(..., heads, positions, width)` with equal batch axes, and the
heads of `k` and `v` divide those of `q`. The mask, if any, broadcasts to the scores.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ingle.core import dtypes
from ingle.core.errors import ShapeError
from ingle.core.shapes import Shape, broadcast, check_broadcasts_to
from ingle.functions.arguments import as_real
from ingle.functions.autocasting import autocasts_to_half
from ingle.functions.creation import zeros_like
from ingle.functions.elementwise.logic import where
from ingle.functions.elementwise.transcendental import exp, log
from ingle.functions.neural.dropout import dropout
from ingle.functions.precision import widened
from ingle.functions.shape.indexing import positions
from ingle.functions.shape.manipulation import concat
from ingle.functions.shape.windows import framed
from ingle.ir.checks import FLOAT, check_kind, shared_dtype
from ingle.tensor.batching import Batch, batching
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply_many, filled
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import broadcasted, converted, reshaped
from ingle.tensor.rules import joint_gradient
from ingle.tensor.tensor import Tensor

SCORES_PER_BLOCK = 1 << 24
QUERIES_PER_BLOCK = 64
"""A block holds a multiple of this many queries, so that its products stay efficient."""


class _QueryBlock(NamedTuple):
    """Some of the queries, with the keys and values that any of them can see."""

    rows: slice
    q: Tensor
    k: Tensor
    v: Tensor
    masks: Sequence[Tensor]
    causal_offset: int | None
    """If causal, the last key that the first query sees."""

    def scores(self, scale: float) -> Tensor:
        scores = _per_query_head(widened(self.q), widened(self.k).mT) * scale
        for mask in self.masks:
            if mask.dtype is dtypes.bool_:
                scores = where(mask, scores, -math.inf)
            else:
                scores = scores + converted(mask, scores.dtype)
        queries, keys = scores.shape[-2:]
        if self.causal_offset is None or self.causal_offset >= keys - 1:
            return scores
        last_visible = positions(queries, scores.device, 1) + self.causal_offset
        return where(positions(keys, scores.device) <= last_visible, scores, -math.inf)


def _part(x: Tensor, rows: slice, columns: slice = slice(None)) -> Tensor:
    if rows == columns == slice(None):
        return x
    return x[..., rows, columns]


def _mask_part(mask: Tensor, rows: slice, columns: slice) -> Tensor:
    mask = reshaped(mask, (1,) * (2 - mask.ndim) + mask.shape)
    return _part(mask, rows if mask.shape[-2] > 1 else slice(None), columns)


def _blocks(
    q: Tensor, k: Tensor, v: Tensor, masks: Sequence[Tensor], causal: bool
) -> Iterator[_QueryBlock]:
    queries, keys = q.shape[-2], k.shape[-2]
    per_query = math.prod(q.shape[:-2]) * keys
    if per_query * queries <= SCORES_PER_BLOCK:
        yield _whole(q, k, v, masks, causal)
        return
    height = max(int(SCORES_PER_BLOCK // (per_query * QUERIES_PER_BLOCK)), 1) * QUERIES_PER_BLOCK
    for block in range(-(-queries // height)):
        start = block * height
        rows = slice(start, min(start + height, queries))
        seen = slice(0, max(rows.stop + keys - queries, 1)) if causal else slice(None)
        parts = [_mask_part(mask, rows, seen) for mask in masks]
        causal_offset = start + keys - queries if causal else None
        yield _QueryBlock(
            rows, _part(q, rows), _part(k, seen), _part(v, seen), parts, causal_offset
        )


def _grouped(x: Tensor, heads: Shape) -> Tensor:
    """The rows of the query heads that share a key head, as one matrix."""
    return reshaped(x, (*heads, math.prod(x.shape[:-1]) // math.prod(heads), x.shape[-1]))


def _per_query_head(x: Tensor, shared: Tensor) -> Tensor:
    return reshaped(_grouped(x, shared.shape[:-2]) @ shared, (*x.shape[:-1], shared.shape[-1]))


def _per_key_head(x: Tensor, y: Tensor, like: Tensor) -> Tensor:
    return _grouped(x, like.shape[:-2]).mT @ _grouped(y, like.shape[:-2])


def _finite(shift: Tensor) -> Tensor:
    """0 for the maximum of a fully masked row, since subtracting -inf would give NaN."""
    return where(shift == -math.inf, 0, shift)


def _softmax(scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The probabilities `exp(scores - peak) * factor`, then each row's `peak` and `factor`.

    A fully masked row gives zeros.
    """
    peak = _finite(scores.detach().max(-1, keepdims=True))
    weights = exp(scores - peak)
    total = weights.sum(-1, keepdims=True)
    factor = 1 / where(total == 0, 1, total)
    return weights * factor, peak, factor


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else concat(parts, axis=-2)


def _check(q: Tensor, k: Tensor, v: Tensor, masks: Sequence[Tensor]) -> None:
    check_kind("attention", shared_dtype("attention", *(x._type.spec for x in (q, k, v))), FLOAT)
    fits = 2 <= q.ndim == k.ndim and k.shape[:-1] == v.shape[:-1] and q.shape[-1] == k.shape[-1]
    if not fits or q.shape[:-3] != k.shape[:-3] or not _heads_fit(q.shape, k.shape):
        raise _shape_error(q, k, v)
    for mask in masks:
        check_kind("attention", mask.dtype, ("bool", "float"), "masks")
        check_broadcasts_to("attention's mask", mask.shape, (*q.shape[:-1], k.shape[-2]))


def _heads_fit(q: Shape, k: Shape) -> bool:
    return q[-3:-2] == k[-3:-2] or (k[-3] > 0 and q[-3] % k[-3] == 0)


def _shape_error(q: Tensor, k: Tensor, v: Tensor) -> ShapeError:
    return ShapeError(
        "attention: needs shapes (..., heads, queries, d), (..., groups, keys, d) and "
        "(..., groups, keys, e), where groups divides heads; "
        f"got {q.shape}, {k.shape} and {v.shape}"
    )


def _is_empty(q: Tensor, k: Tensor) -> bool:
    return 0 in (*q.shape[:-1], k.shape[-2])


@composite()
def _attention(
    q: Tensor, k: Tensor, v: Tensor, *masks: Tensor, causal: bool, scale: float
) -> tuple[Tensor, ...]:
    """The result, then statistics of shape `(..., queries, 1)`, which carry no gradient.

    They are each row's peak and factor. For half types with no mask, they are instead the one
    log-sum-exp that vendors' kernels pass from the forward to the backward pass.
    """
    _check(q, k, v, masks)
    if _is_empty(q, k):
        result = filled((*q.shape[:-1], v.shape[-1]), 0, q.dtype, q.device)
        wide = dtypes.accumulator(q.dtype)
        peak, factor = (filled((*q.shape[:-1], 1), each, wide, q.device) for each in (0, 1))
    else:
        parts = []
        for block in _blocks(q, k, v, masks, causal):
            probabilities, *statistics = _softmax(block.scores(scale))
            parts.append((_per_query_head(converted(probabilities, v.dtype), block.v), *statistics))
        result, peak, factor = map(_joined, zip(*parts, strict=True))
    return (result, peak - log(factor)) if q.dtype.is_half and not masks else (result, peak, factor)


def _score_gradients(block: _QueryBlock, g: Tensor, out: Tensor, probabilities: Tensor) -> Tensor:
    g = widened(g)
    expected = (g * out).sum(-1, keepdims=True)
    return probabilities * (_per_query_head(g, widened(block.v).mT) - expected)


def _accumulated(total: Tensor | None, part: Tensor) -> Tensor:
    """A sum over blocks, each of which sees at least the keys of the one before."""
    return part if total is None else framed(total, (0, 0), part.shape[-2:]) + widened(part)


@composite()
def _attention_backward(
    g: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    shift: Tensor,
    *others: Tensor,
    causal: bool,
    scale: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of `q`, `k` and `v`. The probabilities are computed again, block by block.

    `shift` is the log-sum-exp if there are no `others`. Otherwise it is the peak, and they are the
    factor and the masks.
    """
    masks = others[1:]
    _check(q, k, v, masks)
    if _is_empty(q, k):
        return zeros_like(q), zeros_like(k), zeros_like(v)
    # Recompute the statistics for a higher derivative, which needs their history, and in place of
    # a log-sum-exp, which is inexact if the maximum is large.
    recomputes = out.requires_grad or not others
    g_q, g_k, g_v = [], None, None
    for block in _blocks(q, k, v, masks, causal):
        scores, upstream = block.scores(scale), _part(g, block.rows)
        if recomputes:
            probabilities = _softmax(scores)[0]
        else:
            probabilities = exp(scores - _part(shift, block.rows)) * _part(others[0], block.rows)
        g_scores = _score_gradients(block, upstream, _part(out, block.rows), probabilities)
        g_products = converted(g_scores * scale, q.dtype)
        g_v = _accumulated(g_v, _per_key_head(converted(probabilities, v.dtype), upstream, v))
        g_k = _accumulated(g_k, _per_key_head(g_products, block.q, k))
        g_q.append(_per_query_head(g_products, block.k))
    assert g_k is not None and g_v is not None
    return _joined(g_q), converted(g_k, k.dtype), converted(g_v, v.dtype)


def _whole(q: Tensor, k: Tensor, v: Tensor, masks: Sequence[Tensor], causal: bool) -> _QueryBlock:
    return _QueryBlock(slice(None), q, k, v, masks, k.shape[-2] - q.shape[-2] if causal else None)


def _mask_gradient(block: _QueryBlock, g: Tensor, out: Tensor, scale: float) -> Tensor:
    if _is_empty(block.q, block.k):
        return zeros_like(block.masks[0])
    return _score_gradients(block, g, out, _softmax(block.scores(scale))[0])


def _attention_gradients(
    g_first: Tensor,
    operands: Sequence[Tensor],
    out: Sequence[Tensor],
    wanted: Sequence[bool],
    causal: bool,
    scale: float,
) -> list[Tensor | None]:
    g, (q, k, v, *masks) = g_first, operands
    found = apply_many(_attention_backward, g, q, k, v, *out, *masks, causal=causal, scale=scale)
    return [
        *found,
        *(
            _mask_gradient(_whole(q, k, v, masks, causal), g, out[0], scale) if is_wanted else None
            for is_wanted in wanted[3:]
        ),
    ]


joint_gradient(_attention, _attention_gradients)


def _batched(batch: Batch, first_mask: int) -> Sequence[Tensor]:
    """The batch joins the one that a fused kernel takes, unless a mask would have to grow."""
    shape, count = batch.call.inputs[0].shape, len(batch.operands)
    masks = range(first_mask, count)
    if len(shape) == 4 and not any(batch.mapped[i] or batch.operands[i].ndim == 4 for i in masks):
        return batch.apply(
            *map(batch.folded, range(count)[:first_mask]), *batch.operands[first_mask:]
        )
    aligned = [batch.aligned(i, len(shape)) for i in masks]
    return batch.apply(*map(batch.whole, range(count)[:first_mask]), *aligned)


batching(lambda batch: _batched(batch, 3), _attention)
batching(lambda batch: _batched(batch, 7), _attention_backward)


def _with_equal_batches(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    if min(q.ndim, k.ndim, v.ndim) < 2:
        raise _shape_error(q, k, v)
    if q.shape[:-2] == k.shape[:-2] == v.shape[:-2]:
        return q, k, v
    *shared, groups = broadcast("attention", (k.shape[:-2], v.shape[:-2], (1,)))
    batch = broadcast("attention", (q.shape[:-3], tuple(shared)))
    heads = groups if q.shape[-3:-2] in ((), (1,)) else q.shape[-3]
    k, v = (broadcasted(x, (*batch, groups, *x.shape[-2:])) for x in (k, v))
    return broadcasted(q, (*batch, heads, *q.shape[-2:])), k, v


@autocasts_to_half
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    /,
    *,
    mask: Tensor | None = None,
    causal: bool = False,
    scale: float | None = None,
    dropout_p: float = 0.0,
) -> Tensor:
    """`softmax(q @ k.mT * scale) @ v`, for tensors of shape `(..., heads, positions, width)`.

    A bool mask says which keys a query may see; a float mask is added to the scores. With
    `causal`, the queries are the last positions of the keys' sequence, and none sees a later
    one. A query that sees no key gives zeros. The scale defaults to `width ** -0.5`. If `k` and
    `v` have fewer heads than `q`, each serves a group of neighbouring query heads.

    Memory grows linearly with the length, except with `dropout_p` or a tracked mask.
    """
    q, k, v = _with_equal_batches(*(check_tensor("attention", x) for x in (q, k, v)))
    scale = max(q.shape[-1], 1) ** -0.5 if scale is None else as_real("attention", "scale", scale)
    masks = () if mask is None else (check_tensor("attention", mask),)
    if as_real("attention", "dropout_p", dropout_p, 0, 1) == 0 or _is_empty(q, k):
        return apply_many(_attention, q, k, v, *masks, causal=bool(causal), scale=scale)[0]
    _check(q, k, v, masks)
    probabilities = _softmax(_whole(q, k, v, masks, causal).scores(scale))[0]
    return _per_query_head(converted(dropout(probabilities, dropout_p), v.dtype), v)
