"""Named tensors in safetensors files."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath

import safetensors.numpy
from safetensors import SafetensorError

from ingle.core.dtypes import Array, DTypeLike
from ingle.core.errors import ArgumentTypeError, DataError
from ingle.core.files import (
    MALFORMED,
    FileError,
    MissingFileError,
    PathLike,
    as_path,
    brief,
    reading,
    reason,
    replacing,
)
from ingle.device.device import DeviceLike, as_device
from ingle.formats.safetensors.entries import QUANTIZED_KEY, StoredTensor, arrays_of, entries_of
from ingle.formats.safetensors.header import read_header, starts_like_safetensors
from ingle.formats.safetensors.snapshot import Snapshot
from ingle.tensor.tensor import Tensor

_LONGEST_NAME = 255


def open(path: PathLike) -> dict[str, StoredTensor]:
    """The tensors at `path`, unread: a safetensors file, an index of shards, or their folder."""
    entries = contents(path)[0]
    for file in {each._file for each in entries.values()}:
        file.wait_for_tick()
    return entries


def contents(path: PathLike) -> tuple[dict[str, StoredTensor], dict[str, str]]:
    """The tensors, to be read at once, and the metadata from the same opening."""
    found: dict[str, StoredTensor] = {}
    text: dict[str, str] = {}
    for shard in _shards(path):
        header = read_header(shard)
        entries = entries_of(shard, header)
        if repeated := sorted(found.keys() & entries.keys()):
            raise DataError(f"{path}: more than one shard holds {brief(', '.join(repeated))}")
        found |= entries
        text |= header.metadata
    return found, text


def load(
    path: PathLike, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> dict[str, Tensor]:
    """Every tensor at `path`, on a device. `dtype` applies to the floats."""
    target = as_device(device)
    return {
        name: each.load(dtype=dtype if each.dtype.kind == "float" else None, device=target)
        for name, each in contents(path)[0].items()
    }


def metadata(path: PathLike) -> dict[str, str]:
    """The text that was saved beside the tensors."""
    headers = map(read_header, _shards(path))
    found = {key: text for header in headers for key, text in header.metadata.items()}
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
    except UnicodeEncodeError as error:
        raise DataError(f"save: '{brief(error.object, 40)}' isn't valid Unicode") from None


def _shards(given: PathLike) -> list[Snapshot]:
    path = as_path("load", given)
    file = Snapshot(_only_checkpoint(path) if path.is_dir() else path)
    if file.path.suffix.lower() != ".json" or starts_like_safetensors(file):
        return [file]
    text = file.read(0, file.size).tobytes()
    try:
        names = set(json.loads(text)["weight_map"].values())
        shards = sorted({_file_name(name) for name in names})
    except MALFORMED as error:
        raise DataError(f"{file.path} isn't an index of shards: {reason(error)}") from None
    return [Snapshot(file.path.parent / name) for name in shards]


def _file_name(name: str) -> str:
    if not isinstance(name, str) or not name.isprintable() or len(name) > _LONGEST_NAME:
        raise DataError("its weight_map must give a file's name for each tensor")
    parts = PureWindowsPath(name).parts  # This takes both kinds of slash, and drops "./".
    if len(parts) != 1 or parts[0] != PureWindowsPath(name).name:
        raise DataError(f"the shard '{brief(name, 80)}' must lie beside the index")
    return parts[0]


def _only_checkpoint(folder: Path) -> Path:
    with reading(folder):  # macOS leaves a "._" file beside each one that it copies.
        paths = sorted(each for each in folder.iterdir() if not each.name.startswith("._"))
    for pattern in ("model.safetensors", "*.safetensors.index.json", "*.safetensors"):
        found = [each for each in paths if Path(each.name.lower()).match(pattern)]
        if len(found) > 1:
            raise DataError(f"{folder} holds {', '.join(each.name for each in found)}; name one")
        if found:
            return found[0]
    raise MissingFileError(f"{folder} holds no safetensors file")
