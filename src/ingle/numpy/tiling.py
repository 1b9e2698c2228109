"""Repeating, rolling and padding."""

from __future__ import annotations

from typing import Any

import numpy as np

import ingle
from ingle.core.dtypes import Array
from ingle.core.errors import ArgumentError, DTypeError, ShapeError
from ingle.functions.arguments import as_choice
from ingle.numpy.arrays import ArrayLike, ndarray, wrap
from ingle.numpy.conversion import as_shape, cast, host_array, on_host, tensor
from ingle.numpy.creation import linspace, zeros
from ingle.numpy.direct import directly
from ingle.numpy.errors import checked_by_numpy, one_axis
from ingle.numpy.indexing import cycled
from ingle.numpy.joining import along
from ingle.numpy.quantiles import median
from ingle.numpy.reductions import amax, amin, mean
from ingle.tensor.tensor import Tensor

__all__ = ["pad", "repeat", "resize", "roll", "tile"]

_COPYING = ("edge", "wrap", "reflect", "symmetric")
_STATISTICS: dict[str, Any] = {
    "maximum": amax,
    "minimum": amin,
    "mean": mean,
    "median": median,
}
_KEYWORDS = {
    "constant": "constant_values",
    "linear_ramp": "end_values",
    **dict.fromkeys(_STATISTICS, "stat_length"),
    **dict.fromkeys(("reflect", "symmetric"), "reflect_type"),
    **dict.fromkeys(("edge", "wrap", "empty")),
}


@directly(np.ndarray.repeat)
def repeat(a: ArrayLike, repeats: Any, axis: int | None = None) -> ndarray:
    x = tensor(a)
    x, axis = along("repeat", x if x.ndim else x.flatten(), axis)
    counts = host_array(repeats)
    if counts.size == 1:
        return wrap(ingle.repeat(x, int(counts.item()), axis=axis).copy())
    with checked_by_numpy("repeat"):
        sources = np.repeat(np.arange(x.shape[axis]), counts if counts.size else [])
    return wrap(x[(*(slice(None),) * axis, sources)])


@directly(np.tile)
def tile(A: ArrayLike, reps: Any) -> ndarray:
    return wrap(ingle.tile(tensor(A), as_shape("tile", reps)).copy())


def resize(a: ArrayLike, new_shape: Any) -> ndarray:
    x, shape = tensor(a), as_shape("resize", new_shape)
    if not x.size:
        return zeros(shape, x.dtype, device=x.device)
    return wrap(cycled(x.flatten(), shape).copy())


@directly(np.roll)
def roll(a: ArrayLike, shift: Any, axis: Any = None) -> ndarray:
    x = tensor(a)
    if axis is None:
        return wrap(roll(x.flatten(), shift, 0)._tensor.reshape(x.shape))
    totals = [0] * x.ndim
    if type(shift) is type(axis) is int:
        pairs: Any = [(shift, axis)]
    else:
        with checked_by_numpy("roll"):
            pairs = np.broadcast(on_host(shift), axis)
    for each, its_axis in pairs:
        totals[one_axis("roll", its_axis, x.ndim)] += int(each)
    axes = tuple([i for i, each in enumerate(totals) if each])
    return wrap((ingle.roll(x, tuple(filter(None, totals)), axis=axes) if axes else x).copy())


def _pairs(values: Any, rank: int) -> Array:
    with checked_by_numpy("pad"):
        return np.broadcast_to(host_array(values), (rank, 2))


def pad(array: ArrayLike, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> ndarray:
    x = tensor(array)
    if isinstance(pad_width, dict):
        given = {one_axis("pad", axis, x.ndim): each for axis, each in pad_width.items()}
        pad_width = [np.broadcast_to(given.get(axis, 0), 2) for axis in range(x.ndim)]
    widths = _pairs(pad_width, x.ndim)
    if widths.dtype.kind not in "iu":
        raise DTypeError(f"pad: the widths are integers, not {widths.dtype}")
    if (widths < 0).any():
        raise ArgumentError(f"pad: the widths can't be negative, got {widths.tolist()}")
    if callable(mode):
        return _padded_by_function(x, widths, mode, kwargs)
    mode = as_choice("pad", "mode", mode, *_KEYWORDS)
    if unknown := kwargs.keys() - {_KEYWORDS[mode]}:
        raise ArgumentError(f"pad: mode {mode!r} doesn't take {', '.join(unknown)}")
    option: Any = next(iter(kwargs.values()), None)
    is_even = mode in _COPYING and option != "odd"
    if is_even or (mode in ("constant", "empty") and not np.ndim(option)):
        value = np.array(on_host(option) or 0 if not is_even else 0).astype(x.dtype.numpy).item()
        how: Any = mode if is_even else "constant"
        return wrap(ingle.pad(x, widths.tolist(), how, constant_values=value).copy())
    for axis in range(x.ndim):
        rows, (before, after) = ingle.moveaxis(x, axis, 0), widths[axis].tolist()
        if not len(rows) and mode != "constant" and (before or after):
            raise ShapeError(f"pad: mode {mode!r} can't extend the empty axis {axis}")
        if mode in _COPYING:
            rows = _oddly_reflected(rows, before, after, mode == "symmetric")
        elif before or after:
            options = _pairs(option, x.ndim)[axis]
            left = _margin(rows, before, mode, options[0])
            right = _margin(rows[::-1], after, mode, options[1])
            rows = ingle.concat([left, rows, right[::-1]])
        x = ingle.moveaxis(rows, 0, axis)
    return wrap(x.copy())


def _margin(rows: Tensor, width: int, mode: str, option: Any) -> Tensor:
    """What goes ahead of the first row."""
    if mode == "linear_ramp":
        end = 0 if option is None else option.item()
        return linspace(end, wrap(rows[0]), width, endpoint=False, dtype=rows.dtype)._tensor
    if mode == "constant":
        row = tensor(option.astype(rows.dtype.numpy), rows.dtype, rows.device.inner())
    else:
        row = tensor(_STATISTICS[mode](rows[:option], axis=0), None, rows.device.inner())
        row = cast(ingle.round(row) if rows.dtype.is_integer else row, rows.dtype)
    return row.broadcast_to((width, *rows.shape[1:]))


def _oddly_reflected(rows: Tensor, before: int, after: int, repeats_edge: bool) -> Tensor:
    if len(rows) == 1:
        return ingle.repeat(rows, 1 + before + after, axis=0)
    skip = 0 if repeats_edge else 1
    period = len(rows) - skip
    for width in (before, after):
        while width:
            count = min(width, period)
            rows = ingle.concat([2 * rows[:1] - rows[skip : skip + count][::-1], rows])
            width -= count
        rows = rows[::-1]
    return rows


def _padded_by_function(x: Tensor, widths: Array, function: Any, kwargs: Any) -> ndarray:
    padded = ingle.pad(x, widths.tolist()).copy()
    for axis in range(x.ndim):
        vectors = wrap(ingle.moveaxis(padded, axis, -1))
        for index in np.ndindex(vectors.shape[:-1]):
            function(vectors[(*index, ...)], tuple(widths[axis].tolist()), axis, kwargs)
    return wrap(padded)
