"""The backend itself: ndarray, with a faster kernel wherever there is one."""

from __future__ import annotations

from typing import Any

from ingle.backends.flex import kernels
from ingle.backends.flex.blocks import in_blocks
from ingle.backends.flex.buffers import Buffers, owns_its_memory
from ingle.backends.ndarray import NdarrayBackend
from ingle.core.dtypes import Array
from ingle.device.backend import Kernel
from ingle.device.records import MemoryUsage, PoolUsage
from ingle.device.selector import Selector
from ingle.device.settings import Settings
from ingle.ir.op import Call


class FlexBackend(NdarrayBackend):
    def __init__(self, selector: Selector) -> None:
        super().__init__(selector, Settings())
        self._buffers = Buffers()

    def prepare(self, call: Call) -> Kernel | None:
        function = (
            kernels.tuned(call)
            or kernels.big_ufunc(call, self._buffers)
            or in_blocks(call, self.kernel_for)
        )
        return self.launcher(function, call) if function else super().prepare(call)

    def prepare_in_place(self, call: Call) -> Kernel | None:
        write = kernels.in_place(call)
        if write is None:
            return None
        overwrite, copy = self.launcher(write, call), self.kernel_for(call)

        def run(x: Array, *operands: Any) -> Array:
            reusable = owns_its_memory(x) and all(each is not x for each in operands)
            return (overwrite if reusable else copy)(x, *operands)  # type: ignore[no-any-return]

        return run

    def memory_usage(self) -> MemoryUsage:
        usage = super().memory_usage()
        spare = PoolUsage("spare", 0, 0, 0, self._buffers.spare_bytes)
        return MemoryUsage((*usage.pools, spare), usage.bytes_peak)

    def memory_cleanup(self) -> None:
        self._buffers.release()
        super().memory_cleanup()
