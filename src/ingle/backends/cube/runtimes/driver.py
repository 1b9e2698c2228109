"""The calls that CUDA and HIP both have. Each raises `DeviceError` if it fails."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from ingle.backends.cube.kernel.ir import Geometry


class Driver(ABC):
    """One GPU, with one stream that all work goes to. Addresses are integers."""

    stream: Any

    @abstractmethod
    def make_current(self) -> None: ...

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
    def seconds_between(self, start: Any, end: Any) -> float:
        """Waits for `end`."""

    @abstractmethod
    def destroy_event(self, event: Any) -> None: ...

    @abstractmethod
    def make_wait(self, stream: int, event: Any) -> None:
        """Have another stream, numbered as in `__dlpack__`, wait for an event."""

    @abstractmethod
    def capture(self, work: Callable[[], None]) -> Any:
        """An executable graph of what `work` puts on the stream."""

    @abstractmethod
    def launch_graph(self, graph: Any) -> None: ...

    @abstractmethod
    def destroy_graph(self, graph: Any) -> None: ...
