"""Reading several tensors at once."""

from __future__ import annotations

from collections.abc import Coroutine
from typing import Any

from ingle.core.dtypes import Array
from ingle.tensor.host import check_readable, check_tensor, download_all
from ingle.tensor.tensor import Tensor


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
    return asyncio.to_thread(read, *[x.inner() for x in tensors])
