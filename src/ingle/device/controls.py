"""The methods of `Device` that talk to its backend: settings, streams, profiles and memory."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar, overload

from ingle.core import dtypes, host_state
from ingle.core.dtypes import Array, DTypeLike, as_dtype
from ingle.core.errors import ArgumentError, ArgumentTypeError, DeviceError, DTypeError
from ingle.core.host_data import to_array
from ingle.core.quant_scheme import QuantScheme, as_scheme
from ingle.core.shapes import as_integer
from ingle.core.tensor_data import TensorData, aligned_bytes
from ingle.core.upcalls import DeviceMethods
from ingle.device.backend import Backend
from ingle.device.profile import Profile, ProfileToken
from ingle.device.records import DTypeUsage, Hardware, MemoryUsage, Stats
from ingle.device.settings import Settings

T = TypeVar("T")


class DeviceControls(DeviceMethods):
    __slots__ = ()

    @property
    def _backend(self) -> Backend:
        raise NotImplementedError

    @property
    def settings(self) -> Settings:
        """The device's defaults. Reading them doesn't lock them."""
        return self._backend.settings

    def configure(
        self,
        *,
        float_dtype: DTypeLike | None = None,
        int_dtype: DTypeLike | None = None,
        bool_store: DTypeLike | None = None,
        matmul_precision: str | None = None,
        quant_scheme: QuantScheme | str | None = None,
        quant_propagation: bool | None = None,
    ) -> None:
        """Change the settings. This works once, before the device's first tensor."""
        host_state.unrepeatable("configures a device")
        backend = self._backend
        if backend.settings_locked:
            raise DeviceError(
                f"the settings of {self} are locked, because it has been configured or has made a "
                "tensor. Call configure once at the start of the program, or pass dtype= instead"
            )
        given = {"float_dtype": float_dtype, "int_dtype": int_dtype, "bool_store": bool_store}
        changes: dict[str, Any] = {k: as_dtype(v) for k, v in given.items() if v is not None}
        if matmul_precision is not None:
            changes["matmul_precision"] = str(matmul_precision).strip().lower()
        if quant_scheme is not None:
            changes["quant_scheme"] = as_scheme(quant_scheme)
        if quant_propagation is not None:
            changes["quant_propagation"] = quant_propagation
        settings = dataclasses.replace(backend.settings, **changes)
        for dtype in (settings.float_dtype, settings.int_dtype):
            if not backend.supports_dtype(dtype):
                raise DTypeError(f"configure: {self} doesn't support {dtype}")
        if bool_store is not None and settings.bool_store not in backend.bool_stores:
            stores = " or ".join(map(str, backend.bool_stores))
            raise DTypeError(
                f"configure: {self} stores bools as {stores}, not {settings.bool_store}"
            )
        backend.configure(settings)
        backend.settings_locked = True

    def supports_dtype(self, dtype: DTypeLike) -> bool:
        """Whether tensors can have `dtype` here. If not, it is refused, never narrowed."""
        dtype = as_dtype(dtype)
        return self._backend.supports_dtype(dtype) and dtypes.is_available(dtype)

    def dtype_usage(self, dtype: DTypeLike) -> DTypeUsage:
        """Whether the device stores `dtype`, computes with it, and has matrix units for it."""
        return self._backend.dtype_usage(as_dtype(dtype))

    def hardware(self) -> Hardware:
        """What the device runs on."""
        return self._backend.hardware()

    def seed(self, seed: int) -> None:
        """Restart the random numbers. One seed gives the same bits on every device."""
        seed = as_integer("seed", "the seed", seed)
        host_state.afresh(functools.partial(self._backend.generator.restore, seed, 0))

    def flush(self) -> None:
        """Launch every queued op whose result is still held."""
        self._backend.flush()

    def sync(self) -> None:
        """Flush, wait until the device is idle, and raise what failed."""
        self._backend.sync()

    async def sync_async(self) -> None:
        """`sync`, to be awaited: the event loop runs on while the device works."""
        await self._backend.sync_async()

    def stats(self) -> Stats:
        """A snapshot of the device's counters."""
        host_state.unrepeatable("measures a device")
        return self._backend.read_stats()

    def profile(self, fn: Callable[[], T], flush: bool = False) -> tuple[T, Profile]:
        """Call `fn`, and record the kernels that the device launches meanwhile.

        With `flush`, the ops that `fn` leaves queued are launched inside the window.
        """
        if not callable(fn):
            raise ArgumentTypeError(f"profile: needs a function to call, not {type(fn).__name__}")
        token = self.profile_start()
        try:
            result = fn()
        except BaseException:
            token._close()
            raise
        return result, self.profile_end(token, flush)

    def profile_start(self) -> ProfileToken:
        """Open a window for `profile_end` to close. Earlier ops are launched first, outside it."""
        host_state.unrepeatable("measures a device")
        self.flush()
        return ProfileToken(self._backend)

    def profile_end(self, token: ProfileToken, flush: bool = False) -> Profile:
        """Close a window. Windows may nest and overlap."""
        host_state.unrepeatable("measures a device")
        if not isinstance(token, ProfileToken):
            raise ArgumentTypeError(f"profile_end: needs a token of profile_start, not {token!r}")
        if token._backend is not self._backend:
            raise ArgumentError(
                f"profile_end: the token is {token._backend.selector}'s, not {self}'s"
            )
        if not token._open:
            raise ArgumentError("profile_end: this token's window is already closed")
        try:
            if flush:
                self.flush()
        finally:
            profile = token._close()
        return profile

    def memory_usage(self) -> MemoryUsage:
        """The memory that the device's tensors take, in all and by pool."""
        host_state.unrepeatable("measures a device")
        return self._backend.memory_usage()

    def memory_cleanup(self) -> None:
        """Give the memory that no tensor uses back to the system, and start a new peak."""
        host_state.unrepeatable("manages memory")
        self._backend.memory_cleanup()

    def persistent_allocations(self) -> contextlib.AbstractContextManager[None]:
        """A context for making tensors that live long, such as weights, in a pool of their own."""
        host_state.unrepeatable("manages memory")
        return self._backend.persistent_allocations()

    @overload
    def staging(self, data: TensorData) -> TensorData: ...
    @overload
    def staging(self, data: Any) -> Array: ...
    def staging(self, data: Any) -> TensorData | Array:
        """A copy of host data in the memory that uploads fastest: pinned, where that exists."""
        source = to_array(data, None, self.settings.defaults)
        pinned = self._backend.staging(source.nbytes) if source.size else None
        raw = aligned_bytes(source.nbytes) if pinned is None else pinned
        staged = raw[: source.nbytes].view(source.dtype).reshape(source.shape)
        staged[...] = source
        return TensorData._of(staged) if isinstance(data, TensorData) else staged
