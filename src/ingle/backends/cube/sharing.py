"""Memory that other libraries can reach: theirs that we import, and ours that we export."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ingle.backend import records
from ingle.backend.host_memory import memory_of
from ingle.backends.cube.engine import Engine
from ingle.backends.cube.fusion.queue import Value
from ingle.backends.cube.layout import ALIGNMENT, layout_of
from ingle.backends.cube.memory import Storage
from ingle.core.dtypes import Array
from ingle.ir.op import Spec


class _ReadOnly:
    """Marks another library's memory, and each window on it, as not to be written."""


class Sharing(Engine):
    @contextlib.contextmanager
    def _device(self) -> Iterator[None]:
        with self.queue.lock:
            self.runtime.activate()
            yield

    def device_pointer(self, handle: Value) -> int:
        """The address of a value in row-major order. It is valid while the handle is held."""
        with self._device():
            (value,) = self.contiguous([handle])
            handle.segment, handle.layout, handle.storage = None, value.layout, value.storage
            return int(storage_of(value).address)

    def share(self, array: Array) -> Value | None:
        is_plain = array.dtype.isnative and array.flags.aligned
        return self.import_memory(memory_of(array)) if is_plain else None

    def import_memory(self, memory: records.Memory) -> Value | None:
        shape, dtype, _ = memory.spec
        if memory.place != self.place or memory.address % dtype.itemsize:
            return None
        block = self.runtime.foreign_block(memory.address, memory.owner)
        layout = layout_of(shape, memory.strides, dtype, memory.address % ALIGNMENT == 0, True)
        owner = _ReadOnly() if memory.read_only else None
        return None if block is None else Value(Storage(block, 0, owner), layout)

    def export_memory(self, handle: Value, spec: Spec, stream: int | None) -> records.Memory | None:
        with self._device():
            self.queue.launch(handle)
            if not all(check.passed for check in handle.doubts):
                self.checks.read(())
            self.checks.raise_failure(handle.doubts)
            if not self.runtime.shares_memory:
                return None
            self.runtime.consumer_waits(stream)
            storage = storage_of(handle)
            return records.Memory(
                storage.address,
                spec,
                handle.layout.strides,
                self.place,
                storage,
                isinstance(storage.owner, _ReadOnly),
            )

    def import_stream(self) -> int | None:
        return self.runtime.stream_number()


def storage_of(value: Value) -> Storage:
    assert value.storage is not None
    return value.storage
