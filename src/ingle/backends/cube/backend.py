"""The cube backend: the engine, with data on its way in and out, and the device's reports."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ingle.backends.cube.complex import ComplexPairs
from ingle.compiler.layout import dense
from ingle.core import dtypes
from ingle.core.dtypes import Array, DType
from ingle.core.errors import OutOfMemoryError, UnsupportedError
from ingle.device import records
from ingle.device.backend import Kernel
from ingle.device.profiling import KernelRecord
from ingle.device.selector import Selector
from ingle.engine.executable import Executable, StaticExecutable
from ingle.engine.queue import LazyBuffer
from ingle.engine.runtime import Runtime
from ingle.engine.sharing import Sharing, storage_of
from ingle.ir.graph import Graph
from ingle.ir.op import Spec

_MOST_QUEUED_UPLOAD = 256 << 20
"""The queue holds its inputs, so uploads that nothing else holds would pile up."""


class _RealCube(Sharing):
    def __init__(self, selector: Selector, runtime: Runtime) -> None:
        super().__init__(selector, runtime)
        self.timing_method, self.place = runtime.timing_method, runtime.place
        self._uploaded = 0

    def allocate(self, spec: Spec) -> LazyBuffer:
        """A value whose memory is still to be written."""
        with self.locked():
            return LazyBuffer(self.memory.pool.allocate(spec.nbytes), dense(spec.shape, spec.dtype))

    def upload(self, array: Array) -> LazyBuffer:
        self._uploaded += array.nbytes
        if self._uploaded > _MOST_QUEUED_UPLOAD:
            self.flush()
        with self.queue.lock:
            self.runtime.activate()
            try:
                storage = self.memory.pool.allocate(array.nbytes)
                if array.size:
                    self.runtime.write(storage, array)
            finally:
                self.runtime.deactivate()
        return LazyBuffer(storage, dense(array.shape, dtypes.as_dtype(array.dtype)))

    def download(self, handle: LazyBuffer, spec: Spec) -> Array:
        return self.download_all([(handle, spec)])[0]

    def download_all(self, values: Sequence[tuple[LazyBuffer, Spec]]) -> list[Array]:
        with self.queue.lock:
            self.runtime.activate()
            try:
                return self._download_all(values)
            finally:
                self.runtime.deactivate()

    def _download_all(self, values: Sequence[tuple[LazyBuffer, Spec]]) -> list[Array]:
        ready = self.contiguous([value for value, _ in values])
        if self.shared and any(map(self.shared_reads.is_shared, ready)):
            self.runtime.wait_for_others()
        try:
            arrays = [np.empty(spec.shape, spec.dtype.numpy) for _, spec in values]
        except MemoryError as error:
            raise OutOfMemoryError(f"the host has no room for the values: {error}") from error
        pairs = zip(map(storage_of, ready), arrays, strict=True)
        self.checks.read([pair for pair in pairs if pair[1].size])
        self.checks.raise_failure(check for value in ready for check in value.doubts)
        self.checks.raise_owed()
        return arrays

    def prepare_replay(self, graph: Graph) -> Kernel:
        return Executable(self, graph) if self.takes_graph(graph) else super().prepare_replay(graph)

    def record_replay(self, replay: Kernel, updated: Sequence[int]) -> Kernel:
        if self.runtime.can_record and isinstance(replay, Executable):
            return StaticExecutable(replay, updated)
        raise UnsupportedError(f"{self.selector} can't record this graph's launches")

    def flush(self) -> None:
        self._uploaded = 0
        self.queue.flush()

    def sync(self) -> None:
        with self.locked():
            self.flush()
            self.checks.read(())
            self.checks.raise_unreported()

    def check(self, handles: Sequence[LazyBuffer]) -> None:
        with self.locked():
            self.flush()
            self.checks.settle()
            self.checks.raise_unreported()
        self.checks.raise_failure(check for value in handles for check in value.doubts)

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
        with self.locked():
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
        with self.locked():
            return self.runtime.staging(nbytes)

    def read_profile(self, entries: list[Any]) -> Sequence[KernelRecord]:
        with self.locked():
            return self.runtime.read_profile(entries)


class CubeBackend(ComplexPairs, _RealCube):
    """A runtime's package opens a device as `CubeBackend(selector, runtime)`."""
