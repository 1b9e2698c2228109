"""The flex backend: ndarray, with pooled memory, updates in place and registered kernels."""

from __future__ import annotations

from typing import Any

import numpy as np

from ingle.backends.flex import blocks, kernels  # noqa: F401 (both register kernels)
from ingle.backends.flex.buffers import SMALLEST_KEPT, Buffers, owns_its_memory
from ingle.backends.ndarray import NdarrayBackend
from ingle.backends.ndarray.elementwise import UFUNCS, ufunc_for
from ingle.core.shapes import MAX_RANK, Shape
from ingle.device.backend import Kernel
from ingle.device.eager import Function
from ingle.device.records import MemoryUsage, PoolUsage
from ingle.device.selector import Selector
from ingle.device.settings import Settings
from ingle.ir.op import Call

_UFUNC_BUFFER = 1024
"""NumPy copies strided rows that are shorter than this. Its own 8,192 overflow the L1 cache."""


class FlexBackend(NdarrayBackend):
    def __init__(self, selector: Selector) -> None:
        super().__init__(selector, Settings())
        self.families = tuple(dict.fromkeys((selector.name, "flex", *self.families)))
        self._buffers = Buffers()

    def prepare(self, call: Call) -> Kernel | None:
        function = self._big_ufunc(call)
        return self.launcher(function, call) if function else super().prepare(call)

    def _big_ufunc(self, call: Call) -> Function | None:
        """An elementwise op that writes its result over the memory of an earlier, freed one."""
        if call.op.name not in UFUNCS or call.output.nbytes < SMALLEST_KEPT:
            return None
        if not isinstance(ufunc := ufunc_for(call), np.ufunc):
            return None
        tensors = [position for position, spec in enumerate(call.inputs) if spec.shape]

        def run(*operands: Any) -> Any:
            np.setbufsize(_UFUNC_BUFFER)  # Local to this run's copy of the context.
            if all(abs(operands[i].strides[-1]) <= operands[i].itemsize for i in tensors):
                return ufunc(*operands, out=self._buffers.empty(call.output))
            return ufunc(*operands)  # The result takes the transposed operands' layout.

        return run

    def prepare_in_place(self, call: Call) -> Kernel | None:
        write = kernels.in_place(call)
        return write and self._in_place(write, call, owns_its_memory)

    def slice_at_once(self, handle: Any, key: Any) -> tuple[Any, Shape] | None:
        try:
            part = np.asarray(handle[key])  # One element is copied, so it doesn't hold the whole.
        except (IndexError, OverflowError, TypeError, ValueError):
            return None
        return (part, part.shape) if part.ndim <= MAX_RANK else None

    def memory_usage(self) -> MemoryUsage:
        usage = super().memory_usage()
        spare = PoolUsage("spare", 0, 0, 0, self._buffers.spare_bytes)
        return MemoryUsage((*usage.pools, spare), usage.bytes_peak)

    def memory_cleanup(self) -> None:
        self._buffers.release()
        super().memory_cleanup()
