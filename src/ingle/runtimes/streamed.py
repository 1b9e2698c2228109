"""What the CUDA and ROCm runtimes share: everything but the driver, the compiler and libraries."""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ingle.compiler.kernel.ir import Geometry, Kernel
from ingle.core.dtypes import Array
from ingle.device.backend import Backend
from ingle.device.kernel_log import KernelRecord, TimingMethod
from ingle.device.records import Hardware
from ingle.device.shared_memory import Loan
from ingle.device.streams import StreamId
from ingle.engine import gpu  # noqa: F401 (it registers the routines)
from ingle.engine.memory import Storage
from ingle.engine.runtime import Held, Launch, Runtime
from ingle.runtimes.blocks import RawBlock
from ingle.runtimes.driver import Driver
from ingle.runtimes.launches import KernelLaunch, LoadedKernel

_SMALL_TRANSFER = 1 << 16
_UPLOAD_BUFFER_BYTES = 16 << 20
_READBACK_BYTES = 1 << 20
_MOST_RELEASES = 1024
_IMPORTS_IN_A_ROUND = 32 << 20


class StreamedRuntime(Runtime):
    timing_method = TimingMethod.DEVICE
    shares_memory = True
    compiles_in_parallel = True
    can_record = can_overwrite = True
    launch_bytes = 4 << 20

    def __init__(self, driver: Driver) -> None:
        self.driver, self._api = driver, driver.api
        self.stream = int(driver.stream)
        self.releases: list[Callable[[], Any]] = []
        """Of resources that nothing holds. They run when the stream is next synchronized."""
        with driver.as_current():
            self._readback = driver.allocate_pinned(_READBACK_BYTES)
        self._readback_bytes: Any = (ctypes.c_uint8 * _READBACK_BYTES).from_address(self._readback)
        self._staged = 0
        """How many bytes of the upload buffer the stream may still have to read."""
        self._returned: list[Storage] = []
        """Exports that their consumers have dropped, perhaps with work on them still queued."""
        self._imported = 0
        """The bytes of other libraries' memory that this round has imported."""
        self._retiring: list[Callable[[], Any]] = []
        """Releases that are due once the stream has passed `_retiring_at`."""
        self._retiring_at: Held | None = None
        self._peers: set[Driver] = set()

    def hardware(self) -> Hardware:
        return self.driver.hardware()

    def hold(self, resource: Any, release: Callable[[Any], Any]) -> Held:
        """The release is put off until the stream has drained: queued work may still use it."""
        later = functools.partial(release, resource)
        return Held(resource, functools.partial(self.releases.append, later))

    def activate(self) -> None:
        self.driver.push()
        if self._returned or len(self.releases) > _MOST_RELEASES:
            try:
                self._collect()
            except BaseException:
                self.driver.pop()
                raise

    def _collect(self) -> None:
        if count := len(self._returned):
            self.driver.wait_for_others()
            del self._returned[:count]
        if len(self.releases) > _MOST_RELEASES:
            self._synchronize()

    def deactivate(self) -> None:
        self.driver.pop()

    def as_current(self) -> contextlib.AbstractContextManager[None]:
        return self.driver.as_current()

    def _synchronize(self) -> None:
        self.driver.synchronize()
        self._staged = self._imported = 0
        while self._retiring:
            self._retiring.pop()()
        while self.releases:
            self.releases.pop()()

    def allocate(self, nbytes: int) -> RawBlock | None:
        address = self.driver.allocate(nbytes)
        return None if address is None else RawBlock(address)

    def free(self, block: RawBlock) -> None:
        self._synchronize()
        self._api.MemFree(block.address)

    def foreign_block(self, address: int, owner: Any) -> RawBlock:
        return RawBlock(address, self.hold(owner, lambda owner: None))

    def make_room_for_import(self, nbytes: int) -> None:
        """Imports are released in rounds. Each waits only for the last, so the GPU never idles."""
        if self._imported > _IMPORTS_IN_A_ROUND:
            if self._retiring and self._retiring_at:
                self._api.EventSynchronize(self._retiring_at.resource)
            while self._retiring:
                self._retiring.pop()()
            self._retiring_at, self._imported = self.event(), 0
            while self.releases:
                self._retiring.append(self.releases.pop())
        self._imported += nbytes

    def hold_until_returned(self, storage: Storage, loan: Loan) -> None:
        loan.when_returned(self._returned, storage)

    def staging(self, nbytes: int) -> Array:
        address = self.driver.allocate_pinned(max(nbytes, 1))
        memory: Any = (ctypes.c_uint8 * nbytes).from_address(address)
        memory.owner = self.hold(address, self._api.MemFreeHost)
        return np.frombuffer(memory, np.uint8)

    def write(self, storage: Storage, array: Array) -> None:
        """The driver stages a small copy from pageable memory, but blocks on a bigger one."""
        if array.nbytes <= _SMALL_TRANSFER:
            # Copy first: if the array is pinned, the driver would read it after we return.
            own = (ctypes.c_char * array.nbytes).from_buffer_copy(array.tobytes())
            self.driver.copy(storage.address, ctypes.addressof(own), array.nbytes)
        elif array.nbytes <= _UPLOAD_BUFFER_BYTES // 4:
            self.driver.copy(storage.address, self._stage(array), array.nbytes)
        else:
            self.driver.copy(storage.address, array.ctypes.data, array.nbytes)
            self._synchronize()

    def _stage(self, array: Array) -> int:
        """The address of a copy in pinned memory, valid until the stream is synchronized."""
        if self._staged + array.nbytes > _UPLOAD_BUFFER_BYTES:
            self._synchronize()
        address = self._upload_buffer + self._staged
        self._staged += array.nbytes + -array.nbytes % 256
        ctypes.memmove(address, array.ctypes.data, array.nbytes)
        return address

    @functools.cached_property
    def _upload_buffer(self) -> int:
        return self.driver.allocate_pinned(_UPLOAD_BUFFER_BYTES)

    def read(self, requests: Sequence[tuple[Storage, Array]]) -> None:
        """Small values come through pinned memory, since a copy to pageable memory blocks."""
        arriving, end = [], 0
        for storage, array in requests:
            if end + array.nbytes <= _READBACK_BYTES:
                self.driver.copy(self._readback + end, storage.address, array.nbytes)
                pinned: Array = np.ndarray(array.shape, array.dtype, self._readback_bytes, end)
                arriving.append((array, pinned))
                end += array.nbytes
            else:
                self.driver.copy(array.ctypes.data, storage.address, array.nbytes)
        self._synchronize()
        for array, pinned in arriving:
            array[...] = pinned

    def copy(self, target: Storage, source: Storage, nbytes: int) -> None:
        self.driver.copy(target.address, source.address, nbytes)

    def is_peer(self, other: Runtime) -> bool:
        return other.name == self.name

    def copy_to_peer(self, peer: Any, target: Storage, source: Storage, nbytes: int) -> None:
        if peer.driver not in self._peers:
            self.driver.open_peer(peer.driver)
            self._peers.add(peer.driver)
        self.driver.copy_to_peer(peer.driver, target.address, source.address, nbytes)

    def load(self, binary: bytes, kernel: Kernel) -> Any:
        module, function = self.driver.load(binary)
        return LoadedKernel(self.hold(module, self.driver.unload), function, kernel)

    def launcher(self, loaded: Any, geometry: Geometry, numbers: Sequence[int]) -> Launch:
        return KernelLaunch(loaded, geometry, numbers, self.driver.launcher(loaded, geometry)).run

    def record(self, work: Sequence[Callable[[], None]]) -> Callable[[], None]:
        captured = self.driver.capture(lambda: [start() for start in work])
        graph = self.hold(captured, self._api.GraphExecDestroy)
        return lambda: self._api.GraphLaunch(graph.resource, self.driver.stream)

    def event(self) -> Held:
        return self.hold(self.driver.record_event(), self._api.EventDestroy)

    def wait_for(self, event: Held) -> None:
        self.driver.make_wait(self.stream, event.resource)

    def wait_for_others(self) -> None:
        self.driver.wait_for_others()

    def others_wait(self) -> None:
        self.driver.others_wait()

    def timed(self, backend: Backend, name: str, source: str, launch: Launch, *args: Any) -> None:
        start = self.event()
        launch(*args)
        backend.kernel_log.add((name, start, self.event(), StreamId.current().value, source))

    def read_profile(self, entries: list[Any]) -> Sequence[KernelRecord]:
        def between(start: Held, end: Held) -> float:
            return self.driver.seconds_between(start.resource, end.resource)

        return [
            KernelRecord(name, between(entries[0][1], start), between(start, end), *rest)
            for name, start, end, *rest in entries
        ]

    def consumer_waits(self, stream: int | None) -> None:
        if stream is None:
            self._synchronize()
        elif stream not in (-1, self.stream):
            self.driver.make_wait(stream, self.event().resource)

    def stream_number(self) -> int:
        return self.stream
