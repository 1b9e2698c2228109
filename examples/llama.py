"""Llama's architecture, with Qwen's variations, under its weights' names. SmolLM2 shares it."""

import math

import numpy as np
from hub import read_config

import ingle
from ingle import nn

ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3")


class NormedLinear(nn.Linear):
    """Normalizes each head of its result."""

    def __init__(self, linear, norm):
        vars(self).update(vars(linear))
        self.norm = norm

    def forward(self, x):
        y = super().forward(x)
        return self.norm(y.reshape(*y.shape[:-1], -1, self.norm.weight.size)).reshape(y.shape)


class StretchedRotary(nn.Module):
    """Rotary positions whose frequencies are each divided by a factor, for a longer context."""

    def __init__(self, width, base, factors, interleaved, device):
        frequencies = base ** -(np.arange(0, width, 2) / width) / factors
        self.interleaved = interleaved
        tensor = ingle.asarray(frequencies, dtype=ingle.float32, device=device)
        self.register_buffer("frequencies", tensor, persistent=False)

    def forward(self, positions):
        column = positions[:, None] if positions.ndim == 1 else positions[:, None, :, None]
        angles = column.astype(ingle.float32) * self.frequencies
        return nn.Rotation(ingle.cos(angles), ingle.sin(angles), self.interleaved)


def new_rotary(settings, width, device):
    """`rope_factors` and `rope_pairs` come from a GGUF file."""
    rope = settings.get("rope_parameters") or settings.get("rope_scaling") or {}
    base = rope.get("rope_theta", settings.get("rope_theta", 10000.0))
    factors, interleaved = settings.get("rope_factors"), settings.get("rope_pairs") == "neighbours"
    match rope.get("rope_type", rope.get("type", "default")):
        case "default" | "none":
            pass
        case "linear":
            factors = rope["factor"] * (1 if factors is None else factors)
        case "llama3":
            wavelengths = 2 * math.pi * base ** (np.arange(0, width, 2) / width)
            turns = rope["original_max_position_embeddings"] / wavelengths
            band = rope["low_freq_factor"], rope["high_freq_factor"]
            factors = 1 / np.interp(turns, band, (1 / rope["factor"], 1))
        case other:
            raise ValueError(f"rotary positions of type {other!r} aren't implemented")
    if factors is None:
        return nn.RotaryEmbedding(width, base, interleaved)
    return StretchedRotary(width, base, factors, interleaved, device)


def new_block(settings, head_width, **placement):
    width, heads = settings["hidden_size"], settings["num_attention_heads"]
    sizes = width, heads, settings["intermediate_size"], settings.get("num_key_value_heads")
    block = nn.TransformerBlock(*sizes, head_width, eps=settings["rms_norm_eps"], **placement)
    attention = block.self_attn
    if settings.get("model_type") == "qwen2":
        for linear in attention.q_proj, attention.k_proj, attention.v_proj:
            linear.bias = nn.parameter(ingle.zeros(linear.out_features, **placement))
    if settings.get("model_type") == "qwen3":
        attention.q_norm = nn.RMSNorm(head_width, settings["rms_norm_eps"], **placement)
        attention.k_norm = nn.RMSNorm(head_width, settings["rms_norm_eps"], **placement)
        attention.q_proj = NormedLinear(attention.q_proj, attention.q_norm)
        attention.k_proj = NormedLinear(attention.k_proj, attention.k_norm)
    return block


class Body(nn.Module):
    def __init__(self, settings, **placement):
        width, count = settings["hidden_size"], settings["num_hidden_layers"]
        head_width = settings.get("head_dim") or width // settings["num_attention_heads"]
        self.embed_tokens = nn.Embedding(settings["vocab_size"], width, **placement)
        self.layers = [new_block(settings, head_width, **placement) for _ in range(count)]
        self.norm = nn.RMSNorm(width, settings["rms_norm_eps"], **placement)
        self.rotary = new_rotary(settings, head_width, placement["device"])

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
        # Within a sliding window, attention sees every earlier token.
        window = settings.get("use_sliding_window", True) and settings.get("sliding_window")
        self.context = min(settings.get("max_position_embeddings") or math.inf, window or math.inf)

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


def load_llama(folder, dtype=ingle.float32, device=None):
    settings = read_config(folder)
    activation = settings.get("hidden_act", "silu")
    if settings.get("model_type") not in ARCHITECTURES or activation != "silu":
        raise ValueError(f"{folder} doesn't hold one of {', '.join(ARCHITECTURES)}, with SiLU")
    with nn.init.skipped():
        model = Llama(settings, dtype, device)
    model.load(folder)
    return model.eval()
