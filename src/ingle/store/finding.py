"""The files that a path stands for: itself, the weights in a folder, or the shards of an index."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

from ingle.core.errors import DataError
from ingle.core.files import MALFORMED, MissingFileError, PathLike, as_path, brief, reading, reason
from ingle.formats.safetensors.header import starts_like_safetensors
from ingle.formats.weights.snapshot import Snapshot

_LONGEST_NAME = 255
_MAX_INDEX_BYTES = 100_000_000
_PREFERENCES = (
    *(r"model\.safetensors", r".*\.safetensors\.index\.json", r".*\.safetensors"),
    *(r"pytorch_model\.bin", r".*\.bin\.index\.json", r".*\.(gguf|pt|pth|ckpt|npz)", r".*\.bin"),
)
"""A folder's weights are the first of these that it has."""
_GGUF_SPLIT = re.compile(r"(.*)-(\d{5})-of-(\d{5})(\.gguf)", re.IGNORECASE)


def shards_of(given: PathLike) -> list[Snapshot]:
    path = as_path("load", given)
    file = Snapshot(_only_checkpoint(path) if path.is_dir() else path)
    if split := _GGUF_SPLIT.fullmatch(file.path.name):
        stem, _, count, suffix = split.groups()
        numbers = range(1, max(int(count), 1) + 1)
        return _beside(file.path, (f"{stem}-{n:05}-of-{count}{suffix}" for n in numbers))
    if file.path.suffix.lower() != ".json" or starts_like_safetensors(file):
        return [file]
    try:
        if file.size > _MAX_INDEX_BYTES:
            raise DataError(f"it is past the limit of {_MAX_INDEX_BYTES:,} bytes")
        names = set(json.loads(file.read(0, file.size).tobytes())["weight_map"].values())
        shards = sorted({_file_name(name) for name in names})
    except MALFORMED as error:
        raise DataError(f"{file.path} isn't an index of shards: {reason(error)}") from None
    return _beside(file.path, shards)


def _file_name(name: str) -> str:
    if not isinstance(name, str) or not name.isprintable() or len(name) > _LONGEST_NAME:
        raise DataError("its weight_map must give a file's name for each tensor")
    parts = PureWindowsPath(name).parts  # This takes both kinds of slash, and drops "./".
    if len(parts) != 1 or parts[0] != PureWindowsPath(name).name or parts[0] == "..":
        raise DataError(f"the shard '{brief(name, 80)}' must lie beside the index")
    return parts[0]


def _beside(first: Path, names: Iterable[str]) -> list[Snapshot]:
    """The files that `first` leads to. A link among them may not leave its folder, unless it goes
    where `first` itself does, as the links of Hugging Face's cache all go to one folder of blobs.
    """
    folder, shards = Path(os.path.realpath(first.parent)), []
    for name in names:
        path = first.parent / name
        with reading(path):
            blobs = _linked_folder(first)
            is_blob = not blobs.is_relative_to(folder) and _linked_folder(path) == blobs
            if not is_blob and not Path(os.path.realpath(path)).is_relative_to(folder):
                raise DataError(f"the shard {path} is a link to a file outside its folder")
            if path.exists() and not path.is_file():  # Opening a pipe would wait for a writer.
                raise DataError(f"the shard {path} isn't a regular file")
        shards.append(Snapshot(path))
    return shards


def _linked_folder(path: Path) -> Path:
    target = path.parent / path.readlink() if path.is_symlink() else path
    return Path(os.path.realpath(target.parent))


def _only_checkpoint(folder: Path) -> Path:
    with reading(folder):  # macOS leaves a "._" file beside each one that it copies.
        paths = sorted(p for p in folder.iterdir() if not p.name.startswith("._") and p.is_file())
    paths = [p for p in paths if not (split := _GGUF_SPLIT.fullmatch(p.name)) or int(split[2]) == 1]
    for pattern in _PREFERENCES:
        found = [each for each in paths if re.fullmatch(pattern, each.name.lower())]
        if len(found) > 1:
            names = brief(", ".join(each.name for each in found), 400)
            raise DataError(f"{folder} holds {names}; name one")
        if found:
            return found[0]
    raise MissingFileError(f"{folder} holds no safetensors file, nor weights in another format")
