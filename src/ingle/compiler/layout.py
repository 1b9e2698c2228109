"""Layouts: a value's shape and strides in memory, and what the layout ops do to them."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from ingle.core.cache import cached
from ingle.core.dtypes import DType
from ingle.core.shapes import Shape, contiguous_strides, with_size
from ingle.core.symbolic import surely_divides, surely_equal

Strides: TypeAlias = tuple[int, ...]

ALIGNMENT = 16
"""Bytes. Vector accesses on a GPU need their start to be a multiple of their size."""


@dataclass(frozen=True, eq=False)
class LayoutForm:
    """What a plan's key has of a layout: all but its sizes."""

    dtype: DType
    ndim: int
    aligned: bool
    is_view: bool

    def layout(self, sizes: Any) -> Layout:
        if self.is_view:
            return layout_of(*sizes, self.dtype, self.aligned, True)  # type: ignore[call-arg]
        return dense(sizes, self.dtype)


_form_of = functools.cache(LayoutForm)


class Layout:
    """Strides are in elements. The compiler compares layouts by identity, so it uses `layout_of`.

    If it `is_view`, the memory may be another value's too. Otherwise it is dense and aligned.
    """

    symbolic_fields = ("shape", "strides", "dtype", "aligned", "is_view")

    def __init__(
        self, shape: Shape, strides: Strides, dtype: DType, aligned: bool, is_view: bool
    ) -> None:
        self.shape, self.strides, self.dtype = shape, strides, dtype
        self.aligned, self.is_view = aligned, is_view
        self.form = _form_of(dtype, len(shape), aligned, is_view)
        self.sizes = (shape, strides) if is_view else shape

    @functools.cached_property
    def is_contiguous(self) -> bool:
        if not self.is_view or self.size == 0:
            return True
        merged = merged_axes(self.shape, self.strides)
        return not merged or (len(merged) == 1 and merged[0][1] == 1)

    @functools.cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @functools.cached_property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def span(self) -> tuple[int, int]:
        """The range of bytes that it touches, relative to its first element."""
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        low, high = sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0) + 1
        return low * self.dtype.itemsize, high * self.dtype.itemsize


layout_of = cached(Layout, 16384)


@cached
def dense(shape: Shape, dtype: DType) -> Layout:
    return layout_of(shape, contiguous_strides(shape), dtype, True, False)


def merged_axes(shape: Shape, strides: Strides) -> list[tuple[int, int]]:
    """Sizes and strides, with axes of size 1 dropped, and neighbours merged where they can be."""
    merged: list[tuple[int, int]] = []
    for size, stride in zip(shape, strides, strict=True):
        if size == 1:
            continue
        if merged and surely_equal(merged[-1][1], size * stride):
            size *= merged.pop()[0]
        merged.append((size, stride))
    return merged


def _reshaped(shape: Shape, strides: Strides, wanted: Shape) -> Strides | None:
    if 0 in shape:
        return contiguous_strides(wanted)
    remaining = merged_axes(shape, strides)
    if len(remaining) == 1:
        return tuple([remaining[0][1] * each for each in contiguous_strides(wanted)])
    left, stride = 1, 1
    result = []
    for size in reversed(wanted):
        if left == 1 and size > 1:
            left, stride = remaining.pop()
        if not surely_divides(size, left):
            return None
        result.append(stride)
        left, stride = left // size, stride * size
    return tuple(reversed(result))


def broadcast_strides(shape: Shape, strides: Strides, wanted: Shape) -> Strides:
    own = (0 if size == 1 else stride for size, stride in zip(shape, strides, strict=True))
    return (0,) * (len(wanted) - len(shape)) + tuple(own)


def restride(
    op: str, attrs: Mapping[str, Any], shape: Shape, strides: Strides
) -> tuple[Strides, int] | None:
    """The strides and the offset after a layout op, or `None` if it needs a copy."""
    match op:
        case "reshape":
            reshaped = _reshaped(shape, strides, attrs["shape"])
            return None if reshaped is None else (reshaped, 0)
        case "permute":
            return tuple(strides[axis] for axis in attrs["axes"]), 0
        case "broadcast_to":
            return broadcast_strides(shape, strides, attrs["shape"]), 0
        case "slice":
            offset = sum(map(math.prod, zip(strides, attrs["starts"], strict=True)))
            return tuple(map(math.prod, zip(strides, attrs["steps"], strict=True))), offset
    stride = strides[attrs["axis"]]
    return (*with_size(strides, attrs["axis"], stride * attrs["step"]), stride), 0


def view_of(
    base: Layout, op: str, attrs: Mapping[str, Any], shape: Shape
) -> tuple[Layout, int] | None:
    """The layout after a layout op whose result has `shape`, and its offset in bytes."""
    moved = restride(op, attrs, base.shape, base.strides)
    if moved is None:
        return None
    offset = 0 if 0 in shape else moved[1] * base.dtype.itemsize
    aligned = base.aligned and surely_divides(ALIGNMENT, offset)
    return layout_of(shape, moved[0], base.dtype, aligned, True), offset
