"""More of `direct`: functions that make small arrays on `cpu`, or that take several."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ingle.core.dtypes import DType
from ingle.core.host_state import OBSERVERS
from ingle.core.modes import ACTIVE, DETOURS
from ingle.core.shapes import Shape
from ingle.core.small_work import MOST, broadcast_size
from ingle.device.device import Device, DeviceLike, as_device
from ingle.numpy.arrays import ndarray
from ingle.numpy.blocks import BUSY, note_cpu
from ingle.numpy.defaults import NARROW
from ingle.numpy.direct import NUMBERS, are_options, result_of, small_values

F = TypeVar("F", bound=Callable[..., Any])

_MOST_ROWS = 16


def _takes_small_arrays(device: DeviceLike | None) -> bool:
    if OBSERVERS or DETOURS or NARROW:
        return False
    place: Device = as_device(device)
    if place._selector.name != "cpu" or place._context is not None:
        return False
    note_cpu(place)
    return not BUSY[0]


def filled(shape: Shape, number: int, dtype: DType, device: Device) -> ndarray | None:
    if not 0 < math.prod(shape) <= MOST or dtype.is_half or not _takes_small_arrays(device):
        return None
    return result_of(np.ones if number else np.zeros, (shape, dtype.numpy), {})


def counted(start: Any, stop: Any, device: DeviceLike | None) -> ndarray | None:
    if type(start) is type(stop) is int and 0 < stop - start <= MOST:
        return result_of(np.arange, (start, stop), {}) if _takes_small_arrays(device) else None
    return None


def _small_rows(data: Any, depth: int = 2) -> Any:
    """A short list of numbers, or of such lists or small arrays, for NumPy to read."""
    if type(data) not in (list, tuple) or not 0 < len(data) <= MOST:
        return None
    if NUMBERS.issuperset(map(type, data)):
        return data
    if not depth or len(data) > _MOST_ROWS:
        return None
    rows = [small_values(x) if type(x) is ndarray else _small_rows(x, depth - 1) for x in data]
    return None if any(each is None for each in rows) else rows


def copied(data: Any, device: DeviceLike | None) -> ndarray | None:
    """`array`, for one of NumPy's own or a short list."""
    if type(data) is np.ndarray:
        data = data if 0 < data.size <= MOST else None
    else:
        data = None if OBSERVERS or DETOURS else _small_rows(data)
    if data is not None and _takes_small_arrays(device):
        return result_of(np.array, (data,), {"order": "C"})
    return None


def on_several(function: Any, count: int, broadcasts: bool = True) -> Callable[[F], F]:
    """For a function of `count` arrays or numbers, and then options, whose result is new."""

    def wrap(usual: Any) -> Any:
        @functools.wraps(usual)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            is_usual = OBSERVERS or DETOURS or ACTIVE or NARROW or BUSY[0] or BUSY[2]
            operands, rest = args[:count], args[count:]
            if is_usual or len(operands) < count or ndarray not in map(type, operands):
                return usual(*args, **kwargs)
            given = [each if type(each) in NUMBERS else small_values(each) for each in operands]
            if any(each is None for each in given) or not are_options(rest, kwargs):
                return usual(*args, **kwargs)
            shapes = [each.shape for each in given if type(each) is np.ndarray]
            fits = not broadcasts or broadcast_size(*shapes) <= MOST
            found = result_of(function, (*given, *rest), kwargs) if fits else None
            return usual(*args, **kwargs) if found is None else found

        return wrapper

    return wrap
