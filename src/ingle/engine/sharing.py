"""Memory that others can reach: imports, exports, and copies from another GPU."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from ingle.compiler.layout import ALIGNMENT, Layout, dense, layout_of
from ingle.core.dtypes import Array
from ingle.device.backend import Backend
from ingle.device.host_memory import memory_of
from ingle.device.records import Memory
from ingle.device.shared_memory import Loan
from ingle.engine.engine import Engine
from ingle.engine.memory import Storage
from ingle.engine.queue import LazyBuffer
from ingle.ir.op import Spec


class Sharing(Engine):
    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        with self.queue.lock:
            self.runtime.activate()
            try:
                yield
            finally:
                self.runtime.deactivate()

    def as_current(self) -> contextlib.AbstractContextManager[None]:
        return self.runtime.as_current()

    def allocation(self, handle: LazyBuffer) -> int | None:
        return None if handle.storage is None else id(handle.storage.block)

    def copy(self, handle: LazyBuffer, spec: Spec) -> LazyBuffer:
        with self.locked():
            return self.contiguous([self._copy(handle)])[0]

    def device_pointer(self, handle: LazyBuffer) -> int:
        """The address of a value in row-major order. It is valid while the handle is held."""
        with self.locked():
            (value,) = self.contiguous([handle])
            handle.segment, handle.layout, handle.storage = None, value.layout, value.storage
            return int(storage_of(value).address)

    def share(self, array: Array) -> LazyBuffer | None:
        is_plain = array.dtype.isnative and array.flags.aligned
        return self.import_memory(memory_of(array)) if is_plain else None

    def import_stream(self) -> int | None:
        return self.runtime.stream_number()

    def import_memory(self, memory: Memory) -> LazyBuffer | None:
        shape, dtype, _ = memory.spec
        if memory.place != self.place or memory.address % dtype.itemsize:
            return None
        with self.locked():
            self.runtime.make_room_for_import(memory.spec.nbytes)
            block = self.runtime.foreign_block(memory.address, memory.owner)
        layout = layout_of(shape, memory.strides, dtype, memory.address % ALIGNMENT == 0, True)
        return None if block is None else self._imported(block, 0, layout, memory.read_only)

    def _imported(self, block: Any, offset: int, layout: Layout, read_only: bool) -> LazyBuffer:
        loan = Loan(read_only)
        self.shared.add(id(block), loan)
        return LazyBuffer(Storage(block, offset, loan), layout)

    def export_memory(self, handle: LazyBuffer, spec: Spec, stream: int | None) -> Memory | None:
        with self.locked():
            self._settle(handle)
            if not self.runtime.shares_memory:
                return None
            self.flush()  # The consumer may write to what queued ops still read.
            if self.shared_reads.is_shared(handle):
                self.runtime.wait_for_others()
            self.runtime.consumer_waits(stream)
            storage, strides = storage_of(handle), handle.layout.strides
            loan = self._lend(storage)
            owner = loan, storage
            return Memory(storage.address, spec, strides, self.place, owner, loan.read_only)

    def _settle(self, value: LazyBuffer) -> None:
        """Launch a value and raise what a read would, since its checks can't follow it."""
        self.queue.launch(value)
        if self.checks.has_updates_in_doubt or not all(check.passed for check in value.doubts):
            self.checks.read(())
        self.checks.raise_failure(value.doubts)
        self.checks.raise_owed()

    def _lend(self, storage: Storage) -> Loan:
        loan: Loan | None = self.shared.holder(id(storage.block))
        if loan is None:
            self.shared.add(id(storage.block), loan := Loan())
            self.runtime.hold_until_returned(storage, loan)
        return loan

    def receive(self, source: Backend, handle: LazyBuffer, spec: Spec) -> Any:
        if not (isinstance(source, Sharing) and self.runtime.is_peer(source.runtime) and spec.size):
            return super().receive(source, handle, spec)
        # One lock at a time: another thread may be copying the other way.
        with self.locked():
            storage = self.memory.pool.allocate(spec.nbytes)
            vacant = self.runtime.event()
        with source.locked():
            (value,) = source.contiguous([handle])
            source._settle(value)
            with source.shared_reads.in_order([value]):
                source.runtime.wait_for(vacant)
                source.runtime.copy_to_peer(self.runtime, storage, storage_of(value), spec.nbytes)
            arrived = source.runtime.event()
        with self.locked():
            self.runtime.wait_for(arrived)
        return LazyBuffer(storage, dense(spec.shape, spec.dtype))


def storage_of(value: LazyBuffer) -> Storage:
    assert value.storage is not None
    return value.storage
