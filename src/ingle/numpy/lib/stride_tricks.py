"""`numpy.lib.stride_tricks`: overlapping windows."""

from __future__ import annotations

from typing import Any

import ingle
from ingle.core.errors import ArgumentError
from ingle.numpy.arrays import ArrayLike, ndarray, wrap
from ingle.numpy.conversion import as_shape, tensor
from ingle.numpy.creation import counting
from ingle.numpy.errors import one_axis
from ingle.numpy.memory import read_only

__all__ = ["as_strided", "sliding_window_view"]


def sliding_window_view(
    x: ArrayLike, window_shape: Any, axis: Any = None, *, subok: bool = False
) -> ndarray:
    whole, sizes = tensor(x), as_shape("sliding_window_view", window_shape)
    axes = range(whole.ndim) if axis is None else as_shape("sliding_window_view", axis)
    if len(axes) != len(sizes):
        raise ArgumentError(f"sliding_window_view: windows of {sizes} need an axis for each size")
    windows = whole
    for size, each in zip(sizes, axes, strict=True):
        windows = ingle.unfold(
            windows, size, axis=one_axis("sliding_window_view", each, whole.ndim)
        )
    return read_only(windows)


def as_strided(
    x: ArrayLike,
    shape: Any = None,
    strides: Any = None,
    subok: bool = False,
    writeable: bool = True,
) -> ndarray:
    """The strides are through a row-major copy of `x`, as `x.strides` are."""
    whole = tensor(x)
    shape = whole.shape if shape is None else as_shape("as_strided", shape)
    strides = wrap(whole).strides if strides is None else as_shape("as_strided", strides)
    if len(shape) != len(strides) or any(each % whole.dtype.itemsize for each in strides):
        raise ArgumentError(f"as_strided: shape {shape} can't have the strides {strides}")
    steps = [each // whole.dtype.itemsize for each in strides]
    reaches = [step * (size - 1) for step, size in zip(steps, shape, strict=True)]
    if all(shape) and (min(reaches, default=0) < 0 or sum(reaches) >= whole.size):
        raise ArgumentError(f"as_strided: shape {shape} and strides {strides} leave the array")
    places = counting(1, whole)[0]
    for size, step in zip(shape, steps, strict=True):
        places = places[..., None] + counting(size, whole) * step
    return read_only(whole.flatten()[places])
