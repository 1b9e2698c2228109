"""Finds backends by name, and opens each device once. Nothing is imported until it is used."""

from __future__ import annotations

import functools
import importlib.util
import os
import pkgutil
import threading
from typing import Any, NamedTuple

from ingle.backend.base import Backend
from ingle.backend.selector import Selector
from ingle.core.errors import DeviceError, IngleError


class Provider(NamedTuple):
    """How to open the devices of one name."""

    backend: str
    factory: str
    """`module:name` of a callable from a `Selector` to a `Backend`."""
    extra: str = ""
    modules: tuple[str, ...] = ()
    """What the extra installs."""


_BUILT_IN = {
    "cuda": Provider(
        "cube", "ingle.backends.cube.runtimes.cuda:open_device", "cuda", ("cuda.bindings",)
    ),
    "cpu": Provider("cube", "ingle.backends.cube.runtimes.cpu:open_device", "cpu", ("llvmlite",)),
    "flex": Provider("flex", "ingle.backends.flex:FlexBackend"),
    "libtorch": Provider("libtorch", "ingle.backends.libtorch:open_device", "torch", ("torch",)),
    "ndarray": Provider("ndarray", "ingle.backends.ndarray:NdarrayBackend"),
    "remote": Provider(
        "remote", "ingle.backends.remote:open_device", "remote", ("websockets", "msgspec")
    ),
    "capture": Provider("capture", "ingle.backends.capture:open_device"),
    "group": Provider("group", "ingle.backends.group:open_device"),
}
DEFAULT_ORDER = ("cuda", "cpu", "flex", "ndarray")

_opened: dict[Selector, Backend] = {}
_opening = threading.RLock()


@functools.cache
def _plugged_in() -> dict[str, Provider]:
    from importlib.metadata import entry_points  # Slow to import, and seldom needed.

    found = entry_points(group="ingle.backends")
    return {entry.name.lower(): Provider(entry.name.lower(), entry.value) for entry in found}


def names() -> list[str]:
    return list(_BUILT_IN | _plugged_in())


def provider(name: str) -> Provider:
    found = _BUILT_IN.get(name) or _plugged_in().get(name)
    if found is None:
        raise DeviceError(f"there is no device named {name!r}; the names are {', '.join(names())}")
    return found


def _installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def check_available(name: str) -> None:
    """Refuse a name that is unknown, disabled or not installed, without importing anything."""
    found = provider(name)
    listed = os.environ.get("INGLE_BACKENDS", "")
    enabled = {entry.strip().lower() for entry in listed.split(",")} - {""}
    if enabled and not enabled & {name, found.backend}:
        raise DeviceError(f"{name} is disabled: INGLE_BACKENDS={listed!r} doesn't list it")
    if not all(map(_installed, found.modules)):
        raise DeviceError(f"{name} needs an extra: pip install 'ingle[{found.extra}]'")


def attribute(name: str, wanted: str) -> Any:
    """Something that a backend's package offers beside its factory."""
    check_available(name)
    return pkgutil.resolve_name(f"{provider(name).factory.partition(':')[0]}:{wanted}")


def parse(text: str) -> Selector:
    """The selector for a name such as "cuda:1", or for a server's URL."""
    if "://" in text:
        selector: Selector = attribute("remote", "select")(text)
        return selector
    name, *rest = (part.strip() for part in text.lower().split(":"))
    provider(name)
    index = int(rest.pop()) if rest and rest[-1].isdecimal() else 0
    if rest and name in _BUILT_IN:
        raise DeviceError(f"can't read the device name {text!r}; write it like '{name}:0'")
    return Selector(name, index, ":".join(rest))


def open_backend(selector: Selector) -> Backend:
    """The one backend object of a device."""
    with _opening:
        if selector not in _opened:
            try:
                _opened[selector] = pkgutil.resolve_name(provider(selector.name).factory)(selector)
            except IngleError:
                raise
            except Exception as error:  # An optional dependency can be broken in any way.
                raise DeviceError(f"{selector} failed to start: {error!r}") from error
        return _opened[selector]
