"""A language model of Llama 3 8B's shape, with seeded weights, on a GPU.

The floor is the time to read the weights that a token uses, at the device's measured copy rate.
"""

import itertools
import statistics
import sys
import time
from pathlib import Path

import ingle

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
from llama import Llama

LLAMA3_8B = {
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500000.0,
}
SCHEMES = ("bfloat16", "q8s", "q4s")
POSITION, PROMPT, BLOCK = 100, 1000, 32


def seconds(step, warm_ups=4, rounds=15):
    times = []
    for _ in range(warm_ups + rounds):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times[warm_ups:])


def copy_rate(device):
    """Bytes read and written in a second."""
    x = ingle.random.normal((1 << 29,), device=device)

    def copies():
        for _ in range(4):
            copy = x + 1
            device.flush()
        device.sync()
        return copy

    return 8 * x.nbytes / seconds(copies, 2, 5)


def token_step(model, slots, batch=1):
    """It uploads tokens and positions, and reads the next tokens back."""
    cache, device, turns = model.new_cache(slots, batch), model.device, itertools.count()
    predict = ingle.jit(lambda tokens, at: model.next_logits(tokens, cache, at).argmax(-1))

    def step():
        turn = next(turns) % 4
        at = [[POSITION + turn + row] for row in range(batch)] if batch > 1 else [POSITION + turn]
        given = [[turn + row] for row in range(batch)], at
        return predict(*(ingle.asarray(each, device=device) for each in given)).tolist()

    return step


def prefill_step(model):
    cache, device = model.new_cache(PROMPT + 24), model.device
    tokens, at = ingle.arange(PROMPT, device=device)[None], ingle.arange(PROMPT, device=device)
    return lambda: model.next_logits(tokens, cache, at).argmax(-1).tolist()


def build(scheme, device, **changes):
    device.seed(0)
    model = Llama(LLAMA3_8B | changes, ingle.bfloat16, device).eval()
    if scheme != "bfloat16":
        model.quantize(ingle.QuantScheme(scheme, BLOCK))
    device.sync()
    return model


def measure(scheme, device):
    rate, model = copy_rate(device), build(scheme, device)
    floor = (
        sum(x.nbytes for x in model.parameters()) - model.model.embed_tokens.weight.nbytes
    ) / rate
    token = seconds(token_step(model, 256))
    figures = {
        "ms a token": token * 1e3,
        "of the floor": token / floor,
        "with 8,192 slots against 256": seconds(token_step(model, 8192)) / token,
        "ms for 16 sequences": seconds(token_step(model, 256, 16)) * 1e3,
        f"ms to prefill {PROMPT:,}": seconds(prefill_step(model), 3, 7) * 1e3,
    }
    print(f"8B {scheme}: " + "; ".join(f"{value:.2f} {name}" for name, value in figures.items()))
    return figures


def run(device):
    return {scheme: measure(scheme, device) for scheme in SCHEMES}
