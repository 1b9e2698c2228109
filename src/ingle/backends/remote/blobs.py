"""Arrays in chunks, so that neither side ever holds a whole one as a message."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from ingle.backends.remote import messages
from ingle.backends.remote.messages import Blob, Chunk, Fault, Message, ProtocolError
from ingle.core.dtypes import Array
from ingle.core.errors import OutOfMemoryError
from ingle.ir.codec import to_bytes

CHUNK_BYTES = 2**20


def split(array: Array) -> Iterator[Blob | Chunk]:
    data = to_bytes(array).data
    yield Blob(len(data), data[:CHUNK_BYTES])
    for start in range(CHUNK_BYTES, len(data), CHUNK_BYTES):
        yield Chunk(data[start : start + CHUNK_BYTES])


def pack(items: Iterable[Message]) -> Iterator[bytes]:
    """As few WebSocket messages as keep each near the size of a chunk."""
    batch: list[bytes] = []
    size = 0
    for item in map(messages.encode, items):
        if batch and size + len(item) > CHUNK_BYTES:
            yield messages.join(batch)
            batch, size = [], 0
        batch.append(item)
        size += len(item)
    if batch:
        yield messages.join(batch)


class Assembly:
    """Joins chunks as they arrive. `reserve` may refuse a size; its result is held until `take`."""

    def __init__(self, reserve: Callable[[int], object] = lambda size: None) -> None:
        self._reserve = reserve
        self._buffers: list[Array] = []
        self._reservations: list[object] = []
        self._fault: Fault | None = None
        self._missing = 0

    def add(self, piece: Blob | Chunk) -> None:
        if isinstance(piece, Blob):
            self._check_whole()
            self._begin(piece.size)
        data = np.frombuffer(piece.data, np.uint8)
        if data.size > self._missing:
            raise ProtocolError("a chunk doesn't fit its array")
        if data.size and self._fault is None:
            buffer = self._buffers[-1]
            buffer[buffer.size - self._missing :][: data.size] = data
        self._missing -= data.size

    def _begin(self, size: int) -> None:
        self._missing = size
        try:
            self._reservations.append(self._reserve(size))
            self._buffers.append(np.empty(size, np.uint8))
        except OutOfMemoryError as error:
            self._fault = Fault.of(error, "upload")
        except (MemoryError, ValueError):
            refusal = OutOfMemoryError(f"the receiving host has no room for {size:,} bytes")
            self._fault = Fault.of(refusal, "upload")

    def _check_whole(self) -> None:
        if self._missing:
            raise ProtocolError("an array was cut short")

    def take(self) -> list[Array]:
        """The bytes of each array since the last call. Raises if one had no room."""
        self._check_whole()
        buffers, fault = self._buffers, self._fault
        self._buffers, self._reservations, self._fault = [], [], None
        if fault:
            raise fault.error()
        return buffers
