"""Finds the adapter that a selector means. Nothing here acquires a GPU."""

from __future__ import annotations

import os
import sys
from collections import Counter
from typing import Any

import wgpu

from ingle.device.selector import Selector
from ingle.runtimes.wgpu.selection import DeviceKind, WgpuInitError, kind_of, wgpu_selector

_APIS = {"Metal": "metal", "Vulkan": "vulkan", "D3D12": "dx12", "WebGPU": "webgpu", "OpenGL": "gl"}
"""By wgpu's names, best first."""
_KINDS = {"DiscreteGPU": "discrete", "IntegratedGPU": "integrated", "Unknown": "virtual"}
"""wgpu reports a virtual GPU as of unknown type."""
_BEST_FIRST = ("discrete", "integrated", "virtual", "cpu")
_ONLY_ON = {
    "metal": (("darwin", "ios"), "Metal exists only on Apple's systems"),
    "dx12": (("win32",), "Direct3D 12 exists only on Windows"),
    "webgpu": (("emscripten",), "WebGPU exists only in a browser"),
}
_MESA_SETTINGS = ("XDG_RUNTIME_DIR", "NODEVICE_SELECT", "MESA_VK_DEVICE_SELECT", "DRI_PRIME")


def api_of(adapter: Any) -> str:
    return _APIS.get(adapter.info["backend_type"], "gl")


def kind_name(adapter: Any) -> str:
    type_ = adapter.info["adapter_type"]
    return "cpu" if type_ == "CPU" else _KINDS.get(type_, "virtual")


def _every_adapter() -> list[Any]:
    """Turn off Mesa's device-select layer if there is no desktop: it would only print errors."""
    if sys.platform != "linux" or any(name in os.environ for name in _MESA_SETTINGS):
        return list(wgpu.gpu.enumerate_adapters_sync())
    os.environ["NODEVICE_SELECT"] = "1"
    try:
        return list(wgpu.gpu.enumerate_adapters_sync())
    finally:
        os.environ.pop("NODEVICE_SELECT", None)


def adapters(api: str) -> list[Any]:
    """Best first. A GPU is listed once per API, so "wgpu" keeps the best API for each kind."""
    found = _every_adapter()
    if api != "wgpu":
        found = [each for each in found if api_of(each) == api]
    elif any(api_of(each) != "gl" and kind_name(each) != "cpu" for each in found):
        found = [each for each in found if api_of(each) != "gl"]  # OpenGL can't tell kinds apart.
    apis = list(_APIS.values())
    found.sort(key=lambda each: (_BEST_FIRST.index(kind_name(each)), apis.index(api_of(each))))
    best = {kind_name(each): api_of(each) for each in reversed(found)}
    return [each for each in found if api_of(each) == best[kind_name(each)]]


def _selectors(api: str, found: list[Any]) -> dict[Selector, Any]:
    counts: Counter[str] = Counter()
    named = {}
    for adapter in found:
        kind = kind_name(adapter)
        if kind != "cpu" or not counts[kind]:
            named[wgpu_selector(api, DeviceKind(kind, counts[kind]))] = adapter
        counts[kind] += 1
    return named


def enumerate_devices(name: str) -> list[Selector]:
    return list(_selectors(name, adapters(name)))


def has_real_gpu() -> bool:
    return any(kind_name(adapter) != "cpu" for adapter in adapters("wgpu"))


def find_adapter(selector: Selector) -> Any:
    api, kind = selector.name, kind_of(selector)
    if kind.name == "existing":
        raise WgpuInitError(
            f"{selector} can't be initialised: an existing device comes only from "
            "Device.wgpu_options().setup(...).init()"
        )
    found = adapters(api)
    if not found:
        systems, reason = _ONLY_ON.get(api, ((sys.platform,), ""))
        advice = "check that a GPU driver is installed" if sys.platform in systems else reason
        raise WgpuInitError(f"{api} found no adapter: {advice}")
    named = _selectors(api, found)
    if kind.name != "default" and selector not in named:
        listed = ", ".join(f"{name} ({each.info['device']})" for name, each in named.items())
        raise WgpuInitError(f"there is no adapter {selector}; {api} has {listed}")
    return named.get(selector, found[0])
