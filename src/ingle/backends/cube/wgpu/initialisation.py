"""Initialises wgpu devices: from a selector, with options, or from the application's handles."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import numbers
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

from ingle.core.errors import ArgumentError, ArgumentTypeError, IngleError
from ingle.device import registry
from ingle.device.device import Device
from ingle.device.registry import GRAPHICS_APIS
from ingle.device.selector import Selector
from ingle.runtimes.wgpu import adapters, binding
from ingle.runtimes.wgpu.adapters import choose_adapter, request_adapters
from ingle.runtimes.wgpu.capabilities import capabilities_of, wanted_features
from ingle.runtimes.wgpu.runtime import WgpuRuntime
from ingle.runtimes.wgpu.selection import (
    DeviceKind,
    WgpuInitError,
    WgpuSetup,
    kind_of,
    wgpu_selector,
)

if sys.platform == "emscripten":
    from ingle.backends.cube.wgpu.browser import BrowserBackend as WgpuBackend
else:
    from ingle.backends.cube.wgpu.backend import WgpuBackend

_TASKS_VARIABLE = "INGLE_WGPU_MAX_TASKS"
_USUAL_TASKS = 64
_adopting = threading.Lock()


def _choice(what: str, given: Any, choices: tuple[str, ...]) -> str:
    if not isinstance(given, str):
        raise ArgumentTypeError(f"{what}: needs one of {', '.join(choices)}, not {given!r}")
    name = given.strip().lower().replace("-", "_").replace(" ", "_")
    if name not in choices:
        raise ArgumentError(f"{what}: needs one of {', '.join(choices)}, not {given!r}")
    return name


@dataclasses.dataclass(frozen=True, repr=False)
class WgpuOptions:
    """How to initialise a wgpu device. Each method returns new options, and acquires nothing."""

    _kind: DeviceKind | None = None
    _api: str | None = None
    _memory: str | None = None
    _tasks: int | None = None
    _setup: WgpuSetup | None = None
    _power: str | None = None

    def __repr__(self) -> str:
        methods = ("device_kind", "graphics_api", "memory_config", "tasks_max", "setup")
        given = zip((*methods, "power_preference"), vars(self).values(), strict=True)
        calls = (f".{method}({value!r})" for method, value in given if value is not None)
        return "Device.wgpu_options()" + "".join(calls)

    def device_kind(self, kind: DeviceKind) -> WgpuOptions:
        """Which adapter to take."""
        if not isinstance(kind, DeviceKind):
            raise ArgumentTypeError(f"device_kind: needs a DeviceKind, not {kind!r}")
        return dataclasses.replace(self, _kind=kind)

    def power_preference(self, preference: str) -> WgpuOptions:
        """Which of two GPUs the default kind means: "high-performance" or "low-power"."""
        power = _choice("power_preference", preference, ("high_performance", "low_power"))
        return dataclasses.replace(self, _power=power.replace("_", "-"))

    def graphics_api(self, name: str) -> WgpuOptions:
        """One of "auto", "vulkan", "metal", "dx12", "gl" and "webgpu". None falls back."""
        api = _choice("graphics_api", name, ("auto", *GRAPHICS_APIS[1:]))
        return dataclasses.replace(self, _api=api)

    def memory_config(self, config: str) -> WgpuOptions:
        """A buffer serves nearby sizes of tensor ("adaptive"), or one ("exclusive_pages")."""
        memory = _choice("memory_config", config, ("adaptive", "exclusive_pages"))
        return dataclasses.replace(self, _memory=memory)

    def tasks_max(self, count: int) -> WgpuOptions:
        """The most dispatches in one submission. It overrides `INGLE_WGPU_MAX_TASKS`."""
        if isinstance(count, bool) or not isinstance(count, numbers.Integral):
            raise ArgumentTypeError(f"tasks_max: needs an integer, not {count!r}")
        return dataclasses.replace(self, _tasks=int(count))

    def setup(self, setup: WgpuSetup) -> WgpuOptions:
        """Adopt the application's handles, in place of acquiring a GPU."""
        kinds = ("GPUAdapter", "GPUDevice", "GPUQueue")
        if not isinstance(setup, WgpuSetup) or not all(map(binding.api.is_a, kinds, setup)):
            raise ArgumentTypeError(
                f"setup: needs WgpuSetup(adapter, device, queue), not {setup!r}"
            )
        return dataclasses.replace(self, _setup=setup)

    def init(self) -> Device:
        """Initialise the device. If that fails, with `WgpuInitError`, nothing has changed."""
        return self.init_with_setup()[0]

    async def init_async(self) -> Device:
        """`init`, for a running event loop."""
        return (await self.init_with_setup_async())[0]

    def init_with_setup(self) -> tuple[Device, WgpuSetup]:
        """`init`, which also gives the handles for the application's own GPU work."""
        tasks = self._tasks_max()
        if self._setup is not None:
            return self._adopt(self._setup, tasks), self._setup
        selector = self._selector()
        gpu = _acquired(selector, self._power)
        return self._register(selector, gpu, tasks), _setup_of(gpu)

    async def init_with_setup_async(self) -> tuple[Device, WgpuSetup]:
        """`init_with_setup`, for a running event loop."""
        if self._setup is not None:
            return self.init_with_setup()
        tasks, selector = self._tasks_max(), self._selector()
        offered = await request_adapters(self._kind, self._power)
        with _requesting(choose_adapter(selector, offered, self._power)) as promise:
            gpu = await promise
        return self._register(selector, gpu, tasks), _setup_of(gpu)

    def _tasks_max(self) -> int:
        if self._tasks is not None:
            if self._tasks < 1:
                raise WgpuInitError(f"tasks_max must be positive, not {self._tasks}")
            return self._tasks
        text = os.environ.get(_TASKS_VARIABLE, "").strip() or str(_USUAL_TASKS)
        if not (text.isdecimal() and len(text) < 20 and int(text)):
            raise WgpuInitError(f"{_TASKS_VARIABLE} must be a positive integer, not {text!r}")
        return int(text)

    def _selector(self) -> Selector:
        api = "wgpu" if self._api in (None, "auto") else str(self._api)
        selector = wgpu_selector(api, self._kind)
        if registry.is_open(selector) and selector.variant != "existing":
            raise WgpuInitError(
                f"{selector} is already initialised, by init or by its first use; "
                "set its options before that"
            )
        return selector

    def _adopt(self, setup: WgpuSetup, tasks: int) -> Device:
        if (self._kind, self._api, self._power) != (None, None, None):
            raise WgpuInitError(
                "a setup has its own adapter: drop device_kind, graphics_api and power_preference"
            )
        if not binding.api.belong_together(*setup):
            raise WgpuInitError("a setup's adapter and queue must be its device's own")
        gpu = binding.api.adopted_device(setup.adapter, setup.device)
        with _adopting:
            selectors = (wgpu_selector("wgpu", DeviceKind.existing(i)) for i in itertools.count())
            return self._register(next(s for s in selectors if not registry.is_open(s)), gpu, tasks)

    def _backend(self, selector: Selector, gpu: Any, tasks: int) -> WgpuBackend:
        runtime = WgpuRuntime(gpu, capabilities_of(gpu), tasks)
        return WgpuBackend(selector, runtime, self._memory == "exclusive_pages")

    def _register(self, selector: Selector, gpu: Any, tasks: int) -> Device:
        try:
            registry.open_with(selector, lambda: self._backend(selector, gpu, tasks))
        except IngleError as error:
            raise WgpuInitError(str(error)) from error
        return Device._make(selector)


