"""A chat model's tokenizer, template and stop tokens, from its folder or its GGUF file."""

import datetime
import json
from typing import NamedTuple

from hub import read_config, read_tokenizer
from jinja2 import Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from ingle import store

UNKNOWN, CONTROL, USER_DEFINED = 2, 3, 4
"""GGUF's kinds of token that are found in a text before it is split."""
ENDINGS = ("<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<|endoftext|>", "<|end_of_text|>")

_SUFFIXES = "'s|'t|'re|'ve|'m|'ll|'d"
_GPT2 = _SUFFIXES + r"| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_WORDS = rf"(?i:{_SUFFIXES})|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+"
_REST = r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3 = ("llama3", "llama-v3", "llama-bpe", "falcon3")
SPLITS = {
    **dict.fromkeys(("gpt-2", "mpt", "olmo"), (_GPT2,)),
    **dict.fromkeys(("smollm", "starcoder", "refact", "command-r"), (r"\p{N}", _GPT2)),
    **dict.fromkeys((*LLAMA3, "smaug-bpe", "dbrx"), (rf"{_WORDS}|\p{{N}}{{1,3}}|{_REST}",)),
    **dict.fromkeys(("qwen2", "deepseek-r1-qwen"), (rf"{_WORDS}|\p{{N}}|{_REST}",)),
}
"""A GGUF file only names the patterns that cut a text into words."""


class Vocabulary(NamedTuple):
    tokenizer: Tokenizer
    template: Template
    stops: set[int]
    first: int | None = None
    """A token that every prompt starts with, whether or not the template writes it."""

    def prompt(self, messages):
        try:
            text = self.template.render(messages=messages, add_generation_prompt=True)
        except TemplateError as error:
            raise ValueError(f"the model's chat template failed: {error}") from None
        tokens = self.tokenizer.encode(text, add_special_tokens=False).ids
        return tokens if self.first is None or tokens[:1] == [self.first] else [self.first, *tokens]


def read_vocabulary(path):
    if path.is_dir():
        return from_folder(path)
    fields = {key.split(".")[-1]: value for key, value in tokenizer_fields(path).items()}
    try:
        return from_gguf(fields)
    except (LookupError, TypeError) as error:
        raise ValueError(f"it doesn't describe a whole tokenizer: {error!r}") from None


def tokenizer_fields(path):
    prefixes = "tokenizer.ggml.", "tokenizer.chat_template"
    return {key: value for key, value in store.metadata(path).items() if key.startswith(prefixes)}


def from_folder(folder):
    settings = json.loads((folder / "tokenizer_config.json").read_bytes())
    file = folder / "chat_template.jinja"
    source = file.read_text("utf-8-sig") if file.exists() else settings.get("chat_template")
    texts = {
        name: token["content"] if isinstance(token, dict) else token
        for name, token in settings.items()
        if name.endswith("_token")
    }
    tokenizer, ends = read_tokenizer(folder), read_config(folder)["eos_token_id"]
    stops = stops_of(tokenizer, ends if isinstance(ends, list) else [ends])
    return Vocabulary(tokenizer, compiled(source, texts), stops)


def from_gguf(fields):
    """`fields` are the tokenizer's metadata, under the last part of their keys."""
    tokenizer = gguf_tokenizer(fields)
    ids = {key.removesuffix("_id"): n for key, n in fields.items() if key.endswith("_token_id")}
    texts = {name: fields["tokens"][ids[name]] for name in ids.keys() & {"bos_token", "eos_token"}}
    stops = stops_of(tokenizer, [ids.get(f"{name}_token") for name in ("eos", "eot", "eom")])
    starts = fields.get("add_bos_token", fields["model"] == "llama" or fields.get("pre") in LLAMA3)
    template = compiled(fields.get("chat_template"), texts)
    return Vocabulary(tokenizer, template, stops, ids.get("bos_token") if starts else None)


def stops_of(tokenizer, named):
    """Many models end a turn with another token than the one that their files name."""
    added = tokenizer.get_added_tokens_decoder()
    return {*named, *(n for n, token in added.items() if token.content in ENDINGS)} - {None}


def compiled(source, texts):
    """The model's own way of laying out a conversation. It comes from outside, so in a sandbox."""

    def raise_exception(message):
        raise TemplateError(message)

    if not isinstance(source, str) or not source:
        raise ValueError("it has no chat template")
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    today = datetime.datetime.now().strftime
    try:
        return environment.from_string(
            source, texts | {"raise_exception": raise_exception, "strftime_now": today}
        )
    except TemplateError as error:
        raise ValueError(f"its chat template is damaged: {error}") from None


def gguf_tokenizer(fields):
    builders = {"gpt2": byte_level, "llama": sentence_piece}
    if fields["model"] not in builders:
        raise ValueError(f"its tokenizer is {fields['model']!r}, not one of {', '.join(builders)}")
    tokens = fields["tokens"]
    tokenizer = builders[fields["model"]](fields, {text: n for n, text in enumerate(tokens)})
    tokenizer.add_tokens(
        [
            AddedToken(text, special=kind != USER_DEFINED, normalized=False)
            for text, kind in zip(tokens, fields.get("token_type", ()), strict=False)
            if kind in (UNKNOWN, CONTROL, USER_DEFINED)
        ]
    )
    return tokenizer


def byte_level(fields, numbers):
    if (name := fields.get("pre")) not in SPLITS:
        raise ValueError(f"its pre-tokenizer is {name!r}, not one of {', '.join(SPLITS)}")
    pairs = (merge.partition(" ")[::2] for merge in fields["merges"])
    merges = [(a, b) for a, b in pairs if a in numbers and b in numbers and a + b in numbers]
    tokenizer = Tokenizer(models.BPE(numbers, merges, ignore_merges=name in LLAMA3))
    splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in SPLITS[name]]
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, as_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def sentence_piece(fields, numbers):
    """It joins whichever neighbours make the token with the best score, so those are the merges."""
    ranked = sorted(numbers, key=lambda text: -fields["scores"][numbers[text]])
    cuts = ((text[:at], text[at:]) for text in ranked for at in range(1, min(len(text), 256)))
    merges = [(a, b) for a, b in cuts if a in numbers and b in numbers]
    tokenizer = Tokenizer(models.BPE(numbers, merges, byte_fallback=True))
    has_prefix = bool(fields.get("add_space_prefix", True))
    prefix = [normalizers.Prepend("▁")] * has_prefix
    tokenizer.normalizer = normalizers.Sequence([*prefix, normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", int(has_prefix))])
    return tokenizer
