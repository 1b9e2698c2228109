"""Embeddings, one by one and in bags."""

from __future__ import annotations

from typing import Any

import ingle
from ingle.functions.shape.indexing import positions, scatter_sum
from ingle.pytorch.aten.table import Results, aten, cast, long
from ingle.tensor.tensor import Tensor

_MODES: tuple[Any, ...] = ("sum", "mean", "max")


@ingle.custom_gradient(lambda g, factor: (g * factor, None))
def _scaled_gradient(x: Tensor, factor: Tensor) -> Tensor:
    return x.inner()


def _rarity(index: Tensor, rows: int, like: Tensor) -> Tensor:
    """For each row of a table, 1 over the number of times that it is used."""
    flat = index.reshape(-1)
    counts = scatter_sum(ingle.ones_like(flat), flat, 0, rows)
    return cast(1 / ingle.maximum(counts, 1), like.dtype)[:, None]


@aten("embedding")
def _embedding(weight: Tensor, index: Tensor, padding: int, by_count: bool, _sparse: bool) -> Any:
    if by_count and weight.requires_grad:
        weight = _scaled_gradient(weight, _rarity(index, weight.shape[0], weight))
    rows = ingle.embedding(index, weight)
    if padding < 0 or not rows.requires_grad:
        return rows
    return ingle.where(index[..., None] == padding, rows.detach(), rows)


@aten("_embedding_bag _embedding_bag_forward_only")
def _embedding_bag(
    weight: Tensor,
    index: Tensor,
    offsets: Tensor,
    by_count: bool,
    mode: int,
    _sparse: bool,
    scales: Tensor | None,
    has_end: bool,
    padding: int,
) -> Results:
    """The bags, then each index's bag, each bag's size, and the row that each maximum is from."""
    if by_count and weight.requires_grad:
        weight = _scaled_gradient(weight, _rarity(index, weight.shape[0], weight))
    bags = ingle.embedding_bag(
        index,
        weight,
        offsets,
        mode=_MODES[mode],
        per_sample_weights=scales,
        include_last_offset=has_end,
        padding_idx=None if padding < 0 else padding,
    )

    def places() -> Tensor:
        return long(positions(index.size, index.device.inner()))

    def owners() -> Tensor:
        starts = long(offsets[: bags.shape[0]])
        return long(ingle.searchsorted(starts, places(), side="right") - 1)

    def sizes() -> Tensor:
        return scatter_sum(long(index != padding), owners(), 0, bags.shape[0])

    def winners() -> Tensor:
        if _MODES[mode] != "max" or not index.size:
            return sizes()
        wins = (weight[index] == bags[owners()]) & (index != padding)[:, None]
        last = ingle.full_like(bags.inner(), index.size - 1, dtype=places().dtype)
        tries = ingle.where(wins, places()[:, None], index.size - 1)
        return long(index[ingle.scatter(last, owners()[:, None], tries, axis=0, mode="min")])

    return bags, owners, sizes, winners


@aten("_embedding_bag_backward")
def _bags_backward(
    g: Tensor, index: Tensor, _offsets: Any, owners: Tensor, sizes: Tensor, *rest: Any
) -> Tensor:
    winners, rows, by_count, mode, _, scales, padding = rest
    if _MODES[mode] == "max":
        found = ingle.where(sizes[:, None] > 0, g, 0)
        return scatter_sum(found, ingle.broadcast_to(winners.reshape(len(g), -1), g.shape), 0, rows)
    if _MODES[mode] == "mean":
        g = g / cast(ingle.maximum(sizes, 1), g.dtype)[:, None]
    terms = g[owners] if scales is None else g[owners] * scales[:, None]
    found = scatter_sum(ingle.where((index != padding)[:, None], terms, 0), index[:, None], 0, rows)
    return found * _rarity(index, rows, g) if by_count else found


@aten("_embedding_bag_per_sample_weights_backward")
def _scales_backward(
    g: Tensor,
    weight: Tensor,
    index: Tensor,
    _offsets: Any,
    owners: Tensor,
    _mode: Any,
    padding: int,
) -> Tensor:
    return ingle.where(index != padding, (g[owners] * weight[index]).sum(-1), 0)
