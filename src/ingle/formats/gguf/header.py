"""The header of a GGUF file: its metadata, and where each tensor lies."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

from ingle.core.errors import DataError
from ingle.core.files import brief
from ingle.core.shapes import MAX_RANK, Shape
from ingle.formats.weights.entries import checked_shape
from ingle.formats.weights.snapshot import Snapshot
from ingle.formats.weights.stream import Stream

MAGIC = b"GGUF"
_VERSIONS = (2, 3)
_MAX_HEADER_BYTES = 100_000_000
_MAX_VALUES = 3_000_000
"""The largest vocabularies, with their merges and scores, have about half as many."""
_VALUES_PER_TENSOR = 10
_MAX_DEPTH = 8
_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q"}
_NUMBERS |= {12: "d"}
"""The codes that `struct` has for the format's types."""
_STRING, _ARRAY = 8, 9


class Listing(NamedTuple):
    """A tensor. Its shape is in row-major order, the reverse of the file's."""

    shape: Shape
    type_number: int
    start: int


class Header(NamedTuple):
    tensors: dict[str, Listing]
    metadata: dict[str, Any]


def read_header(file: Snapshot) -> Header:
    parser = _Parser(file)
    parser.take(len(MAGIC))
    if (version := parser.number("I")) not in _VERSIONS:
        is_swapped = int.from_bytes(version.to_bytes(4, "little"), "big") in _VERSIONS
        found = "big-endian" if is_swapped else f"in version {version}"
        raise DataError(f"it is {found}, and only little-endian GGUF 2 and 3 are read")
    tensor_count, field_count = parser.number("Q"), parser.number("Q")
    parser.expect(tensor_count * _VALUES_PER_TENSOR + field_count)
    metadata: dict[str, Any] = {}
    for _ in range(field_count):
        key = parser.new_name(metadata)
        metadata[key] = parser.values(parser.number("I"), 1)[0]
    tensors: dict[str, Listing] = {}
    for _ in range(tensor_count):
        name = parser.new_name(tensors)
        tensors[name] = parser.listing(name)
    alignment = metadata.get("general.alignment", 32)
    if type(alignment) is not int or alignment < 1:
        raise DataError("its general.alignment must be a positive integer")
    start = parser.position + -parser.position % alignment
    return Header({n: x._replace(start=start + x.start) for n, x in tensors.items()}, metadata)


class _Parser:
    def __init__(self, file: Snapshot) -> None:
        self._stream, self._size = Stream(file), file.size
        self.position = self._values = 0

    def take(self, count: int) -> bytes:
        self._check_room(count)
        self.position += count
        return self._stream.read(count)

    def _check_room(self, count: int) -> None:
        if self.position + count > self._size:
            raise DataError(f"it is cut or damaged: its header runs past its {self._size:,} bytes")
        if self.position + count > _MAX_HEADER_BYTES:
            raise DataError(f"its header is past the limit of {_MAX_HEADER_BYTES:,} bytes")

    def expect(self, count: int) -> None:
        self._values += count
        if self._values > _MAX_VALUES:
            raise DataError(f"its header is damaged, or past the limit of {_MAX_VALUES:,} values")

    def number(self, code: str) -> int:
        return int.from_bytes(self.take(struct.calcsize(code)), "little")

    def string(self) -> str:
        """Some vocabularies hold pieces of characters."""
        return self.take(int.from_bytes(self.take(8), "little")).decode(errors="replace")

    def new_name(self, taken: dict[str, Any]) -> str:
        if (name := self.string()) in taken:
            raise DataError(f"it has '{brief(name, 80)}' twice")
        return name

    def values(self, kind: int, count: int, depth: int = 0) -> list[Any]:
        self.expect(count)
        if kind in _NUMBERS:
            layout = struct.Struct(f"<{count}{_NUMBERS[kind]}")
            return list(layout.unpack(self.take(layout.size)))
        self._check_room(8 * count)  # Each of the others has a length.
        if kind == _STRING:
            return [self.string() for _ in range(count)]
        if kind != _ARRAY:
            raise DataError(f"its metadata has a value of the unknown type {kind}")
        if depth == _MAX_DEPTH:
            raise DataError(f"its metadata has arrays that are nested more than {depth} deep")
        return [self.values(self.number("I"), self.number("Q"), depth + 1) for _ in range(count)]

    def listing(self, name: str) -> Listing:
        sizes = [self.number("Q") for _ in range(min(self.number("I"), MAX_RANK + 1))]
        try:
            shape = checked_shape(sizes[::-1])
        except DataError as error:
            raise DataError(f"'{brief(name, 80)}' {error}") from None
        return Listing(shape, self.number("I"), self.number("Q"))
