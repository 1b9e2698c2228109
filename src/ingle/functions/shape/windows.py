"""A window that slides over a tensor's last axes: what convolution and pooling have in common."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ingle.autodiff.derived import derived_gradient
from ingle.core.dtypes import Number
from ingle.core.errors import ArgumentError, ShapeError
from ingle.core.shapes import Shape, ShapeLike, as_integers, with_size
from ingle.functions.shape.indexing import positions, scatter_sum
from ingle.functions.shape.manipulation import along, moveaxis
from ingle.ir import ops
from ingle.ir.op import Op
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply, filled
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import permuted, reshaped
from ingle.tensor.tensor import Tensor

FEW_TAPS = 27
"""Up to this many, combining shifted slices beats a reduction over short axes."""


class SlidingWindow(NamedTuple):
    """One number of each kind for each spatial axis. An element of the window is a tap."""

    size: Shape
    stride: Shape
    padding: Shape
    dilation: Shape

    @property
    def rank(self) -> int:
        return len(self.size)

    @property
    def spans(self) -> Shape:
        """The lengths from the first tap to the last."""
        return tuple(d * (k - 1) + 1 for k, d in zip(self.size, self.dilation, strict=True))

    def taps(self) -> Iterator[Shape]:
        return itertools.product(*map(range, self.size))

    def counts(self, op: str, extents: Shape, ceil_mode: bool = False) -> Shape:
        """How many times the window fits along each axis.

        With `ceil_mode`, a last window may hang over the end, if it starts inside the input.
        """
        counts = []
        for extent, span, step, pad in zip(
            extents, self.spans, self.stride, self.padding, strict=True
        ):
            count = (extent + 2 * pad - span + (step - 1) * ceil_mode) // step + 1
            counts.append(count - (ceil_mode and (count - 1) * step >= extent + pad))
        if min(*counts, *extents, *self.size) < 1:
            raise ShapeError(
                f"{op}: a window of {self.size} with dilation {self.dilation} doesn't fit "
                f"sizes {extents} with padding {self.padding}"
            )
        return tuple(counts)

    def reach(self, counts: Shape) -> Shape:
        """The lengths that so many windows cover, padding included."""
        return tuple(
            (count - 1) * step + span
            for count, step, span in zip(counts, self.stride, self.spans, strict=True)
        )


def per_axis(op: str, name: str, value: ShapeLike, rank: int, least: int = 1) -> Shape:
    """An argument that is one integer, or one for each spatial axis."""
    if type(value) is int and value >= least:
        return (value,) * rank
    sizes = as_integers(op, name, value)
    if len(sizes) not in (1, rank) or min(sizes) < least:
        raise ArgumentError(
            f"{op}: {name} is an integer of at least {least}, or one for each of the {rank} "
            f"spatial axes, not {value!r}"
        )
    return sizes * (rank // len(sizes))


def as_window(
    op: str, rank: int, size: ShapeLike, stride: ShapeLike, padding: ShapeLike, dilation: ShapeLike
) -> SlidingWindow:
    return SlidingWindow(
        per_axis(op, "kernel_size", size, rank),
        per_axis(op, "stride", stride, rank),
        per_axis(op, "padding", padding, rank, least=0),
        per_axis(op, "dilation", dilation, rank),
    )


def spatial_shape(op: str, x: Tensor, rank: int) -> Shape:
    """The spatial sizes of a batch, or of a single sample."""
    if check_tensor(op, x).ndim - rank not in (1, 2):
        raise ShapeError(
            f"{op}: needs an optional batch axis, channels and {rank} spatial axes, "
            f"got shape {x.shape}"
        )
    return x.shape[-rank:]


def framed(x: Tensor, offsets: Shape, extents: Shape, fill: Number = 0) -> Tensor:
    """`x` at `offsets` in a frame with these last sizes: padded where short, and cut where long."""
    leading = x.shape[: x.ndim - len(extents)]
    if x.shape[len(leading) :] == extents and not any(offsets):
        return x
    visible = (slice(max(-at, 0), max(n - at, 0)) for at, n in zip(offsets, extents, strict=True))
    x, shape = x[(..., *visible)], (*leading, *extents)
    if x.shape == shape:
        return x
    frame = filled(shape, fill, x.dtype, x.device)
    starts = (0,) * len(leading) + tuple(max(at, 0) for at in offsets)
    starts = tuple(start if size else 0 for start, size in zip(starts, x.shape, strict=True))
    return apply(ops.set_slice, frame, x, starts=starts, steps=(1,) * x.ndim)


def patches(x: Tensor, window: SlidingWindow, counts: Shape, fill: Number = 0) -> Tensor:
    """What each tap sees in each window: shape `(..., *window.size, *counts)`."""
    first = x.ndim - window.rank
    x = framed(x, window.padding, window.reach(counts), fill)
    for axis, (span, step) in enumerate(zip(window.spans, window.stride, strict=True), first):
        x = apply(ops.unfold, x, axis=axis, size=span, step=min(step, x.shape[axis]))
    if max(window.dilation) > 1:
        x = x[(..., *(slice(None, None, gap) for gap in window.dilation))]
    middle = first + window.rank
    return permuted(x, [*range(first), *range(middle, x.ndim), *range(first, middle)])


def shifted(x: Tensor, window: SlidingWindow, counts: Shape, fill: Number = 0) -> Iterator[Tensor]:
    """`patches`, one tap at a time."""
    x = framed(x, window.padding, window.reach(counts), fill)
    for tap in window.taps():
        axes = zip(tap, window.dilation, counts, window.stride, strict=True)
        yield x[(..., *(slice(k * gap, k * gap + n * step, step) for k, gap, n, step in axes))]


_PAIRWISE: dict[Op, Op] = {ops.sum_: ops.add, ops.max_: ops.maximum, ops.min_: ops.minimum}


def over_taps(
    reduction: Op,
    term: Callable[..., Tensor],
    window: SlidingWindow,
    counts: Shape,
    *sources: tuple[Tensor, Number],
) -> Tensor:
    """A reduction over each window of `term(*seen)`. A source is a tensor and its padding value.

    The term may broadcast against tensors of the result's shape.
    """
    if math.prod(window.size) <= FEW_TAPS:
        terms = map(term, *(shifted(x, window, counts, fill) for x, fill in sources))
        return functools.reduce(functools.partial(apply, _PAIRWISE[reduction]), terms)
    rank, taps = max(x.ndim for x, _ in sources), tuple(range(window.rank))
    seen = [
        patches(reshaped(x, (1,) * (rank - x.ndim) + x.shape), window, counts, fill)
        for x, fill in sources
    ]
    in_front = [moveaxis(x, range(rank - window.rank, rank), taps) for x in seen]
    return apply(reduction, term(*in_front), axes=taps, keepdims=False)


def overlap_add(parts: Tensor, window: SlidingWindow, extents: Shape) -> Tensor:
    """The transpose of `patches`: each element added where it would have been read."""
    _, stride, padding, dilation = window
    attrs = {"stride": stride, "padding": padding, "dilation": dilation, "extents": extents}
    return apply(_overlap_add, parts, **attrs)


@derived_gradient
@composite()
def _overlap_add(
    parts: Tensor, *, stride: Shape, padding: Shape, dilation: Shape, extents: Shape
) -> Tensor:
    first = parts.ndim - 2 * len(stride)
    for step, gap in zip(stride, dilation, strict=True):
        # Each round drops the first axis of taps, which moves the next axis of counts here.
        parts = _add_along(parts, first, first + len(stride), step, gap)
    return framed(parts, tuple(-pad for pad in padding), extents)


def _add_along(parts: Tensor, tap_axis: int, count_axis: int, step: int, gap: int) -> Tensor:
    size, count, axis = parts.shape[tap_axis], parts.shape[count_axis], count_axis - 1
    extent = (count - 1) * step + (size - 1) * gap + 1
    shape = with_size(parts.shape[:tap_axis] + parts.shape[tap_axis + 1 :], axis, extent)
    in_order = reshaped(moveaxis(parts, tap_axis, count_axis), with_size(shape, axis, count * size))
    if gap == 1 and (size == step or count == 1):
        return in_order
    if size > FEW_TAPS:
        targets = positions(count, parts.device, 1) * step + positions(size, parts.device) * gap
        targets = reshaped(targets, with_size((1,) * len(shape), axis, count * size))
        return scatter_sum(in_order, targets, axis, extent)
    zeros, origin = filled(shape, 0, parts.dtype, parts.device), (0,) * len(shape)
    steps = with_size((1,) * len(shape), axis, step if count > 1 else 1)
    layers = [
        apply(
            ops.set_slice,
            zeros,
            parts[along(tap_axis, tap)],
            starts=with_size(origin, axis, tap * gap),
            steps=steps,
        )
        for tap in range(size)
    ]
    return sum(layers[1:], layers[0])
