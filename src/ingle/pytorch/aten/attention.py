"""Scaled dot-product attention, and the kernels that PyTorch picks for it while it traces."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import ingle
from ingle.core import dtypes
from ingle.functions.precision import widened
from ingle.functions.shape.indexing import positions
from ingle.pytorch.aten.table import Results, aten, cast, pulled_back
from ingle.tensor.tensor import Tensor


def _causally_masked(q: Tensor, k: Tensor, mask: Tensor | None) -> Tensor:
    """PyTorch lines the first query up with the first key, and Ingle the last with the last."""
    device = q.device.inner()
    visible = positions(k.shape[-2], device) <= positions(q.shape[-2], device, 1)
    if mask is None:
        return visible
    return mask & visible if mask.dtype is dtypes.bool_ else ingle.where(visible, mask, -math.inf)


@aten("scaled_dot_product_attention")
def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    p: float,
    causal: bool,
    scale: float | None,
    _grouped: bool = True,
) -> Tensor:
    if causal and q.shape[-2] != k.shape[-2]:
        mask, causal = _causally_masked(q, k, mask), False
    if not q.dtype is k.dtype is v.dtype:  # The module's weights were converted after tracing.
        dtype = ingle.result_type(q, k, v)
        q, k, v = (cast(x, dtype) for x in (q, k, v))
    return ingle.attention(q, k, v, mask=mask, causal=causal, scale=scale, dropout_p=p)


class _Kernel(NamedTuple):
    """A fused kernel's settings. Its backward op must drop the same weights as its forward op."""

    p: float
    causal: bool
    scale: float | None

    def forward(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Results:
        """The result, and which weights were kept. That takes the place of the kernel's seed."""
        shape = (*q.shape[:-1], k.shape[-2])
        if self.p:
            kept = ingle.random.bernoulli(shape, 1 - self.p, dtype=dtypes.bool_, device=q.device)
        else:
            kept = ingle.ones((), dtype=dtypes.bool_, device=q.device)
        return self._attend(q, k, v, mask, kept), kept

    def backward(self, g: Tensor, inputs: Any, kept: Any, wanted: Any = (1, 1, 1, 0)) -> Results:
        return pulled_back(lambda *each: self._attend(*each, kept), g, inputs, wanted)

    def _attend(self, *operands: Any) -> Tensor:
        q, k, v, mask, kept = operands
        if not self.p:
            return _attention(q, k, v, mask, 0.0, self.causal, self.scale)
        k, v = (ingle.repeat(x, q.shape[-3] // x.shape[-3], axis=-3) for x in (k, v))
        scale = q.shape[-1] ** -0.5 if self.scale is None else self.scale
        scores = widened(q) @ widened(k).mT * scale + (0 if mask is None else mask)
        if self.causal:
            scores = _causally_masked(q, k, scores)
        is_blind = ingle.all(scores == -math.inf, -1, keepdims=True)
        weights = ingle.softmax(ingle.where(is_blind, 0, scores))
        factor = 1 / (1 - self.p) if self.p < 1 else 0.0
        return cast(ingle.where(kept & ~is_blind, weights * factor, 0), v.dtype) @ v


@aten("_scaled_dot_product_flash_attention_for_cpu")
def _cpu(q: Any, k: Any, v: Any, p: float, causal: bool, mask: Any, scale: Any) -> Results:
    return (_attention(q, k, v, mask, p, causal, scale),)


@aten("_scaled_dot_product_flash_attention_for_cpu_backward")
def _cpu_backward(g: Any, q: Any, k: Any, v: Any, _out: Any, _sums: Any, *settings: Any) -> Results:
    p, causal, mask, scale = settings
    return _Kernel(p, causal, scale).backward(g, (q, k, v, mask), None)


@aten("_scaled_dot_product_flash_attention")
def _flash(q: Any, k: Any, v: Any, p: float, causal: bool, _debug: bool, scale: Any) -> Results:
    result, kept = _Kernel(p, causal, scale).forward(q, k, v, None)
    return result, None, None, None, q.shape[-2], k.shape[-2], kept


@aten("_scaled_dot_product_flash_attention_backward")
def _flash_backward(
    g: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    _out: Any,
    _sums: Any,
    _query_ends: Any,
    _key_ends: Any,
    _most_queries: Any,
    _most_keys: Any,
    p: float,
    causal: bool,
    kept: Tensor,
    _offset: Any,
    scale: float | None,
) -> Results:
    return _Kernel(p, causal, scale).backward(g, (q, k, v, None), kept)


@aten("_scaled_dot_product_efficient_attention")
def _efficient(q: Any, k: Any, v: Any, mask: Any, _has_sums: bool, *settings: Any) -> Results:
    result, kept = _Kernel(*settings).forward(q, k, v, mask)
    return result, None, kept


@aten("_scaled_dot_product_efficient_attention_backward")
def _efficient_backward(
    g: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    _out: Any,
    _sums: Any,
    kept: Tensor,
    _offset: Any,
    p: float,
    wanted: Any,
    causal: bool,
    scale: float | None,
) -> Results:
    return _Kernel(p, causal, scale).backward(g, (q, k, v, mask), kept, wanted)


@aten("_scaled_dot_product_cudnn_attention")
def _cudnn(q: Any, k: Any, v: Any, mask: Any, _has_sums: bool, *settings: Any) -> Results:
    p, causal, _, scale = settings
    result, kept = _Kernel(p, causal, scale).forward(q, k, v, mask)
    return result, None, None, None, q.shape[-2], k.shape[-2], kept


@aten("_scaled_dot_product_cudnn_attention_backward")
def _cudnn_backward(
    g: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    _out: Any,
    _sums: Any,
    kept: Tensor,
    _offset: Any,
    mask: Tensor | None,
    _query_ends: Any,
    _key_ends: Any,
    _most_queries: Any,
    _most_keys: Any,
    *settings: Any,
) -> Results:
    return _Kernel(*settings).backward(g, (q, k, v, mask), kept)
