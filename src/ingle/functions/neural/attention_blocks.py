"""Attention's decomposition, which works through blocks of queries so that memory stays linear."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ingle.core import dtypes
from ingle.core.shapes import Shape
from ingle.functions.elementwise.logic import where
from ingle.functions.elementwise.transcendental import exp, log, tanh
from ingle.functions.precision import widened
from ingle.functions.random import _threefry
from ingle.functions.shape.indexing import positions
from ingle.functions.shape.manipulation import concat
from ingle.functions.shape.windows import framed
from ingle.tensor.dispatch import apply
from ingle.tensor.indexing import converted, reshaped
from ingle.tensor.tensor import Tensor

SCORES_PER_BLOCK = 1 << 24
QUERIES_PER_BLOCK = 64
"""A block holds a multiple of this many queries, so that its products stay efficient."""


class Options(NamedTuple):
    """The attributes of attention's ops."""

    causal: bool
    scale: float
    window: int | None = None
    softcap: float | None = None
    dropout_p: float = 0.0
    mask_gradient: bool = False
    """The backward op also gives the first mask's gradient."""

    def reach(self, queries: int, keys: int) -> tuple[int | None, int | None]:
        """Query `i` sees keys from `i + back` up to `i + ahead`. `None` is no limit."""
        own, window = keys - queries, self.window
        ahead = own + 1 if self.causal else None if window is None else own + window
        return None if window is None else own + 1 - window, ahead

    @property
    def keep_below(self) -> int:
        """Dropout keeps a probability if its first 24 random bits are less."""
        return math.ceil(float(dtypes.float32.numpy.type(1 - self.dropout_p)) * 2**24)

    @property
    def keep_scale(self) -> float:
        return 1 / (1 - self.dropout_p) if self.dropout_p < 1 else 0.0


class _QueryBlock(NamedTuple):
    """Some of the queries, with the keys and values that any of them can see."""

    rows: slice
    columns: slice
    q: Tensor
    k: Tensor
    v: Tensor
    masks: Sequence[Tensor]
    seeds: Sequence[Tensor]
    reach: tuple[int | None, int | None]
    options: Options

    def capped(self) -> Tensor:
        scores = _per_query_head(widened(self.q), widened(self.k).mT) * self.options.scale
        cap = self.options.softcap
        return scores if cap is None else tanh(scores / cap) * cap

    def masked(self, scores: Tensor) -> Tensor:
        for mask in self.masks:
            if mask.dtype is dtypes.bool_:
                scores = where(mask, scores, -math.inf)
            else:
                scores = scores + converted(mask, scores.dtype)
        (queries, keys), (back, ahead), device = scores.shape[-2:], self.reach, scores.device
        if ahead is not None and ahead < keys:
            is_seen = positions(keys, device) < positions(queries, device, 1) + ahead
            scores = where(is_seen, scores, -math.inf)
        if back is not None and back + queries > 1:
            is_seen = positions(keys, device) >= positions(queries, device, 1) + back
            scores = where(is_seen, scores, -math.inf)
        return scores

    def dropped(self, x: Tensor) -> Tensor:
        for seeds in self.seeds:
            first, *key = (seeds[..., word : word + 1] for word in range(4))
            column = positions(x.shape[-1], x.device) + (self.columns.start or 0)
            bits = apply(_threefry, first + converted(column, dtypes.uint32), *key)
            x = where(bits >> 8 < self.options.keep_below, x * self.options.keep_scale, 0)
        return x


_ALL = slice(None)


def _part(x: Tensor, rows: slice, columns: slice = _ALL) -> Tensor:
    """Of the last two axes, unless they broadcast."""
    if rows == columns == _ALL:
        return x
    x = reshaped(x, (1,) * (2 - x.ndim) + x.shape)
    return x[..., rows if x.shape[-2] > 1 else _ALL, columns if x.shape[-1] > 1 else _ALL]


