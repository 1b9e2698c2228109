"""Moves bytes between the host and buffers. WebGPU moves only whole, aligned words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import wgpu

from ingle.core.dtypes import Array
from ingle.core.errors import DeviceError
from ingle.engine.memory import Storage
from ingle.runtimes.wgpu.batch import Batch

_READBACK_BYTES = 1 << 20
_MOST_STAGED = 64 << 20


def whole_words(nbytes: int) -> int:
    return (nbytes + 3) & ~3


def _bytes_of(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


class Transfers:
    def __init__(self, device: Any, batch: Batch) -> None:
        self._device, self._batch = device, batch
        self._readback = self._mappable(_READBACK_BYTES)
        self._word = device.create_buffer(size=4, usage=wgpu.BufferUsage.COPY_SRC)
        self._staged = 0

    def _mappable(self, nbytes: int) -> Any:
        usage = wgpu.BufferUsage.MAP_READ | wgpu.BufferUsage.COPY_DST
        return self._device.create_buffer(size=nbytes, usage=usage)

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
            if self._staged >= _MOST_STAGED:  # wgpu holds a copy until the GPU has taken it.
                self.read(())

    def read(self, requests: Sequence[tuple[Storage, Array]]) -> None:
        pieces: list[tuple[Storage, Array]] = []
        total = 0
        for storage, array in requests:
            data = _bytes_of(array)
            for start in range(0, data.size, _MOST_STAGED):
                if total >= _MOST_STAGED:
                    self._read_together(pieces)
                    pieces, total = [], 0
                pieces.append((storage.window(start), data[start : start + _MOST_STAGED]))
                total += pieces[-1][1].size
        self._read_together(pieces)

    def _read_together(self, pieces: Sequence[tuple[Storage, Array]]) -> None:
        sizes = [whole_words(storage.offset % 4 + data.size) for storage, data in pieces]
        total = max(sum(sizes), 4)
        readback = self._readback if total <= _READBACK_BYTES else self._mappable(total)
        encoder, starts, end = self._batch.encoder(), [], 0
        if not pieces:  # Mapping waits only for work that uses the buffer.
            encoder.copy_buffer_to_buffer(self._word, 0, readback, 0, 4)
        for (storage, _), size in zip(pieces, sizes, strict=True):
            encoder.copy_buffer_to_buffer(
                storage.block.buffer, storage.offset & ~3, readback, end, size
            )
            starts.append(end + storage.offset % 4)
            end += size
        self._batch.submit()
        self._staged = 0
        try:
            readback.map_sync("READ_NOSYNC", 0, total)
            arrived = np.frombuffer(readback.read_mapped(0, total, copy=False), np.uint8)
            for (_, data), start in zip(pieces, starts, strict=True):
                data[:] = arrived[start : start + data.size]
            del arrived
            readback.unmap()
        except BaseException as error:
            self._readback = self._mappable(_READBACK_BYTES)  # The old one may be left mapped.
            if isinstance(error, Exception):
                raise DeviceError(f"wgpu can't read results back: {error}") from error
            raise
