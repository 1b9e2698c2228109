"""wgpu-py, and the few calls in which it differs from the browser."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Generator
from typing import Any

import wgpu
from wgpu.backends.wgpu_native import _api, ffi, lib

IN_BROWSER = False
VERSION = f"wgpu {wgpu.__version__}"
BufferUsage, ShaderStage = wgpu.BufferUsage, wgpu.ShaderStage
GPUError, GPUOutOfMemoryError = wgpu.GPUError, wgpu.GPUOutOfMemoryError
BufferBinding = wgpu.structs.BufferBinding

_MESA_SETTINGS = ("XDG_RUNTIME_DIR", "NODEVICE_SELECT", "MESA_VK_DEVICE_SELECT", "DRI_PRIME")


class _Listing:
    """The promise of every adapter. wgpu lists them at once."""

    def sync_wait(self) -> list[Any]:
        """Turn off Mesa's device-select layer if there is no desktop: it would print errors."""
        if sys.platform != "linux" or any(name in os.environ for name in _MESA_SETTINGS):
            return list(wgpu.gpu.enumerate_adapters_sync())
        os.environ["NODEVICE_SELECT"] = "1"
        try:
            return list(wgpu.gpu.enumerate_adapters_sync())
        finally:
            os.environ.pop("NODEVICE_SELECT", None)

    def __await__(self) -> Generator[Any, None, list[Any]]:
        yield from ()
        return self.sync_wait()


def request_adapters(power: str, software: bool) -> Any:
    """The promise of a list. It is the whole list, so the caller applies the preferences."""
    return _Listing()


def can_wait() -> bool:
    return True


def lock_of(device: Any) -> Any:
    return threading.RLock()


def shader_module(device: Any, label: str, source: str) -> Any:
    """A trusted module, which wgpu-py has no wrapper for.

    Otherwise wgpu clamps each index and counts each loop's turns, which slows tight loops.
    A software adapter keeps the counts, or it would take seconds to unroll a loop.
    """
    code = _api.new_struct_p("WGPUShaderSourceWGSL *", code=_api.to_c_string_view(source))
    code.chain.sType = lib.WGPUSType_ShaderSourceWGSL
    descriptor = _api.new_struct_p(
        "WGPUShaderModuleDescriptor *",
        nextInChain=ffi.cast("WGPUChainedStruct *", code),
        label=_api.to_c_string_view(label),
    )
    is_software = device.adapter.info["adapter_type"] == "CPU"
    checks = lib.WGPUShaderRuntimeChecks_ForceLoopBounding if is_software else 0
    module = _api.libf.wgpuDeviceCreateShaderModuleTrusted(device._internal, descriptor, checks)
    return _api.GPUShaderModule(label, module, device)


def timestamp_nanoseconds(device: Any) -> float:
    return float(lib.wgpuQueueGetTimestampPeriod(device.queue._internal))  # It has no wrapper.


def is_a(kind: str, handle: Any) -> bool:
    """Whether an application's object is of a WebGPU class, such as "GPUDevice"."""
    return isinstance(handle, getattr(wgpu, kind))


def belong_together(adapter: Any, device: Any, queue: Any) -> bool:
    return queue is device.queue and adapter.info == device.adapter.info


def adopted_device(adapter: Any, device: Any) -> Any:
    return device


def adopted_buffer(device: Any, buffer: Any) -> Any:
    """`None` if it is another device's."""
    return buffer if buffer._device is device else None


def handle_of(each: Any) -> Any:
    """An adapter, a device, a queue or a buffer, as an application knows it."""
    return each
