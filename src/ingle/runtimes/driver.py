"""The driver calls that CUDA and HIP share. Each raises `DeviceError` if it fails."""

from __future__ import annotations

import contextlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

from ingle.compiler.kernel.ir import Geometry
from ingle.device.records import Hardware
from ingle.runtimes.launches import LoadedKernel
from ingle.runtimes.vendor_api import VendorApi

AFTER_FORK = "can't be used after a fork; use multiprocessing's 'spawn' method"


class Driver(ABC):
    """One GPU, with one stream that all work goes to. Addresses are integers."""

    api: VendorApi
    stream: Any
    is_forked = False
    _context: Any
    """What names this GPU in a copy between peers."""
    _portable: int
    """The flag for pinned memory that every GPU can reach."""
    _relaxed_capture: Any
    _null: Any
    """How the bindings spell a null pointer."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: setattr(self, "is_forked", True))

    @abstractmethod
    def hardware(self) -> Hardware: ...

    @abstractmethod
    def push(self) -> None:
        """Make this the calling thread's GPU."""

    @abstractmethod
    def pop(self) -> None:
        """Undo the thread's last `push`, since other libraries rely on the same setting."""

    @abstractmethod
    def allocate(self, nbytes: int) -> int | None:
        """`None` if there is no room."""

    @abstractmethod
    def copy(self, target: int, source: int, nbytes: int) -> None:
        """In stream order, between any two of device, pinned and pageable memory."""

    @abstractmethod
    def open_peer(self, peer: Any) -> None:
        """Let copies reach another GPU directly. If they can't, the driver stages them."""

    @abstractmethod
    def create_event(self) -> Any: ...

    @abstractmethod
    def make_wait(self, stream: int, event: Any) -> None:
        """Have another stream, numbered as in `__dlpack__`, wait for an event."""

    @abstractmethod
    def wait_for_others(self) -> None:
        """Order the stream after all work that is queued on the GPU's other streams."""

    @abstractmethod
    def others_wait(self) -> None:
        """Order all later work on the GPU's other streams after the stream."""

    @contextlib.contextmanager
    def as_current(self) -> Iterator[None]:
        self.push()
        try:
            yield
        finally:
            self.pop()

    def allocate_pinned(self, nbytes: int) -> int:
        return int(self.api.MemHostAlloc(nbytes, self._portable))

    def copy_to_peer(self, peer: Driver, target: int, source: int, nbytes: int) -> None:
        self.api.MemcpyPeerAsync(target, peer._context, source, self._context, nbytes, self.stream)

    def synchronize(self) -> None:
        self.api.StreamSynchronize(self.stream)

    def load(self, binary: bytes) -> tuple[Any, Any]:
        """What `unload` takes, and the module's function `kernel`."""
        module = self.api.ModuleLoadData(binary)
        # Keep the image: HIP may read it again when it first runs the kernel.
        return (module, binary), self.api.ModuleGetFunction(module, b"kernel")

    def unload(self, loaded: Any) -> None:
        self.api.ModuleUnload(loaded[0])

    def launcher(self, kernel: LoadedKernel, geometry: Geometry) -> Callable[[], None]:
        groups, x, y, _ = geometry
        launch, grid = self.api.unchecked("LaunchKernel"), (groups, 1, 1, x, y, 1)
        given = (kernel.shared_bytes, self.stream, kernel.parameters, self._null)
        arguments = (kernel.function, *grid, *given)

        def start() -> None:
            returned = launch(*arguments)
            if returned[0]:
                self.api.checked(returned)

        return start

    def record_event(self) -> Any:
        """A new event, at the end of the stream."""
        event = self.create_event()
        self.api.EventRecord(event, self.stream)
        return event

    def seconds_between(self, start: Any, end: Any) -> float:
        """Waits for `end`."""
        self.api.EventSynchronize(end)
        return float(self.api.EventElapsedTime(start, end)) / 1000

    def capture(self, work: Callable[[], Any]) -> Any:
        """An executable graph of what `work` puts on the stream."""
        graph = self.capture_graph(work)
        try:
            return self.api.GraphInstantiate(graph, 0)
        finally:
            self.api.unchecked("GraphDestroy")(graph)

    def capture_graph(self, work: Callable[[], Any]) -> Any:
        self.api.StreamBeginCapture(self.stream, self._relaxed_capture)
        try:
            work()
        finally:
            ended = self.api.unchecked("StreamEndCapture")(self.stream)
        return self.api.checked(ended)
