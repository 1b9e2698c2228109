"""Conversions. A value of a narrow type is rounded as that type would, and held in a wider one."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np

import ingle
from ingle.core.errors import UnsupportedError
from ingle.formats.onnx.tensors import numpy_dtype
from ingle.functions.arguments import as_choice
from ingle.ir import ops
from ingle.onnx.context import HOST, Context, Value, carrier, dtype_of, is_narrow, limits_of
from ingle.onnx.table import op
from ingle.tensor.dispatch import apply
from ingle.tensor.tensor import Tensor


@op("Cast", "either")
def cast(on: Context, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    return converted(on, x, numpy_dtype(to), saturate, round_mode)


@op("CastLike", "either", types="like")
def cast_like(
    on: Context,
    x: Value,
    like: Value,
    *,
    narrow: dict[int, np.dtype[Any]],
    saturate: int = 1,
    round_mode: str = "up",
) -> Value:
    return converted(on, x, narrow.get(1, dtype_of(like).numpy), saturate, round_mode)


@op("BitCast")
def bit_cast(on: Context, x: Tensor, *, to: int, narrow: dict[int, np.dtype[Any]]) -> Tensor:
    if narrow or is_narrow(target := numpy_dtype(to)):
        raise UnsupportedError("BitCast: floats of up to 8 bits and integers of up to 4 lack bits")
    if ingle.bool in (x.dtype, dtype := carrier(target)):
        return x.astype(dtype)
    return apply(ops.bitcast, x, dtype=dtype)


def converted(
    on: Context, x: Value, dtype: np.dtype[Any], saturate: int, round_mode: str = "up"
) -> Value:
    if not is_narrow(dtype):
        return on.astype(x, on.dtype(dtype))
    if carrier(dtype).is_integer:
        limits = limits_of(dtype)
        whole = on.astype(x, ingle.int32)
        wrapped = ((whole - int(limits.min)) & (2**limits.bits - 1)) + int(limits.min)
        if dtype_of(x).is_inexact:  # Out of range, ONNX leaves it open, and its tests expect 0.
            wrapped = on.xp.where(wrapped == whole, whole, 0)
        return on.astype(wrapped, carrier(dtype))
    x = x if dtype_of(x) is ingle.float64 else on.astype(x, ingle.float32)
    if dtype == ml_dtypes.float8_e8m0fnu:
        return on.astype(_to_power_of_two(on, x, saturate, round_mode), ingle.float32)
    return on.astype(_to_narrow_float(on, x, dtype, saturate), ingle.float32)


def _binade(on: Context, x: Value) -> Value:
    """The greatest power of two up to `abs(x)`, for a normal number: its exponent's bits alone."""
    is_double = dtype_of(x) is ingle.float64
    integer, mask = (ingle.int64, 0x7FF << 52) if is_double else (ingle.int32, 0xFF << 23)
    if on is HOST:
        return (np.asarray(x).view(integer.numpy) & mask).view(x.dtype)
    return apply(ops.bitcast, apply(ops.bitcast, x, dtype=integer) & mask, dtype=x.dtype)


def _to_narrow_float(on: Context, x: Value, dtype: np.dtype[Any], saturate: int) -> Value:
    xp, format_ = on.xp, limits_of(dtype)
    largest = float(format_.max)
    saturates = saturate or format_.bits < 8  # Those have no infinity or NaN to overflow to.
    bound = largest if saturates else 2 * largest
    x = xp.clip(x, -bound, bound)
    spacing = xp.maximum(_binade(on, x), float(format_.smallest_normal)) * float(format_.eps)
    rounded = xp.round(x / spacing) * spacing
    overflow = rounded * (math.inf if dtype == ml_dtypes.float8_e5m2 else math.nan)
    rounded = xp.where(abs(rounded) > largest, overflow, rounded)
    if format_.bits < 8:
        return xp.where(xp.isnan(rounded), 0.0, rounded)
    return xp.where(rounded == 0, 0.0, rounded) if dtype.name.endswith("fnuz") else rounded


def _to_power_of_two(on: Context, x: Value, saturate: int, round_mode: str) -> Value:
    xp, least, largest = on.xp, 2.0**-127, 2.0**127
    mode = as_choice("Cast", "round_mode", round_mode, "up", "down", "nearest")
    held = xp.clip(abs(x), least, largest)
    below = xp.maximum(_binade(on, held), least)
    goes_up = held > below if mode == "up" else held / below >= (1.5 if mode == "nearest" else 2)
    rounded = xp.where(goes_up, below * 2, below)
    return xp.where(xp.isnan(x) if saturate else held != abs(x), math.nan, rounded)
