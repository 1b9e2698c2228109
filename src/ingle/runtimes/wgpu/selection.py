"""How a program names a wgpu device. Nothing here needs the extra.

In a `Selector`, the name is the graphics API ("wgpu" lets the system choose), the variant is the
kind ("" for the default one), and the ordinal is the kind's index.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from ingle.core.errors import ArgumentError, ArgumentTypeError, DeviceError
from ingle.core.public import public
from ingle.core.shapes import as_integer
from ingle.device.device import Device
from ingle.device.registry import GRAPHICS_APIS
from ingle.device.selector import Selector

KINDS = ("discrete", "integrated", "virtual", "cpu", "default", "existing")
"""In the order of their numbers in a `DeviceId`."""
INDEX_BITS = 13
_WITHOUT_INDEX = ("cpu", "default")


@public("ingle")
class WgpuInitError(DeviceError):
    """A wgpu device can't be initialised as asked."""


class WgpuSetup(NamedTuple):
    """The handles behind a device: wgpu-py's, or in a browser, JavaScript's."""

    adapter: Any
    device: Any
    queue: Any


@public("ingle")
@dataclass(frozen=True, repr=False)
class DeviceKind:
    """Which of a machine's wgpu adapters is meant."""

    name: str
    index: int = 0

    def __post_init__(self) -> None:
        if self.name not in KINDS:
            raise ArgumentError(f"a device kind is one of {', '.join(KINDS)}, not {self.name!r}")
        if self.name in _WITHOUT_INDEX and self.index:
            raise ArgumentError(
                f"the {self.name} kind takes no index, got {self.index}; "
                f"name a kind that does, as in 'wgpu:discrete:{self.index}'"
            )
        if not 0 <= as_integer(self.name, "the index", self.index) < 2**INDEX_BITS:
            raise ArgumentError(
                f"{self.name}: the index runs from 0 to {2**INDEX_BITS - 1}, not {self.index}"
            )

    @classmethod
    def discrete(cls, index: int = 0) -> DeviceKind:
        """A GPU with memory of its own."""
        return cls("discrete", index)

    @classmethod
    def integrated(cls, index: int = 0) -> DeviceKind:
        """A GPU that shares the processor's memory."""
        return cls("integrated", index)

    @classmethod
    def virtual(cls, index: int = 0) -> DeviceKind:
        """A GPU that a hypervisor provides."""
        return cls("virtual", index)

    @classmethod
    def cpu(cls) -> DeviceKind:
        """A software adapter."""
        return cls("cpu")

    @classmethod
    def default(cls) -> DeviceKind:
        """The best adapter there is."""
        return cls("default")

    @classmethod
    def existing(cls, id: int) -> DeviceKind:
        """A setup that was adopted from the application."""
        return cls("existing", id)

    def __repr__(self) -> str:
        return f"DeviceKind.{self.name}({'' if self.name in _WITHOUT_INDEX else self.index})"


def wgpu_selector(api: str, kind: DeviceKind | None) -> Selector:
    """`api` is one of `GRAPHICS_APIS`."""
    kind = DeviceKind.default() if kind is None else kind
    if not isinstance(kind, DeviceKind):
        raise ArgumentTypeError(f"{api}: needs a kind like DeviceKind.discrete(0), not {kind!r}")
    return Selector(api, int(kind.index), "" if kind.name == "default" else kind.name)


def kind_of(selector: Selector) -> DeviceKind:
    return DeviceKind(selector.variant or "default", selector.ordinal)


def parse(api: str, kind: str, index: int) -> Selector:
    return wgpu_selector(api, DeviceKind(kind or "default", index))


def to_numbers(selector: Selector) -> tuple[int, int]:
    """Its part of a `DeviceId`: the kind, and the API with the index."""
    api = GRAPHICS_APIS.index(selector.name)
    return KINDS.index(kind_of(selector).name), api << INDEX_BITS | selector.ordinal


def from_numbers(kind: int, index_id: int) -> Selector | None:
    api, index = divmod(index_id, 2**INDEX_BITS)
    if kind >= len(KINDS) or api >= len(GRAPHICS_APIS) or (KINDS[kind] in _WITHOUT_INDEX and index):
        return None
    return parse(GRAPHICS_APIS[api], KINDS[kind], index)


def wgpu(cls: type[Device], kind: DeviceKind | None = None) -> Device:
    """Fused kernels on any GPU, through the graphics API that suits the system."""
    return cls._select(*wgpu_selector("wgpu", kind))


def vulkan(cls: type[Device], kind: DeviceKind | None = None) -> Device:
    """`wgpu`, through Vulkan only."""
    return cls._select(*wgpu_selector("vulkan", kind))


def metal(cls: type[Device], kind: DeviceKind | None = None) -> Device:
    """`wgpu`, through Metal only."""
    return cls._select(*wgpu_selector("metal", kind))


def webgpu(cls: type[Device], kind: DeviceKind | None = None) -> Device:
    """`wgpu`, through a browser's WebGPU only."""
    return cls._select(*wgpu_selector("webgpu", kind))
