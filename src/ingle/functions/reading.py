"""Reading several tensors at once."""

from __future__ import annotations

from ingle.core.dtypes import Array
from ingle.tensor.host import download_all
from ingle.tensor.tensor import Tensor


def read(*tensors: Tensor) -> tuple[Array, ...]:
    """A NumPy array for each tensor, with one wait for each device."""
    return tuple(download_all(tensors))
