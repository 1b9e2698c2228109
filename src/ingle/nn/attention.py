"""Multi-head attention, in the two layouts that published weights have."""

from __future__ import annotations

import math
from typing import Any

from ingle.core import dtypes
from ingle.core.dtypes import DTypeLike
from ingle.core.errors import ArgumentError, ShapeError
from ingle.device.device import DeviceLike
from ingle.functions.creation import eye
from ingle.functions.elementwise.logic import where
from ingle.functions.neural.attention import attention
from ingle.functions.shape.manipulation import split
from ingle.nn import init
from ingle.nn.cache import KeyValueCache
from ingle.nn.checks import check_divides, check_features, check_probability, check_sizes
from ingle.nn.layers import Linear, project
from ingle.nn.module import Module
from ingle.nn.rotary import Rotation
from ingle.tensor.tensor import Tensor


def _split_heads(x: Tensor, width: int) -> Tensor:
    return x.reshape(*x.shape[:-1], x.shape[-1] // width, width).swapaxes(-2, -3)


def _join_heads(x: Tensor) -> Tensor:
    return x.swapaxes(-2, -3).flatten(-2)


class SelfAttention(Module):
    """Attention within `(batch, length, width)`, with rotary positions and a cache if given.

    `num_kv_heads` may divide `num_heads`, so that query heads share keys and values. The weights
    are `q_proj`, `k_proj`, `v_proj` and `o_proj`, as in Llama's.
    """

    def __init__(
        self,
        width: int,
        num_heads: int,
        num_kv_heads: int | None = None,
        head_width: int | None = None,
        *,
        causal: bool = True,
        bias: bool = False,
        dropout: float = 0.0,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        groups = num_heads if num_kv_heads is None else num_kv_heads
        check_sizes(self, width=width, num_heads=num_heads, num_kv_heads=groups)
        check_divides(self, num_heads=num_heads, num_kv_heads=groups)
        check_probability(self, dropout)
        if head_width is None:
            check_divides(self, width=width, num_heads=num_heads)
            head_width = width // num_heads
        self.num_heads, self.num_kv_heads, self.head_width = num_heads, groups, head_width
        self.causal, self.dropout = causal, dropout
        options: dict[str, Any] = {"bias": bias, "dtype": dtype, "device": device}
        self.q_proj = Linear(width, num_heads * head_width, **options)
        self.k_proj = Linear(width, groups * head_width, **options)
        self.v_proj = Linear(width, groups * head_width, **options)
        self.o_proj = Linear(num_heads * head_width, width, **options)

    def new_cache(self, slots: int, batch: int = 1) -> KeyValueCache:
        """An empty cache for `slots` tokens, in the weights' dtype."""
        weight, shape = self.k_proj.weight, (batch, self.num_kv_heads, slots, self.head_width)
        return KeyValueCache(*shape, dtype=weight.dtype, device=weight.device)

    def forward(
        self,
        x: Tensor,
        rotation: Rotation | None = None,
        *,
        cache: KeyValueCache | None = None,
        positions: Tensor | None = None,
        mask: Tensor | None = None,
    ) -> Tensor:
        """With a cache, the tokens go in the slots `positions`, and see those up to their own.

        A `mask` is `ingle.attention`'s, and limits what is seen further.
        """
        layers = self.q_proj, self.k_proj, self.v_proj
        q, k, v = (_split_heads(layer(x), self.head_width) for layer in layers)
        if rotation is not None:
            q, k = rotation(q), rotation(k)
        if cache is not None:
            if positions is None:
                raise ArgumentError("SelfAttention: a cache needs the tokens' positions")
            cache.write(k, v, positions)
            k, v = cache.keys, cache.values
            if k.dtype is not q.dtype:
                k, v = k.astype(q.dtype), v.astype(q.dtype)
            mask = _combined_mask(cache.mask(positions), mask)
        causal, dropout = self.causal and cache is None, self.dropout * self.training
        mixed = attention(q, k, v, mask=mask, causal=causal, dropout_p=dropout)
        return self.o_proj(_join_heads(mixed))

    def extra_repr(self) -> str:
        return f"num_heads={self.num_heads}, num_kv_heads={self.num_kv_heads}"


def _combined_mask(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    """One mask for `attention` that does the work of two."""
    if first is None or second is None:
        return second if first is None else first
    if first.dtype is not dtypes.bool_:
        first, second = second, first
    if first.dtype is not dtypes.bool_:
        return first + second
    return first & second if second.dtype is dtypes.bool_ else where(first, second, -math.inf)


def _visible(mask: Tensor) -> Tensor:
    return ~mask if mask.dtype is dtypes.bool_ else mask


class MultiheadAttention(Module):
    """PyTorch's layer, with its conventions.

    Inputs are `(length, batch, width)` unless `batch_first`, and true in a bool mask hides a key.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        self.embed_dim, self.num_heads = embed_dim, num_heads
        self.kdim, self.vdim = (embed_dim if size is None else size for size in (kdim, vdim))
        self.dropout, self.batch_first = dropout, batch_first
        check_sizes(self, embed_dim=embed_dim, num_heads=num_heads, kdim=self.kdim, vdim=self.vdim)
        check_divides(self, embed_dim=embed_dim, num_heads=num_heads)
        check_probability(self, dropout)

        def matrix(rows: int, columns: int) -> Tensor:
            return init.xavier_uniform_(init.new_weight((rows, columns), dtype, device))

        self.in_proj_weight = None
        if self.kdim == self.vdim == embed_dim:
            self.in_proj_weight = matrix(3 * embed_dim, embed_dim)
        else:
            self.q_proj_weight = matrix(embed_dim, embed_dim)
            self.k_proj_weight = matrix(embed_dim, self.kdim)
            self.v_proj_weight = matrix(embed_dim, self.vdim)
        self.in_proj_bias = init.new_weight((3 * embed_dim,), dtype, device) if bias else None
        self.out_proj = Linear(embed_dim, embed_dim, bias, dtype=dtype, device=device)
        if self.out_proj.bias is not None:
            init.zeros_(self.out_proj.bias)

    def _projections(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        if self.in_proj_weight is None:
            weights = [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]
        elif query is key is value:
            return split(project(query, self.in_proj_weight, self.in_proj_bias), 3, axis=-1)
        else:
            weights = split(self.in_proj_weight, 3)
        biases: list[Any] = [None] * 3 if self.in_proj_bias is None else split(self.in_proj_bias, 3)
        return list(map(project, (query, key, value), weights, biases))

    def _mask(self, attn_mask: Tensor | None, padding: Tensor | None, q: Tensor) -> Tensor | None:
        if attn_mask is not None and attn_mask.ndim == 3:
            attn_mask = attn_mask.reshape(*q.shape[:-2], *attn_mask.shape[1:])
        padding = None if padding is None else _visible(padding)[..., None, None, :]
        return _combined_mask(None if attn_mask is None else _visible(attn_mask), padding)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = False,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The result, and the attention weights before dropout if `need_weights`."""
        for x, features in ((query, self.embed_dim), (key, self.kdim), (value, self.vdim)):
            check_features(self, x, features)
            if x.ndim not in (2, 3) or x.ndim != query.ndim:
                raise ShapeError(f"MultiheadAttention: inputs all have 2 or 3 axes, not {x.shape}")
        swaps, width = query.ndim == 3 and not self.batch_first, self.embed_dim // self.num_heads
        projected = self._projections(query, key, value)
        q, k, v = (_split_heads(x.swapaxes(0, 1) if swaps else x, width) for x in projected)
        mask, dropout = self._mask(attn_mask, key_padding_mask, q), self.dropout * self.training
        mixed = _join_heads(attention(q, k, v, mask=mask, causal=is_causal, dropout_p=dropout))
        result = self.out_proj(mixed.swapaxes(0, 1) if swaps else mixed)
        if not need_weights:
            return result, None
        # Attending to the rows of an identity matrix gives the weights themselves.
        identity = eye(k.shape[-2], dtype=k.dtype, device=k.device)
        weights = attention(q, k, identity, mask=mask, causal=is_causal)
        return result, weights.mean(-3) if average_attn_weights else weights

    def extra_repr(self) -> str:
        return f"{self.embed_dim}, num_heads={self.num_heads}"
