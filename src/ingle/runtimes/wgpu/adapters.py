"""Finds the adapter that a selector means. Nothing here acquires a GPU."""

from __future__ import annotations

import sys
from collections import Counter
from typing import Any

from ingle.device.selector import Selector
from ingle.runtimes.wgpu import binding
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
_IN_A_BROWSER = (
    "this browser has no WebGPU, has it turned off for this GPU, or the page isn't served over "
    "HTTPS or from localhost"
)


def api_of(adapter: Any) -> str:
    return _APIS.get(adapter.info["backend_type"], "gl")


def kind_name(adapter: Any) -> str:
    type_ = adapter.info["adapter_type"]
    return "cpu" if type_ == "CPU" else _KINDS.get(type_, "virtual")


def request_adapters(kind: DeviceKind | None = None, power: str | None = None) -> Any:
    """The promise of the adapters to choose from."""
    name = kind.name if kind else "default"
    power = power or ("low-power" if name == "integrated" else "high-performance")
    return binding.api.request_adapters(power, software=name == "cpu")


def _best_first(api: str, found: list[Any]) -> list[Any]:
    """A GPU is listed once per API, so "wgpu" keeps the best API for each kind."""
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
    return list(_selectors(name, _best_first(name, request_adapters().sync_wait())))


def has_real_gpu() -> bool:
    return any(kind_name(adapter) != "cpu" for adapter in request_adapters().sync_wait())


def choose_adapter(selector: Selector, offered: list[Any], power: str | None = None) -> Any:
    api, kind = selector.name, kind_of(selector)
    if kind.name == "existing":
        raise WgpuInitError(
            f"{selector} can't be initialised: an existing device comes only from "
            "Device.wgpu_options().setup(...).init()"
        )
    found = _best_first(api, offered)
    if not found:
        systems, reason = _ONLY_ON.get(api, ((sys.platform,), ""))
        advice = "check that a GPU driver is installed" if sys.platform in systems else reason
        if binding.api.IN_BROWSER:
            advice = _IN_A_BROWSER if api in ("wgpu", "webgpu") else "a browser has only WebGPU"
        raise WgpuInitError(f"{api} found no adapter: {advice}")
    named = _selectors(api, found)
    if kind.name != "default" and selector not in named:
        listed = ", ".join(f"{name} ({each.info['device']})" for name, each in named.items())
        raise WgpuInitError(f"there is no adapter {selector}; {api} has {listed}")
    frugal = [each for each in found if power == "low-power" and kind_name(each) == "integrated"]
    return named.get(selector, (frugal or found)[0])
