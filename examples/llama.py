"""Llama's architecture, which SmolLM2 shares, under its weights' names."""

from hub import read_config

import ingle
from ingle import nn


class Body(nn.Module):
    def __init__(self, settings, **placement):
        width, heads = settings["hidden_size"], settings["num_attention_heads"]
        eps, head_width = settings["rms_norm_eps"], settings.get("head_dim") or width // heads
        sizes = width, heads, settings["intermediate_size"], settings.get("num_key_value_heads")
        self.embed_tokens = nn.Embedding(settings["vocab_size"], width, **placement)
        self.layers = [
            nn.TransformerBlock(*sizes, head_width, eps=eps, **placement)
            for _ in range(settings["num_hidden_layers"])
        ]
        self.norm = nn.RMSNorm(width, eps, **placement)
        self.rotary = nn.RotaryEmbedding(head_width, rotary_base(settings))

    def forward(self, tokens, cache=None, positions=None):
        if positions is None:
            positions = ingle.arange(tokens.shape[1], device=tokens.device)
        x, rotation = self.embed_tokens(tokens), self.rotary(positions)
        for layer, layer_cache in zip(self.layers, cache or [None] * len(self.layers), strict=True):
            x = layer(x, rotation, cache=layer_cache, positions=positions)
        return self.norm(x)


class Llama(nn.Module):
    def __init__(self, settings, dtype=None, device=None):
        self.model = Body(settings, dtype=dtype, device=device)
        sizes = settings["hidden_size"], settings["vocab_size"]
        self.lm_head = nn.Linear(*sizes, bias=False, dtype=dtype, device=device)
        if settings.get("tie_word_embeddings"):
            self.lm_head.weight = self.model.embed_tokens.weight

    @property
    def device(self):
        return self.lm_head.weight.device

    def new_cache(self, slots, batch=1):
        return [layer.self_attn.new_cache(slots, batch) for layer in self.model.layers]

    def forward(self, tokens, cache=None, positions=None):
        """The logits after each of `tokens`, whose shape is (batch, length)."""
        return self.lm_head(self.model(tokens, cache, positions))

    def next_logits(self, tokens, cache, positions):
        """The logits after the last of `tokens` only."""
        return self.lm_head(self.model(tokens, cache, positions)[:, -1])


def rotary_base(settings):
    rope = settings.get("rope_parameters") or settings.get("rope_scaling") or {}
    if rope.get("rope_type", rope.get("type", "default")) != "default":
        raise ValueError(f"scaled rotary positions aren't implemented: {rope}")
    return rope.get("rope_theta", settings.get("rope_theta", 10000.0))


def load_llama(folder, dtype=ingle.float32, device=None):
    settings = read_config(folder)
    if settings.get("model_type") != "llama" or settings.get("hidden_act", "silu") != "silu":
        raise ValueError(f"{folder} doesn't hold a llama model with SiLU activations")
    with nn.init.skipped():
        model = Llama(settings, dtype, device)
    model.load(folder)
    return model.eval()
