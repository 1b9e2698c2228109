"""Counts what an encoded model holds before protobuf decodes it.

Two bytes can stand for a message that takes a hundred times as much memory.
"""

from __future__ import annotations

from typing import Any

from onnx import ModelProto

from ingle.core.errors import DataError

MAX_MESSAGES, MAX_FIELDS = 2_000_000, 8_000_000

_VARINT, _SIZED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


def check_size(data: bytes) -> None:
    messages = fields = at = 0
    enclosing: list[tuple[Any, int]] = [(ModelProto.DESCRIPTOR.fields_by_number, len(data))]
    while enclosing:
        known, end = enclosing[-1]
        if at == end:
            enclosing.pop()
            continue
        tag, at = _varint(data, at)
        size = _FIXED_SIZES.get(tag & 7)
        if tag & 7 in (_VARINT, _SIZED):
            number, at = _varint(data, at)
            size = number if tag & 7 == _SIZED else 0
        if size is None or at + size > end:
            raise DataError("it is truncated or damaged, or another kind of file")
        field = known.get(tag >> 3) if tag & 7 == _SIZED else None
        if field is not None and field.message_type is not None:
            enclosing.append((field.message_type.fields_by_number, at + size))
            messages += 1
        else:
            at += size
        fields += 1
        if messages > MAX_MESSAGES or fields > MAX_FIELDS:
            raise DataError(f"it has more than {MAX_MESSAGES:,} messages or {MAX_FIELDS:,} fields")


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """A number, and the position after it. If it has no end, that is past the data's."""
    if at < len(data) and data[at] < 128:
        return data[at], at + 1
    number = 0
    for i, byte in enumerate(data[at : at + 10]):
        number |= (byte & 127) << 7 * i
        if byte < 128:
            return number, at + i + 1
    return 0, len(data) + 1
