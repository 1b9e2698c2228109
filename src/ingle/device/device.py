"""`Device`: the value that decides where a program runs."""

from __future__ import annotations

import enum
import os
from collections.abc import Sequence
from typing import Any, TypeAlias

from ingle.core import host_state
from ingle.core.cache import cached
from ingle.core.errors import ArgumentError, ArgumentTypeError, AutodiffError
from ingle.core.public import public
from ingle.core.shapes import as_integer, as_integers
from ingle.device import discovery, registry
from ingle.device.backend import Backend
from ingle.device.controls import DeviceControls
from ingle.device.identity import DeviceId, id_of, selector_of
from ingle.device.selector import Selector


@public("ingle")
class Checkpointing(enum.StrEnum):
    """What the autodiff tape keeps for the backward pass."""

    DISABLED = "disabled"
    """Every value that a gradient needs."""
    BALANCED = "balanced"
    """Only the costly ones: elementwise and layout results are computed again."""


@public("ingle")
class Device(DeviceControls):
    """A cheap, immutable selector of where tensors live, and of whether they can be tracked.

    `Device("cuda:1")` reads a name, in any letter case. Equality ignores autodiff.
    """

    __slots__ = ("_context", "_opened", "_selector")
    _selector: Selector
    _context: Checkpointing | None
    _opened: Backend | None

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise ArgumentTypeError(f"a device is a Device or a name such as 'cpu', not {name!r}")
        self._selector, self._context, self._opened = registry.parse(name), None, None
        registry.check_available(self._selector.name)

    @classmethod
    def _make(
        cls, selector: Selector, context: Checkpointing | None = None, opened: Backend | None = None
    ) -> Device:
        device = object.__new__(cls)
        device._selector, device._context, device._opened = selector, context, opened
        return device

    @classmethod
    def _select(cls, name: str, index: int = 0, variant: str = "") -> Device:
        registry.check_available(name)
        if as_integer(name, "the index", index) < 0:
            raise ArgumentError(f"{name}: the index can't be negative, got {index}")
        return cls._make(Selector(name, int(index), variant))

    @classmethod
    def _of(cls, backend: Backend) -> Device:
        """The device of a backend that the registry doesn't open."""
        registry.remember(backend)
        return cls._make(backend.selector, None, backend)

    @property
    def _backend(self) -> Backend:
        if self._opened is None:
            self._opened = registry.open_backend(self._selector)
        return self._opened

    def _in_context(self, context: Checkpointing | None) -> Device:
        if context is self._context:
            return self
        return self._make(self._selector, context, self._opened)

    @classmethod
    def default(cls) -> Device:
        """The device that `INGLE_DEVICE` names, or else the best one that works here."""
        return _default(*host_state.observed(_default_settings, "the default device"))

    @classmethod
    def from_id(cls, id: DeviceId | tuple[int, int]) -> Device:
        """The plain device that has this `id`."""
        numbers = as_integers("from_id", "the id", id)
        if len(numbers) != 2:
            raise ArgumentError(f"from_id: an id is a type_id and an index_id, not {id!r}")
        return cls._restore(selector_of(DeviceId(*numbers)), None)

    @classmethod
    def enumerate(cls, *names_or_urls: str) -> list[Device]:
        """The devices under some names or at some servers; by default, all local ones."""
        return [cls._make(selector) for selector in discovery.enumerate_devices(names_or_urls)]

    @classmethod
    def flex(cls) -> Device:
        """Eager NumPy, with tuned paths for the big ops."""
        return cls._select("flex")

    @classmethod
    def ndarray(cls) -> Device:
        """Eager NumPy with the primitives only: the reference."""
        return cls._select("ndarray")

    @classmethod
    def cpu(cls) -> Device:
        """Fused kernels, compiled for this machine's processor."""
        return cls._select("cpu")

    @classmethod
    def cuda(cls, index: int = 0) -> Device:
        """Fused kernels on an NVIDIA GPU."""
        return cls._select("cuda", index)

    @classmethod
    def rocm(cls, index: int = 0) -> Device:
        """Fused kernels on an AMD GPU."""
        return cls._select("rocm", index)

    @staticmethod
    def wgpu_options() -> Any:
        """A builder for a wgpu device. It acquires nothing until its `init`."""
        return registry.attribute("wgpu", "options")()

    @classmethod
    def libtorch(cls, name: str = "cpu") -> Device:
        """PyTorch, on the device that it calls `name`, such as "cuda:1" or "mps"."""
        if isinstance(name, int):
            raise ArgumentTypeError(f"libtorch: needs a name such as 'cuda:{name}', not {name}")
        return cls(f"libtorch:{name}")

    @classmethod
    def remote(cls, url: str, index: int = 0, token: str | None = None) -> Device:
        """A device of the `ingle serve` at `url`. The token defaults to `INGLE_TOKEN`."""
        return cls._make(registry.attribute("remote", "select")(url, index, token))

    @classmethod
    def capture(cls) -> Device:
        """A new device that records ops, and never runs them."""
        host_state.unrepeatable("makes a device")
        return cls._of(registry.attribute("capture", "new_backend")())

    @classmethod
    def group(cls, members: Sequence[DeviceLike]) -> Device:
        """A new device whose tensors can be split over plain local devices of one backend."""
        host_state.unrepeatable("makes a device")
        return cls._of(registry.attribute("group", "local_group")(members))

    @classmethod
    def group_mpi(cls, local: DeviceLike) -> Device:
        """A group with one member for each MPI rank; `local` is this rank's."""
        host_state.unrepeatable("makes a device")
        return cls._of(registry.attribute("group", "mpi_group")(local))

    def capture_scope(self) -> Any:
        """A context in which this capture device records; its `complete` gives the graph."""
        host_state.unrepeatable("captures a graph")
        return registry.attribute("capture", "open_scope")(self)

    def autodiff(self) -> Device:
        """This device, with tensors that can be tracked for gradients."""
        return self._in_context(self._context or Checkpointing.DISABLED)

    def gradient_checkpointing(self) -> Device:
        """This autodiff device, trading recomputation in the backward pass for memory."""
        if self._context is None:
            raise AutodiffError(
                f"gradient checkpointing needs autodiff: call autodiff() on {self!r} first"
            )
        return self._in_context(Checkpointing.BALANCED)

    def without_autodiff(self) -> Device:
        """This device, plain."""
        return self._in_context(None)

    inner = without_autodiff

    @property
    def is_autodiff(self) -> bool:
        return self._context is not None

    @property
    def checkpointing(self) -> Checkpointing:
        return self._context or Checkpointing.DISABLED

    @property
    def id(self) -> DeviceId:
        """Two 16-bit numbers that stand for this device, whatever its autodiff context."""
        return id_of(self._selector)

    def __eq__(self, other: object) -> bool:
        return self._selector == other._selector if isinstance(other, Device) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._selector)

    def __reduce__(self) -> tuple[Any, ...]:
        return Device._restore, (tuple(self._selector), self._context)

    @classmethod
    def _restore(cls, fields: tuple[Any, ...], context: Checkpointing | None) -> Device:
        """Pickles name this method."""
        selector = Selector(*fields)
        registry.check_available(selector.name)
        return cls._make(selector, context, registry.find(selector))

    def __deepcopy__(self, memo: Any) -> Device:
        return self

    def __str__(self) -> str:
        return str(self._selector)

    def __repr__(self) -> str:
        parts = [str(self)]
        if runtime := registry.runtime_of(self._selector.name):
            parts += ["backend=cube", f"runtime={runtime}"]
        if self._context:
            parts += ["autodiff", f"checkpointing={self._context}"]
        return f"Device({', '.join(parts)})"


DeviceLike: TypeAlias = Device | str


def as_device(device: DeviceLike | None) -> Device:
    if isinstance(device, Device):
        return device
    return Device.default() if device is None else Device(device)


def _default_settings() -> tuple[str, str]:
    return os.environ.get("INGLE_DEVICE", ""), os.environ.get("INGLE_BACKENDS", "")


@cached
def _default(wanted: str, enabled: str) -> Device:
    """Both settings are arguments, so that a change to either is noticed."""
    return Device._of(discovery.open_default(wanted))