@contextlib.contextmanager
def _requesting(adapter: Any) -> Iterator[Any]:
    """The promise of a device with all of the adapter's limits. A failure is a `WgpuInitError`."""
    try:
        features = wanted_features(adapter)
        yield adapter.request_device_async(
            label="ingle", required_features=features, required_limits=adapter.limits
        )
    except Exception as error:
        raise WgpuInitError(f"wgpu can't open {adapter.info['device']}: {error}") from error


def _acquired(selector: Selector, power: str | None = None) -> Any:
    offered = request_adapters(kind_of(selector), power).sync_wait()
    with _requesting(choose_adapter(selector, offered, power)) as promise:
        return promise.sync_wait()


def _setup_of(gpu: Any) -> WgpuSetup:
    return WgpuSetup(*map(binding.api.handle_of, (gpu.adapter, gpu, gpu.queue)))


def has_real_gpu() -> bool:
    """In a browser, wgpu is the default only once it is initialised, since its reads may differ."""
    if not binding.api.IN_BROWSER:
        return adapters.has_real_gpu()
    backend = registry.find(Selector("wgpu"))
    return backend is not None and backend.hardware().kind != "cpu"


def open_device(selector: Selector) -> WgpuBackend:
    """A device that is initialised by its first use."""
    options = WgpuOptions()
    tasks = options._tasks_max()
    return options._backend(selector, _acquired(selector), tasks)
