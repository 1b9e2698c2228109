"""Named tensors from a file of any format that Ingle reads."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

from ingle.core.dtypes import DTypeLike
from ingle.core.errors import ArgumentError, ArgumentTypeError, DataError
from ingle.core.files import PathLike, brief
from ingle.core.shapes import as_integer
from ingle.device.device import DeviceLike, as_device
from ingle.formats.gguf import files as gguf
from ingle.formats.gguf.header import MAGIC as GGUF_MAGIC
from ingle.formats.npz import files as npz
from ingle.formats.pytorch import files as pytorch
from ingle.formats.safetensors import files as safetensors
from ingle.formats.weights import archive
from ingle.formats.weights.allowance import Allowance
from ingle.formats.weights.entries import Contents, StoredTensor
from ingle.formats.weights.snapshot import Snapshot
from ingle.store.finding import shards_of
from ingle.tensor.tensor import Tensor

T = TypeVar("T")
_MAGIC_BYTES = 32


def open(
    path: PathLike, *, key: str | None = None, max_bytes: int | None = None
) -> dict[str, StoredTensor]:
    """The tensors at `path`, unread: a file, an index of shards, or a folder with either.

    The file may be safetensors, PyTorch's, GGUF or NumPy's. A nested checkpoint gives dotted names.
    `key` picks those that start with it, and drops it from them. A file is refused if it expands
    past `max_bytes`, which is by default 256 MiB more than 32 times its size.
    """
    entries = contents(path, key, max_bytes).entries
    for file in {each._file for each in entries.values()}:
        file.wait_for_tick()
    return entries


def load(
    path: PathLike,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    key: str | None = None,
    max_bytes: int | None = None,
) -> dict[str, Tensor]:
    """Every tensor that `open` finds, on a device. `dtype` applies to the floats."""
    target, entries = as_device(device), contents(path, key, max_bytes).entries
    loaded = {
        each: each.load(dtype=dtype if each.dtype.kind == "float" else None, device=target)
        for each in dict.fromkeys(entries.values())
    }
    return {name: loaded[each].detach() for name, each in entries.items()}


def metadata(path: PathLike, *, max_bytes: int | None = None) -> dict[str, Any]:
    """All that a file holds beside its tensors: text, and in other formats numbers and lists."""
    return contents(path, max_bytes=max_bytes).metadata


def contents(path: PathLike, key: str | None = None, max_bytes: int | None = None) -> Contents:
    """The tensors, to be read at once, and the metadata from the same opening."""
    if not isinstance(key, str | None):
        raise ArgumentTypeError(f"load: key must be a string, not {type(key).__name__}")
    if max_bytes is not None and (max_bytes := as_integer("load", "max_bytes", max_bytes)) < 0:
        raise ArgumentError(f"load: max_bytes can't be negative, but is {max_bytes}")
    shards, found = shards_of(path), Contents({}, {})
    allowance = Allowance(sum(shard.size for shard in shards), max_bytes)
    for shard in shards:
        entries, described = _read(shard, allowance)
        if repeated := sorted(found.entries.keys() & entries.keys()):
            raise DataError(f"{path}: more than one shard holds {brief(', '.join(repeated))}")
        found.entries.update(entries)
        found.metadata.update(described)
    total = found.metadata.get("split.tensors.count")
    if type(total) is int and total > len(found.entries):
        raise DataError(
            f"{path} has {len(found.entries)} of a split model's {total} tensors; its parts must "
            "keep their names, which end like -00001-of-00002.gguf"
        )
    return found if key is None else found._replace(entries=_under(path, key, found.entries))


def _under(path: PathLike, key: str, entries: Mapping[str, T]) -> dict[str, T]:
    prefix = f"{key.removesuffix('.')}."
    if found := {n.removeprefix(prefix): x for n, x in entries.items() if n.startswith(prefix)}:
        return found
    keys = ", ".join(dict.fromkeys(name.split(".")[0] for name in entries))
    raise DataError(f"{path} has no tensors under {key!r}; its names start with {brief(keys)}")


def _read(file: Snapshot, allowance: Allowance) -> Contents:
    """A file is known by its first bytes, since `.bin` and `.pt` are put on anything."""
    start = file.read(0, min(file.size, _MAGIC_BYTES)).tobytes()
    readers = {
        archive.MAGICS: _read_zip,
        pytorch.LEGACY_MAGICS: pytorch.read_legacy,
        (GGUF_MAGIC,): gguf.read,
        (npz.MAGIC,): npz.read_npy,
    }
    read = next((each for magics, each in readers.items() if start.startswith(magics)), None)
    if read is None or _is_safetensors(start, file.size):
        return safetensors.read(file)
    try:
        return read(file, allowance)
    except DataError as error:
        if str(error).startswith(str(file.path)):
            raise
        raise DataError(f"{file.path} can't be read: {error}") from None


def _is_safetensors(start: bytes, size: int) -> bool:
    """That format has no magic number, and the length of its header may look like another's."""
    return start[8:9] == b"{" and int.from_bytes(start[:8], "little") < size


def _read_zip(file: Snapshot, allowance: Allowance) -> Contents:
    members = archive.members_of(file)
    if pytorch.pickle_in(members):
        return pytorch.read_zip(file, members, allowance)
    if members and not any(name.endswith(".npy") for name in members):
        raise DataError("it is a zip archive that neither torch.save nor numpy.savez wrote")
    return npz.read_npz(file, members, allowance)
