"""A stream for work that may run beside the device's own, such as a collective."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cuda.bindings import driver as cu

from ingle.runtimes.cuda.driver import api
from ingle.runtimes.streamed import StreamedRuntime


class SecondStream:
    """The device's context must be current for each call."""

    def __init__(self, runtime: StreamedRuntime) -> None:
        self._runtime = runtime
        self._stream = api.StreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING)

    def run(self, launch: Callable[[int], None]) -> Any:
        """Queue work after all that the device has so far. Gives the event at its end."""
        runtime = self._runtime
        runtime.driver.make_wait(int(self._stream), runtime.event().resource)
        launch(int(self._stream))
        done = runtime.hold(runtime.driver.create_event(), api.EventDestroy)
        api.EventRecord(done.resource, self._stream)
        return done
