"""The browser's WebGPU objects, with as much of wgpu-py's interface as the runtime uses."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import re
from collections import deque
from collections.abc import Awaitable, Iterator, Sequence
from typing import Any

from js import GPUMapMode, Object
from pyodide.ffi import JsException, to_js

from ingle.runtimes.wgpu.binding.promises import Promise, TaskLock

TO_INITIALISE = (
    "the browser can't suspend Python here, so initialise the device first: "
    "`await Device.wgpu_options().init_async()`"
)
_FEATURES = {"subgroups": "subgroup"}
"""wgpu-py's names, where they differ."""
_SUBGROUP_DIRECTIVES = "enable subgroups; diagnostic(off, subgroup_uniformity); "
"""wgpu has them on by default. Kernels shuffle only where the whole subgroup takes part."""


class GPUError(Exception):
    """What the browser has reported."""


@functools.cache
def _camel_case(name: str) -> str:
    return re.sub("_(.)", lambda found: found[1].upper(), name)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {_camel_case(name): _plain(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_plain(each) for each in value]
    return value.js if isinstance(value, Buffer) else value


def descriptor(**fields: Any) -> Any:
    return to_js(_plain(fields), dict_converter=Object.fromEntries)


def _limits(js: Any) -> dict[str, str]:
    """The browser's name for each of wgpu-py's."""
    names = Object.keys(Object.getPrototypeOf(js.limits))
    return {re.sub("([A-Z])", r"-\1", name).lower(): name for name in names}


class _Capable:
    def __init__(self, js: Any) -> None:
        self.js = js
        self.features = {_FEATURES.get(name, name) for name in js.features}
        self.limits = {own: getattr(js.limits, name) for own, name in _limits(js).items()}


class Adapter(_Capable):
    def __init__(self, js: Any) -> None:
        super().__init__(js)
        info = js.info
        # A browser names the vendor, but doesn't say whether the GPU has memory of its own.
        type_ = "DiscreteGPU" if info.vendor == "nvidia" else "IntegratedGPU"
        sizes = {getattr(info, name, None) for name in ("subgroupMinSize", "subgroupMaxSize")}
        self.info = {
            "device": info.description or f"{info.vendor} {info.architecture}".strip() or "GPU",
            "description": "",
            "backend_type": "WebGPU",
            "adapter_type": "CPU" if getattr(info, "isFallbackAdapter", False) else type_,
            "vendor_id": 0,
            "subgroup_size": sizes.pop() if len(sizes) == 1 else None,
        }

    def request_device_async(
        self, label: str, required_features: Sequence[str], required_limits: dict[str, int]
    ) -> Promise:
        features = [f for f in self.js.features if _FEATURES.get(f, f) in required_features]
        limits = {name: required_limits[own] for own, name in _limits(self.js).items()}
        wanted = descriptor(label=label, required_features=features, required_limits=limits)

        async def request() -> Device:
            return Device(self, await self.js.requestDevice(wanted))

        return Promise(request(), advice=TO_INITIALISE)


class Device(_Capable):
    """A browser reports errors late, and drops any submission that uses what failed.

    So each call runs in an error scope, and no read succeeds before the earlier scopes are clean.
    """

    def __init__(self, adapter: Adapter, js: Any) -> None:
        super().__init__(js)
        self.adapter, self.queue, self.lock = adapter, Queue(self), TaskLock()
        self._lost = asyncio.ensure_future(js.lost)
        self._scopes: deque[tuple[str, asyncio.Future[Any]]] = deque()
        self._failure: str | None = None

    @contextlib.contextmanager
    def scope(self, what: str, *filters: str) -> Iterator[None]:
        filters = ("validation", *filters)
        for name in filters:
            self.js.pushErrorScope(name)
        try:
            yield
        except JsException as error:
            raise GPUError(f"{what}: {error}") from error
        finally:
            self._scopes += [
                (what, asyncio.ensure_future(self.js.popErrorScope())) for _ in filters
            ]

    def raise_failure(self) -> None:
        while self._scopes and self._scopes[0][1].done():
            what, scope = self._scopes.popleft()
            if scope.exception():  # Chromium does this when its GPU process has died.
                self._failure = self._failure or f"the device was lost: {scope.exception()}"
            elif scope.result():
                self._failure = self._failure or f"{what}: {scope.result().message}"
        if self._lost.done():
            self._failure = self._failure or f"the device was lost: {self._lost.result().message}"
        if self._failure:
            raise GPUError(self._failure)

    def checked(self, work: Awaitable[Any]) -> Promise:
        """`work`, which fails if any call so far has."""
        own = asyncio.ensure_future(work)
        awaited = [own, *(scope for _, scope in self._scopes)]

        async def check() -> None:
            await asyncio.wait(awaited)
            if error := own.exception():  # The news of a loss may come just after its effects.
                await asyncio.wait([self._lost], timeout=0.5)
            self.raise_failure()
            if error:
                raise GPUError(str(error))

        return Promise(check(), self.lock)

    def create_buffer(self, size: int, usage: int) -> Buffer:
        with self.scope(f"a buffer of {size:,} bytes can't be made", "out-of-memory"):
            return Buffer(self, self.js.createBuffer(descriptor(size=size, usage=usage)))

    def create_shader_module(self, label: str, code: str) -> Any:
        directives = _SUBGROUP_DIRECTIVES if "subgroup" in self.features else ""
        with self.scope(f"the kernel {label} doesn't compile"):
            return self.js.createShaderModule(descriptor(label=label, code=directives + code))

    def create_compute_pipeline(self, layout: Any, compute: dict[str, Any]) -> Any:
        with self.scope(f"the kernel {compute['module'].label} doesn't compile", "internal"):
            return self.js.createComputePipeline(descriptor(layout=layout, compute=compute))

    def create_bind_group_layout(self, **fields: Any) -> Any:
        return self.js.createBindGroupLayout(descriptor(**fields))

    def create_pipeline_layout(self, **fields: Any) -> Any:
        return self.js.createPipelineLayout(descriptor(**fields))

    def create_bind_group(self, **fields: Any) -> Any:
        with self.scope("a kernel's buffers can't be bound"):
            return self.js.createBindGroup(descriptor(**fields))

    def create_query_set(self, **fields: Any) -> Any:
        return self.js.createQuerySet(descriptor(**fields))

    def create_command_encoder(self) -> Encoder:
        return Encoder(self)


class Queue:
    def __init__(self, device: Device) -> None:
        self._device, self.js = device, device.js.queue

    def write_buffer(self, buffer: Buffer, offset: int, data: Any) -> None:
        with self._device.scope("a write was refused"):
            self.js.writeBuffer(buffer.js, offset, to_js(memoryview(data)))

    def submit(self, commands: list[Any]) -> None:
        self._device.raise_failure()
        with self._device.scope("a submission was refused"):
            self.js.submit(to_js(commands))


class Buffer:
    def __init__(self, device: Device, js: Any) -> None:
        self._device, self.js, self.size, self.usage = device, js, js.size, js.usage

    @property
    def map_state(self) -> str:
        return str(self.js.mapState)

    def map_async(self, mode: str, offset: int, size: int) -> Promise:
        return self._device.checked(self.js.mapAsync(GPUMapMode.READ, offset, size))

    def read_mapped(self, offset: int, size: int, copy: bool) -> Any:
        """Python's memory is apart from JavaScript's, so this always copies."""
        return self.js.getMappedRange(offset, size).to_memoryview()

    def unmap(self) -> None:
        self.js.unmap()

    def destroy(self) -> None:
        self.js.destroy()


class Encoder:
    def __init__(self, device: Device) -> None:
        self._device, self._js = device, device.js.createCommandEncoder()

    def begin_compute_pass(self, **fields: Any) -> Pass:
        return Pass(self._js.beginComputePass(descriptor(**fields) if fields else None))

    def copy_buffer_to_buffer(
        self, source: Buffer, start: int, target: Buffer, offset: int, size: int
    ) -> None:
        self._js.copyBufferToBuffer(source.js, start, target.js, offset, size)

    def resolve_query_set(self, queries: Any, first: int, count: int, to: Buffer, at: int) -> None:
        self._js.resolveQuerySet(queries, first, count, to.js, at)

    def finish(self) -> Any:
        with self._device.scope("a submission was refused"):
            return self._js.finish()


@functools.cache
def _offsets(offsets: tuple[int, ...]) -> Any:
    return to_js(offsets)


class Pass:
    def __init__(self, js: Any) -> None:
        self.set_pipeline, self.dispatch_workgroups = js.setPipeline, js.dispatchWorkgroups
        self._set_bind_group, self.end = js.setBindGroup, js.end

    def set_bind_group(self, index: int, group: Any, offsets: tuple[int, ...]) -> None:
        self._set_bind_group(index, group, _offsets(offsets))
