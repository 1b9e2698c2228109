"""Integer arithmetic where PyTorch traps, or the handle holds unsigned bits as signed."""

from __future__ import annotations

import torch

from ingle.backends.libtorch.storage import Handle, is_held_signed, ordered, widened
from ingle.core import dtypes
from ingle.core.dtypes import DType

_INT64_MAX = 2**63 - 1


def floor_divide(x: Handle, y: Handle, dtype: DType) -> Handle:
    if dtype is dtypes.uint64:
        return torch.where(y == 0, 0, _divide_uint64(x, y))
    if is_held_signed(dtype):
        return floor_divide(widened(x, dtype), widened(y, dtype), dtypes.int64).to(x.dtype)
    traps = y == 0 if dtype.kind == "unsigned" else (y == 0) | (y == -1)
    return torch.where(traps, x * y, torch.floor_divide(x, torch.where(traps, 1, y)))


def _divide_uint64(x: Handle, y: Handle) -> Handle:
    # Dividing half of `x` stays within int64, and doubling that falls short by one at most.
    estimate = torch.where(y > 0, (x >> 1 & _INT64_MAX) // y.clamp(min=1) << 1, 0)
    return estimate + (ordered(x - estimate * y, dtypes.uint64) >= ordered(y, dtypes.uint64))


def remainder(x: Handle, y: Handle, dtype: DType) -> Handle:
    return torch.where(y == 0, 0, x - floor_divide(x, y, dtype) * y)


def power(x: Handle, y: Handle, dtype: DType) -> Handle:
    if not is_held_signed(dtype):
        return torch.pow(x, y)
    # Modulo 2**64, a huge exponent matters only by its low bits, and by being huge.
    exponent = widened(y, dtype)
    exponent = torch.where(exponent < 0, exponent & (2**62 - 1) | 2**62, exponent)
    return torch.pow(x.long(), exponent).to(x.dtype)


def shift_right(x: Handle, y: Handle, dtype: DType) -> Handle:
    if not is_held_signed(dtype):
        return x >> y
    return torch.where(y == 0, x, (x >> 1 & 2 ** (dtype.bits - 1) - 1) >> (y - 1))


def saturated(x: Handle, dtype: DType) -> Handle:
    """Floats truncated to an integer dtype's range, with NaN as 0: in int64, or a uint64's bits."""
    low, high = dtypes.integer_range(dtype)
    x = x.float() if x.element_size() < 4 else x
    above, below = x >= float(high + 1), x < float(low)
    inside = torch.where(above | below | x.isnan(), 0, x)
    if dtype is dtypes.uint64:
        inside, high = torch.where(inside >= 2.0**63, inside - 2.0**64, inside), -1
    return torch.where(above, high, torch.where(below, low, inside.long()))
