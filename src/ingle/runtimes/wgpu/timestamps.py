"""Times on the GPU's own clock."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import wgpu
from wgpu.backends.wgpu_native import lib

from ingle.core.errors import DeviceError
from ingle.runtimes.wgpu.batch import Batch

_PER_SET = 1024
_MOST_PASSES = 32
"""The most dispatches in one launch: a sort takes one for each bit of its length."""


def has_timestamps(device: Any) -> bool:
    """Metal offers them, but gives 0 for a pass with no dispatch, and on some Macs for any pass."""
    return "timestamp-query" in device.features and device.adapter.info["backend_type"] != "Metal"


class _Queries:
    def __init__(self, device: Any) -> None:
        self.set = device.create_query_set(type="timestamp", count=_PER_SET)
        self.used = 0
        self.ticks: list[int] = []


class Span(NamedTuple):
    queries: _Queries
    first: int


class Timestamps:
    def __init__(self, device: Any, batch: Batch) -> None:
        self._device, self._batch = device, batch
        self._queries = _Queries(device)
        # wgpu-py has no wrapper for this call. The period is in nanoseconds.
        self._tick = lib.wgpuQueueGetTimestampPeriod(device.queue._internal) * 1e-9

    def around(self, work: Callable[[], None]) -> Span:
        if self._queries.used == _PER_SET:
            self._queries = _Queries(self._device)
        span = Span(self._queries, self._queries.used)
        self._queries.used += 2
        self._batch.make_room(_MOST_PASSES)  # Or the gap between two submissions would be timed.
        self._batch.write_timestamp(span.queries.set, span.first)
        try:
            work()
        finally:
            self._batch.write_timestamp(span.queries.set, span.first + 1)
        return span

    def seconds(self, span: Span) -> tuple[float, float]:
        """Its start and duration. This waits for it."""
        queries, first = span
        if len(queries.ticks) <= first:
            usage = wgpu.BufferUsage.QUERY_RESOLVE | wgpu.BufferUsage.COPY_SRC
            buffer = self._device.create_buffer(size=8 * queries.used, usage=usage)
            self._batch.encoder().resolve_query_set(queries.set, 0, queries.used, buffer, 0)
            self._batch.submit()
            queries.ticks = np.frombuffer(self._device.queue.read_buffer(buffer), "u8").tolist()
        start, end = queries.ticks[first : first + 2]
        if not start or not end:
            raise DeviceError("profile: the driver left a kernel's timestamps unwritten")
        return start * self._tick, max(end - start, 0) * self._tick
