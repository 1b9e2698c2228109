"""Layout ops whose results are values and not views, and the steps of a view as such ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ingle.core import dtypes
from ingle.core.shapes import Shape, inverse_permutation, with_size
from ingle.ir import ops
from ingle.tensor.dispatch import apply, create, filled
from ingle.tensor.index_keys import Selection, basic_parts, select
from ingle.tensor.tensor import Tensor
from ingle.tensor.windows import (
    BROADCAST,
    DETACH,
    PART,
    PERMUTE,
    RESHAPE,
    SELECT,
    Region,
    Step,
    Window,
    locate,
)


def reshaped(x: Tensor, shape: Shape) -> Tensor:
    own = x._type.shape
    return x if len(own) == len(shape) and own == shape else apply(ops.reshape, x, shape=shape)


def broadcasted(x: Tensor, shape: Shape) -> Tensor:
    return x if x.shape == shape else apply(ops.broadcast_to, x, shape=shape)


def permuted(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x if list(axes) == sorted(axes) else apply(ops.permute, x, axes=tuple(axes))


def converted(x: Tensor, dtype: dtypes.DType) -> Tensor:
    return x if x.dtype is dtype else apply(ops.cast, x, dtype=dtype)


def sliced(x: Tensor, selection: Selection) -> Tensor:
    if not selection.is_whole:
        starts, sizes, steps = selection[:3]
        x = apply(ops.slice_, x, starts=starts, sizes=sizes, steps=steps)
    return reshaped(x, selection.shape)


def after_step(x: Tensor, step: Any) -> Tensor:
    kind, argument = step if type(step) is Step else (SELECT, basic_parts(step))
    if kind == SELECT:
        return sliced(x, select(x.shape, argument))
    if kind == RESHAPE:
        return reshaped(x, argument)
    if kind == PERMUTE:
        return permuted(x, argument)
    if kind == BROADCAST:
        return broadcasted(x, argument)
    if kind == PART:
        return apply(ops.imag if argument else ops.real, x)
    return x.detach() if kind == DETACH else in_window(x, argument)  # type: ignore[arg-type]


def in_window(base: Tensor, window: Window) -> Tensor:
    own = without_repeats(window)
    if not window.size:
        x = reshaped(sliced(reshaped(base, (base.size,)), _nothing_of(base.size)), window.shape)
    elif region := locate(base.shape, own):
        _, starts, sizes, steps, axes = region
        x = apply(ops.slice_, reshaped(base, region.shape), starts=starts, sizes=sizes, steps=steps)
        x = reshaped(x, tuple([sizes[axis] for axis in sorted(axes)]))
        x = permuted(x, inverse_permutation(_order_in_base(region)))
        x = broadcasted(reshaped(x, own.shape), window.shape)
    else:
        x = apply(ops.gather, reshaped(base, (base.size,)), positions_of(own, base), axis=0)
        x = broadcasted(reshaped(x, own.shape), window.shape)
    return x if window.part is None else after_step(x, Step(PART, window.part))


def _nothing_of(size: int) -> Selection:
    return select((size,), ((0, 0, None),))


def without_repeats(window: Window) -> Window:
    """With size 1 on each axis that is broadcast."""
    if not window.is_read_only:
        return window
    pairs = zip(window.shape, window.strides, strict=True)
    return window._replace(
        shape=tuple([size if stride else min(size, 1) for size, stride in pairs])
    )


def _order_in_base(region: Region) -> Shape:
    return tuple(sorted(range(len(region.axes)), key=region.axes.__getitem__))


def as_in_base(value: Tensor, region: Region) -> Tensor:
    """A window's value, with the axes of the slice that the window is."""
    order = _order_in_base(region)
    if list(order) != sorted(order):
        value = permuted(reshaped(value, tuple([region.sizes[i] for i in region.axes])), order)
    return reshaped(value, region.sizes)


def positions_of(window: Window, base: Tensor) -> Tensor:
    """The position of each of a window's elements in the flattened base."""
    device, dtype = base.device.inner(), dtypes.index_dtype(base.size)
    ones = (1,) * len(window.shape)
    positions = filled(ones, window.offset, dtype, device)
    for axis, (size, stride) in enumerate(zip(window.shape, window.strides, strict=True)):
        counts = create(ops.iota, device, size=size, dtype=dtype)
        positions = positions + reshaped(counts, with_size(ones, axis, size)) * stride
    return reshaped(positions, (window.size,))
