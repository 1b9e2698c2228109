"""Finds backends by name, and opens each device once. Nothing is imported until it is used.

The module that holds a factory may also offer `enumerate_devices(name) -> list[Selector]`, for
the hardware that exists. Remote's takes a URL in place of the name. wgpu's module offers
`has_real_gpu()`, which acquires nothing, and `options()`, the empty builder.
"""

from __future__ import annotations

import functools
import importlib.util
import os
import pkgutil
import sys
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from ingle.core.errors import ArgumentError, DeviceError, IngleError
from ingle.core.signals import WeakValues, reraise_if_signalled
from ingle.core.upcalls import Upcalls
from ingle.device.backend import Backend
from ingle.device.selector import Selector


class Provider(NamedTuple):
    """How to open the devices of one name."""

    backend: str
    factory: str
    """`module:name` of a callable from a `Selector` to a `Backend`."""
    extra: str = ""
    modules: tuple[str, ...] = ()
    """What the extra installs."""
    runtime: str = ""


def _cube(runtime: str, package: str) -> Provider:
    factory = f"ingle.backends.cube.{runtime}:open_device"
    return Provider("cube", factory, runtime, (package,), runtime)


GRAPHICS_APIS = ("wgpu", "vulkan", "metal", "dx12", "gl", "webgpu")
"""The wgpu runtime's names, in the order of their numbers in a `DeviceId`."""
_BUILT_IN = {
    "cuda": _cube("cuda", "cuda.bindings"),
    "rocm": _cube("rocm", "hip"),
    **dict.fromkeys(
        GRAPHICS_APIS, _cube("wgpu", "pyodide" if sys.platform == "emscripten" else "wgpu")
    ),
    "cpu": _cube("cpu", "llvmlite"),
    "flex": Provider("flex", "ingle.backends.flex:FlexBackend"),
    "libtorch": Provider("libtorch", "ingle.backends.libtorch:open_device", "torch", ("torch",)),
    "ndarray": Provider("ndarray", "ingle.backends.ndarray:NdarrayBackend"),
    "remote": Provider(
        "remote", "ingle.backends.remote:open_device", "remote", ("websockets", "msgspec")
    ),
    "capture": Provider("capture", "ingle.backends.capture:open_device"),
    "group": Provider("group", "ingle.backends.group:open_device"),
}
MADE_ON_DEMAND = ("capture", "group")
"""Each device of these is new, and runs nothing by itself, so they are always enabled."""

_opened: dict[Selector, Backend] = {}
_unlisted: WeakValues[Selector, Backend] = WeakValues()
_opening = threading.RLock()


@functools.cache
def plugged_in() -> dict[str, Provider]:
    from importlib.metadata import entry_points  # Slow to import, and seldom needed.

    found = entry_points(group="ingle.backends")
    return {
        entry.name.lower(): Provider(entry.name.lower(), entry.value)
        for entry in found
        if entry.name.lower() not in _BUILT_IN
    }


def names() -> list[str]:
    return list(_BUILT_IN | plugged_in())


def provider(name: str) -> Provider:
    found = _BUILT_IN.get(name) or plugged_in().get(name)
    if found is None:
        raise DeviceError(f"there is no device named {name!r}; the names are {', '.join(names())}")
    return found


def runtime_of(name: str) -> str:
    """The cube runtime behind a name, or "" for another backend's."""
    return _BUILT_IN[name].runtime if name in _BUILT_IN else ""


def _installed(package: str) -> bool:
    try:
        return importlib.util.find_spec(package) is not None
    except Exception as error:  # The parent package is missing, or broken.
        reraise_if_signalled(error)
        return False


def listed_names() -> set[str]:
    """What `INGLE_BACKENDS` enables. If that is nothing, everything is enabled."""
    return set(os.environ.get("INGLE_BACKENDS", "").lower().replace(",", " ").split())


def check_available(name: str) -> None:
    """Refuse a name that is unknown, disabled or not installed, without importing anything."""
    found = provider(name)
    listed = listed_names()
    if listed and not listed & {name, found.backend, found.runtime} and name not in MADE_ON_DEMAND:
        raise DeviceError(
            f"{name} is disabled: INGLE_BACKENDS={os.environ['INGLE_BACKENDS']!r} doesn't list it"
        )
    if not all(map(_installed, found.modules)):
        raise DeviceError(f"{name} needs an extra: pip install 'ingle[{found.extra}]'")


def _starting(what: object, start: Callable[[], Any]) -> Any:
    try:
        return start()
    except IngleError:
        raise
    except Exception as error:  # An optional dependency can be broken in any way.
        reraise_if_signalled(error)
        raise DeviceError(f"{what} failed to start: {error!r}") from error


def module(name: str) -> Any:
    """The module that holds a name's factory."""
    check_available(name)
    return _starting(name, lambda: pkgutil.resolve_name(provider(name).factory.split(":")[0] + ":"))


def attribute(name: str, wanted: str) -> Any:
    """Something that a backend's package offers beside its factory."""
    return getattr(module(name), wanted)


def ask(name: str, function: str, *arguments: Any) -> Any:
    """Call such a function, which may meet a broken driver."""
    return _starting(name, lambda: attribute(name, function)(*arguments))


def parse(text: str) -> Selector:
    """The selector for a name such as "cuda:1", or for a server's URL."""
    if "://" in text:
        selector: Selector = attribute("remote", "select")(text.strip())
        return selector
    name, *rest = (part.strip() for part in text.lower().split(":"))
    provider(name)
    index = int(rest.pop()) if rest and rest[-1].isdecimal() and len(rest[-1]) < 10 else 0
    variant = ":".join(rest)
    if name in GRAPHICS_APIS:
        try:
            return Upcalls.parse_wgpu(name, variant, index)
        except ArgumentError as error:
            raise DeviceError(f"can't read the device name {text!r}: {error}") from error
    if name == "libtorch" and (not rest or variant.isalnum()):
        return Selector(name, index, "" if variant == "cpu" else variant)
    if rest and name in _BUILT_IN:
        raise DeviceError(f"can't read the device name {text!r}; write it like '{name}:0'")
    return Selector(name, index, variant)


def find(selector: Selector) -> Backend | None:
    """A device's backend, if it is open."""
    return _opened.get(selector) or _unlisted.get(selector)


def open_backend(selector: Selector) -> Backend:
    """The one backend object of a device."""
    found = find(selector)
    if found is not None:
        return found
    with _opening:
        if selector in _opened:
            return _opened[selector]
        factory = provider(selector.name).factory
        return open_with(selector, lambda: pkgutil.resolve_name(factory)(selector))


def open_with(selector: Selector, factory: Callable[[], Backend]) -> Backend:
    """Open a device in a way of the caller's own. If that fails, nothing has changed."""
    with _opening:
        if is_open(selector):
            raise DeviceError(f"{selector} is already initialised")
        _opened[selector] = _starting(selector, factory)
        return _opened[selector]


def is_open(selector: Selector) -> bool:
    return selector in _opened


def remember(backend: Backend) -> None:
    """Let a backend that was made elsewhere be found by its selector, while it lives."""
    _unlisted.put(backend.selector, backend)
