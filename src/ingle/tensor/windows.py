"""Where a view's elements lie in its base, with no tensors involved.

A base counts as row-major, whatever a backend does with it. These strides decide, as NumPy's do,
whether a reshape gives a view, and they turn a write through any view into one update of the base.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ingle.core.cache import cached
from ingle.core.shapes import Shape, contiguous_strides
from ingle.tensor.index_keys import basic_parts, select

SELECT, RESHAPE, PERMUTE, BROADCAST = "select", "reshape", "permute", "broadcast"
PART, DETACH, WINDOW = "part", "detach", "window"


class Step(NamedTuple):
    """One layout op between a base and a view. A key of integers and slices is a step as it is."""

    kind: str
    argument: Any

    @property
    def key(self) -> tuple[Any, ...] | None:
        """NumPy's key for it, if it selects."""
        if self.kind != SELECT:
            return None
        return tuple([slice(*part) if type(part) is tuple else part for part in self.argument])


class Window(NamedTuple):
    """The strides count elements, and are 0 where the size is 1."""

    offset: int
    shape: Shape
    strides: Shape
    part: int | None = None
    """0 for the real parts of a complex base, and 1 for the imaginary ones."""
    is_read_only: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_contiguous(self) -> bool:
        return self.part is None and self.strides == whole(self.shape).strides


class Region(NamedTuple):
    """A window as a slice of its base, once that is reshaped to `shape`."""

    shape: Shape
    starts: Shape
    sizes: Shape
    steps: Shape
    axes: Shape
    """The slice's axis for each of the window's that is longer than 1."""


def _spread(shape: Shape, strides: Sequence[int]) -> Shape:
    """`strides` are those of the axes that are longer than 1."""
    rest = iter(strides)
    return tuple([0 if size == 1 else next(rest) for size in shape])


def _long_axes(shape: Shape, strides: Sequence[int]) -> list[tuple[int, int]]:
    return [pair for pair in zip(shape, strides, strict=True) if pair[0] != 1]


@cached
def whole(shape: Shape) -> Window:
    strides = [stride for _, stride in _long_axes(shape, contiguous_strides(shape))]
    return Window(0, shape, _spread(shape, strides))


def after(window: Window, step: Any) -> Window | None:
    """The window one step on, or `None` for a reshape that NumPy would do by copying."""
    if type(step) is Step:
        return _after(window, *step)
    return _after(window, SELECT, basic_parts(step))


@cached
def _after(window: Window, kind: str, argument: Any) -> Window | None:
    offset, shape, strides, part, is_read_only = window
    if kind == SELECT:
        starts, sizes, steps, _, shape = select(shape, argument)[:5]
        offset += sum(start * stride for start, stride in zip(starts, strides, strict=True))
        scaled = [step * stride for step, stride in zip(steps, strides, strict=True)]
        strides = _spread(shape, [stride for _, stride in _long_axes(sizes, scaled)])
    elif kind == RESHAPE:
        found = _reshaped_strides(window, argument) if window.size else whole(argument).strides
        return None if found is None else Window(offset, argument, found, part, is_read_only)
    elif kind == PERMUTE:
        shape, strides = (tuple([each[axis] for axis in argument]) for each in (shape, strides))
    elif kind == BROADCAST:
        shape, strides, is_read_only = argument, (0,) * (len(argument) - len(shape)) + strides, True
    elif kind == PART:
        part = argument
    elif kind == WINDOW:
        return argument  # type: ignore[no-any-return]
    return Window(offset, shape, strides, part, is_read_only)


def _reshaped_strides(window: Window, shape: Shape) -> Shape | None:
    runs: list[tuple[int, int]] = []  # Neighbouring axes that one stride walks, innermost first.
    for size, stride in reversed(_long_axes(window.shape, window.strides)):
        if runs and stride == runs[-1][0] * runs[-1][1]:
            runs[-1] = runs[-1][0] * size, runs[-1][1]
        else:
            runs.append((size, stride))
    strides, taken = [], 1
    for size in reversed(shape):
        if size != 1:
            length, stride = runs[0]
            strides.append(stride * taken)
            taken *= size
            if taken == length:
                runs, taken = runs[1:], 1
            elif taken > length:
                return None
    return _spread(shape, strides[::-1])


@cached
def locate(shape: Shape, window: Window) -> Region | None:
    """A window that isn't empty or broadcast, as one slice of a base of `shape`, if it is one."""
    axes = _long_axes(window.shape, window.strides)
    if found := _located(shape, window.offset, axes):
        return found
    extents = [math.prod(shape), *sorted((abs(stride) for _, stride in axes), reverse=True)[:-1], 1]
    pairs = [(extents[i], extents[i + 1]) for i in range(len(extents) - 1)]
    if any(outer % inner for outer, inner in pairs):
        return None
    return _located(tuple([outer // inner for outer, inner in pairs]), window.offset, axes)


def _located(shape: Shape, offset: int, axes: Sequence[tuple[int, int]]) -> Region | None:
    units = contiguous_strides(shape)
    starts = [offset // unit % extent for unit, extent in zip(units, shape, strict=True)]
    sizes, steps, order = [1] * len(shape), [1] * len(shape), []
    for size, stride in axes:
        fitting = (i for i, unit in enumerate(units) if shape[i] != 1 and unit <= abs(stride))
        axis = next(fitting)
        step = stride // units[axis]
        is_inside = 0 <= starts[axis] + (size - 1) * step < shape[axis]
        if axis in order or stride % units[axis] or not is_inside:
            return None
        sizes[axis], steps[axis] = size, step
        order.append(axis)
    return Region(shape, tuple(starts), tuple(sizes), tuple(steps), tuple(order))


def may_overlap(shape: Shape, first: Window, second: Window) -> bool:
    """False only if two windows on a base of `shape` surely have no element in common."""
    if not first.size or not second.size:
        return False
    if _are_apart(*(_span(x.offset, x.shape, x.strides) for x in (first, second))):
        return False
    if first.is_read_only or second.is_read_only:
        return True
    a, b = locate(shape, first), locate(shape, second)
    if a is None or b is None or a.shape != b.shape:
        return True
    spans = (
        [_span(start, [size], [step]) for start, size, step in zip(*x[1:4], strict=True)]
        for x in (a, b)
    )
    return not any(map(_are_apart, *spans))


def _span(start: int, sizes: Sequence[int], steps: Sequence[int]) -> tuple[int, int]:
    reaches = [(size - 1) * step for size, step in zip(sizes, steps, strict=True)]
    return start + sum(min(x, 0) for x in reaches), start + sum(max(x, 0) for x in reaches)


def _are_apart(first: tuple[int, int], second: tuple[int, int]) -> bool:
    return first[1] < second[0] or second[1] < first[0]
