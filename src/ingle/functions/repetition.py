"""Tiling, repeating, rolling and padding."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

import numpy as np

from ingle.core import dtypes
from ingle.core.dtypes import Number
from ingle.core.errors import ArgumentError, ShapeError
from ingle.core.old_pickles import keep_old_names
from ingle.core.shapes import Axes, Shape, ShapeLike, as_integer, as_integers, with_size, wrap_axis
from ingle.functions.arguments import as_choice, as_count
from ingle.functions.creation import asarray
from ingle.functions.elementwise.arithmetic import clip, minimum
from ingle.functions.interop import read
from ingle.functions.reduce.searching import searchsorted
from ingle.functions.reduce.statistics import cumulative_sum
from ingle.functions.shape.indexing import positions, take
from ingle.functions.shape.manipulation import (
    along,
    broadcast_to,
    concat,
    expand_dims,
    flatten,
    flip,
    reshape,
)
from ingle.functions.shape.windows import framed
from ingle.ir.checks import INTEGER, check_kind
from ingle.tensor.batching import linear
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply
from ingle.tensor.host import check_tensor, number_type
from ingle.tensor.indexing import broadcasted, check_assignable, reshaped
from ingle.tensor.placement import alias, snapshot
from ingle.tensor.rules import gradient
from ingle.tensor.tensor import Tensor

Widths: TypeAlias = int | Sequence[int] | Sequence[Sequence[int]]


def tile(x: Tensor, repetitions: ShapeLike, /) -> Tensor:
    """Whole copies of `x`, so many along each axis. The counts align with the last axes."""
    counts = as_integers("tile", "repetitions", repetitions)
    if any(count < 0 for count in counts):
        raise ArgumentError(f"tile: repetitions can't be negative, got {counts}")
    extra = len(counts) - check_tensor("tile", x).ndim
    pairs = list(zip((1,) * -extra + counts, (1,) * extra + x.shape, strict=True))
    # Each axis of `x` follows a new one for its copies. Axes of 1 would only add to the rank.
    axes = [axis for count, size in pairs for axis in ((1, count), (size, size)) if axis[1] != 1]
    spread = reshaped(x, tuple(own for own, _ in axes))
    copies = broadcasted(spread, tuple(whole for _, whole in axes))
    return alias(reshaped(copies, tuple(count * size for count, size in pairs)))


def _repeated(x: Tensor, axis: int, count: int, new_axis: int) -> Tensor:
    """`count` copies along a new axis, which is then merged with its neighbour `axis`."""
    if count == 1:
        return alias(x)
    spread = expand_dims(x, new_axis)
    copies = broadcast_to(spread, with_size(spread.shape, new_axis, count))
    return snapshot(reshape(copies, with_size(x.shape, axis, x.shape[axis] * count)))


def repeat(
    x: Tensor, repeats: int | Tensor | Sequence[int], /, *, axis: int | None = None
) -> Tensor:
    """Each element along an axis, so many times; by default, of `x` flattened.

    A tensor gives a count for each element, and its total is read.
    """
    if axis is None:
        x, axis = flatten(check_tensor("repeat", x)), 0
    axis = wrap_axis("repeat", axis, check_tensor("repeat", x).ndim)
    if number_type(repeats):
        count = as_count("repeat", "a count", as_integer("repeat", "repeats", repeats))
        return _repeated(x, axis, count, axis + 1)
    counts = repeats if isinstance(repeats, Tensor) else asarray(repeats, device=x.device)
    return take(x, _sources(counts, x.shape[axis]), axis=axis)


def _sources(counts: Tensor, size: int) -> Tensor:
    """The position of each element of an axis, as often as its count."""
    check_kind("repeat", counts.dtype, INTEGER, "counts")
    if counts.shape not in ((), (1,), (size,)):
        raise ShapeError(f"repeat: counts of shape {counts.shape} don't fit an axis of {size}")
    widest = dtypes.int64 if counts.device.supports_dtype(dtypes.int64) else dtypes.int32
    ends = cumulative_sum(broadcast_to(counts, (size,)), dtype=widest)
    least, total = map(int, read(counts.min(), ends[-1])) if size else (0, 0)
    as_count("repeat", "a count", least)
    return searchsorted(ends, positions(total, counts.device), side="right")


def _swapped_parts(x: Tensor, cut: int, axis: int) -> Tensor:
    return concat([x[along(axis, part)] for part in (slice(cut, None), slice(cut))], axis=axis)


@composite()
def _roll(x: Tensor, *, starts: Shape, axis: int) -> Tensor:
    """Its gradient is one op too, where the parts' would be six."""
    return _swapped_parts(x, starts[0], axis)


gradient(
    _roll, lambda g, starts, axis: apply(_roll, g, starts=(g.shape[axis] - starts[0],), axis=axis)
)
linear(_roll)


