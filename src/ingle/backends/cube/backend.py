"""The cube backend: the engine, plus transfers, sharing with other libraries, and reports."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ingle.backends.cube.complex import ComplexPairs
from ingle.compiler.layout import ALIGNMENT, Layout, dense, layout_of
from ingle.core.dtypes import Array, DType
from ingle.core.errors import OutOfMemoryError, UnsupportedError
from ingle.device import records
from ingle.device.backend import Backend, Kernel, Resizable
from ingle.device.host_memory import memory_of
from ingle.device.kernel_log import KernelRecord
from ingle.device.selector import Selector
from ingle.device.shared_memory import Loan
from ingle.engine import bags, cofactors, control, ctc, recurrence  # noqa: F401  They add kernels.
from ingle.engine.attention import written_out  # noqa: F401
from ingle.engine.engine import Engine
from ingle.engine.executable import Executable, StaticExecutable
from ingle.engine.lazy_buffer import LazyBuffer, storage_of
from ingle.engine.memory import Storage
from ingle.engine.runtime import Runtime
from ingle.engine.segment import Weight
from ingle.ir.graph import Graph
from ingle.ir.op import Spec
from ingle.ir.resizing import ResizableGraph
from ingle.transforms.complex.lowering import has_complex

_MOST_QUEUED_UPLOAD = 256 << 20
"""In bytes, between flushes. The queue keeps its inputs alive, so uploads would pile up."""


class RealCube(Engine):
    """Handles real dtypes only. `ComplexPairs` builds the complex ones on it."""

    def __init__(self, selector: Selector, runtime: Runtime) -> None:
        super().__init__(selector, runtime)
        self.timing_method, self.place = runtime.timing_method, runtime.place
        self._uploaded = 0

    def allocate(self, spec: Spec) -> LazyBuffer:
        """A value whose memory is still to be written."""
        with self.queue.lock, self.runtime:
            return LazyBuffer(self.memory.pool.allocate(spec.nbytes), dense(spec.shape, spec.dtype))

    def upload(self, array: Array) -> LazyBuffer:
        self._uploaded += array.nbytes
        if self._uploaded > _MOST_QUEUED_UPLOAD:
            self.flush()
        return self.store(array)

    def download(self, handle: LazyBuffer, spec: Spec) -> Array:
        return self.download_all([(handle, spec)])[0]

    def download_all(self, values: Sequence[tuple[LazyBuffer, Spec]]) -> list[Array]:
        with self.queue.lock:
            self.runtime.activate()
            try:
                ready, arrays, requests = self._prepare_download(values)
                self.errors.read(requests)
            finally:
                self.runtime.deactivate()
            self._raise_for(ready)
        return arrays

    def _prepare_download(
        self, values: Sequence[tuple[LazyBuffer, Spec]]
    ) -> tuple[list[LazyBuffer], list[Array], list[tuple[Storage, Array]]]:
        """The values in row-major order, an array for each, and the reads that fill those."""
        ready = self.contiguous([value for value, _ in values])
        if self.shared and any(map(self.shared_reads.is_shared, ready)):
            self.runtime.wait_for_others()
        arrays, requests = [], []
        for value, (_, spec) in zip(ready, values, strict=True):
            try:
                arrays.append(array := np.empty(spec.shape, spec.dtype.numpy))
            except MemoryError as error:
                raise OutOfMemoryError(f"the host has no room for the values: {error}") from error
            if array.size:
                requests.append((storage_of(value), array))
        return ready, arrays, requests

    def _raise_for(self, ready: Sequence[LazyBuffer]) -> None:
        for value in ready:
            self.errors.raise_failure(value.pending_checks)
        self.errors.raise_cancelled()

    def prepare_replay(self, graph: Graph) -> Kernel:
        return Executable(self, graph) if self.takes_graph(graph) else super().prepare_replay(graph)

    def prepare_resizable_replay(self, graph: ResizableGraph) -> Resizable | None:
        if has_complex(graph.graph.specs) or not self.takes_graph(graph.graph):
            return None
        return Executable(self, graph.graph, graph).resizable

    def record_replay(self, replay: Kernel, updated: Sequence[int]) -> Kernel:
        if self.runtime.can_record and isinstance(replay, Executable):
            return StaticExecutable(replay, updated)
        raise UnsupportedError(f"{self.selector} can't record this graph's launches")

    def flush(self) -> None:
        self._uploaded = 0
        self.queue.flush()

    def sync(self) -> None:
        with self.queue.lock, self.runtime:
            self.flush()
            self.errors.read(())
            self.errors.raise_unreported()

    def check(self, handles: Sequence[LazyBuffer]) -> None:
        with self.queue.lock, self.runtime:
            self.flush()
            self.errors.settle()
            self.errors.raise_unreported()
        self.errors.raise_failure(check for value in handles for check in value.pending_checks)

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
        with self.queue.lock, self.runtime:
            self.flush()
            self.static_memory.shrink()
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
        with self.queue.lock, self.runtime:
            return self.runtime.staging(nbytes)

    def profile_start(self) -> Any:
        self.queue.inspectors.append(window := super().profile_start())
        return window

    def profile_end(self, window: Any) -> Callable[[], Sequence[KernelRecord]]:
        self.queue.inspectors.remove(window)
        return super().profile_end(window)

    def read_profile(self, entries: list[Any]) -> Sequence[KernelRecord]:
        with self.queue.lock, self.runtime:
            return self.runtime.read_profile(entries)

    # Memory that others can reach: imports, exports, and copies from another GPU.

    def as_current(self) -> contextlib.AbstractContextManager[None]:
        return self.runtime.as_current()

    def allocation(self, handle: LazyBuffer) -> int | None:
        return None if handle.storage is None else id(handle.storage.block)

    def copy(self, handle: LazyBuffer, spec: Spec) -> LazyBuffer:
        with self.queue.lock, self.runtime:
            return self.contiguous([self._copy(handle)])[0]

    def copy_lazily(self, handle: LazyBuffer, spec: Spec) -> LazyBuffer:
        return self._copies[Weight.of(spec.size)](handle)  # type: ignore[no-any-return]

    def device_pointer(self, handle: LazyBuffer) -> int:
        """The address of a value in row-major order. It is valid while the handle is held."""
        with self.queue.lock, self.runtime:
            (value,) = self.contiguous([handle])
            handle.segment, handle.array = None, None
            handle.layout, handle.storage = value.layout, value.storage
            return int(storage_of(value).address)

    def share(self, array: Array) -> LazyBuffer | None:
        is_plain = array.dtype.isnative and array.flags.aligned
        return self.import_memory(memory_of(array)) if is_plain else None

    def import_stream(self) -> int | None:
        return self.runtime.stream_number()

    def import_memory(self, memory: records.Memory) -> LazyBuffer | None:
        shape, dtype, _ = memory.spec
        if memory.place != self.place or memory.address % dtype.itemsize:
            return None
        with self.queue.lock, self.runtime:
            self.runtime.make_room_for_import(memory.spec.nbytes)
            block = self.runtime.foreign_block(memory.address, memory.owner)
        layout = layout_of(shape, memory.strides, dtype, memory.address % ALIGNMENT == 0, True)
        return None if block is None else self._imported(block, 0, layout, memory.read_only)

    def _imported(self, block: Any, offset: int, layout: Layout, read_only: bool) -> LazyBuffer:
        loan = Loan(read_only)
        self.shared.add(id(block), loan)
        return LazyBuffer(Storage(block, offset, loan), layout)

    def export_memory(
        self, handle: LazyBuffer, spec: Spec, stream: int | None
    ) -> records.Memory | None:
        with self.queue.lock, self.runtime:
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
            return records.Memory(storage.address, spec, strides, self.place, owner, loan.read_only)

    def _settle(self, value: LazyBuffer) -> None:
        """Launch a value and raise what a read would: its checks can't follow it off the device."""
        self.queue.launch(value)
        if self.errors.has_pending_updates or not all(c.passed for c in value.pending_checks):
            self.errors.read(())
        self.errors.raise_failure(value.pending_checks)
        self.errors.raise_cancelled()

    def _lend(self, storage: Storage) -> Loan:
        """Mark a block as shared with another library, for as long as the returned loan lives."""
        loan: Loan | None = self.shared.holder(id(storage.block))
        if loan is None:
            self.shared.add(id(storage.block), loan := Loan())
            self.runtime.hold_until_returned(storage, loan)
        return loan

    def receive(self, source: Backend, handle: LazyBuffer, spec: Spec) -> Any:
        if not (
            isinstance(source, RealCube) and self.runtime.is_peer(source.runtime) and spec.size
        ):
            return super().receive(source, handle, spec)
        # One lock at a time: another thread may be copying the other way.
        with self.queue.lock, self.runtime:
            storage = self.memory.pool.allocate(spec.nbytes)
            allocated = self.runtime.event()
        with source.queue.lock, source.runtime:
            (value,) = source.contiguous([handle])
            source._settle(value)
            with source.shared_reads.in_order([value]):
                source.runtime.wait_for(allocated)
                source.runtime.copy_to_peer(self.runtime, storage, storage_of(value), spec.nbytes)
            arrived = source.runtime.event()
        with self.queue.lock, self.runtime:
            self.runtime.wait_for(arrived)
        return LazyBuffer(storage, dense(spec.shape, spec.dtype))


class CubeBackend(ComplexPairs, RealCube):
    """A runtime's package opens a device as `CubeBackend(selector, runtime)`."""
