"""Cube on a browser's WebGPU, where results come back only by way of the event loop."""

from __future__ import annotations

from collections.abc import Awaitable, Sequence

from pyodide.ffi import run_sync

from ingle.backends.cube.backend import RealCube
from ingle.backends.cube.wgpu.backend import WgpuBackend
from ingle.core.dtypes import Array
from ingle.engine.async_errors import AsyncErrors
from ingle.engine.lazy_buffer import LazyBuffer
from ingle.engine.runtime import Transfer
from ingle.ir.op import Spec
from ingle.runtimes.wgpu.binding.promises import check_can_wait


class _AsyncReads(RealCube):
    """A plain read awaits the async one, with the lock released, so that other tasks go on."""

    errors_type = AsyncErrors
    errors: AsyncErrors

    def download_all(self, values: Sequence[tuple[LazyBuffer, Spec]]) -> list[Array]:
        check_can_wait()
        return run_sync(_AsyncReads.download_async(self, values))  # type: ignore[no-any-return]

    def download_async(self, values: Sequence[tuple[LazyBuffer, Spec]]) -> Awaitable[list[Array]]:
        with self.queue.lock:
            ready, arrays, requests = self._prepare_download(values)
            transfers = self.errors.start_read(requests)

        async def finish() -> list[Array]:
            await self._arrival(transfers)
            self._raise_for(ready)
            return arrays

        return finish()

    def sync(self) -> None:
        check_can_wait()
        run_sync(self.sync_async())

    async def sync_async(self) -> None:
        with self.queue.lock:
            self.flush()
            transfers = self.errors.start_read(())
        await self._arrival(transfers)
        self.errors.raise_unreported()

    async def _arrival(self, transfers: Sequence[Transfer]) -> None:
        for transfer in transfers:
            await transfer.arrival()
        with self.queue.lock:
            self.errors.finish_reads()


class BrowserBackend(WgpuBackend, _AsyncReads):
    """`_AsyncReads` comes after `ComplexPairs`, and so sees real values only."""
