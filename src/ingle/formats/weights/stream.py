"""A snapshot as a file object, for parsers that read a little at a time."""

from __future__ import annotations

import io
from typing import Any

from ingle.formats.weights.snapshot import Snapshot

_BUFFER_BYTES = 2**16


class _Raw(io.RawIOBase):
    def __init__(self, file: Snapshot) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        position = (0, self._position, self._file.size)[whence] + offset
        if position < 0:
            raise OSError("an offset lies before the start of the file")
        self._position = position
        return position

    def readinto(self, target: Any, /) -> int:
        count = max(min(len(target), self._file.size - self._position), 0)
        if count:
            target[:count] = self._file.read(self._position, count).data
        self._position += count
        return count


class Stream(io.BufferedReader):
    """A length that comes from the file never allocates more than the file has."""

    def __init__(self, file: Snapshot) -> None:
        super().__init__(_Raw(file), _BUFFER_BYTES)
        self._size = file.size

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(size if size is None else min(size, self._size))
