"""Argument checks that the chapters share. `op` is the name that an error reports."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any

from ingle.core.dtypes import DType, DTypeLike, as_dtype
from ingle.core.errors import ArgumentError, OutOfMemoryError
from ingle.core.shapes import (
    MAX_RANK,
    Axes,
    as_integer,
    check_reals,
    wrap_axes,
)
from ingle.device.device import Device, DeviceLike, as_device
from ingle.ir.checks import FLOAT, check_kind
from ingle.tensor.host import check_tensor
from ingle.tensor.tensor import Tensor


def as_real(
    op: str, name: str, value: Any, low: float = -math.inf, high: float = math.inf
) -> float:
    if type(value) is not float:
        check_reals(op, **{name: value})
    if not low <= (number := float(value)) <= high:
        raise ArgumentError(f"{op}: {name} is from {low} to {high}, not {value}")
    return number


def as_operand(
    op: str, name: str, value: Any, low: float = -math.inf, high: float = math.inf
) -> Any:
    """`as_real` for a number that only enters arithmetic, so that a tensor may stand for it."""
    return value if isinstance(value, Tensor) else as_real(op, name, value, low, high)


def as_count(op: str, name: str, value: Any) -> int:
    if (count := as_integer(op, name, value)) < 0:
        raise ArgumentError(f"{op}: {name} can't be negative, got {value}")
    return count


def as_choice(op: str, name: str, value: Any, *choices: str) -> str:
    """One of some names, in any letter case."""
    if (choice := str(value).strip().lower()) not in choices:
        listed = f"{', '.join(map(repr, choices[:-1]))} or {choices[-1]!r}"
        raise ArgumentError(f"{op}: {name} is {listed}, not {value!r}")
    return choice


_ALL_AXES = [tuple(range(ndim)) for ndim in range(MAX_RANK + 1)]


def sorted_axes(op: str, x: Tensor, axis: Axes) -> tuple[int, ...]:
    ndim = len(check_tensor(op, x)._type.shape)
    return _ALL_AXES[ndim] if axis is None else tuple(sorted(wrap_axes(op, axis, ndim)))


def float_result(
    op: str, dtype: DTypeLike | None, device: DeviceLike | None
) -> tuple[DType, Device]:
    """The `dtype` and `device` arguments of a function that makes floats, with their defaults."""
    device = as_device(device)
    dtype = device.settings.float_dtype if dtype is None else as_dtype(dtype)
    check_kind(op, dtype, FLOAT, "results")
    return dtype, device


@contextlib.contextmanager
def host_tables(op: str) -> Iterator[None]:
    """Report NumPy's `MemoryError` as Ingle's, where an argument sets the size of a host array."""
    try:
        yield
    except OutOfMemoryError:
        raise
    except MemoryError as error:
        raise OutOfMemoryError(f"{op}: the host has no room for its tables: {error}") from error
