"""Which devices this machine has, and which of them is the default."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator, Sequence

from ingle.core.errors import ArgumentTypeError, DeviceError
from ingle.device import registry
from ingle.device.backend import Backend
from ingle.device.selector import Selector

_BEST_FIRST = ("cuda", "rocm", "wgpu", "cpu", "flex", "libtorch", "ndarray")
_ADVICE = (
    "Enable a backend by listing it in INGLE_BACKENDS (such as INGLE_BACKENDS=flex) or by "
    "unsetting that, or use Device.capture() to record ops without running them"
)


def local_names() -> Iterator[str]:
    """The names of the devices that execute here, best first."""
    yield from _BEST_FIRST
    yield from registry.plugged_in()


def expanded(name: str) -> list[str]:
    """The name "cube" stands for each of its runtimes, and any other name for itself."""
    return (
        list(filter(registry.runtime_of, _BEST_FIRST)) if name.strip().lower() == "cube" else [name]
    )


def open_default(wanted: str) -> Backend:
    """The device that `wanted` names, or if that is blank, the best one that works."""
    if wanted.strip():
        try:
            return _open(wanted)
        except DeviceError as error:
            raise DeviceError(f"INGLE_DEVICE={wanted!r} can't be used: {error}") from error
    _check_listed_names()
    reasons = []
    for name in local_names():
        try:
            return _open_as_default(name)
        except DeviceError as error:
            reasons.append(f"\n  {error}")
    raise DeviceError(f"no backend can run ops. {_ADVICE}.{''.join(reasons)}")


def _open(name: str) -> Backend:
    selector = registry.parse(name)
    if selector.name in registry.MADE_ON_DEMAND:
        raise DeviceError(f"a {selector.name} device is never the default; pass it as device=")
    registry.check_available(selector.name)
    return registry.open_backend(selector)


def _open_as_default(name: str) -> Backend:
    if name == "cpu":
        return _open_cpu()
    if name == "wgpu" and not registry.ask(name, "has_real_gpu"):
        raise DeviceError("wgpu found no GPU, and a software adapter serves only when it is named")
    if name == "cuda" and (usable := _present(name)):  # The first card may be too old.
        return registry.open_backend(usable[0])
    return _open(name)


def _open_cpu() -> Backend:
    """cpu needs no special hardware, so if it is installed and enabled, a failure is a fault."""
    registry.check_available("cpu")
    try:
        return _open("cpu")
    except DeviceError as error:
        warnings.warn(
            f"the cpu device is installed but can't be used, so a slower one will be the default: "
            f"{error}. Set INGLE_DEVICE to choose another without this warning",
            RuntimeWarning,
            stacklevel=1,
        )
        raise


def _check_listed_names() -> None:
    """A typo in `INGLE_BACKENDS` would otherwise silently pick a slower device."""
    for name in sorted(registry.listed_names() - {"cube", "none"}):
        try:
            registry.provider(name)
        except DeviceError as error:
            raise DeviceError(f"INGLE_BACKENDS can't be used: {error}. {_ADVICE}") from None


def enumerate_devices(names: Sequence[str]) -> list[Selector]:
    """The devices under some names or at some URLs; with none, every local one."""
    found = [selector for name in names for selector in _named(name)]
    return list(dict.fromkeys(found if names else _all_that_work(list(local_names()))))


def _named(name: str) -> list[Selector]:
    if not isinstance(name, str):
        raise ArgumentTypeError(f"enumerate: takes names such as 'cuda', or URLs, not {name!r}")
    if "://" in name:
        return list(registry.attribute("remote", "enumerate_devices")(name.strip()))
    name = name.strip().lower()
    if name == "cube":
        return _all_that_work(expanded(name))
    if name == "remote":
        raise DeviceError("enumerate: pass the server's URL, such as 'ws://localhost:7433'")
    if ":" in name:
        return _one(registry.parse(name))
    return [] if name in registry.MADE_ON_DEMAND else _present(name)


def _all_that_work(names: Sequence[str]) -> list[Selector]:
    found: list[Selector] = []
    for name in names:
        with contextlib.suppress(DeviceError):
            found += _present(name)
    return found


def _present(name: str) -> list[Selector]:
    """A missing extra is an error, and missing hardware is an empty list."""
    if not hasattr(registry.module(name), "enumerate_devices"):
        return _one(Selector(name))
    try:
        return list(registry.ask(name, "enumerate_devices", name))
    except DeviceError:
        return []


def _one(selector: Selector) -> list[Selector]:
    registry.check_available(selector.name)
    try:
        return [registry.open_backend(selector).selector]
    except DeviceError:
        return []
