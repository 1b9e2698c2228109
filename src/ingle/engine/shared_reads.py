"""Ops on memory that another library can write. They read it when called, as eager ops do.

Such an op is launched at once, or else queued on a snapshot of the operand, which lets it fuse.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from ingle.core.shapes import Shape
from ingle.device.backend import Kernel
from ingle.engine.lazy_buffer import LazyBuffer
from ingle.engine.queue import Queue
from ingle.engine.tokens import Token
from ingle.ir.graph import only_views
from ingle.ir.op import Sizes

_SMALL = 64 << 10
"""In bytes. Copying this much costs less than cutting the queue short."""
_MOST_QUEUED_SNAPSHOTS = 32 << 20
"""In bytes. The queue holds its inputs, so those of a loop that is never read would pile up."""


class _ReadNow(LazyBuffer):
    """Shared memory that the queue accepts as an operand, because the op will launch at once."""

    __slots__ = ()
    is_read_now = True


class SharedReads:
    """The caller of each method holds the queue's lock."""

    def __init__(self, queue: Queue, copy: Kernel) -> None:
        self._queue, self._copy = queue, copy
        self._runtime, self._shared = queue.resources.runtime, queue.resources.backend.shared
        # wgpu aborts on a plain copy from a destroyed buffer, where a kernel gives an error.
        self._copies_bytes = self._runtime.shares_memory
        self._small = max(_SMALL, self._runtime.launch_bytes) if self._copies_bytes else 0
        self._snapshot_bytes = 0

    def is_shared(self, x: Any) -> bool:
        if not isinstance(x, LazyBuffer) or x.is_read_now:
            return False
        return x.storage is not None and id(x.storage.block) in self._shared

    @contextlib.contextmanager
    def in_order(self, operands: Sequence[Any]) -> Iterator[None]:
        """If any is shared, order the block's launches with other libraries' work on the device."""
        if not any(map(self.is_shared, operands)):
            yield
            return
        with self._runtime:
            self._runtime.wait_for_others()
            try:
                yield
            finally:
                self._runtime.others_wait()

    def record(self, record: Kernel, token: Token, sizes: Sizes, operands: Sequence[Any]) -> Any:
        """Queue an op that has shared operands. `record` is its ordinary recorder."""
        shared = list(dict.fromkeys(filter(self.is_shared, operands)))
        nbytes = sum(map(_distinct_bytes, shared))
        shapes = (
            [*map(_shape_of, operands)] if nbytes > self._small or len(operands) == 1 else [None]
        )
        call = None if None in shapes else token.call(shapes, sizes)  # type: ignore[arg-type]
        if call and len(operands) == 1 and only_views(call):
            with self.in_order(shared):
                return self._launched(record, operands)
        # A result that is larger than the operands, such as a broadcast, may never be stored.
        stored = sum(spec.nbytes for spec in call.outputs) if call else 0
        if nbytes > self._small and nbytes >= stored:
            with self.in_order(shared):
                found = self._launched(record, operands)
                # A plan may hand an operand back as a result.
                if isinstance(found, LazyBuffer):
                    return self._unshared(found)
                return list(map(self._unshared, found))
        if self._snapshot_bytes > _MOST_QUEUED_SNAPSHOTS:
            self._snapshot_bytes = 0
            self._queue.flush()
        self._snapshot_bytes += nbytes
        with self.in_order(shared):
            snapshots = {id(value): self._snapshot(value) for value in shared}
        return record(*[snapshots.get(id(x), x) for x in operands])

    def _launched(self, record: Kernel, operands: Sequence[Any]) -> Any:
        found = record(
            *[
                _ReadNow(x.storage, x.layout, x.pending_checks) if self.is_shared(x) else x
                for x in operands
            ]
        )
        for value in [found] if isinstance(found, LazyBuffer) else found:
            self._queue.launch(value)
        return found

    def _unshared(self, value: LazyBuffer) -> LazyBuffer:
        return self._snapshot(value) if self.is_shared(value) else value

    def _snapshot(self, value: LazyBuffer) -> LazyBuffer:
        layout, (low, high) = value.layout, value.layout.span
        if layout.size and (low or high > layout.nbytes or not self._copies_bytes):
            copied: LazyBuffer = self._launched(self._copy, [value])
            return copied
        storage = self._queue.resources.memory.pool.allocate(_distinct_bytes(value))
        if layout.size:
            assert value.storage is not None
            self._runtime.copy(storage, value.storage, high)
        return LazyBuffer(storage, layout, value.pending_checks)


def _shape_of(x: Any) -> Shape | None:
    if not isinstance(x, LazyBuffer):
        return ()
    if x.storage is not None:
        return x.layout.shape
    return x.segment.shape_at(x.slot) if x.segment and x.segment.log else None


def _distinct_bytes(value: LazyBuffer) -> int:
    """The size of a snapshot. A broadcast spans fewer bytes than it has, and a slice more."""
    low, high = value.layout.span
    return min(high - low, value.layout.nbytes) if value.layout.size else 0
