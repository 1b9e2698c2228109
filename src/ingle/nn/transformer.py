"""Transformer blocks: today's language-model block, and PyTorch's encoder and decoder layers."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from ingle.core.boxes import accepting_boxes
from ingle.core.dtypes import DTypeLike
from ingle.core.errors import ArgumentError
from ingle.core.public import publish
from ingle.device.device import DeviceLike
from ingle.functions.neural.activations import gelu, relu, silu
from ingle.nn.attention import MultiheadAttention, SelfAttention
from ingle.nn.checks import check_sizes
from ingle.nn.containers import ModuleList
from ingle.nn.layers import Dropout, Linear
from ingle.nn.module import Module
from ingle.nn.norms import LayerNorm, RMSNorm
from ingle.nn.rotary import Rotation
from ingle.tensor.tensor import Tensor

Function = Callable[[Tensor], Tensor]

_ACTIVATIONS: dict[str, Function] = {
    f.__name__: publish("ingle", accepting_boxes(f)) for f in (relu, gelu)
}


class SwiGLU(Module):
    """`down_proj(silu(gate_proj(x)) * up_proj(x))`."""

    def __init__(
        self,
        width: int,
        hidden_width: int,
        *,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        self.gate_proj = Linear(width, hidden_width, False, dtype=dtype, device=device)
        self.up_proj = Linear(width, hidden_width, False, dtype=dtype, device=device)
        self.down_proj = Linear(hidden_width, width, False, dtype=dtype, device=device)

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(silu(self.gate_proj(x)) * self.up_proj(x))


class TransformerBlock(Module):
    """Causal `SelfAttention`, then `SwiGLU`, each after an `RMSNorm`: Llama's block and names."""

    def __init__(
        self,
        width: int,
        num_heads: int,
        hidden_width: int,
        num_kv_heads: int | None = None,
        head_width: int | None = None,
        *,
        eps: float = 1e-5,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        placement: dict[str, Any] = {"dtype": dtype, "device": device}
        self.self_attn = SelfAttention(width, num_heads, num_kv_heads, head_width, **placement)
        self.mlp = SwiGLU(width, hidden_width, **placement)
        self.input_layernorm = RMSNorm(width, eps, **placement)
        self.post_attention_layernorm = RMSNorm(width, eps, **placement)

    def forward(self, x: Tensor, rotation: Rotation | None = None, **context: Any) -> Tensor:
        """The other arguments are `SelfAttention`'s."""
        x = x + self.self_attn(self.input_layernorm(x), rotation, **context)
        return x + self.mlp(self.post_attention_layernorm(x))


class _Layer(Module):
    _has_memory = False

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Function = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        *,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        options: dict[str, Any] = {"bias": bias, "dtype": dtype, "device": device}

        def attention() -> MultiheadAttention:
            return MultiheadAttention(d_model, nhead, dropout, batch_first=batch_first, **options)

        self.self_attn = attention()
        if self._has_memory:
            self.multihead_attn = attention()
        self.linear1 = Linear(d_model, dim_feedforward, **options)
        self.linear2 = Linear(dim_feedforward, d_model, **options)
        self.norm1 = LayerNorm(d_model, layer_norm_eps, **options)
        self.norm2 = LayerNorm(d_model, layer_norm_eps, **options)
        if self._has_memory:
            self.norm3 = LayerNorm(d_model, layer_norm_eps, **options)
        self.dropout, self.norm_first = Dropout(dropout), norm_first
        self.activation = _activation(activation)

    def _residual(self, x: Tensor, norm: LayerNorm, branch: Function) -> Tensor:
        if self.norm_first:
            return x + self.dropout(branch(norm(x)))
        return norm(x + self.dropout(branch(x)))

    def _feed_forward(self, x: Tensor) -> Tensor:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


def _activation(given: str | Function) -> Function:
    if callable(given):
        return given
    if (name := str(given).strip().lower()) not in _ACTIVATIONS:
        raise ArgumentError(f"the activation is 'relu', 'gelu' or a function, not {given!r}")
    return _ACTIVATIONS[name]


def _attending(
    layer: MultiheadAttention,
    memory: Tensor | None,
    mask: Tensor | None,
    padding: Tensor | None,
    causal: bool = False,
) -> Function:
    def attend(x: Tensor) -> Tensor:
        seen = x if memory is None else memory
        return layer.forward(x, seen, seen, padding, attn_mask=mask, is_causal=causal)[0]

    return attend


class TransformerEncoderLayer(_Layer):
    """Self-attention, then a feed-forward network. Conventions are `MultiheadAttention`'s."""

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        attend = _attending(self.self_attn, None, src_mask, src_key_padding_mask, is_causal)
        x = self._residual(src, self.norm1, attend)
        return self._residual(x, self.norm2, self._feed_forward)


class TransformerDecoderLayer(_Layer):
    """Self-attention, attention to an encoder's `memory`, then a feed-forward network."""

    _has_memory = True

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool = False,
    ) -> Tensor:
        attend = _attending(self.self_attn, None, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        recall = _attending(self.multihead_attn, memory, memory_mask, memory_key_padding_mask)
        x = self._residual(self._residual(tgt, self.norm1, attend), self.norm2, recall)
        return self._residual(x, self.norm3, self._feed_forward)


class _Stack(Module):
    def __init__(self, layer: Module, num_layers: int, norm: Module | None = None) -> None:
        check_sizes(self, num_layers=num_layers)
        self.layers = ModuleList(copy.deepcopy(layer) for _ in range(num_layers))
        self.norm = norm

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """Every layer gets the other arguments."""
        for layer in self.layers:
            x = layer(x, *args, **kwargs)
        return x if self.norm is None else self.norm(x)


class TransformerEncoder(_Stack):
    """Copies of a `TransformerEncoderLayer` in turn, then `norm` if there is one."""


class TransformerDecoder(_Stack):
    """Copies of a `TransformerDecoderLayer` in turn, then `norm` if there is one."""
