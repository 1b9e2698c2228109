"""Attention, which stays one op unless its scores are changed or asked for."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import ingle
from ingle.functions.precision import widened
from ingle.functions.shape.indexing import positions
from ingle.functions.shape.windows import framed
from ingle.onnx.context import Context, Value
from ingle.onnx.ops.layers import softmax
from ingle.onnx.table import op
from ingle.tensor.tensor import Tensor


def split_heads(x: Tensor, heads: int) -> Tensor:
    return x.reshape((*x.shape[:2], heads, x.shape[2] // heads)).swapaxes(1, 2)


def merge_heads(x: Tensor) -> Tensor:
    batch, heads, length, width = x.shape
    return x.swapaxes(1, 2).reshape((batch, length, heads * width))


def _for_each_query_head(x: Tensor, q: Tensor) -> Tensor:
    return ingle.repeat(x, q.shape[1] // x.shape[1], axis=1)


def _scores(q: Tensor, k: Tensor, scale: float | None) -> Tensor:
    products = widened(q) @ widened(_for_each_query_head(k, q)).mT
    return products * (q.shape[-1] ** -0.5 if scale is None else scale)


def _restricted(mask: Tensor | None, visible: Tensor) -> Tensor:
    if mask is None:
        return visible
    return mask & visible if mask.dtype is ingle.bool else ingle.where(visible, mask, -math.inf)


@op("Attention", fixed="mask")
def attention(
    on: Context,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    is_causal: int,
    softcap: float,
    qk_matmul_output_mode: int,
    outputs: int,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    scale: float | None = None,
    softmax_precision: int | None = None,
) -> tuple[Tensor, ...]:
    if is_packed := q.ndim == 3:
        q = split_heads(q, q_num_heads)
        k, v = split_heads(k, kv_num_heads), split_heads(v, kv_num_heads)
    offset: Value = 0
    """The position of the first query among the keys."""
    if past_key is not None and past_value is not None:
        k, v = ingle.concat([past_key, k], axis=2), ingle.concat([past_value, v], axis=2)
        offset = past_key.shape[2]
    queries, keys = q.shape[2], positions(k.shape[2], on.device)
    if mask is not None:
        mask = mask if mask.dtype is ingle.bool else on.astype(mask, q.dtype)
        mask = framed(mask, (0,), keys.shape, False if mask.dtype is ingle.bool else -math.inf)
    if lengths is not None:
        lengths = lengths.reshape((-1, 1, 1, 1))
        mask, offset = _restricted(mask, keys < lengths), lengths - queries

    is_whole = not softcap and outputs < 4
    causal = bool(is_causal) and is_whole and lengths is None and offset + queries == keys.size
    distances = keys - (positions(queries, on.device, 1) + offset)
    if is_causal and not causal:
        mask = _restricted(mask, distances <= 0)
    if left_window_size >= 0:
        mask = _restricted(mask, distances >= -min(left_window_size, 2**31))
    if right_window_size >= 0:
        mask = _restricted(mask, distances <= min(right_window_size, 2**31 - 1))

    if is_whole:
        y = ingle.attention(q, k, on.astype(v, q.dtype), mask=mask, causal=causal, scale=scale)
        return merge_heads(y) if is_packed else y, k, v
    stages = _stages(_scores(q, k, scale), mask, softcap)
    y = (stages[-1] @ widened(_for_each_query_head(v, q))).astype(q.dtype)
    return merge_heads(y) if is_packed else y, k, v, stages[qk_matmul_output_mode].astype(q.dtype)


def _stages(scores: Tensor, mask: Tensor | None, softcap: float) -> tuple[Tensor, ...]:
    """The scores as they are, capped, masked, and as probabilities."""
    masked = capped = ingle.tanh(scores / softcap) * softcap if softcap else scores
    if mask is not None:
        masked = ingle.where(mask, capped, -math.inf) if mask.dtype is ingle.bool else capped + mask
    sees_nothing = ingle.all(masked == -math.inf, -1, keepdims=True)
    probabilities = ingle.softmax(ingle.where(sees_nothing, 0, masked))
    return scores, capped, masked, ingle.where(sees_nothing, 0, probabilities)


@op("ingle::Attention")
def spelled_out_attention(
    on: Context,
    q: Tensor,
    keys: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    *,
    scale: float,
    axis: int,
    softmax_version: int,
    is_guarded: bool,
) -> Tensor:
    """What `patterns.py` finds. Only the shapes tell whether it really is attention."""
    is_batch = q.ndim > 2 and q.shape[:-2] == keys.shape[:-2] == v.shape[:-2]
    scores = (*q.shape[:-1], keys.shape[-1])
    fits = is_batch and (mask is None or ingle.broadcast_shapes(mask.shape, scores) == scores)
    if fits and axis in (-1, q.ndim - 1):
        return ingle.attention(q, keys.mT, v, mask=mask, scale=scale)
    scaled = q @ keys * scale if mask is None else q @ keys * scale + mask
    weights = softmax(on, scaled, axis=axis, version=softmax_version)
    return (ingle.where(ingle.isnan(weights), 0, weights) if is_guarded else weights) @ v


@op("ai.onnx.preview::FlexAttention")
def flex_attention(
    on: Context,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    score_mod: Callable[..., Any] | None = None,
    prob_mod: Callable[..., Any] | None = None,
    scale: float | None = None,
    softmax_precision: int | None = None,
) -> Tensor:
    if score_mod is None and prob_mod is None:
        return ingle.attention(q, k, v, scale=scale)
    scores = _scores(q, k, scale)
    scores = on.astype(scores, on.dtype(softmax_precision or scores.dtype.numpy))
    probabilities = ingle.softmax(on.tensor(*score_mod(on, [scores])) if score_mod else scores)
    probabilities = on.tensor(*prob_mod(on, [probabilities])) if prob_mod else probabilities
    return probabilities.astype(v.dtype) @ _for_each_query_head(v, q)
