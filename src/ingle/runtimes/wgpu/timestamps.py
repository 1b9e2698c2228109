"""Times on the GPU's own clock."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ingle.core.errors import DeviceError
from ingle.engine.memory import Storage
from ingle.runtimes.wgpu.batch import Batch
from ingle.runtimes.wgpu.binding import api
from ingle.runtimes.wgpu.blocks import BufferBlock
from ingle.runtimes.wgpu.transfers import Transfers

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
    def __init__(self, device: Any, batch: Batch, transfers: Transfers) -> None:
        self._device, self._batch, self._transfers = device, batch, transfers
        self._queries = _Queries(device)
        self._tick = api.timestamp_nanoseconds(device) * 1e-9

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
            usage = api.BufferUsage.QUERY_RESOLVE | api.BufferUsage.COPY_SRC
            buffer = self._device.create_buffer(size=8 * queries.used, usage=usage)
            self._batch.encoder().resolve_query_set(queries.set, 0, queries.used, buffer, 0)
            ticks = np.empty(queries.used, np.uint64)
            self._transfers.read([(Storage(BufferBlock(buffer), 0, None), ticks)])
            queries.ticks = ticks.tolist()
        start, end = queries.ticks[first : first + 2]
        if not start or not end:
            raise DeviceError("profile: the driver left a kernel's timestamps unwritten")
        return start * self._tick, max(end - start, 0) * self._tick
