"""The wgpu runtime."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from ingle.compiler.kernel.builder import Builder
from ingle.compiler.kernel.ir import Geometry, Kernel
from ingle.compiler.kernel.loops import ceil_div
from ingle.compiler.layout import Layout
from ingle.compiler.render import wgsl
from ingle.core import dtypes
from ingle.core.dtypes import Array, DType
from ingle.core.errors import DeviceError, OutOfMemoryError
from ingle.device.backend import Backend
from ingle.device.kernel_log import KernelRecord, TimingMethod
from ingle.device.records import Hardware
from ingle.device.streams import StreamId
from ingle.engine.memory import Storage
from ingle.engine.runtime import Launch, Runtime, Transfer
from ingle.runtimes.wgpu.adapters import kind_name
from ingle.runtimes.wgpu.batch import Batch
from ingle.runtimes.wgpu.binding import api
from ingle.runtimes.wgpu.blocks import BufferBlock, narrowing
from ingle.runtimes.wgpu.capabilities import Capabilities
from ingle.runtimes.wgpu.kernels import Launchers, Shader
from ingle.runtimes.wgpu.timestamps import Timestamps, has_timestamps
from ingle.runtimes.wgpu.transfers import Transfers, whole_words

_USAGE = api.BufferUsage.STORAGE | api.BufferUsage.COPY_SRC | api.BufferUsage.COPY_DST
_SHARED_USAGE = api.BufferUsage.VERTEX | api.BufferUsage.INDEX
"""So that an application can draw from a tensor."""
_COPY_GROUP = 256


class WgpuRuntime(Runtime):
    name = "wgpu"
    toolchain = "WGSL"

    def __init__(self, device: Any, capabilities: Capabilities, tasks_max: int) -> None:
        self.device, self.capabilities, self._process = device, capabilities, os.getpid()
        self.target, self.supported = capabilities.target, capabilities.supported
        self.matmul_dtypes = [d for d in dtypes.FLOATS if d in self.supported]
        self.batch = Batch(device, tasks_max)
        self._launchers = Launchers(device, self.batch, self.target.binding_bytes)
        self._transfers = Transfers(device, self.batch)
        self._keeps_subnormals: dict[DType, bool] = {}
        if has_timestamps(device):
            self.timing_method = TimingMethod.DEVICE

    def hardware(self) -> Hardware:
        adapter = self.device.adapter
        driver = f"{adapter.info['backend_type']} {adapter.info['description']}".strip()
        kind: Any = "cpu" if kind_name(adapter) == "cpu" else "gpu"
        return Hardware(adapter.info["device"], kind, None, f"{driver}, {api.VERSION}")

    def activate(self) -> None:
        if os.getpid() != self._process:
            raise DeviceError(
                "wgpu can't be used after a fork; use multiprocessing's 'spawn' method"
            )

    def others_wait(self) -> None:
        self.batch.submit()  # The application uses the same queue.

    def allocate(self, nbytes: int) -> BufferBlock | None:
        if nbytes > (limit := self.capabilities.largest_buffer):
            raise OutOfMemoryError(
                f"wgpu has no room for a buffer of {nbytes:,} bytes: "
                f"this device's limit for one tensor is {limit:,} bytes"
            )
        try:
            return BufferBlock(self.device.create_buffer(size=nbytes, usage=_USAGE | _SHARED_USAGE))
        except api.GPUOutOfMemoryError:
            self.read(())  # Freed buffers go back only once the work that used them is done.
            return None

    def free(self, block: BufferBlock) -> None:
        self.batch.submit()
        block.buffer.destroy()

    def write(self, storage: Storage, array: Array) -> None:
        self._transfers.write(storage, array)

    def read(self, requests: Sequence[tuple[Storage, Array]]) -> None:
        self._transfers.read(requests)

    def start_read(self, requests: Sequence[tuple[Storage, Array]]) -> Transfer:
        return self._transfers.start_read(requests)

    def can_wait(self) -> bool:
        return api.can_wait()

    def new_lock(self) -> Any:
        return api.lock_of(self.device)

    def copy(self, target: Storage, source: Storage, nbytes: int) -> None:
        if source.offset % 4:  # WebGPU's own copy starts on a word.
            geometry = Geometry(ceil_div(nbytes, _COPY_GROUP), _COPY_GROUP)
            self.launcher(self._byte_copy, geometry, [nbytes])([source, target], ())
        else:
            ends = source.block.buffer, source.offset, target.block.buffer, target.offset
            self.batch.encoder().copy_buffer_to_buffer(*ends, whole_words(nbytes))

    @functools.cached_property
    def _byte_copy(self) -> Shader:
        builder, index = Builder("copy", self.target), dtypes.uint32
        source, target = builder.buffer(dtypes.uint8), builder.buffer(dtypes.uint8, True)
        position = builder.place("group", index) * _COPY_GROUP + builder.place("x", index)
        with builder.when(position < builder.parameter(index)):
            builder.store(target, position, builder.load(source, position))
        return self._shader(builder.kernel)

    def keeps_subnormals(self, dtype: DType) -> bool:
        """WGSL leaves it to the driver, and no feature tells, so a kernel tries it."""
        if dtype not in self._keeps_subnormals:
            builder, found = Builder("subnormal", self.target), np.zeros(1, dtype.numpy)
            product = builder.parameter(dtype) * builder.parameter(dtype)
            builder.store(builder.buffer(dtype, True), builder.constant(0, dtypes.int32), product)
            storage = Storage(BufferBlock(self.device.create_buffer(size=8, usage=_USAGE)), 0, None)
            factors = float(np.finfo(dtype.numpy).tiny), 0.5
            self.launcher(self._shader(builder.kernel), Geometry(1), ())([storage], factors)
            self.read([(storage, found)])
            self._keeps_subnormals[dtype] = bool(found[0])
        return self._keeps_subnormals[dtype]

    def _shader(self, kernel: Kernel) -> Shader:
        return self.load(self.render(kernel).encode(), kernel)

    def render(self, kernel: Kernel) -> str:
        return wgsl.render(kernel, self.capabilities.dialect)

    def compile(self, source: str) -> bytes:
        """wgpu exposes no binaries, so the source stands in. Drivers cache their own on disk."""
        return source.encode()

    def load(self, binary: bytes, kernel: Kernel) -> Shader:
        return Shader(self.device, binary.decode(), kernel, self.capabilities.dialect)

    def launcher(self, loaded: Shader, geometry: Geometry, numbers: Sequence[int]) -> Launch:
        return self._launchers.make(loaded, geometry, numbers)

    def reading(self, launch: Launch, layouts: Sequence[Layout]) -> Launch:
        return narrowing(launch, layouts, self.target.binding_bytes)

    @functools.cached_property
    def _timestamps(self) -> Timestamps:
        return Timestamps(self.device, self.batch, self._transfers)

    def timed(self, backend: Backend, name: str, source: str, launch: Launch, *args: Any) -> None:
        if self.timing_method is TimingMethod.DEVICE:
            span = self._timestamps.around(lambda: launch(*args))
            backend.kernel_log.add((name, span, StreamId.current().value, source))
            return

        def launch_and_wait() -> None:
            launch(*args)
            self.read(())

        self.read(())
        backend.kernel_log.timed(name, launch_and_wait, source=source)

    def read_profile(self, entries: list[Any]) -> Sequence[KernelRecord]:
        if self.timing_method is not TimingMethod.DEVICE:
            return entries
        seconds = self._timestamps.seconds
        return [KernelRecord(name, *seconds(span), *rest) for name, span, *rest in entries]
