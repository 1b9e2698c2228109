"""Named tensors in safetensors files."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.numpy
from safetensors import SafetensorError, safe_open

from ingle.core.dtypes import Array, DTypeLike
from ingle.core.errors import ArgumentTypeError, DataError
from ingle.core.files import FileError, MissingFileError, PathLike, as_path, reading, replacing
from ingle.store.entries import QUANTIZED_KEY, StoredTensor, arrays_of, entries_of
from ingle.tensor.device import DeviceLike
from ingle.tensor.tensor import Tensor


def open(path: PathLike) -> dict[str, StoredTensor]:
    """The tensors at `path`, unread: a safetensors file, an index of shards, or their folder."""
    found: dict[str, StoredTensor] = {}
    for shard in _shards(path):
        entries = entries_of(_open_file(shard))
        if repeated := sorted(found.keys() & entries.keys()):
            raise DataError(f"{path}: more than one shard holds {', '.join(repeated)}")
        found |= entries
    return found


def load(
    path: PathLike, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> dict[str, Tensor]:
    """Every tensor at `path`, on a device. `dtype` applies to the floats."""
    return {
        name: each.load(dtype=dtype if each.dtype.kind == "float" else None, device=device)
        for name, each in open(path).items()
    }


def metadata(path: PathLike) -> dict[str, str]:
    """The text that was saved beside the tensors."""
    files = map(_open_file, _shards(path))
    found = {key: text for file in files for key, text in (file.metadata() or {}).items()}
    return {key: text for key, text in found.items() if key != QUANTIZED_KEY}


def save(
    path: PathLike,
    tensors: Mapping[str, Tensor | Array],
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Write a safetensors file. Whatever was at `path` stays whole until the new file is."""
    if not isinstance(path, str | os.PathLike) or not isinstance(tensors, Mapping):
        raise ArgumentTypeError(
            "save: needs a path, then a dict of tensors, "
            f"not {type(path).__name__} and {type(tensors).__name__}"
        )
    text = dict(metadata or {})
    if not all(isinstance(each, str) for each in (*tensors, *text, *text.values())):
        raise ArgumentTypeError("save: the tensors' names and the metadata must be strings")
    arrays, description = arrays_of(tensors)
    try:
        with replacing("save", path) as draft:
            safetensors.numpy.save_file(arrays, draft, text | description or None)
    except SafetensorError as error:
        raise FileError(f"save: can't write {path}: {error}") from error


def _shards(given: PathLike) -> list[Path]:
    path = as_path("load", given)
    if path.is_dir():
        path = _only_checkpoint(path)
    if path.suffix.lower() != ".json" or not path.exists():
        return [path]
    try:
        with reading(path):
            names = json.loads(path.read_bytes())["weight_map"].values()
        return [path.parent / _file_name(name) for name in sorted(set(names))]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise DataError(f"{path} isn't an index of shards: {error!r}") from error


def _file_name(name: str) -> str:
    if Path(name).name != name:
        raise ValueError(f"the shard {name!r} must lie beside the index")
    return name


def _only_checkpoint(folder: Path) -> Path:
    for pattern in ("model.safetensors", "*.safetensors.index.json", "*.safetensors"):
        found = sorted(each for each in folder.iterdir() if Path(each.name.lower()).match(pattern))
        if len(found) > 1:
            raise DataError(f"{folder} holds {', '.join(each.name for each in found)}; name one")
        if found:
            return found[0]
    raise MissingFileError(f"{folder} holds no safetensors file")


def _open_file(path: Path) -> Any:
    try:
        with reading(path):
            return safe_open(path, framework="numpy")
    except SafetensorError as error:
        raise DataError(f"{path} isn't a whole safetensors file: {error}") from error
