"""Members of zip archives, which PyTorch and NumPy both write.

`zipfile` reads the directory. The members are read here, in part if need be, and from any thread.
"""

from __future__ import annotations

import struct
import zipfile
import zlib
from typing import NamedTuple

import numpy as np

from ingle.core.dtypes import Array
from ingle.core.errors import DataError
from ingle.core.files import brief, reason
from ingle.formats.weights.snapshot import Snapshot
from ingle.formats.weights.stream import Stream

MAGICS = (b"PK\x03\x04", b"PK\x05\x06")
"""The second starts an empty archive."""
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ENCRYPTED = 1
_PIECE_BYTES = 2**20


class Member(NamedTuple):
    """`size` bytes, which take `stored` bytes of the file from `start`."""

    name: str
    start: int
    stored: int
    size: int
    is_deflated: bool = False
    checksum: int = 0
    """Zero if the writer computed none."""

    @property
    def may_fail(self) -> bool:
        """Whether reading can find damage that opening didn't."""
        return self.is_deflated or bool(self.checksum)

    def cost(self, offset: int, count: int) -> int:
        """The bytes that `read` goes through."""
        return offset + count if self.is_deflated else count

    def read(self, file: Snapshot, offset: int, count: int, before: int = 0) -> Array:
        """Bytes within `size`. If they reach the end, and `before` is the checksum of the rest,
        they are checked.
        """
        if self.is_deflated:
            data = self._inflated(file, offset, count)
        else:
            data = file.read(self.start + offset, count)
        is_checked = self.checksum and offset + count == self.size and (before or not offset)
        if is_checked and zlib.crc32(data.data, before) != self.checksum:
            raise self._damaged(file, "fails its checksum")
        return data

    def _inflated(self, file: Snapshot, offset: int, count: int) -> Array:
        data, inflater = np.empty(count, np.uint8), zlib.decompressobj(-zlib.MAX_WBITS)
        taken, position, pending = 0, -offset, b""
        while position < count:
            if not pending:
                more = min(self.stored - taken, max(count - position, 4096), _PIECE_BYTES)
                pending = file.read(self.start + taken, more).tobytes()
                taken += more
            wanted = -position if position < 0 else count - position
            try:
                piece = inflater.decompress(pending, min(wanted, _PIECE_BYTES))
            except zlib.error:
                raise self._damaged(file, "can't be decompressed") from None
            if not piece and (inflater.eof or not pending):
                raise self._damaged(file, "is shorter than it claims")
            if position >= 0:
                data[position : position + len(piece)] = np.frombuffer(piece, np.uint8)
            position, pending = position + len(piece), inflater.unconsumed_tail
        return data

    def _damaged(self, file: Snapshot, fault: str) -> DataError:
        return DataError(f"{file.path} is damaged: '{brief(self.name, 80)}' {fault}")


def members_of(file: Snapshot) -> dict[str, Member]:
    try:
        with zipfile.ZipFile(Stream(file)) as archive:
            listed = archive.infolist()
    except (zipfile.BadZipFile, ValueError, OSError, OverflowError, NotImplementedError) as error:
        raise DataError(f"it is a cut or damaged zip archive ({reason(error)})") from None
    members: dict[str, Member] = {}
    end = 0
    for info in sorted(listed, key=lambda each: each.header_offset):
        if info.header_offset < end or info.filename in members:
            raise DataError(f"its member '{brief(info.filename, 80)}' overlaps another")
        members[info.filename] = member = _located(file, info)
        end = member.start + member.stored
    # Zipping a folder on macOS adds the first kind, and most tools add the second.
    names = (each.filename for each in listed)
    return {n: members[n] for n in names if not n.startswith("__MACOSX/") and n[-1:] != "/"}


def _located(file: Snapshot, info: zipfile.ZipInfo) -> Member:
    name, is_deflated = brief(info.filename, 80), info.compress_type == zipfile.ZIP_DEFLATED
    if info.flag_bits & _ENCRYPTED or not (is_deflated or info.compress_type == zipfile.ZIP_STORED):
        raise DataError(f"its member '{name}' is encrypted, or compressed by other than deflate")
    start = info.header_offset + _LOCAL_HEADER.size
    if start <= file.size:
        header = file.read(info.header_offset, _LOCAL_HEADER.size)
        magic, name_bytes, extra_bytes = _LOCAL_HEADER.unpack(header.data)
        start += name_bytes + extra_bytes
        sizes = info.compress_size, info.file_size
        is_whole = start + sizes[0] <= file.size and (is_deflated or sizes[0] == sizes[1])
        if magic == MAGICS[0] and is_whole:
            return Member(info.filename, start, *sizes, is_deflated, info.CRC)
    raise DataError(f"its member '{name}' is cut or damaged")
