"""Chat with SmolLM2, which writes its answers as it goes.

pip install huggingface_hub tokenizers jinja2
python examples/chat.py --quantize q8s
"""

import argparse
import json
import sys

from generation import Decoder
from hub import model_folder, read_config, read_tokenizer, stream_text
from jinja2.sandbox import ImmutableSandboxedEnvironment
from llama import load_llama

import ingle

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BLOCK = 32


class TooLongError(ValueError):
    pass


class Chat:
    """A conversation. The cache keeps what it can of it, so a turn feeds only its new tokens."""

    def __init__(self, folder, model, slots, temperature=0.0):
        self.tokenizer, self.template = read_tokenizer(folder), read_template(folder)
        stops = read_config(folder)["eos_token_id"]
        self.stops = set(stops) if isinstance(stops, list) else {stops}
        self.decoder = Decoder(model, slots, temperature)
        self.messages, self.cached = [], []

    def prompt(self, messages, room):
        """The tokens of as many of the latest messages as leave `room` for an answer."""
        for first in range(0, len(messages), 2):
            text = self.template.render(messages=messages[first:], add_generation_prompt=True)
            tokens = self.tokenizer.encode(text, add_special_tokens=False).ids
            if len(tokens) + room <= self.decoder.slots:
                return tokens
        raise TooLongError(
            f"that takes {len(tokens)} tokens and its answer up to {room}, but --context is "
            f"{self.decoder.slots}"
        )

    def continuation(self, prompt, limit):
        shared = 0
        while shared < min(len(self.cached), len(prompt) - 1):
            if self.cached[shared] != prompt[shared]:
                break
            shared += 1
        self.decoder.length, written = shared, list(prompt)
        for token in self.decoder.generate(prompt[shared:], limit):
            self.cached = list(written)
            if token in self.stops:
                return
            written.append(token)
            yield token

    def answer(self, question, limit):
        """Yield the answer's text, piece by piece."""
        messages, pieces = [*self.messages, {"role": "user", "content": question}], []
        tokens = self.continuation(self.prompt(messages, limit), limit)
        for piece in stream_text(self.tokenizer, tokens):
            pieces.append(piece)
            yield piece
        self.messages = [*messages, {"role": "assistant", "content": "".join(pieces)}]


def read_template(folder):
    """The model's own way of laying out a conversation. It comes from outside, so in a sandbox."""
    settings = json.loads((folder / "tokenizer_config.json").read_bytes())
    file = folder / "chat_template.jinja"
    source = (
        file.read_text(encoding="utf-8-sig") if file.exists() else settings.get("chat_template")
    )
    if not source:
        raise ValueError(f"{folder} has no chat template")
    tokens = {name: text for name, text in settings.items() if name.endswith("_token")}
    environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
    return environment.from_string(source, tokens)


def questions():
    while True:
        try:
            line = input("> " if sys.stdin.isatty() else "")
        except EOFError:
            return
        if line.strip():
            yield line.strip()


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("question", nargs="?", help="answer this and stop; by default, converse")
    parser.add_argument("--model", default=MODEL, help="a hub name or a folder")
    parser.add_argument(
        "--quantize", nargs="?", const="q8s", metavar="VALUE", help="q8s (if bare), q4s, e4m3..."
    )
    parser.add_argument("--tokens", type=int, default=256, help="the longest answer")
    parser.add_argument("--context", type=int, default=1024, help="the tokens that are remembered")
    parser.add_argument("--temperature", type=float, default=0.0, help="0 takes the likeliest")
    parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16", "float16"])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if not 0 < options.tokens < options.context or not options.temperature >= 0:
        parser.error("needs 0 < --tokens < --context, and a temperature of 0 or more")
    return options


def start_chat(options):
    scheme = options.quantize and ingle.QuantScheme(options.quantize, BLOCK)
    ingle.Device.default().seed(options.seed)
    folder = model_folder(options.model)
    if options.context > (limit := read_config(folder).get("max_position_embeddings", ingle.inf)):
        raise ValueError(f"--context is {options.context}, but the model's limit is {limit}")
    model = load_llama(folder, getattr(ingle, options.dtype))
    if scheme:
        model.quantize(scheme)
    return Chat(folder, model, options.context, options.temperature)


def main():
    options = parse_options()
    try:
        chat = start_chat(options)
    except (OSError, ValueError, ingle.IngleError) as error:
        sys.exit(f"can't start {options.model}: {error}")
    for question in [options.question] if options.question else questions():
        try:
            for piece in chat.answer(question, options.tokens):
                print(piece, end="", flush=True)
            print()
        except TooLongError as error:
            if options.question:
                sys.exit(str(error))
            print(error, file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
