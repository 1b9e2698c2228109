"""Writes one safetensors file from tensors that are split over a group, and never joins them.

The header fixes where each row goes, so every process writes its own into one draft. That takes
the target's place only once all have finished. The format's library can only write whole tensors.
"""

from __future__ import annotations

import contextlib
import functools
import json
import math
import os
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from ingle.core.dtypes import Array, as_dtype
from ingle.core.files import FileError, PathLike, as_path, replacing
from ingle.device.rows import Rows
from ingle.formats.safetensors.entries import Value
from ingle.formats.safetensors.header import DTYPES, MAX_HEADER_BYTES
from ingle.tensor.host import check_readable
from ingle.tensor.sharding import Sharding
from ingle.tensor.tensor import Tensor

_DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}


class _Draft(NamedTuple):
    target: Path
    path: Path
    data_start: int


def rows_of(values: Mapping[str, Value]) -> Rows | None:
    """Those of the first group that has split one of the values."""
    for x in values.values():
        if isinstance(x, Tensor) and (rows := x.device._backend.rows):
            check_readable(x)
            if x.sharding.kind == "split":
                return rows
    return None


def save_in_parts(
    path: PathLike, values: Mapping[str, Value], metadata: Mapping[str, str], rows: Rows
) -> None:
    # The widest elements go first, which aligns every tensor.
    names = sorted(values, key=lambda name: (-values[name].dtype.itemsize, name))
    table, offsets = _table({name: values[name] for name in names})
    action = f"save the tensors whose table has the digest {zlib.crc32(ascii(table).encode()):08x}"
    with contextlib.ExitStack() as commit:

        def begin() -> _Draft:
            return _begin(path, commit.enter_context(replacing("save", path)), table, metadata)

        first = rows.together(action, lambda: begin() if rows.leads else None)[0]
        assert first is not None
        # Ranks that have their own paths, or their own disks, each get a whole file.
        is_shared = all(rows.together(action, lambda: _can_join(path, first)))
        drafts = [first]

        def begin_own() -> None:
            if not is_shared and not rows.leads:
                drafts[0] = begin()

        rows.together(action, begin_own)
        for name in names:
            value = _prepared(values[name], rows, is_shared)
            write = functools.partial(_write, drafts[0], offsets[name], value, rows, is_shared)
            rows.together(action, write)
        rows.together(action, lambda: _flush(drafts[0]))
        rows.together(action, commit.close)


def _table(values: Mapping[str, Value]) -> tuple[dict[str, object], dict[str, int]]:
    table: dict[str, object] = {}
    offsets, end = {}, 0
    for name, x in values.items():
        offsets[name], end = end, end + math.prod(x.shape) * x.dtype.itemsize
        dtype = _DTYPE_NAMES[as_dtype(x.dtype)]
        table[name] = {"dtype": dtype, "shape": x.shape, "data_offsets": (offsets[name], end)}
    return table, offsets


def _begin(
    path: PathLike, draft: Path, table: Mapping[str, object], metadata: Mapping[str, str]
) -> _Draft:
    fields = {"__metadata__": metadata, **table} if metadata else table
    header = json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    if len(header) > MAX_HEADER_BYTES:
        raise FileError(
            f"save: can't write {path}: its header is past the limit of {MAX_HEADER_BYTES:,} bytes"
        )
    begun = _Draft(as_path("save", path).resolve(), draft, 8 + len(header))
    with _opened(begun) as file:
        file.write(len(header).to_bytes(8, "little") + header)
    return begun


def _can_join(path: PathLike, draft: _Draft) -> bool:
    return as_path("save", path).resolve() == draft.target and draft.path.exists()


def _is_ours(value: Value, rows: Rows) -> bool:
    return isinstance(value, Tensor) and value.device._backend.rows is rows and value.ndim > 0


def _prepared(value: Value, rows: Rows, is_shared: bool) -> Value:
    """The value, after any collective that reading it takes."""
    if not isinstance(value, Tensor) or not value.device._backend.rows:
        return value
    by_rows = is_shared and _is_ours(value, rows)
    return value.inner().with_sharding(Sharding.split(0) if by_rows else Sharding.replicated())


def _pieces(value: Value, rows: Rows, is_shared: bool) -> list[tuple[int, Array]]:
    """What this process writes of a value: each piece's offset in bytes, and its elements."""
    if isinstance(value, Tensor) and is_shared and _is_ours(value, rows):
        row_bytes = math.prod(value.shape[1:]) * value.dtype.itemsize
        found = rows.download(value._handle, value._type.spec)
        return [(first * row_bytes, array) for first, array in found]
    return [(0, np.asarray(value))] if rows.leads or not is_shared else []


@contextlib.contextmanager
def _opened(draft: _Draft) -> Iterator[BinaryIO]:
    try:
        with draft.path.open("rb+") as file:
            yield file
    except OSError as error:
        raise FileError(f"save: can't write {draft.target}: {error}") from error


def _write(draft: _Draft, start: int, value: Value, rows: Rows, is_shared: bool) -> None:
    pieces = _pieces(value, rows, is_shared)
    with _opened(draft) as file:
        for offset, array in pieces:
            native = np.ascontiguousarray(array, as_dtype(array.dtype).numpy)
            file.seek(draft.data_start + start + offset)
            file.write(native.reshape(-1).view(np.uint8).data)


def _flush(draft: _Draft) -> None:
    with _opened(draft) as file:
        os.fsync(file.fileno())
