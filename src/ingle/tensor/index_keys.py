"""Reads the key of `x[key]` by NumPy's rules, with no tensors involved."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ingle.core.cache import cached
from ingle.core.errors import ArgumentError, IndexingError
from ingle.core.shapes import Shape, wrap_index

ARRAY = "array"
"""Stands in a key for an integer array."""

INTEGERS = frozenset([int, *(np.dtype(code).type for code in "bBhHiIlq")])
FIXED_BOUNDS = INTEGERS | {type(None)}
"""The types of a slice's bounds that can't change later, as a tensor can."""

Part: TypeAlias = Any
"""An integer, a slice as `(start, stop, step)`, `None`, `...` or `ARRAY`."""


class Selection(NamedTuple):
    """A slice of the tensor, then a reshape that drops and adds axes, then the arrays."""

    starts: Shape
    sizes: Shape
    steps: Shape
    is_whole: bool
    shape: Shape
    array_axes: tuple[int, ...]
    """The axes of `shape` that arrays index."""
    array_position: int
    """Where the arrays' own axes go, among the others."""


def is_basic(key: Any) -> bool:
    """Whether a key is of integers and slices, with no bound that could change later."""
    for part in key if type(key) is tuple else (key,):
        if (kind := type(part)) is int:
            continue
        if kind is slice:
            if not (
                type(part.start) in FIXED_BOUNDS
                and type(part.stop) in FIXED_BOUNDS
                and type(part.step) in FIXED_BOUNDS
            ):
                return False
        elif kind not in FIXED_BOUNDS and part is not ...:
            return False
    return True


def basic_parts(key: Any) -> tuple[Part, ...]:
    """The parts of a key that has only integers, slices of such, `None` and `...`."""
    return tuple([_basic_part(part) for part in (key if type(key) is tuple else (key,))])


def _basic_part(part: Any) -> Part:
    if type(part) is slice:
        return bound(part.start), bound(part.stop), bound(part.step)
    return part if part is ... else bound(part)


def bound(value: Any) -> int | None:
    if value is None or value.__class__ is int:
        return value
    if not hasattr(value, "__index__"):
        raise IndexingError(f"a slice's bounds must be integers or None, not {value!r}")
    return operator.index(value)


@cached
def select(shape: Shape, key: tuple[Part, ...]) -> Selection:
    region: list[tuple[int, int, int]] = []
    result: list[int] = []
    array_axes = []
    for part in _filled_out(shape, key):
        if part is None:
            result.append(1)
            continue
        extent = shape[len(region)]
        if isinstance(part, int):
            region.append((wrap_index(part, extent), 1, 1))
            continue
        if part == ARRAY:
            array_axes.append(len(result))
        region.append((0, extent, 1) if part == ARRAY else _resolve_slice(part, extent))
        result.append(region[-1][1])
    starts, sizes, steps = zip(*region, strict=True) if region else ((), (), ())
    is_whole = sizes == shape and steps.count(1) == len(steps)
    position = array_axes[0] if array_axes and _arrays_adjoin(key) else 0
    return Selection(starts, sizes, steps, is_whole, tuple(result), tuple(array_axes), position)


def _filled_out(shape: Shape, key: tuple[Part, ...]) -> tuple[Part, ...]:
    if key.count(...) > 1:
        raise IndexingError("an index can have only one ellipsis (...)")
    used = len([part for part in key if part is not None and part is not ...])
    if used > len(shape):
        raise IndexingError(f"too many indices: {used} for a tensor of shape {shape}")
    at = key.index(...) if ... in key else len(key)
    return (*key[:at], *[(None, None, None)] * (len(shape) - used), *key[at + 1 :])


def _resolve_slice(bounds: tuple[int | None, ...], extent: int) -> tuple[int, int, int]:
    if bounds[2] == 0:
        raise ArgumentError("a slice's step can't be 0")
    start, stop, step = bounds[0], bounds[1], 1 if bounds[2] is None else int(bounds[2])
    # `slice.indices` in plain arithmetic, which symbolic sizes can follow.
    low, high = (0, extent) if step > 0 else (-1, extent - 1)
    start = (low if step > 0 else high) if start is None else _clipped(start, extent, low, high)
    stop = (high if step > 0 else low) if stop is None else _clipped(stop, extent, low, high)
    distance = stop - start if step > 0 else start - stop
    if distance <= 0:
        return 0, 0, 1
    count = (distance + abs(step) - 1) // abs(step)
    return start, count, step if step == 1 or count > 1 else 1


def _clipped(bound: int, extent: int, low: int, high: int) -> int:
    return max(bound + extent, low) if bound < 0 else bound if bound <= high else high


def _arrays_adjoin(key: tuple[Part, ...]) -> bool:
    """Beside an array, an integer counts as one too."""
    places = [i for i, part in enumerate(key) if part == ARRAY or isinstance(part, int)]
    return places[-1] - places[0] < len(places)
