"""Cube on a wgpu device: a flush submits the batch, and buffers can be shared."""

from __future__ import annotations

import dataclasses
from typing import Any

from ingle.backends.cube.backend import CubeBackend
from ingle.compiler.layout import ALIGNMENT, layout_of
from ingle.core import dtypes
from ingle.core.dtypes import DType
from ingle.core.shapes import contiguous_strides
from ingle.device.records import DTypeUsage
from ingle.device.selector import Selector
from ingle.device.shared_memory import Loan
from ingle.engine import gpu  # noqa: F401 (it registers the routines)
from ingle.engine.lazy_buffer import LazyBuffer, storage_of
from ingle.engine.memory import Storage
from ingle.ir.op import Spec
from ingle.runtimes.wgpu import convolution  # noqa: F401 (it registers the routines)
from ingle.runtimes.wgpu.blocks import BufferBlock
from ingle.runtimes.wgpu.runtime import WgpuRuntime


class WgpuBackend(CubeBackend):
    runtime: WgpuRuntime

    def __init__(self, selector: Selector, runtime: WgpuRuntime, exclusive_pages: bool) -> None:
        super().__init__(selector, runtime)
        self.memory.dynamic.exact = exclusive_pages

    def dtype_usage(self, dtype: DType) -> DTypeUsage:
        usage = super().dtype_usage(dtype)
        # Float16's subnormals are normal numbers in float32, which it computes in.
        if not (usage.arithmetic and dtype.is_inexact) or dtype is dtypes.float16:
            return usage
        with self.queue.lock, self.runtime:
            keeps = self.runtime.keeps_subnormals(dtypes.accumulator(dtypes.real_part(dtype)))
        return dataclasses.replace(usage, keeps_subnormals=keeps)

    def flush(self) -> None:
        with self.queue.lock, self.runtime:
            super().flush()
            self.runtime.batch.submit()

    def export_storage(self, handle: LazyBuffer, spec: Spec) -> tuple[Storage, Loan]:
        """A value in row-major order where a shader can bind it, with its work submitted."""
        alignment = self.runtime.device.limits["min-storage-buffer-offset-alignment"]
        with self.queue.lock, self.runtime:
            (value,) = self.contiguous([handle])
            if value.storage and value.storage.offset % alignment:
                value = self.copy(value, spec)
            self._settle(value)
            self.flush()  # The application may write to buffers that queued ops still read.
            handle.segment, handle.layout, handle.storage = None, value.layout, value.storage
            return storage_of(value), self._lend(storage_of(value))

    def import_buffer(self, buffer: Any, offset: int, spec: Spec) -> LazyBuffer:
        shape, dtype, _ = spec
        layout = layout_of(shape, contiguous_strides(shape), dtype, offset % ALIGNMENT == 0, True)
        return self._imported(BufferBlock(buffer, is_foreign=True), offset, layout, read_only=False)
