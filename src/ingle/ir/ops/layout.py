"""The primitives that create, rearrange, select and update elements."""

from __future__ import annotations

import math

from ingle.core import dtypes
from ingle.core.dtypes import DType
from ingle.core.errors import ArgumentError, AxisError, IndexingError, RangeError, ShapeError
from ingle.core.shapes import (
    Shape,
    broadcast,
    check_broadcasts_to,
    check_shape,
    is_integer,
    with_size,
)
from ingle.ir.checks import (
    ANY,
    INTEGER,
    NUMERIC,
    ORDERED,
    REAL,
    check_axes,
    check_kind,
    shared_dtype,
)
from ingle.ir.op import Spec, primitive

_SCATTERED_KINDS = {"set": ANY, "add": NUMERIC, "prod": REAL, "max": ORDERED}


@primitive(takes_scalars=True)
def full(value: Spec, *, shape: Shape) -> Spec:
    if not value.scalar:
        raise ArgumentError("full: the value must be a number")
    return Spec(shape, value.dtype)


@primitive()
def iota(*, size: int, dtype: DType) -> Spec:
    """0, 1, 2 and so on."""
    check_kind("arange", dtype, INTEGER, "results")
    if size - 1 > dtypes.integer_range(dtype)[1]:
        raise RangeError(f"arange: {dtype} can't count to {size - 1}")
    return Spec((size,), dtype)


@primitive(layout=True)
def reshape(x: Spec, *, shape: Shape) -> Spec:
    if math.prod(check_shape("reshape", shape)) != x.size:
        raise ShapeError(f"reshape: the {x.size} elements of shape {x.shape} don't fill {shape}")
    return Spec(shape, x.dtype)


@primitive(layout=True)
def permute(x: Spec, *, axes: tuple[int, ...]) -> Spec:
    if sorted(axes) != list(range(x.ndim)):
        raise AxisError(f"permute_dims: {axes} must name each of the {x.ndim} axes once")
    return Spec(tuple(x.shape[axis] for axis in axes), x.dtype)


@primitive(layout=True)
def broadcast_to(x: Spec, *, shape: Shape) -> Spec:
    check_broadcasts_to("broadcast_to", x.shape, shape)
    return Spec(shape, x.dtype)


def _check_region(op: str, shape: Shape, starts: Shape, sizes: Shape, steps: Shape) -> None:
    def fits(extent: int, start: int, size: int, step: int) -> bool:
        if not is_integer(start) or not is_integer(step) or not 0 < abs(step) <= max(extent, 1):
            return False
        last = start + (size - 1) * step
        return start == 0 if size == 0 else 0 <= start < extent and 0 <= last < extent

    same_rank = len(shape) == len(starts) == len(sizes) == len(steps)
    if not (same_rank and all(map(fits, shape, starts, sizes, steps))):
        raise IndexingError(f"{op}: {sizes} elements from {starts} by {steps} leave shape {shape}")


@primitive(layout=True)
def slice_(x: Spec, *, starts: Shape, sizes: Shape, steps: Shape) -> Spec:
    """Along each axis, `size` elements from `start`. Steps may be negative."""
    _check_region("slice", x.shape, starts, sizes, steps)
    return Spec(sizes, x.dtype)


@primitive(layout=True)
def unfold(x: Spec, *, axis: int, size: int, step: int) -> Spec:
    """Windows of `size` along `axis`, which then counts windows. A new last axis walks one."""
    check_axes("unfold", (axis,), x.ndim)
    if not 1 <= step <= x.shape[axis] or not 1 <= size <= x.shape[axis]:
        raise ShapeError(
            f"unfold: windows of {size} every {step} don't fit axis {axis} of shape {x.shape}"
        )
    return Spec((*with_size(x.shape, axis, (x.shape[axis] - size) // step + 1), size), x.dtype)


@primitive()
def set_slice(x: Spec, values: Spec, *, starts: Shape, steps: Shape) -> Spec:
    """`x` with a slice of `values`' shape replaced by them."""
    _check_region("set_slice", x.shape, starts, values.shape, steps)
    return Spec(x.shape, shared_dtype("set_slice", x, values))


def _selected_shape(op: str, x: Spec, indices: Spec, axis: int) -> Shape:
    check_axes(op, (axis,), x.ndim)
    check_kind(op, indices.dtype, INTEGER, "indices")
    if indices.ndim != x.ndim:
        raise ShapeError(f"{op}: indices of shape {indices.shape} need as many axes as {x.shape}")
    shape = broadcast(op, (with_size(x.shape, axis, 1), indices.shape))
    if x.shape[axis] == 0 and 0 not in shape:
        raise IndexingError(f"{op}: every index is out of range for an axis of size 0")
    return shape


@primitive()
def gather(x: Spec, indices: Spec, *, axis: int) -> Spec:
    """Elements along `axis`; the other axes broadcast.

    Negative indices count from the end. One that is out of range is an `IndexingError`.
    """
    return Spec(_selected_shape("gather", x, indices, axis), x.dtype)


@primitive()
def scatter(x: Spec, indices: Spec, values: Spec, *, axis: int, mode: str) -> Spec:
    """`x` with `values` where `gather` would read them.

    The mode is "set" (the last of repeated indices wins), "add", "prod" or "max".
    """
    if mode not in _SCATTERED_KINDS:
        raise ArgumentError(f"scatter: the mode is 'set', 'add', 'prod' or 'max', not {mode!r}")
    check_kind("scatter", x.dtype, _SCATTERED_KINDS[mode])
    shape = _selected_shape("scatter", x, indices, axis)
    if values.shape != shape or with_size(shape, axis, x.shape[axis]) != x.shape:
        raise ShapeError(
            f"scatter: values {values.shape} at indices {indices.shape} along axis {axis} "
            f"don't fit shape {x.shape}"
        )
    return Spec(x.shape, shared_dtype("scatter", x, values))
