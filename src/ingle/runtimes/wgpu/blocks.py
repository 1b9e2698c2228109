"""Buffers as kernels bind them. One that is bigger than a binding is bound in several pieces."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from ingle.compiler.layout import Layout
from ingle.engine.memory import Storage
from ingle.engine.runtime import Launch

_BINDING_ALIGNMENT = 256
"""No adapter asks for more."""
_addresses = itertools.count(1 << 32, 1 << 32)


class BufferBlock:
    """Bytes of a buffer. WebGPU has no addresses, so each buffer gets a made-up range."""

    def __init__(self, buffer: Any, is_foreign: bool = False) -> None:
        self.buffer, self.is_foreign, self.address = buffer, is_foreign, next(_addresses)
        self.start, self.stop = 0, buffer.size & ~3
        self.key: Any = self.address
        """For the cache of bind groups: equal for the same range of the same buffer."""

    def bindings(self, most_bytes: int) -> list[dict[str, Any]]:
        return [
            {"buffer": self.buffer, "offset": start, "size": min(self.stop - start, most_bytes)}
            for start in range(self.start, self.stop, most_bytes)
        ]


class _Part(BufferBlock):
    def __init__(self, whole: BufferBlock, start: int, stop: int) -> None:
        self.buffer, self.is_foreign = whole.buffer, whole.is_foreign
        self.start, self.stop = start, min(stop, whole.stop)
        self.address, self.key = whole.address + start, (whole.address, start, self.stop)


def narrowing(launch: Launch, layouts: Sequence[Layout], most_bytes: int) -> Launch:
    """`launch`, with a view of a big buffer bound only as far as its elements reach."""
    views = [(position, *layout.span) for position, layout in enumerate(layouts) if layout.is_view]

    def narrowed(buffers: Sequence[Storage], scalars: Sequence[Any]) -> None:
        for position, low, high in views:
            storage = buffers[position]
            if storage.block.stop > most_bytes:
                start = (storage.offset + low) & -_BINDING_ALIGNMENT
                stop = -(-(storage.offset + high) & -_BINDING_ALIGNMENT)
                part = Storage(_Part(storage.block, start, stop), storage.offset - start, storage)
                buffers = [*buffers[:position], part, *buffers[position + 1 :]]
        launch(buffers, scalars)

    return narrowed if views else launch