def _blocks(
    q: Tensor, k: Tensor, v: Tensor, extras: Sequence[Tensor], options: Options
) -> Iterator[_QueryBlock]:
    queries, keys, count = q.shape[-2], k.shape[-2], len(extras) - bool(options.dropout_p)
    masks, seeds, (back, ahead) = extras[:count], extras[count:], options.reach(queries, keys)
    per_query = math.prod(q.shape[:-2]) * keys
    if per_query * queries <= SCORES_PER_BLOCK:
        yield _QueryBlock(_ALL, _ALL, q, k, v, masks, seeds, (back, ahead), options)
        return
    height = max(int(SCORES_PER_BLOCK // (per_query * QUERIES_PER_BLOCK)), 1) * QUERIES_PER_BLOCK
    for block in range(-(-queries // height)):
        start = block * height
        rows = slice(start, min(start + height, queries))
        end = keys if ahead is None else min(max(rows.stop - 1 + ahead, 1), keys)
        first = 0 if back is None else min(max(start + back, 0), end - 1)
        seen, moved = slice(first, end), start - first
        yield _QueryBlock(
            rows,
            seen,
            _part(q, rows),
            _part(k, seen),
            _part(v, seen),
            [_part(mask, rows, seen) for mask in masks],
            [_part(each, rows) for each in seeds],
            (None if back is None else back + moved, None if ahead is None else ahead + moved),
            options,
        )


def _grouped(x: Tensor, heads: Shape) -> Tensor:
    """The rows of the query heads that share a key head, as one matrix."""
    return reshaped(x, (*heads, math.prod(x.shape[:-1]) // math.prod(heads), x.shape[-1]))


def _per_query_head(x: Tensor, shared: Tensor) -> Tensor:
    return reshaped(_grouped(x, shared.shape[:-2]) @ shared, (*x.shape[:-1], shared.shape[-1]))


def _per_key_head(x: Tensor, y: Tensor, like: Tensor) -> Tensor:
    return _grouped(x, like.shape[:-2]).mT @ _grouped(y, like.shape[:-2])


def _softmax(scores: Tensor) -> tuple[Tensor, Tensor]:
    """The probabilities, and each row's log-sum-exp. A fully masked row gives zeros for both."""
    peak = scores.detach().max(-1, keepdims=True)
    peak = where(peak == -math.inf, 0, peak)
    weights = exp(scores - peak)
    total = weights.sum(-1, keepdims=True)
    total = where(total == 0, 1, total)
    return weights * (1 / total), peak + log(total)


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else concat(parts, axis=-2)


def attend(
    q: Tensor, k: Tensor, v: Tensor, extras: Sequence[Tensor], options: Options
) -> tuple[Tensor, ...]:
    parts = []
    for block in _blocks(q, k, v, extras, options):
        probabilities, log_total = _softmax(block.masked(block.capped()))
        kept = converted(block.dropped(probabilities), v.dtype)
        parts.append((_per_query_head(kept, block.v), log_total))
    return tuple(map(_joined, zip(*parts, strict=True)))


def summed_to(x: Tensor, shape: Shape) -> Tensor:
    """The gradient of a tensor of `shape`, from that of its broadcast."""
    padded = (1,) * (x.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size == 1 and x.shape[axis] != 1)
    return x.sum(axes, keepdims=True) if axes else x


def _added(total: Tensor | None, part: Tensor, first: tuple[int, int], size: Shape) -> Tensor:
    """A sum over blocks, each of which covers a part of the last two axes."""
    whole = part if part.shape[-2:] == size else framed(part, first, size)
    return whole if total is None else widened(total) + whole


def gradients(
    g: Tensor, operands: Sequence[Tensor], out: Tensor, options: Options
) -> tuple[Tensor, ...]:
    q, k, v, *extras = operands
    g_q, g_k, g_v, g_mask, mask_rows = [], None, None, None, list[Tensor]()
    for block in _blocks(q, k, v, extras, options):
        capped, upstream, first = block.capped(), _part(g, block.rows), block.columns.start or 0
        # Not from the log-sum-exp: it is inexact at huge scores, and has no history.
        probabilities = _softmax(block.masked(capped))[0]
        mean = (widened(upstream) * _part(out, block.rows)).sum(-1, keepdims=True)
        g_kept = _per_query_head(widened(upstream), widened(block.v).mT)
        g_scores = probabilities * (block.dropped(g_kept) - mean)
        if options.mask_gradient:
            part, (rows, columns) = (
                summed_to(g_scores, extras[0].shape),
                (1, 1, *extras[0].shape)[-2:],
            )
            start, size = (0, first if columns > 1 else 0), (part.shape[-2], columns)
            g_mask = _added(None if rows > 1 else g_mask, part, start, size)
            mask_rows = [*mask_rows, g_mask] if rows > 1 else [g_mask]
        if options.softcap is not None:
            g_scores = g_scores * (1 - (capped / options.softcap) ** 2)
        g_products = converted(g_scores * options.scale, q.dtype)
        kept = converted(block.dropped(probabilities), v.dtype)
        g_v = _added(g_v, _per_key_head(kept, upstream, v), (first, 0), v.shape[-2:])
        g_k = _added(g_k, _per_key_head(g_products, block.q, k), (first, 0), k.shape[-2:])
        g_q.append(_per_query_head(g_products, block.k))
    assert g_k is not None and g_v is not None
    found = _joined(g_q), converted(g_k, k.dtype), converted(g_v, v.dtype)
    if not mask_rows:
        return found
    return *found, converted(reshaped(_joined(mask_rows), extras[0].shape), extras[0].dtype)
