"""Continue a text with GPT-2's published weights.

pip install huggingface_hub tokenizers
python examples/gpt2.py "The meaning of life is"
"""

import argparse

from generation import Decoder
from gpt import GPT, Config
from hub import model_folder, read_config, read_tokenizer, stream_text
from sampling import Sampler

import ingle
from ingle import nn, store

TRANSPOSED = ("c_attn.weight", "c_proj.weight", "c_fc.weight")
CAUSAL_MASKS = (".attn.bias", ".attn.masked_bias")


def load_gpt2(folder, dtype=ingle.float32, device=None):
    settings = read_config(folder)
    if settings.get("model_type") != "gpt2":
        raise ValueError(f"{folder} holds a {settings.get('model_type')} model, not a gpt2")
    config = Config(
        vocabulary=settings["vocab_size"],
        context=settings["n_positions"],
        layers=settings["n_layer"],
        heads=settings["n_head"],
        width=settings["n_embd"],
        eps=settings["layer_norm_epsilon"],
        dtype=dtype,
    )
    with nn.init.skipped():
        model = GPT(config, device)
    # The checkpoint keeps its linear weights as (inputs, outputs).
    weights = {
        name.removeprefix("transformer."): each.numpy().T if name.endswith(TRANSPOSED) else each
        for name, each in store.open(folder).items()
        if not name.endswith(CAUSAL_MASKS)
    }
    model.load_state_dict(weights)
    return model.eval()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompt", nargs="?", default="The meaning of life is")
    parser.add_argument("--model", default="openai-community/gpt2", help="a hub name or a folder")
    parser.add_argument("--tokens", type=int, default=32, help="how many to generate")
    parser.add_argument("--temperature", type=float, default=0.0, help="0 takes the likeliest")
    parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16", "float16"])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.tokens < 1 or not options.temperature >= 0 or not options.prompt:
        parser.error("needs a prompt, at least one token, and a temperature of 0 or more")

    try:
        ingle.Device.default().seed(options.seed)
        folder = model_folder(options.model)
        model, tokenizer = load_gpt2(folder, getattr(ingle, options.dtype)), read_tokenizer(folder)
    except (OSError, ValueError, ingle.IngleError) as error:
        parser.exit(1, f"can't load {options.model}: {error}\n")
    prompt = tokenizer.encode(options.prompt).ids
    slots = len(prompt) + options.tokens
    if slots > model.config.context:
        parser.error(f"the text would have {slots} tokens; the limit is {model.config.context}")

    tokens = Decoder(model, slots, Sampler(options.temperature)).generate(prompt, options.tokens)
    print(options.prompt, end="", flush=True)
    for text in stream_text(tokenizer, tokens):
        print(text, end="", flush=True)
    print()


if __name__ == "__main__":
    main()
