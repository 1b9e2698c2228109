"""Finding a published model's files."""

import json
from pathlib import Path

FILES = ["config.json", "model*.safetensors", "model*.index.json", "tokenizer*.json", "*.jinja"]


def model_folder(name, files=FILES):
    """`name` if it is a folder, and otherwise the download of that Hugging Face model."""
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, allow_patterns=files))


def model_path(name):
    """A GGUF file, which on the hub is `owner/model:file.gguf`, or else `model_folder(name)`."""
    path = Path(name).expanduser()
    repository, _, file = name.partition(":")
    if not path.exists() and "/" in repository and file:
        return model_folder(repository, [file]) / file
    if path.is_file() or (path.suffix.lower() == ".gguf" and not path.is_dir()):
        return path
    return model_folder(name)


def read_config(folder):
    return json.loads((folder / "config.json").read_bytes())


def read_tokenizer(folder):
    from tokenizers import Tokenizer

    return Tokenizer.from_str((folder / "tokenizer.json").read_text(encoding="utf-8-sig"))


def stream_text(tokenizer, tokens):
    """Yield the text of `tokens` as it comes. A character may span several tokens."""
    from tokenizers.decoders import DecodeStream

    stream = DecodeStream(skip_special_tokens=True)
    for token in tokens:
        yield stream.step(tokenizer, token) or ""
