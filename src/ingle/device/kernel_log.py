"""What a backend records while a profile window is open."""

from __future__ import annotations

import enum
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ingle.core.public import public
from ingle.device.streams import StreamId


@public("ingle")
class TimingMethod(enum.StrEnum):
    """Whose clock measured a profile."""

    DEVICE = "device"
    SYSTEM = "system"


@public("ingle.extension")
class KernelRecord(NamedTuple):
    """One launch. Times are seconds, on one clock whose zero is arbitrary."""

    name: str
    start: float
    duration: float
    stream: int = 0
    """The `value` of the stream that launched it."""
    source: str = ""
    """The code that was generated for it, if it is no library's."""


class OpenWindow:
    """An open profile window."""

    __slots__ = ("entries", "launches_before", "opened_at")

    def __init__(self, launches_before: int) -> None:
        self.entries: list[Any] = []
        self.launches_before = launches_before
        self.opened_at = time.perf_counter()


class KernelLog:
    """Hands each launch to the windows that are open. Test `windows` before any timing."""

    def __init__(self) -> None:
        self.windows: list[OpenWindow] = []
        self._timing: set[int] = set()
        """The streams that are inside `timed`."""

    def add(self, entry: Any) -> None:
        """Log a `KernelRecord`, or whatever the backend's `read_profile` turns into one."""
        for window in tuple(self.windows):
            window.entries.append(entry)

    def timed(
        self, name: str, launch: Callable[..., Any], *arguments: Any, source: str = ""
    ) -> Any:
        """Run and log a kernel that has finished when it returns. Those it calls are part of it."""
        stream = StreamId.current().value
        if stream in self._timing:
            return launch(*arguments)
        self._timing.add(stream)
        try:
            start = time.perf_counter()
            result = launch(*arguments)
            self.add(KernelRecord(name, start, time.perf_counter() - start, stream, source))
            return result
        finally:
            self._timing.remove(stream)


def span(kernels: Sequence[KernelRecord]) -> float | None:
    """The seconds from the first kernel's start to the last one's end."""
    if not kernels:
        return None
    first = min(kernel.start for kernel in kernels)
    return max(kernel.start - first + kernel.duration for kernel in kernels)
