"""The cube backend: the engine, with data on its way in and out, and the device's reports."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ingle.backend import records
from ingle.backend.base import Kernel
from ingle.backend.host_memory import memory_of
from ingle.backend.profiling import KernelRecord
from ingle.backend.selector import Selector
from ingle.backends.cube.checks import raise_failure
from ingle.backends.cube.complex import ComplexPairs
from ingle.backends.cube.engine import Engine
from ingle.backends.cube.fusion.queue import Value
from ingle.backends.cube.layout import ALIGNMENT, dense, layout_of
from ingle.backends.cube.memory import Storage
from ingle.backends.cube.replay import Queued, Recorded
from ingle.backends.cube.runtime import Runtime
from ingle.core import dtypes
from ingle.core.dtypes import Array, DType
from ingle.core.errors import OutOfMemoryError, UnsupportedError
from ingle.ir.graph import Graph
from ingle.ir.op import Spec

_MOST_QUEUED_UPLOAD = 256 << 20
"""The queue holds its inputs, so uploads that nothing else holds would pile up."""


class _ReadOnly:
    """Marks another library's memory, and each window on it, as not to be written."""


class _RealCube(Engine):
    def __init__(self, selector: Selector, runtime: Runtime) -> None:
        super().__init__(selector, runtime)
        self.timing_method, self.place = runtime.timing_method, runtime.place
        self._uploaded = 0

    @contextlib.contextmanager
    def _device(self) -> Iterator[None]:
        with self.queue.lock:
            self.runtime.activate()
            yield

    def allocate(self, spec: Spec) -> Value:
        """A value whose memory is still to be written."""
        with self._device():
            return Value(self.memory.pool.allocate(spec.nbytes), dense(spec.shape, spec.dtype))

    def upload(self, array: Array) -> Value:
        self._uploaded += array.nbytes
        if self._uploaded > _MOST_QUEUED_UPLOAD:
            self.flush()
        with self.queue.lock:
            self.runtime.activate()
            storage = self.memory.pool.allocate(array.nbytes)
            if array.size:
                self.runtime.write(storage, array)
        return Value(storage, dense(array.shape, dtypes.as_dtype(array.dtype)))

    def device_pointer(self, handle: Value) -> int:
        """The address of a value in row-major order. It is valid while the handle is held."""
        with self._device():
            (value,) = self.contiguous([handle])
            handle.segment, handle.layout, handle.storage = None, value.layout, value.storage
            return int(_storage(value).address)

    def download(self, handle: Value, spec: Spec) -> Array:
        return self.download_all([(handle, spec)])[0]

    def download_all(self, values: Sequence[tuple[Value, Spec]]) -> list[Array]:
        with self.queue.lock:
            self.runtime.activate()
            ready = self.contiguous([value for value, _ in values])
            try:
                arrays = [np.empty(spec.shape, spec.dtype.numpy) for _, spec in values]
            except MemoryError as error:
                raise OutOfMemoryError(f"the host has no room for the values: {error}") from error
            pairs = zip(map(_storage, ready), arrays, strict=True)
            self.checks.read([pair for pair in pairs if pair[1].size])
        for value in ready:
            raise_failure(value.doubts)
        return arrays

    def copy(self, handle: Value, spec: Spec) -> Value:
        with self._device():
            return self.contiguous([self._copy(handle)])[0]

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
            raise_failure(handle.doubts)
            if not self.runtime.shares_memory:
                return None
            self.runtime.consumer_waits(stream)
            storage = _storage(handle)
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

    def prepare_replay(self, graph: Graph) -> Kernel:
        return Queued(self, graph) if self.takes_graph(graph) else super().prepare_replay(graph)

    def record_replay(self, replay: Kernel, updated: Sequence[int]) -> Kernel:
        if self.runtime.can_record and isinstance(replay, Queued):
            return Recorded(replay, updated)
        raise UnsupportedError(f"{self.selector} can't record this graph's launches")

    def flush(self) -> None:
        self._uploaded = 0
        self.queue.flush()

    def sync(self) -> None:
        with self._device():
            self.flush()
            self.checks.read(())
            self.checks.raise_unreported()

    def supports_dtype(self, dtype: DType) -> bool:
        return dtype in self.runtime.supported

    def dtype_usage(self, dtype: DType) -> records.DTypeUsage:
        supported = self.supports_dtype(dtype)
        return records.DTypeUsage(supported, supported, dtype in self.runtime.accelerated)

    def hardware(self) -> records.Hardware:
        return self.runtime.hardware()

    def memory_usage(self) -> records.MemoryUsage:
        with self.queue.lock:
            return self.memory.usage()

    def memory_cleanup(self) -> None:
        with self._device():
            self.flush()
            self.commons.shrink()
            self.memory.clean_up()

    @contextlib.contextmanager
    def persistent_allocations(self) -> Iterator[None]:
        self.flush()
        with self.memory.persistently():
            try:
                yield
            finally:
                self.flush()

    def staging(self, nbytes: int) -> Array | None:
        with self._device():
            return self.runtime.staging(nbytes)

    def read_profile(self, entries: list[Any]) -> Sequence[KernelRecord]:
        with self._device():
            return self.runtime.read_profile(entries)


def _storage(value: Value) -> Storage:
    assert value.storage is not None
    return value.storage


class CubeBackend(ComplexPairs, _RealCube):
    """A runtime's package opens a device as `CubeBackend(selector, runtime)`."""
