"""The browser's WebGPU, through Pyodide. An application's handles are JavaScript's objects."""

from __future__ import annotations

import dataclasses
from types import SimpleNamespace
from typing import Any

import js
from pyodide.ffi import JsProxy, can_run_sync

from ingle.runtimes.wgpu.binding import objects
from ingle.runtimes.wgpu.binding.objects import Adapter, Buffer, Device
from ingle.runtimes.wgpu.binding.promises import Promise

IN_BROWSER = True
VERSION = "in a browser"
# The standard's numbers. A browser without WebGPU doesn't define them.
BufferUsage = SimpleNamespace(
    MAP_READ=1, COPY_SRC=4, COPY_DST=8, INDEX=16, VERTEX=32, UNIFORM=64, STORAGE=128,
    QUERY_RESOLVE=512,
)  # fmt: skip
ShaderStage = SimpleNamespace(COMPUTE=4)
GPUError = objects.GPUError


class GPUOutOfMemoryError(objects.GPUError):
    """Never raised: the browser reports it later, like any other error."""


@dataclasses.dataclass(kw_only=True, repr=False, eq=False)
class BufferBinding:
    buffer: Any
    offset: int
    size: int


def request_adapters(power: str, software: bool) -> Promise:
    """The promise of a list. A browser offers only the adapter that best fits the preferences."""

    async def request() -> list[Adapter]:
        if not (gpu := getattr(getattr(js, "navigator", None), "gpu", None)):
            return []
        wanted = objects.descriptor(power_preference=power, force_fallback_adapter=software)
        found = await gpu.requestAdapter(wanted)
        return [Adapter(found)] if found else []

    return Promise(request(), advice=objects.TO_INITIALISE)


def can_wait() -> bool:
    return bool(can_run_sync())


def lock_of(device: Device) -> Any:
    return device.lock


def shader_module(device: Device, label: str, source: str) -> Any:
    return device.create_shader_module(label, source)


def timestamp_nanoseconds(device: Device) -> float:
    return 1.0


def is_a(kind: str, handle: Any) -> bool:
    """Whether an application's object is of a WebGPU class, such as "GPUDevice"."""
    return isinstance(handle, JsProxy) and handle.constructor.name == kind


def belong_together(adapter: Any, device: Any, queue: Any) -> bool:
    names = ("vendor", "architecture", "device")
    is_same = all(getattr(adapter.info, n) == getattr(device.adapterInfo, n) for n in names)
    return is_same and queue == device.queue


def adopted_device(adapter: Any, device: Any) -> Device:
    return Device(Adapter(adapter), device)


def adopted_buffer(device: Device, buffer: Any) -> Buffer:
    """A browser doesn't say whose a buffer is. It refuses the first use of another device's."""
    return Buffer(device, buffer)


def handle_of(each: Any) -> Any:
    """An adapter, a device, a queue or a buffer, as an application knows it."""
    return each.js
