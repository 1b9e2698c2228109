"""PyTorch's two containers: the zip archive, and the run of pickles that it used before 1.6."""

from __future__ import annotations

import functools
import io
import pickle
from collections.abc import Callable, Mapping
from typing import IO, Any

from ingle.core.errors import DataError
from ingle.formats.pytorch import pickles, tensors
from ingle.formats.pytorch.flattening import Flattener
from ingle.formats.pytorch.objects import check_global
from ingle.formats.weights.allowance import Allowance
from ingle.formats.weights.archive import Member
from ingle.formats.weights.entries import Contents
from ingle.formats.weights.snapshot import Snapshot
from ingle.formats.weights.stream import Stream

_LEGACY_NUMBER = 0x1950A86A20F9469CFC6C
LEGACY_MAGICS = tuple(pickle.dumps(_LEGACY_NUMBER, protocol) for protocol in range(1, 6))
_COUNT_BYTES = 8


def pickle_in(members: Mapping[str, Member]) -> str | None:
    """The archive has one folder, named after the file as it was first saved."""
    return next((name for name in members if name.split("/")[1:] == ["data.pkl"]), None)


def read_zip(file: Snapshot, members: Mapping[str, Member], allowance: Allowance) -> Contents:
    name = pickle_in(members)
    assert name is not None
    folder, described = name.removesuffix("data.pkl"), members[name]
    allowance.spend(described.size)
    stream = io.BytesIO(described.read(file, 0, described.size).data)
    root = _parsed(file, stream).root
    order = members.get(f"{folder}byteorder")
    is_big = order is not None and order.read(file, 0, min(order.size, 8)).tobytes() == b"big"
    prefix = f"{folder}data/"
    storages = {n.removeprefix(prefix): each for n, each in members.items() if n.startswith(prefix)}
    return _flattened(file, allowance, root, storages.get, is_big)


def read_legacy(file: Snapshot, allowance: Allowance) -> Contents:
    """Three pickles of preamble, the object, the storages' keys, and then the storages."""
    stream = Stream(file)
    for _ in range(3):
        _parsed(file, stream)
    root, references = _parsed(file, stream)
    keys = _parsed(file, stream).root
    try:
        widths = {each.key: each.element.bits // 8 for each in map(tensors.storage_of, references)}
    except DataError:
        raise DataError("its pickle refers to something other than a storage") from None
    if not isinstance(keys, list) or not all(type(key) is str and key in widths for key in keys):
        raise DataError("its list of storages is damaged")
    storages, end = {}, stream.tell()
    for key in keys:
        stream.seek(end)
        start = end + _COUNT_BYTES
        size = int.from_bytes(stream.read(_COUNT_BYTES), "little") * widths[key]
        storages[key], end = Member(key, start, size, size), start + size
        if end > file.size:
            raise DataError(f"it is cut: it ends within a storage, after {file.size:,} bytes")
    return _flattened(file, allowance, root, storages.get, is_big_endian=False)


def _parsed(file: Snapshot, stream: IO[bytes]) -> pickles.Parsed:
    return pickles.parse(stream, check_global, pickles.most_steps(file.size))


def _flattened(
    file: Snapshot,
    allowance: Allowance,
    root: Any,
    find: Callable[[str], Member | None],
    is_big_endian: bool,
) -> Contents:
    view_of = functools.partial(tensors.view_of, find=find, is_big_endian=is_big_endian)
    return Flattener(file, allowance, view_of).flatten(root)
