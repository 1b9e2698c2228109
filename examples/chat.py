"""Chat with a language model, which writes its answers as it goes.

pip install huggingface_hub tokenizers jinja2
python examples/chat.py --quantize q8s
python examples/chat.py --model model.gguf --temperature 0.7 --top-p 0.9
"""

import argparse
import dataclasses
import sys
import time

from generation import GREEDY, Decoder
from hub import model_path
from llama import load_llama
from llama_gguf import load_gguf
from sampling import Sampler
from tokenizers.decoders import DecodeStream
from vocabulary import read_vocabulary

import ingle

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BLOCK = 32
CONTROLS = {
    "temperature": "0 takes the likeliest token",
    "top_k": "draw from this many tokens; 0 is all",
    "top_p": "draw from the likeliest tokens that make up this probability",
    "min_p": "drop tokens less likely than this fraction of the likeliest",
    "repetition_penalty": "divides the logits of recent tokens",
    "presence_penalty": "is taken from the logits of recent tokens",
    "frequency_penalty": "likewise, for each time that they came",
}


class TooLongError(ValueError):
    pass


class Chat:
    """A conversation. The cache keeps what it can of it, so a turn feeds only its new tokens."""

    def __init__(self, path, model, slots, sampler=GREEDY, system=None, **decoding):
        self.vocabulary = read_vocabulary(path)
        self.decoder = Decoder(model, slots, sampler, **decoding)
        self.opening = [] if system is None else [{"role": "system", "content": system}]
        self.messages, self.speed = [], ""

    def prompt(self, question, room):
        """Its tokens, after as many of the latest messages as leave `room` for an answer."""
        messages = [*self.messages, {"role": "user", "content": question}]
        for first in range(0, len(messages), 2):
            tokens = self.vocabulary.prompt(self.opening + messages[first:])
            if len(tokens) + room <= self.decoder.slots:
                return tokens
        raise TooLongError(
            f"that takes {len(tokens)} tokens and its answer up to {room}, but --context is "
            f"{self.decoder.slots}"
        )

    def answers(self, questions, limit):
        """Yield a piece of text for each of a batch of questions, until all are answered."""
        prompts = [self.prompt(question, limit) for question in questions]
        streams = [DecodeStream(skip_special_tokens=True) for _ in questions]
        steps = self.decoder.generate_batch(prompts, limit, self.vocabulary.stops)
        for tokens in self.timed(steps):
            yield [
                "" if token is None else stream.step(self.vocabulary.tokenizer, token) or ""
                for stream, token in zip(streams, tokens, strict=True)
            ]

    def answer(self, question, limit):
        """Yield the answer's text, piece by piece. It joins the conversation once it is whole."""
        pieces = []
        for (piece,) in self.answers([question], limit):
            pieces.append(piece)
            yield piece
        turn = {"user": question, "assistant": "".join(pieces)}
        self.messages = self.messages + [{"role": r, "content": c} for r, c in turn.items()]

    def timed(self, steps):
        """Pass the steps on, and keep their rates in `speed`. The first step reads the prompt."""
        start, fed, written, self.speed = time.perf_counter(), self.decoder.fed, 0, ""
        for count, tokens in enumerate(steps):
            now = time.perf_counter()
            if count == 0:
                self.speed = reading = rate("read", self.decoder.fed - fed, now - start)
                start = now
            else:
                written += sum(token is not None for token in tokens)
                self.speed = f"{reading}; {rate('wrote', written, now - start)}"
            yield tokens


def rate(verb, tokens, seconds):
    return f"{verb} {tokens} tokens at {tokens / seconds:.1f} tokens/s"


def typed_questions():
    while True:
        try:
            line = input("> " if sys.stdin.isatty() else "")
        except EOFError:
            return
        if line.strip():
            yield line.strip()


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("questions", nargs="*", help="answer these as one batch and stop; by default, converse")
    add("--model", default=MODEL, help="a hub name, a folder, a GGUF file or owner/model:file.gguf")
    add("--quantize", nargs="?", const="q8s", metavar="VALUE", help="q8s (if bare), q4n, q4a...")
    add("--system", help="the system prompt; by default, the model's own")
    add("--tokens", type=int, default=256, help="the longest answer")
    add("--context", type=int, default=1024, help="the tokens that are remembered")
    add("--chunk", type=int, default=256, help="the tokens of a prompt that are read at once")
    add("--dtype", default="float32", choices=["float32", "bfloat16", "float16"])
    add("--seed", type=int, default=0)
    for field in dataclasses.fields(Sampler):
        flag = "--" + field.name.replace("_", "-")
        add(flag, type=field.type, default=field.default, help=CONTROLS[field.name])
    options = parser.parse_intermixed_args()
    if not 0 < options.tokens < options.context or options.chunk < 1:
        parser.error("needs 0 < --tokens < --context, and a --chunk of 1 or more")
    try:
        options.sampler = Sampler(**{name: getattr(options, name) for name in CONTROLS})
    except ValueError as error:
        parser.error(str(error))
    return options


def start_chat(options):
    scheme = options.quantize and ingle.QuantScheme(options.quantize, BLOCK, "float16")
    path = model_path(options.model)
    model = (load_llama if path.is_dir() else load_gguf)(path, getattr(ingle, options.dtype))
    if options.context > model.context:
        raise ValueError(f"--context is {options.context}, but the limit is {model.context}")
    if scheme:  # At 8 bits a search isn't worth its time.
        model.quantize(scheme, "minmax" if scheme.value.startswith("q8") else "search")
    ingle.Device.default().seed(options.seed)
    decoding = {"batch": max(len(options.questions), 1), "chunk": options.chunk}
    return Chat(path, model, options.context, options.sampler, options.system, **decoding)


def print_answers(chat, questions, limit):
    """The first as it comes, and then the others."""
    steps = []
    for pieces in chat.answers(questions, limit):
        print(pieces[0], end="", flush=True)
        steps.append(pieces)
    others = ["".join(pieces[row] for pieces in steps) for row in range(1, len(questions))]
    print("", *others, sep="\n\n", flush=True)
    print(f"[{chat.speed}]", file=sys.stderr)


def converse(chat, limit):
    for question in typed_questions():
        try:
            for piece in chat.answer(question, limit):
                print(piece, end="", flush=True)
        except TooLongError as error:
            print(error, file=sys.stderr)
            continue
        print(flush=True)
        print(f"[{chat.speed}]", file=sys.stderr)


def main():
    options = parse_options()
    try:
        chat = start_chat(options)
    except (OSError, ValueError, ingle.IngleError) as error:
        sys.exit(f"can't start {options.model}: {error}")
    try:
        if options.questions:
            print_answers(chat, options.questions, options.tokens)
        else:
            converse(chat, options.tokens)
    except (ValueError, ingle.IngleError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
