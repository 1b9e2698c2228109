"""Moves bytes between the host and buffers. WebGPU moves only whole, aligned words."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from ingle.core.dtypes import Array
from ingle.core.errors import DeviceError, UnsupportedError
from ingle.core.signals import reraise_if_signalled
from ingle.engine.memory import Storage
from ingle.engine.runtime import Transfer
from ingle.runtimes.wgpu.batch import Batch
from ingle.runtimes.wgpu.binding import api

_READBACK_BYTES = 1 << 20
_MOST_STAGED = 64 << 20
_MOST_SPARE_READBACKS = 4

_Pieces: TypeAlias = list[tuple[Storage, Array]]


def whole_words(nbytes: int) -> int:
    return (nbytes + 3) & ~3


def _bytes_of(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


def _grouped(requests: Sequence[tuple[Storage, Array]]) -> Iterator[_Pieces]:
    """The arrays' bytes, in at least one group, each of which fits one readback buffer."""
    pieces: _Pieces = []
    total = 0
    for storage, array in requests:
        data = _bytes_of(array)
        for start in range(0, data.size, _MOST_STAGED):
            if total >= _MOST_STAGED:
                yield pieces
                pieces, total = [], 0
            pieces.append((storage.window(start), data[start : start + _MOST_STAGED]))
            total += pieces[-1][1].size
    yield pieces


class _Readback:
    """A buffer that is being mapped, and the arrays that its bytes go to, by their offsets."""

    def __init__(self, buffer: Any, size: int, targets: dict[int, Array], spare: list[Any]) -> None:
        self._buffer, self._size, self._targets, self._spare = buffer, size, targets, spare
        self.mapping = buffer.map_async("READ_NOSYNC", 0, size)

    def finish(self) -> None:
        self.mapping.sync_wait()
        arrived = np.frombuffer(self._buffer.read_mapped(0, self._size, copy=False), np.uint8)
        for start, data in self._targets.items():
            data[:] = arrived[start : start + data.size]
        del arrived
        self._buffer.unmap()
        if self._buffer.size == _READBACK_BYTES and len(self._spare) < _MOST_SPARE_READBACKS:
            self._spare.append(self._buffer)
        else:
            self._buffer.destroy()


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (DeviceError, UnsupportedError):
        raise
    except Exception as error:
        reraise_if_signalled(error)
        raise DeviceError(f"wgpu can't read results back: {error}") from error


class _Readbacks(Transfer):
    def __init__(self, parts: list[_Readback]) -> None:
        self._parts = parts

    @property
    def is_done(self) -> bool:
        return all(part.mapping.done() for part in self._parts)

    async def arrival(self) -> None:
        for part in self._parts.copy():
            with _reading():
                await part.mapping

    def finish(self) -> None:
        while self._parts:
            with _reading():
                self._parts[-1].finish()
            self._parts.pop()


class Transfers:
    def __init__(self, device: Any, batch: Batch) -> None:
        self._device, self._batch = device, batch
        self._spare: list[Any] = []
        """Readback buffers of the usual size. One whose read fails may stay mapped, so it goes."""
        self._word = device.create_buffer(size=4, usage=api.BufferUsage.COPY_SRC)
        self._staged = 0

    def _mappable(self, nbytes: int) -> Any:
        if nbytes <= _READBACK_BYTES and self._spare:
            return self._spare.pop()
        usage = api.BufferUsage.MAP_READ | api.BufferUsage.COPY_DST
        return self._device.create_buffer(size=max(nbytes, _READBACK_BYTES), usage=usage)

    def write(self, storage: Storage, array: Array) -> None:
        """The storage starts on a word, and has room up to the next."""
        self._batch.submit()  # Or the write would overtake unsubmitted work that uses the block.
        data = _bytes_of(array)
        for start in range(0, data.size, _MOST_STAGED):
            piece = data[start : start + _MOST_STAGED]
            if piece.size % 4:
                piece = np.pad(piece, (0, -piece.size % 4))
            self._device.queue.write_buffer(storage.block.buffer, storage.offset + start, piece)
            self._staged += piece.size
            # wgpu holds a copy until the GPU has taken it.
            if self._staged >= _MOST_STAGED and api.can_wait():
                self.read(())

    def read(self, requests: Sequence[tuple[Storage, Array]]) -> None:
        for pieces in _grouped(requests):
            with _reading():
                self._start(pieces).finish()

    def start_read(self, requests: Sequence[tuple[Storage, Array]]) -> Transfer:
        with _reading():
            return _Readbacks([self._start(pieces) for pieces in _grouped(requests)])

    def _start(self, pieces: _Pieces) -> _Readback:
        sizes = [whole_words(storage.offset % 4 + data.size) for storage, data in pieces]
        total = max(sum(sizes), 4)
        readback, encoder, end = self._mappable(total), self._batch.encoder(), 0
        targets = {}
        if not pieces:  # Mapping waits only for work that uses the buffer.
            encoder.copy_buffer_to_buffer(self._word, 0, readback, 0, 4)
        for (storage, data), size in zip(pieces, sizes, strict=True):
            encoder.copy_buffer_to_buffer(
                storage.block.buffer, storage.offset & ~3, readback, end, size
            )
            targets[end + storage.offset % 4] = data
            end += size
        self._batch.submit()
        self._staged = 0
        return _Readback(readback, total, targets, self._spare)
