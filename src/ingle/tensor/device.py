"""`Device`: the value that decides where a program runs."""

from __future__ import annotations

import dataclasses
import enum
import functools
import os
from collections.abc import Sequence
from typing import Any, TypeAlias

from ingle.backend import registry
from ingle.backend.base import Backend
from ingle.backend.records import MemoryUsage, Stats
from ingle.backend.selector import Selector
from ingle.backend.settings import Settings
from ingle.backend.wgpu_selection import DeviceKind, wgpu_selector
from ingle.core.dtypes import DTypeLike, as_dtype
from ingle.core.errors import (
    ArgumentError,
    ArgumentTypeError,
    AutodiffError,
    DeviceError,
    DTypeError,
)
from ingle.core.shapes import as_integer


class Checkpointing(enum.StrEnum):
    """What the autodiff tape keeps for the backward pass."""

    DISABLED = "disabled"
    """Every value that a gradient needs."""
    BALANCED = "balanced"
    """Only the costly ones: elementwise and layout results are computed again."""


class Device:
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
        return _default(os.environ.get("INGLE_DEVICE", ""), os.environ.get("INGLE_BACKENDS", ""))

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

    @classmethod
    def wgpu(cls, kind: DeviceKind | None = None) -> Device:
        """Fused kernels on any GPU, through the graphics API that suits the system."""
        return cls._select(*wgpu_selector("wgpu", kind))

    @classmethod
    def vulkan(cls, kind: DeviceKind | None = None) -> Device:
        """`wgpu`, through Vulkan only."""
        return cls._select(*wgpu_selector("vulkan", kind))

    @classmethod
    def metal(cls, kind: DeviceKind | None = None) -> Device:
        """`wgpu`, through Metal only."""
        return cls._select(*wgpu_selector("metal", kind))

    @classmethod
    def webgpu(cls, kind: DeviceKind | None = None) -> Device:
        """`wgpu`, through a browser's WebGPU only."""
        return cls._select(*wgpu_selector("webgpu", kind))

    @staticmethod
    def wgpu_options() -> Any:
        """A builder for a wgpu device. It acquires nothing until its `init`."""
        return registry.attribute("wgpu", "options")()

    @classmethod
    def libtorch(cls, name: str = "cpu") -> Device:
        """PyTorch, on the device that it calls `name`, such as "cuda:1" or "mps"."""
        return cls(f"libtorch:{name}")

    @classmethod
    def remote(cls, url: str, index: int = 0, token: str | None = None) -> Device:
        """A device of the `ingle serve` at `url`. The token defaults to `INGLE_TOKEN`."""
        return cls._make(registry.attribute("remote", "select")(url, index, token))

    @classmethod
    def capture(cls) -> Device:
        """A new device that records ops, and never runs them."""
        return cls._of(registry.attribute("capture", "new_backend")())

    @classmethod
    def group(cls, members: Sequence[DeviceLike]) -> Device:
        """A new device whose tensors can be split over plain local devices of one backend."""
        return cls._of(registry.attribute("group", "local_group")(members))

    @classmethod
    def group_mpi(cls, local: DeviceLike) -> Device:
        """A group with one member for each MPI rank; `local` is this rank's."""
        return cls._of(registry.attribute("group", "mpi_group")(local))

    def capture_scope(self) -> Any:
        """A context in which this capture device records; its `complete` gives the graph."""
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
    def settings(self) -> Settings:
        return self._backend.settings

    def configure(
        self,
        *,
        float_dtype: DTypeLike | None = None,
        int_dtype: DTypeLike | None = None,
        matmul_precision: str | None = None,
    ) -> None:
        """Change the settings. This works once, before the device's first tensor."""
        backend = self._backend
        if backend.settings_locked:
            raise DeviceError(
                f"the settings of {self} are locked, because it has been configured or has made a "
                "tensor. Call configure once at the start of the program, or pass dtype= instead"
            )
        given = {"float_dtype": float_dtype, "int_dtype": int_dtype}
        changes: dict[str, Any] = {k: as_dtype(v) for k, v in given.items() if v is not None}
        for dtype in changes.values():
            if not backend.supports_dtype(dtype):
                raise DTypeError(f"configure: {self} doesn't support {dtype}")
        if matmul_precision is not None:
            changes["matmul_precision"] = str(matmul_precision).strip().lower()
        backend.configure(dataclasses.replace(backend.settings, **changes))
        backend.settings_locked = True

    def supports_dtype(self, dtype: DTypeLike) -> bool:
        return self._backend.supports_dtype(as_dtype(dtype))

    def seed(self, seed: int) -> None:
        """Restart the random numbers. One seed gives the same bits on every device."""
        self._backend.generator.restore(as_integer("seed", "the seed", seed), 0)

    def flush(self) -> None:
        """Launch every queued op whose result is still held."""
        self._backend.flush()

    def sync(self) -> None:
        """Flush, wait until the device is idle, and raise what failed."""
        self._backend.sync()

    def stats(self) -> Stats:
        """A snapshot of the device's counters."""
        return self._backend.read_stats()

    def memory_usage(self) -> MemoryUsage:
        return self._backend.memory_usage()

    def memory_cleanup(self) -> None:
        """Give the memory that no tensor uses back to the system, and start a new peak."""
        self._backend.memory_cleanup()

    def __eq__(self, other: object) -> bool:
        return self._selector == other._selector if isinstance(other, Device) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._selector)

    def __reduce__(self) -> tuple[Any, ...]:
        return Device._make, (self._selector, self._context)

    def __str__(self) -> str:
        return str(self._selector)

    def __repr__(self) -> str:
        context = ", autodiff" if self._context else ""
        if self._context is Checkpointing.BALANCED:
            context += ", checkpointing=balanced"
        return f"Device({self}{context})"


DeviceLike: TypeAlias = Device | str


def as_device(device: DeviceLike | None) -> Device:
    if isinstance(device, Device):
        return device
    return Device.default() if device is None else Device(device)


@functools.lru_cache(maxsize=8)
def _default(wanted: str, enabled: str) -> Device:
    """Both settings are arguments, so that a change to either is noticed."""
    if wanted.strip():
        try:
            return _opened(wanted)
        except DeviceError as error:
            raise DeviceError(f"INGLE_DEVICE={wanted!r} can't be used: {error}") from error
    reasons = []
    for name in registry.DEFAULT_ORDER:
        try:
            if name == "wgpu" and not registry.attribute(name, "has_real_gpu")():
                raise DeviceError("wgpu found no GPU; a software adapter serves only when named")
            return _opened(name)
        except DeviceError as error:
            reasons.append(f"\n  {error}")
    raise DeviceError("no backend can run ops; list one in INGLE_BACKENDS:" + "".join(reasons))


def _opened(name: str) -> Device:
    return Device._of(Device(name)._backend)