def roll(x: Tensor, /, shift: ShapeLike, *, axis: Axes = None) -> Tensor:
    """Elements moved along some axes, and around their ends; by default, in `x` flattened."""
    shifts = as_integers("roll", "shift", shift)
    if axis is None:
        return reshape(roll(flatten(check_tensor("roll", x)), sum(shifts), axis=0), x.shape)
    result, axes = alias(check_tensor("roll", x)), as_integers("roll", "axis", axis)
    if len(shifts) not in (1, len(axes)):
        raise ArgumentError(f"roll: shifts {shifts} and axes {axes} differ in length")
    for given, distance in zip(axes, shifts * len(axes), strict=False):
        each = wrap_axis("roll", given, x.ndim)
        if cut := -distance % max(x.shape[each], 1):
            if result._type.small:  # The short path has the parts, but not the whole.
                result = _swapped_parts(result, cut, each)
            else:
                result = apply(_roll, result, starts=(cut,), axis=each)
    return result


def _reflected(index: Tensor, period: int, mirror: int) -> Tensor:
    place = index % max(period, 1)
    return minimum(place, mirror - place)


_SOURCES: dict[str, Callable[[Tensor, int], Tensor]] = {
    "edge": lambda index, size: clip(index, 0, size - 1),
    "wrap": lambda index, size: index % size,
    "reflect": lambda index, size: _reflected(index, 2 * size - 2, 2 * size - 2),
    "symmetric": lambda index, size: _reflected(index, 2 * size, 2 * size - 1),
}
"""For each way to pad, the element that an index outside the axis stands for."""


def _with_margins(x: Tensor, axis: int, before: int, after: int, mode: str) -> Tensor:
    """Margins that are slices of `x`. Unlike a gather, they load in vectors and need no check."""
    size, skipped = x.shape[axis], int(mode == "reflect")

    def margin(width: int, is_first: bool) -> Tensor:
        count, is_from_start = 1 if mode == "edge" else width, is_first != (mode == "wrap")
        start = skipped if is_from_start else size - skipped - count
        part = x[along(axis, slice(start, start + count))]
        if mode == "edge":
            return broadcasted(part, with_size(x.shape, axis, width))
        return part if mode == "wrap" else flip(part, axis=axis)

    first = [margin(before, True)] if before else []
    return concat([*first, x, *([margin(after, False)] if after else [])], axis=axis)


def _width_pairs(widths: Widths, ndim: int) -> list[list[int]]:
    if type(widths) is int:
        return [[widths, widths]] * ndim
    try:
        pairs = np.broadcast_to(widths, (ndim, 2)) if np.size(widths) else np.empty((0, 2), int)
    except ValueError:
        pairs = None
    if pairs is None or len(pairs) != ndim or pairs.dtype.kind not in "iu":
        raise ArgumentError(f"pad: needs a width, a pair of them, or {ndim} pairs, not {widths!r}")
    return pairs.tolist()  # type: ignore[no-any-return]


def pad(
    x: Tensor,
    /,
    pad_width: Widths,
    mode: Literal["constant", "edge", "wrap", "reflect", "symmetric"] = "constant",
    *,
    constant_values: Number = 0,
) -> Tensor:
    """`x` extended by `(before, after)` elements along each axis, as by `numpy.pad`.

    A negative width cuts elements off, as in PyTorch: "wrap" repeats only those that are left.
    """
    pairs = _width_pairs(pad_width, check_tensor("pad", x).ndim)
    shape = tuple(size + sum(pair) for size, pair in zip(x.shape, pairs, strict=True))
    name = as_choice("pad", "the mode", mode, "constant", *_SOURCES)
    if any(size < 0 for size in shape):
        raise ShapeError(f"pad: widths {pairs} cut more than all of shape {x.shape}")
    if name == "constant":
        check_assignable("pad", x, constant_values)
        result = framed(x, tuple(before for before, _ in pairs), shape, constant_values)
        return alias(result)
    result = alias(x)
    for axis, (before, after) in enumerate(pairs):
        if name == "wrap" or max(before, after) <= 0:
            kept = slice(max(-before, 0), max(x.shape[axis] + min(after, 0), 0))
            result = result[along(axis, kept)] if min(before, after) < 0 else result
            before = max(before, 0)
        if max(before, after) > 0:
            if not (size := result.shape[axis]):
                raise ShapeError(f"pad: axis {axis} of shape {x.shape} has nothing to repeat")
            if min(before, after) >= 0 and (name == "edge" or max(before, after) < size):
                result = _with_margins(result, axis, before, after, name)
            else:
                index = positions(shape[axis], x.device) - before
                result = take(result, _SOURCES[name](index, size), axis=axis)
    return result


keep_old_names(globals())
