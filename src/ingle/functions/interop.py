"""Exchanging arrays with other libraries: DLPack in, and NumPy out."""

from __future__ import annotations

from collections.abc import Coroutine
from typing import Any

from ingle.core.dtypes import Array
from ingle.core.errors import DLPackError, NotDLPackError
from ingle.core.system import HAS_THREADS
from ingle.device.device import DeviceLike, as_device
from ingle.tensor import interop, placement
from ingle.tensor.host import check_readable, check_tensor, download_all, download_async
from ingle.tensor.tensor import Tensor


def from_dlpack(x: Any, /, *, device: DeviceLike | None = None, copy: bool | None = None) -> Tensor:
    """A tensor on the memory of any array that speaks DLPack.

    Without `device`, it is the default device if that can use the memory, or else one that can.
    With `copy=True` nothing is shared; with `copy=False` a copy is an error.
    """
    target = None if device is None else as_device(device)
    if isinstance(x, Tensor):
        if target is None or target == x.device:
            return placement.copy_of(x.detach()) if copy else x.detach()
        if copy is False and x.device._backend.place != target._backend.place:
            raise DLPackError(f"from_dlpack: {x.device} to {target} needs a copy, but copy=False")
    elif not (hasattr(x, "__dlpack__") and hasattr(x, "__dlpack_device__")):
        raise NotDLPackError(
            f"from_dlpack: a {type(x).__name__} has no __dlpack__ method; use asarray"
        )
    return interop.imported(x, target, copy)


def read(*tensors: Tensor) -> tuple[Array, ...]:
    """A NumPy array for each tensor, with one wait for each device."""
    return tuple(download_all(tensors))


def read_async(*tensors: Tensor) -> Coroutine[Any, Any, tuple[Array, ...]]:
    """`read`, to be awaited: the event loop runs on while the devices work.

    It gives the values that the tensors have now, whatever is assigned to them meanwhile.
    """
    import asyncio  # Slow to import, and the caller has it already.

    for x in tensors:
        check_readable(check_tensor("read_async", x))
    if not HAS_THREADS:
        return download_async(tensors)
    return asyncio.to_thread(read, *[x.inner() for x in tensors])
