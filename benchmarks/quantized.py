"""SmolLM2's size, perplexity and decode speed when quantized, beside float Ingle and PyTorch.

    python benchmarks/quantized.py            # On the default device, with the published weights.
    python benchmarks/quantized.py --seeded   # The same architecture, with nothing downloaded.

A decode step is one greedy token, read back, at batch 1 with a 256-slot cache. PyTorch runs
transformers' model eagerly in float32, with its cache that grows.
"""

import argparse
import functools
import math
import statistics
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))

from generation import Decoder
from hub import model_folder, read_config, read_tokenizer
from llama import Llama, load_llama
from train_text import python_manual

import ingle
from ingle import nn

SLOTS, BLOCK, WINDOW = 256, 32, 512
PROMPT = list(range(100, 132))
TOKENS_PER_ROUND = 16
SMOLLM2_135M = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100000.0,
    "tie_word_embeddings": True,
}


def variants(model, settings):
    models = {"float32": model}
    for value in ("q8s", "q4s"):
        with nn.init.skipped():
            models[value] = Llama(settings)
        models[value].load_state_dict(model.state_dict())
        models[value].quantize(ingle.QuantScheme(value, BLOCK))
    return models


def perplexity(model, tokens):
    losses = []
    for start in range(0, len(tokens) - WINDOW, WINDOW):
        window = ingle.asarray([tokens[start : start + WINDOW + 1]])
        losses.append(ingle.cross_entropy(model(window[:, :-1]), window[:, 1:]).item())
    return math.exp(statistics.fmean(losses))


def ingle_tokens(decoder):
    return decoder.generate(PROMPT, TOKENS_PER_ROUND + 1)


def torch_contender(model, settings):
    """A function that yields greedy tokens from transformers' model with the same weights."""
    import torch
    import transformers

    place = "cuda" if str(model.device).startswith("cuda") else "cpu"
    peer = transformers.LlamaForCausalLM(transformers.LlamaConfig(**settings))
    peer = peer.to(place, torch.float32).eval()
    peer.load_state_dict({k: torch.from_numpy(v.numpy()) for k, v in model.state_dict().items()})

    @torch.inference_mode()
    def generate():
        tokens, cache = PROMPT, None
        for _ in range(TOKENS_PER_ROUND + 1):
            out = peer(torch.tensor([tokens], device=place), past_key_values=cache, use_cache=True)
            tokens, cache = [out.logits[0, -1].argmax().item()], out.past_key_values
            yield tokens[0]

    return generate


def seconds_per_token(contenders, rounds):
    """Medians, with the contenders taking turns. The prompt and a first round aren't timed."""
    times = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, generate in contenders.items():
            next(tokens := generate())
            start, count = time.perf_counter(), len(list(tokens))
            times[name].append((time.perf_counter() - start) / count)
    return {name: statistics.median(each[1:]) for name, each in times.items()}


def report_speed(models, settings, options):
    contenders = {
        name: functools.partial(ingle_tokens, Decoder(model, SLOTS))
        for name, model in models.items()
    }
    if not options.no_torch:
        contenders["PyTorch"] = torch_contender(models["float32"], settings)
        if list(contenders["PyTorch"]()) != list(contenders["float32"]()):
            sys.exit("Ingle's float32 tokens differ from PyTorch's")
    times = seconds_per_token(contenders, options.rounds)
    for name, seconds in times.items():
        baselines = [each for each in ("float32", "PyTorch") if each in times]
        ratios = ", ".join(f"{times[each] / seconds:.2f}x {each}'s speed" for each in baselines)
        print(f"{name:8} {seconds * 1e3:8.2f} ms a token, {ratios}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--seeded", action="store_true", help="random weights, and no perplexity")
    parser.add_argument("--windows", type=int, default=8, help=f"of {WINDOW} tokens; 0 skips")
    parser.add_argument("--rounds", type=int, default=5, help="of timing; 0 skips")
    parser.add_argument("--no-torch", action="store_true")
    options = parser.parse_args()

    ingle.Device.default().seed(0)
    if options.seeded:
        model, settings, text = Llama(SMOLLM2_135M).eval(), SMOLLM2_135M, []
    else:
        folder = model_folder(options.model)
        model, settings = load_llama(folder), read_config(folder)
        text = read_tokenizer(folder).encode(python_manual()).ids[: options.windows * WINDOW + 1]
    models = variants(model, settings)
    sizes = {name: sum(x.nbytes for x in each.parameters()) for name, each in models.items()}
    print(f"On {model.device}, in blocks of {BLOCK}")
    for name, each in models.items():
        quality = f", perplexity {perplexity(each, text):.3f}" if len(text) > WINDOW else ""
        print(
            f"{name:8} {sizes[name] / 1e6:6.1f} MB, {sizes[name] / sizes['float32']:.4f}x{quality}"
        )
    if options.rounds > 0:
        report_speed(models, settings, options)


if __name__ == "__main__":
    main()
