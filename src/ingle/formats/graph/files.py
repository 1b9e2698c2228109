"""The file of a saved graph. docs/capture.md describes the format."""

from __future__ import annotations

import json
import os
import struct
import zlib
from typing import BinaryIO

import numpy as np

from ingle.core.dtypes import Array
from ingle.core.errors import DataError, IngleError, UnsupportedError
from ingle.core.files import MALFORMED, PathLike, as_path, brief, reading, reason, replacing
from ingle.formats.graph.recorded import RecordedGraph
from ingle.functions import load_every_chapter
from ingle.ir import codec
from ingle.ir.control import regions_of
from ingle.ir.lowering import lower

VERSION = 3
MAX_RECORD_BYTES = 2**28
"""Of the ops' JSON, which takes many times its size once parsed. Constants aren't counted."""
_MAGIC = b"\x89INGLE GRAPH\r\n\x1a\n"
_HEAD = struct.Struct("<16sIIQQ")  # The magic, version, CRC-32, record's size and file's size.
_ALIGNMENT = 64


def save(recorded: RecordedGraph, path: PathLike) -> None:
    # Composite ops change between releases, and primitives don't.
    recorded = recorded._replace(graph=lower(recorded.graph))
    record, arrays = recorded.encode()
    record["sizes"] = [array.nbytes for array in arrays]
    text = json.dumps(record, separators=(",", ":")).encode()
    _check_record_size(len(text), path)
    with replacing("save", path) as draft, draft.open("wb") as file:
        file.write(bytes(_HEAD.size) + text)
        checksum = zlib.crc32(text)
        for array in arrays:
            for part in (bytes(-file.tell() % _ALIGNMENT), codec.to_bytes(array).data):
                file.write(part)
                checksum = zlib.crc32(part, checksum)
        head = _HEAD.pack(_MAGIC, _oldest_version(recorded), checksum, len(text), file.tell())
        file.seek(0)
        file.write(head)


def _oldest_version(recorded: RecordedGraph) -> int:
    """The first that can hold it, so that earlier releases open the file if they could run it."""
    if any(regions_of(node.call) for node in recorded.graph.nodes):
        return 3
    return 2 if recorded.is_random else 1


def load(path: PathLike) -> RecordedGraph:
    with reading(path), as_path("load", path).open("rb") as file:
        checksum, text_size = _read_head(file, path)
        file.seek(0)
        content = np.fromfile(file, np.uint8)
    if zlib.crc32(content[_HEAD.size :].data) != checksum:
        raise DataError(f"{path} is damaged: its checksum doesn't match its content")
    load_every_chapter()
    try:
        return _decode(content, _HEAD.size + text_size)
    except UnsupportedError as error:
        raise UnsupportedError(f"{path} can't be loaded: {brief(error, 300)}") from None
    except (IngleError, *MALFORMED) as error:
        raise DataError(f"{path} is damaged: {reason(error)}") from None


def _read_head(file: BinaryIO, path: PathLike) -> tuple[int, int]:
    head, found = file.read(_HEAD.size), os.fstat(file.fileno()).st_size
    if not _MAGIC.startswith(head[: len(_MAGIC)]):
        raise DataError(f"{path} is not an Ingle graph: it is a file of some other kind")
    if len(head) < _HEAD.size:
        raise DataError(f"{path} is truncated: it has only {found} bytes")
    _, version, checksum, text_size, size = _HEAD.unpack(head)
    if version > VERSION:
        raise DataError(
            f"{path} is from a newer Ingle: its format version is {version}, and this one reads "
            f"up to {VERSION}; upgrade Ingle"
        )
    if found < size:
        raise DataError(f"{path} is truncated: it has {found:,} of its {size:,} bytes")
    if found > size or text_size > size or version < 1:
        raise DataError(f"{path} is damaged: its header doesn't match its content")
    _check_record_size(text_size, path)
    return checksum, text_size


def _check_record_size(size: int, path: PathLike) -> None:
    if size > MAX_RECORD_BYTES:
        raise DataError(
            f"{path}: the graph's ops take {size:,} bytes, past the limit of {MAX_RECORD_BYTES:,}"
        )


def _decode(content: Array, end: int) -> RecordedGraph:
    record = json.loads(content[_HEAD.size : end].tobytes())
    buffers = []
    for size in record["sizes"]:
        start = end + -end % _ALIGNMENT
        end = start + size
        buffers.append(content[start:end])
    recorded = RecordedGraph.decode(record, buffers)
    if any(spec.scalar for spec in recorded.inputs):
        raise DataError("an input is a number, not a tensor")
    return recorded
