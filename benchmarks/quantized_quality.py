"""SmolLM2's perplexity with llama.cpp's quantized weights, and with Ingle's at the same size.

    python benchmarks/quantized_quality.py Q4_0.gguf Q4_K_M.gguf --ggml libggml-base.so

The files come from `llama-quantize`, with no importance matrix. Both sides run in Ingle's model, so
only the weights differ. Each of Ingle's tensors gets no more bits than llama.cpp gave it.

llama.cpp keeps Q4_K for rows that are a multiple of 256, which most of this model's aren't. With
`--ggml`, its quantizer is also called on every matrix of the layers as one long row.
"""

import argparse
import ctypes
from pathlib import Path

import numpy as np
from quantized import WINDOW, perplexity  # It puts the examples on the path.

# isort: split
from hub import model_folder, read_tokenizer
from llama import load_llama
from llama_gguf import load_gguf
from train_text import python_manual

from ingle import QuantScheme

FOUR_BITS, EIGHT_BITS = QuantScheme("q4n", 32, "float16"), QuantScheme("q8f", 32, "float16")
Q4_K_BYTES = 144
"""For 256 weights."""


def searched(folder, schemes):
    model = load_llama(folder)
    for scheme in set(schemes.values()):
        model.quantize(scheme, "search", include=lambda name, _, s=scheme: schemes.get(name) == s)
    return model


def matching(peer):
    """A scheme for each of the peer's quantized weights: its own, or `q4n` for 4.5 bits."""
    schemes = {name: x.scheme for name, x in peer.named_parameters() if x.is_quantized}
    return {
        name: FOUR_BITS
        if each.value == "q4f" or (each.value == "q4a" and each.super_block)
        else each
        for name, each in schemes.items()
    }


def all_q4_k(folder, library):
    """The model, with floats that have been through Q4_K, and the bytes that it would take."""
    model = searched(folder, {"model.embed_tokens.weight": EIGHT_BITS})
    ggml, size = ctypes.CDLL(library), size_of(model)
    for weight in model.parameters():
        if weight.ndim == 2 and not weight.is_quantized:
            values = weight.numpy().copy()
            packed = np.empty(values.size // 256 * Q4_K_BYTES, np.uint8)
            count = ctypes.c_int64(values.size)
            ggml.quantize_row_q4_K_ref(values.ctypes, packed.ctypes, count)
            ggml.dequantize_row_q4_K(packed.ctypes, values.ctypes, count)
            weight.assign(values)
            size += packed.nbytes - values.nbytes
    return model, size


def size_of(model):
    return sum(x.nbytes for x in model.parameters())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="*", type=Path, help="GGUF files of the model")
    parser.add_argument("--ggml", help="the path of libggml-base")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--windows", type=int, default=8, help=f"of {WINDOW} tokens")
    parser.add_argument("--skip", type=int, default=0, help="the windows before those")
    options = parser.parse_args()
    folder = model_folder(options.model)
    text = read_tokenizer(folder).encode(python_manual()).ids[options.skip * WINDOW :]

    def report(name, model, size=None):
        found = perplexity(model, text[: options.windows * WINDOW + 1])
        print(f"{name:32} {(size or size_of(model)) / 1e6:7.2f} MB {found:8.3f}", flush=True)

    report("float32", load_llama(folder))
    for file in options.files:
        report(f"llama.cpp, {file.stem}", peer := load_gguf(file))
        report("Ingle, at that size", searched(folder, matching(peer)))
    if options.ggml:
        report("llama.cpp, Q4_K in every layer", *all_q4_k(folder, options.ggml))


if __name__ == "__main__":
    main()
