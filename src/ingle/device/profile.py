"""The result of profiling a device."""

from __future__ import annotations

import functools
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from ingle.core.public import public
from ingle.device.backend import Backend
from ingle.device.kernel_log import KernelRecord, TimingMethod, span


class ProfileToken:
    """An open window, from `Device.profile_start`."""

    __slots__ = ("_backend", "_open", "_window")

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._window = backend.profile_start()
        self._open = True

    def _close(self) -> Profile:
        backend, self._open = self._backend, False
        read = backend.profile_end(self._window)
        return Profile(str(backend.selector), backend.timing_method, read)


@public("ingle")
class Profile:
    """The kernels that a device launched during a window. `print` it for a table."""

    def __init__(
        self, device: str, timing_method: TimingMethod, read: Callable[[], Sequence[KernelRecord]]
    ) -> None:
        self._device = device
        self.timing_method = timing_method
        self._read: Callable[[], Sequence[KernelRecord]] | None = read
        self._kernels: tuple[KernelRecord, ...] = ()
        self._reading = threading.Lock()

    @property
    def kernels(self) -> tuple[KernelRecord, ...]:
        """Each launch, in order, timed from the first. The first access waits for them."""
        with self._reading:
            if self._read is not None:
                records = sorted(self._read(), key=lambda record: record.start)
                origin = records[0].start if records else 0.0
                self._kernels = tuple(each._replace(start=each.start - origin) for each in records)
                self._read = None
            return self._kernels

    @property
    def duration(self) -> float | None:
        """Seconds from the first kernel's start to the last one's end; `None` if none ran."""
        return span(self.kernels)

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write a trace that Perfetto and chrome://tracing open, with a row for each stream."""
        import json  # Kept out of `import ingle`.

        events: list[dict[str, Any]] = [_label("process_name", 0, self._device)]
        for stream in sorted({kernel.stream for kernel in self.kernels}):
            events.append(_label("thread_name", stream, f"stream {stream}"))
        for name, start, duration, stream, _ in self.kernels:
            times = {"ts": start * 1e6, "dur": duration * 1e6}
            events.append(
                {"name": name, "cat": "kernel", "ph": "X", "pid": 0, "tid": stream} | times
            )
        with open(os.path.expanduser(path), "w", encoding="utf-8") as file:
            json.dump({"traceEvents": events}, file)

    def __str__(self) -> str:
        if self.duration is None:
            return f"{self._device}: no kernel ran"
        by_name: defaultdict[str, list[float]] = defaultdict(list)
        for kernel in self.kernels:
            by_name[kernel.name].append(kernel.duration)
        busy = sum(kernel.duration for kernel in self.kernels)
        width = max(len("kernel"), *map(len, by_name))
        lines = [
            f"{self._device}: {len(self.kernels)} launched in {_time(self.duration)}, "
            f"{_time(busy)} busy ({self.timing_method} time)",
            f"{'kernel':<{width}} {'calls':>7} {'total':>10} {'mean':>10} {'share':>7}",
        ]
        for name, times in sorted(by_name.items(), key=lambda item: -sum(item[1])):
            total = sum(times)
            lines.append(
                f"{name:<{width}} {len(times):>7} {_time(total):>10} "
                f"{_time(total / len(times)):>10} {total / (busy or 1):>7.1%}"
            )
        return "\n".join(lines)

    def __reduce__(self) -> tuple[Any, ...]:
        return Profile, (self._device, self.timing_method, functools.partial(tuple, self.kernels))

    def __repr__(self) -> str:
        return f"Profile({self._device}, timing_method={self.timing_method})"


def _label(what: str, stream: int, name: str) -> dict[str, Any]:
    return {"name": what, "ph": "M", "pid": 0, "tid": stream, "args": {"name": name}}


def _time(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} us"
