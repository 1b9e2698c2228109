"""How Ingle's dtypes are held in PyTorch tensors.

PyTorch has few kernels for uint16, uint32 and uint64, so a handle holds their bits in the signed
dtype of the same width.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import torch

from ingle.core import dtypes
from ingle.core.dtypes import Array, DType
from ingle.device.eager import Function
from ingle.ir.op import Call

Handle: TypeAlias = Any
Builder: TypeAlias = Callable[[Call, Any], Function | None]
"""From a call and a `torch.device` to a function of handles, or `None` to decline."""

_SIGNED = {dtypes.uint16: dtypes.int16, dtypes.uint32: dtypes.int32, dtypes.uint64: dtypes.int64}


def is_held_signed(dtype: DType) -> bool:
    return dtype in _SIGNED


def held_as(dtype: DType) -> DType:
    return _SIGNED.get(dtype, dtype)


def stored(dtype: DType) -> Any:
    """The `torch.dtype` of a handle."""
    return getattr(torch, held_as(dtype).name)


def as_own_dtype(x: Handle, dtype: DType) -> Handle:
    """The handle in PyTorch's own dtype of the same name."""
    return x.view(getattr(torch, dtype.name)) if dtype in _SIGNED else x


def widened(x: Handle, dtype: DType) -> Handle:
    """An integer's value in int64; a uint64's bits."""
    return x.long() & (2**dtype.bits - 1) if dtype in (dtypes.uint16, dtypes.uint32) else x.long()


def ordered(x: Handle, dtype: DType) -> Handle:
    """Flip the top bit of unsigned bits, so that they compare rightly as signed; or undo that."""
    return x ^ -(2 ** (dtype.bits - 1)) if dtype in _SIGNED else x


def as_stored_number(dtype: DType) -> Callable[[Any], Any]:
    """A function that rounds a Python number to `dtype`, in the form that a handle holds."""
    if dtype in _SIGNED:
        half = 2 ** (dtype.bits - 1)
        return lambda value: (value + half) % (2 * half) - half
    if not dtype.is_inexact or dtype in (dtypes.float64, dtypes.complex128):
        return lambda value: value

    def rounded(value: Any) -> Any:
        if abs(value) <= 65504:
            return dtype.numpy.type(value).item()
        with np.errstate(all="ignore"):
            return dtype.numpy.type(value).item()

    return rounded


def _numpy_carrier(dtype: DType) -> Any:
    """The NumPy dtype that takes a handle's bits to and from PyTorch."""
    return np.int16 if dtype is dtypes.bfloat16 else held_as(dtype).numpy


def on_array(array: Array) -> Handle:
    """A handle on a writable array's own memory."""
    dtype = dtypes.as_dtype(array.dtype)
    return torch.from_numpy(array.view(_numpy_carrier(dtype))).view(stored(dtype))


def as_array(x: Handle, dtype: DType) -> Array:
    """An array on a handle's own memory, which is the host's."""
    array: Array = (x.view(torch.int16) if dtype is dtypes.bfloat16 else x).numpy()
    return array.view(dtype.numpy)


def in_float32(function: Function, dtype: DType) -> Function:
    """`function`, with a half type widened on the way in and rounded once on the way out."""
    if not dtype.is_half:
        return function
    result = stored(dtype)
    return lambda *operands: function(*[x.float() for x in operands]).to(result)
