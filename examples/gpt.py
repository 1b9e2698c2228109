"""GPT-2's architecture in any size, under its weights' names. The other examples import it."""

from dataclasses import dataclass

import ingle
from ingle import nn


@dataclass(frozen=True)
class Config:
    """The defaults are GPT-2 small's."""

    vocabulary: int = 50257
    context: int = 1024
    layers: int = 12
    heads: int = 12
    width: int = 768
    eps: float = 1e-5
    dtype: ingle.DType = ingle.float32
    """Of the weights."""
    matmul_dtype: ingle.DType | None = None
    """A half dtype here gives mixed precision."""


def cast(x, dtype):
    return x if dtype is None else x.astype(dtype)


class Attention(nn.Module):
    def __init__(self, config, **placement):
        self.heads = config.heads
        self.c_attn = nn.Linear(config.width, 3 * config.width, **placement)
        self.c_proj = nn.Linear(config.width, config.width, **placement)

    def forward(self, x, cache, positions, mask):
        batch, length, _ = x.shape
        packed = self.c_attn(x).reshape(batch, length, 3, self.heads, -1)
        q, k, v = ingle.unstack(packed.permute_dims(2, 0, 3, 1, 4))
        if cache is None:
            mixed = ingle.attention(q, k, v, causal=True)
        else:
            cache.write(k, v, positions)
            mixed = ingle.attention(q, cache.keys, cache.values, mask=mask)
        return self.c_proj(mixed.swapaxes(1, 2).reshape(x.shape))


class FeedForward(nn.Module):
    def __init__(self, config, **placement):
        self.c_fc = nn.Linear(config.width, 4 * config.width, **placement)
        self.c_proj = nn.Linear(4 * config.width, config.width, **placement)

    def forward(self, x):
        return self.c_proj(ingle.gelu(self.c_fc(x), approximate="tanh"))


class Block(nn.Module):
    def __init__(self, config, **placement):
        self.matmul_dtype = config.matmul_dtype
        self.ln_1 = nn.LayerNorm(config.width, config.eps, **placement)
        self.attn = Attention(config, **placement)
        self.ln_2 = nn.LayerNorm(config.width, config.eps, **placement)
        self.mlp = FeedForward(config, **placement)

    def forward(self, x, cache, positions, mask):
        x = x + self.attn(cast(self.ln_1(x), self.matmul_dtype), cache, positions, mask)
        return x + self.mlp(cast(self.ln_2(x), self.matmul_dtype))


class GPT(nn.Module):
    def __init__(self, config, device=None):
        self.config = config
        placement = {"dtype": config.dtype, "device": device}
        with nn.init.skipped():
            self.wte = nn.Embedding(config.vocabulary, config.width, **placement)
            self.wpe = nn.Embedding(config.context, config.width, **placement)
            self.h = [Block(config, **placement) for _ in range(config.layers)]
            self.ln_f = nn.LayerNorm(config.width, config.eps, **placement)
            self.lm_head = nn.Linear(config.width, config.vocabulary, bias=False, **placement)
        self.lm_head.weight = self.wte.weight
        for name, weight in self.named_parameters():
            if weight.ndim == 2:
                depth = 2 * config.layers if "c_proj" in name else 1
                nn.init.normal_(weight, std=0.02 / depth**0.5)

    @property
    def device(self):
        return self.wte.weight.device

    def new_cache(self, slots, batch=1):
        """A cache for each layer, to hold `slots` tokens."""
        config = self.config
        shape = (batch, config.heads, slots, config.width // config.heads)
        dtype = config.matmul_dtype or config.dtype
        return [nn.KeyValueCache(*shape, dtype=dtype, device=self.device) for _ in self.h]

    def features(self, tokens, cache=None, positions=None):
        if positions is None:
            positions = ingle.arange(tokens.shape[1], device=tokens.device)
        mask = cache[0].mask(positions) if cache else None
        x = self.wte(tokens) + self.wpe(positions)
        for block, layer_cache in zip(self.h, cache or [None] * len(self.h), strict=True):
            x = block(x, layer_cache, positions, mask)
        return cast(self.ln_f(x), self.config.matmul_dtype)

    def forward(self, tokens, cache=None, positions=None):
        """The logits after each of `tokens`, whose shape is (batch, length)."""
        return self.lm_head(self.features(tokens, cache, positions))

    def next_logits(self, tokens, cache, positions):
        """The logits after the last of `tokens` only."""
        return self.lm_head(self.features(tokens, cache, positions)[:, -1])
