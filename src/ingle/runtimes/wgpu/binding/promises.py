"""Waiting in a browser: by `await`, or by suspending the whole stack where JSPI allows it."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Generator
from typing import Any

from pyodide.ffi import can_run_sync, run_sync

from ingle.core.errors import UnsupportedError

_TO_READ = (
    "this needs to wait for the GPU, and the browser can't suspend Python here. Use "
    "`await ingle.read_async(...)` for values, or `await device.sync_async()` first for the rest"
)


def check_can_wait(advice: str = _TO_READ) -> None:
    if not can_run_sync():
        raise UnsupportedError(advice)


class TaskLock:
    """Keeps other tasks out of a device while one is suspended halfway through a launch.

    All tasks share one thread, so a thread's lock would let each of them in.
    """

    def __init__(self) -> None:
        self._released: asyncio.Future[None] | None = None

    def acquire(self) -> None:
        while self._released is not None:
            check_can_wait(
                "another task is waiting for this device, and the browser can't suspend Python "
                "here. Use the device from an async function"
            )
            run_sync(self._released)

    def release(self, *error: object) -> None:
        """It is held only by `suspend`, since no other task can run at any other time."""

    __enter__, __exit__ = acquire, release

    def suspend(self, future: asyncio.Future[Any]) -> None:
        released = self._released = asyncio.get_event_loop().create_future()
        try:
            run_sync(asyncio.wait([future]))
        finally:
            self._released = None
            released.set_result(None)


class Promise:
    """Work that has been started, with the methods of wgpu-py's `GPUPromise`."""

    def __init__(self, work: Awaitable[Any], lock: TaskLock | None = None, advice: str = _TO_READ):
        self._future, self._lock, self._advice = asyncio.ensure_future(work), lock, advice
        # Nobody may come for the result, and asyncio would then log a failure.
        self._future.add_done_callback(lambda done: done.cancelled() or done.exception())

    def done(self) -> bool:
        return self._future.done()

    def sync_wait(self) -> Any:
        if not self.done():
            check_can_wait(self._advice)
            (self._lock or TaskLock()).suspend(self._future)
        return self._future.result()

    def __await__(self) -> Generator[Any, None, Any]:
        return asyncio.shield(self._future).__await__()  # Cancelling a reader leaves the work be.
