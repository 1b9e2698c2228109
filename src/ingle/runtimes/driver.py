"""The calls that CUDA and HIP both have. Each raises `DeviceError` if it fails."""

from __future__ import annotations

import contextlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

from ingle.compiler.kernel.ir import Geometry


class Driver(ABC):
    """One GPU, with one stream that all work goes to. Addresses are integers."""

    stream: Any
    ordinal: int
    is_forked = False

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: setattr(self, "is_forked", True))

    @abstractmethod
    def push(self) -> None:
        """Make this the calling thread's GPU."""

    @abstractmethod
    def pop(self) -> None:
        """Undo the thread's last `push`, since other libraries go by the same setting."""

    @contextlib.contextmanager
    def as_current(self) -> Iterator[None]:
        self.push()
        try:
            yield
        finally:
            self.pop()

    @abstractmethod
    def allocate(self, nbytes: int) -> int | None:
        """`None` if there is no room."""

    @abstractmethod
    def free(self, address: int) -> None: ...

    @abstractmethod
    def allocate_pinned(self, nbytes: int) -> int: ...

    @abstractmethod
    def free_pinned(self, address: int) -> None: ...

    @abstractmethod
    def copy(self, target: int, source: int, nbytes: int) -> None:
        """In stream order, between any two of device, pinned and ordinary memory."""

    @abstractmethod
    def open_peer(self, peer: Any) -> None:
        """Let copies reach another GPU directly. If they can't, the driver stages them."""

    @abstractmethod
    def copy_to_peer(self, peer: Any, target: int, source: int, nbytes: int) -> None: ...

    @abstractmethod
    def synchronize(self) -> None: ...

    @abstractmethod
    def load(self, binary: bytes) -> tuple[Any, Any]:
        """A module, and its function `kernel`."""

    @abstractmethod
    def unload(self, module: Any) -> None: ...

    @abstractmethod
    def launcher(self, function: Any, geometry: Geometry, parameters: int) -> Callable[[], None]:
        """`parameters` is the address of a pointer to the kernel's one argument."""

    @abstractmethod
    def record_event(self) -> Any:
        """A new event, at the end of the stream."""

    @abstractmethod
    def synchronize_event(self, event: Any) -> None: ...

    @abstractmethod
    def seconds_between(self, start: Any, end: Any) -> float:
        """Waits for `end`."""

    @abstractmethod
    def destroy_event(self, event: Any) -> None: ...

    @abstractmethod
    def make_wait(self, stream: int, event: Any) -> None:
        """Have another stream, numbered as in `__dlpack__`, wait for an event."""

    @abstractmethod
    def wait_for_others(self) -> None:
        """Order the stream after all work that is queued on the GPU's other streams."""

    @abstractmethod
    def others_wait(self) -> None:
        """Order all later work on the GPU's other streams after the stream."""

    @abstractmethod
    def capture(self, work: Callable[[], None]) -> Any:
        """An executable graph of what `work` puts on the stream."""

    @abstractmethod
    def launch_graph(self, graph: Any) -> None: ...

    @abstractmethod
    def destroy_graph(self, graph: Any) -> None: ...
