"""Deferred errors on a device that the host may be unable to wait for, as in a browser.

A read is started, and finished later. It takes the pending checks along, so that launches can go
on meanwhile with fresh flags.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ingle.core.dtypes import Array
from ingle.engine.deferred_errors import Check, DeferredErrors, Run, RunSummaries
from ingle.engine.memory import Storage
from ingle.engine.runtime import Runtime, Transfer


class _Read(NamedTuple):
    transfer: Transfer
    flags: Array
    checks: list[Check | None]
    runs: list[Run]
    summaries: list[RunSummaries]


class AsyncErrors(DeferredErrors):
    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._reads: deque[_Read] = deque()
        """Oldest first, which is the order to settle them in: summaries rest on earlier checks."""

    def start_read(self, requests: Iterable[tuple[Storage, Array]]) -> list[Transfer]:
        """Start to fill the arrays. Once these transfers are done, call `finish_reads`."""
        flags = np.empty(len(self._pending), np.int32)
        transfer = self._runtime.start_read([*requests, (self.flags, flags)])
        self._reads.append(_Read(transfer, flags, self._pending, self._runs, self._summaries))
        self._pending, self._runs, self._summaries = [], [], []
        if flags.size:
            self.clear_flags()
        return [each.transfer for each in self._reads]

    def finish_reads(self, waits: bool = False) -> None:
        """Settle the checks of the reads that are done; with `waits`, of all."""
        while self._reads and (waits or self._reads[0].transfer.is_done):
            transfer, flags, *checks = self._reads[0]
            transfer.finish()  # After a failure the device is unusable, so it stays at the front.
            self._reads.popleft()
            self._resolve(flags.tolist(), *checks)  # type: ignore[arg-type]
            self._run_callbacks()

    def read(self, requests: Iterable[tuple[Storage, Array]]) -> None:
        self.start_read(requests)
        self.finish_reads(waits=True)

    def settle(self) -> None:
        self.finish_reads()
        if self._pending or self._summaries or self._reads:
            self.read(())

    def _free_flags(self) -> None:
        self.finish_reads()
        self.start_read(())
