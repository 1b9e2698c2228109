"""Transformers at a sequence length that they haven't met."""

import numpy as np

import ingle
from benchmarks.changing.harness import Comparison, seconds
from benchmarks.workloads.models import GPT, Config, inference_dtype
from ingle import optim

from llama import Llama  # isort: skip  `models` puts the examples on the path.

LLAMA_1B = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}
LLAMA_1B |= {"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256}
SMOL_135M = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
SMOL_135M |= {"num_attention_heads": 9, "num_key_value_heads": 3, "vocab_size": 49152}


def _new_and_known(device, run, inputs, lengths):
    """Each length's first run, and its third."""
    for length in lengths:
        tokens = inputs(int(length))
        first, _, third = (seconds(lambda t=tokens: run(t), device.sync) for _ in range(3))
        yield first, third


def _trainer(place, wrap=lambda step: step):
    place.device.seed(0)
    model = GPT(Config(4096, 256, 4, 4, 128), place.device.autodiff())
    optimizer = optim.AdamW(model.parameters(), lr=1e-3)
    rng = np.random.default_rng(0)

    @wrap
    def step(tokens):
        loss = ingle.cross_entropy(model(tokens[:, :-1]), tokens[:, 1:])
        optimizer.step(loss.backward())
        return loss

    def tokens(length):
        drawn = rng.integers(4096, size=(8, length + 1), dtype=np.int32)
        return ingle.asarray(drawn, device=place.device)

    return step, tokens, rng.permutation(np.arange(16, 160))


def new_length(place):
    step, tokens, lengths = _trainer(place)
    return Comparison("a known length", _new_and_known(place.device, step, tokens, lengths[:44]), 4)


def jit_lengths(place):
    """70 lengths in turn, under `jit` and without it."""
    (jitted, tokens, lengths), plain = _trainer(place, ingle.jit), _trainer(place)[0]
    rounds = (
        [seconds(lambda f=f, x=x: f(x), place.device.sync) for f in (jitted, plain)]
        for x in map(tokens, np.tile(lengths[:70], 2).tolist())
    )
    return Comparison("no decorator", rounds, 4)


def prefill(place):
    """Llama 3.2 1B's shape on a GPU, and SmolLM2-135M's on a CPU."""
    settings = (LLAMA_1B if place.is_gpu else SMOL_135M) | {"rms_norm_eps": 1e-5}
    model = Llama(settings | {"tie_word_embeddings": True}, inference_dtype(place), place.device)
    rng = np.random.default_rng(0)

    def tokens(length):
        return ingle.asarray(
            rng.integers(4096, size=(1, length), dtype=np.int32), device=place.device
        )

    def run(prompt):
        return model.lm_head(model.model(prompt)[:, -1])

    lengths = rng.permutation(np.arange(32, 1000) if place.is_gpu else np.arange(16, 100))
    rounds = _new_and_known(place.device, run, tokens, lengths[: 44 if place.is_gpu else 14])
    return Comparison("a known length", rounds, 4)


WORKLOADS = {"new-length": new_length, "jit-lengths": jit_lengths, "prefill": prefill}
