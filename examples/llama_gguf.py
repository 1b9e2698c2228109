"""The models of llama.py, from a GGUF file. Their quantized weights stay packed."""

from llama import Llama

import ingle
from ingle import nn, store

ARCHITECTURES = ("llama", "qwen2", "qwen3")
"""GGUF calls Mistral a llama."""
NAMES = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
    "blk": "model.layers",
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}


def read_settings(metadata, weights):
    """As in a config.json. The sizes are the tensors' own, so the model is no bigger than they."""
    if (kind := metadata.get("general.architecture")) not in ARCHITECTURES:
        raise ValueError(f"its architecture is {kind!r}, not one of {', '.join(ARCHITECTURES)}")
    own = {key.removeprefix(f"{kind}."): value for key, value in metadata.items()}
    vocabulary, width = weights["token_embd.weight"].shape
    head_width = weights["blk.0.attn_q.weight"].shape[0] // own["attention.head_count"]
    if own.get("rope.dimension_count", head_width) != head_width:
        raise ValueError("rotary positions on part of a head aren't implemented")
    factors, stretch = weights.get("rope_freqs.weight"), own.get("rope.scaling.factor") or 1
    scaling = own.get("rope.scaling.type", "none" if stretch == 1 else "linear")
    return {
        "model_type": kind,
        "vocab_size": vocabulary,
        "hidden_size": width,
        "intermediate_size": weights["blk.0.ffn_up.weight"].shape[0],
        "num_hidden_layers": sum(name.endswith(".ffn_up.weight") for name in weights),
        "num_attention_heads": own["attention.head_count"],
        "num_key_value_heads": own.get("attention.head_count_kv"),
        "head_dim": head_width,
        "rms_norm_eps": own["attention.layer_norm_rms_epsilon"],
        "max_position_embeddings": own.get("context_length"),
        "tie_word_embeddings": "output.weight" not in weights,
        "rope_theta": own.get("rope.freq_base", 10000.0),
        "rope_scaling": {"rope_type": scaling, "factor": stretch},
        "rope_factors": factors and factors.numpy(),
        # llama.cpp's converter reorders the rows of a llama's queries and keys for this.
        "rope_pairs": "neighbours" if kind == "llama" else "halves",
    }


def load_gguf(path, dtype=ingle.float32, device=None):
    weights = store.open(path)
    try:
        settings = read_settings(store.metadata(path), weights)
    except (LookupError, TypeError, ZeroDivisionError) as error:
        raise ValueError(f"it doesn't describe a whole model: {error!r}") from None
    weights.pop("rope_freqs.weight", None)
    with nn.init.skipped():
        model = Llama(settings, dtype, device)
    model.load_state_dict({renamed(name): entry for name, entry in weights.items()})
    return model.eval()


def renamed(name):
    return ".".join(NAMES.get(part, part) for part in name.split("."))
