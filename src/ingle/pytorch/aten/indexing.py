"""Reading and writing at positions that tensors give."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import ingle
from ingle.core import dtypes
from ingle.core.shapes import contiguous_strides, with_size
from ingle.functions.precision import working_float
from ingle.functions.shape.indexing import positions, scatter_sum
from ingle.pytorch.aten.elementwise import truth
from ingle.pytorch.aten.shape import with_items
from ingle.pytorch.aten.table import (
    Operand,
    Results,
    aten,
    cast,
    define,
    long,
    pulled_back,
    takes_scalars,
    tensor_like,
)
from ingle.tensor.indexing import broadcasted, reshaped
from ingle.tensor.tensor import Tensor

_SCATTER_MODES = {"sum": "add", "multiply": "prod", "amax": "max", "amin": "min"}


def _key(indices: Sequence[Tensor | None]) -> tuple[Any, ...]:
    """To PyTorch, an index of uint8 is a mask."""
    return tuple(
        slice(None) if x is None else truth(x) if x.dtype is dtypes.uint8 else x for x in indices
    )


define("index.Tensor _unsafe_index.Tensor", lambda x, indices: x[_key(indices)])
define("masked_select", lambda x, mask: Tensor.__getitem__(*ingle.broadcast_arrays(x, mask)))
define("take", lambda x, index: ingle.take(x.reshape(-1), index))
define("nonzero", lambda x: long(ingle.argwhere(x)))
define("one_hot", lambda x, n: long(ingle.one_hot(x, int(x.max()) + 1 if n == -1 else n)))


@aten("nonzero_static")
def _first_nonzeros(x: Tensor, count: int, fill: int) -> Tensor:
    """Models use it to keep shapes fixed, so it reads nothing on the host."""
    device = x.device.inner()
    if not x.size or not x.ndim:
        return long(ingle.full((count, x.ndim), fill, device=device))
    seen = ingle.cumulative_sum(long(x.reshape(-1) != 0))
    places = long(ingle.searchsorted(seen, long(positions(count, device)), side="right"))
    steps = zip(contiguous_strides(x.shape), x.shape, strict=True)
    found = ingle.stack([places // stride % size for stride, size in steps], axis=1)
    return ingle.where(places[:, None] < x.size, found, fill)


@aten("index_put _unsafe_index_put")
def _index_put(x: Tensor, indices: Sequence[Tensor | None], values: Tensor, adds: bool) -> Tensor:
    key = _key(indices)
    if not adds:
        return with_items(x, key[0] if len(key) == 1 else key, values)
    # Index the positions of the elements as `x` would be, leaving out the axes that the key does.
    covered = sum(part.ndim if getattr(part, "dtype", None) is dtypes.bool_ else 1 for part in key)
    rows, rest = math.prod(x.shape[:covered]), x.shape[covered:]
    chosen = reshaped(positions(rows, x.device.inner()), x.shape[:covered])[key]
    width, count = math.prod(rest), chosen.size
    updates = reshaped(broadcasted(values, chosen.shape + rest), (count, width))
    table = _scattered(reshaped(x, (rows, width)), 0, reshaped(chosen, (count, 1)), updates, "add")
    return reshaped(table, x.shape)


@aten("index_select")
@takes_scalars
def _index_select(x: Tensor, axis: int, index: Tensor) -> Tensor:
    return ingle.take(x, reshaped(index, (index.size,)), axis=axis)


@aten("index_add")
@takes_scalars
def _index_add(x: Tensor, axis: int, index: Tensor, values: Tensor, alpha: Any) -> Tensor:
    index = reshaped(index, with_size((1,) * x.ndim, axis % x.ndim, index.size))
    values = values if alpha == 1 else values * tensor_like(values, alpha)
    return _scattered(x, axis, index, values, "add")


def _corner(x: Tensor, shape: Sequence[int]) -> Tensor:
    return x if x.shape == shape else x[tuple(map(slice, shape))]


def _vector(x: Tensor) -> Tensor:
    return x if x.ndim else reshaped(x, (1,))


@aten("gather")
def _gather(x: Tensor, axis: int, index: Tensor, _sparse: bool) -> Tensor:
    """Along the other axes, `index` may be shorter than `x`, and never broadcasts."""
    if not index.size:
        return reshaped(x.reshape(-1)[:0], index.shape)
    x, at = _vector(x), _vector(index)
    source = _corner(x, with_size(at.shape, axis % x.ndim, x.shape[axis]))
    return reshaped(ingle.take_along_axis(source, at, axis=axis), index.shape)


def _scattered(
    x: Tensor, axis: int, index: Tensor, values: Tensor, mode: Any, include_self: bool = True
) -> Tensor:
    if x.dtype is dtypes.bool_ and mode != "set":
        return truth(_scattered(long(x), axis, index, long(values), mode, include_self))
    if mode == "mean" and x.dtype.is_integer:
        ones = ingle.ones_like(long(x)), ingle.ones_like(long(values))
        counts = _scattered(ones[0], axis, index, ones[1], "add", include_self)
        return cast(_scattered(x, axis, index, values, "add", include_self) // counts, x.dtype)
    values = cast(values, x.dtype)
    return ingle.scatter(x, index, values, axis=axis, mode=mode, include_self=include_self)


@aten("scatter.src scatter.value scatter.reduce scatter.value_reduce scatter_reduce.two")
@takes_scalars
def _scatter(
    x: Tensor, axis: int, index: Tensor, source: Operand, reduce: str = "set", *has_self: bool
) -> Tensor:
    """Along the other axes, `index` may be shorter than `x` and `source`."""
    if not index.size:
        return x
    index, values = _vector(index), tensor_like(x, source)
    values = _corner(values, index.shape) if values.ndim else values
    shape = with_size(index.shape, axis % x.ndim, x.shape[axis])
    mode = _SCATTER_MODES.get(reduce, reduce)
    written = _scattered(_corner(x, shape), axis, index, values, mode, *has_self)
    return written if shape == x.shape else with_items(x, tuple(map(slice, shape)), written)


@aten("index_reduce")
@takes_scalars
def _index_reduce(x: Tensor, axis: int, index: Tensor, source: Tensor, *how: Any) -> Tensor:
    index = reshaped(index, with_size((1,) * x.ndim, axis % x.ndim, index.size))
    return _scatter(x, axis, broadcasted(index, _vector(source).shape), source, *how)


define("scatter_add", lambda x, axis, index, source: _scatter(x, axis, index, source, "add"))


@aten("masked_scatter")
def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """A running count gives each chosen element its source, so that the mask needn't be read."""
    x, mask = ingle.broadcast_arrays(x, mask)
    if not source.size:
        return x
    ranks = ingle.cumulative_sum(cast(mask.reshape(-1), dtypes.int32)) - 1
    return ingle.where(mask, ingle.take(source.reshape(-1), ranks.clip(0)).reshape(x.shape), x)


@aten("masked_scatter_backward")
def _masked_scatter_backward(g: Tensor, mask: Tensor, shape: Sequence[int]) -> Any:
    source = ingle.zeros(tuple(shape), dtype=g.dtype, device=g.device)
    return pulled_back(lambda x: _masked_scatter(g, mask, x), g, [source], [True])[0]


@aten("put")
def _put(x: Tensor, index: Tensor, source: Tensor, adds: bool) -> Tensor:
    flat = _index_put(x.reshape(-1), [long(index).reshape(-1)], source.reshape(-1), adds)
    return reshaped(flat, x.shape)


@aten("searchsorted.Tensor searchsorted.Scalar", (0, 1))
def _searchsorted(
    edges: Tensor, x: Operand, narrow: bool, right: bool, side: Any = None, sorter: Any = None
) -> Tensor:
    x = x if isinstance(x, Tensor) else tensor_like(edges, x)
    side = side or ("right" if right else "left")
    found = ingle.searchsorted(edges, x, side=side, sorter=sorter)
    return cast(found, dtypes.int32 if narrow else dtypes.int64)


define("bucketize.Tensor", lambda x, edges, *rest: _searchsorted(edges, x, *rest), (0, 1))


@aten("repeat_interleave.Tensor")
def _repeat_interleave(counts: Tensor, total: int | None) -> Tensor:
    ends = ingle.cumulative_sum(counts)
    total = int(counts.sum()) if total is None else total
    places = cast(positions(total, counts.device.inner()), ends.dtype)
    return cast(ingle.searchsorted(ends, places, side="right"), counts.dtype)


@aten("bincount")
def _bincount(x: Tensor, weights: Tensor | None, least: int) -> Tensor:
    if weights is None:
        return long(ingle.bincount(x, minlength=least))
    wide = weights if weights.dtype is dtypes.float32 else cast(weights, dtypes.float64)
    return ingle.bincount(x, wide, minlength=least)


@aten("unique_consecutive")
def _runs(x: Tensor, _has_inverse: bool, _has_counts: bool, axis: int | None) -> Results:
    """The first slice of each run of equal ones, each slice's run, and the runs' lengths."""
    rows = x.reshape(-1) if axis is None else ingle.moveaxis(_vector(x), axis, 0)
    differs = ingle.any(rows != ingle.roll(rows, 1, axis=0), tuple(range(1, rows.ndim)))
    is_first = differs | (positions(len(rows), x.device.inner()) == 0)
    starts, runs = long(ingle.nonzero(is_first)[0]), long(ingle.cumulative_sum(long(is_first)) - 1)
    lengths = ingle.diff(ingle.pad(starts, (0, 1), constant_values=len(rows)))
    if axis is None:
        return rows[starts], reshaped(runs, x.shape), lengths
    return ingle.moveaxis(rows[starts], 0, axis), runs, lengths


@aten("unique_dim")
def _unique_slices(x: Tensor, axis: int, _sorted: bool, *_wanted: bool) -> Results:
    """Stable sorts, from a slice's last element to its first, make equal slices neighbours."""
    rows = ingle.moveaxis(x.inner(), axis, 0)
    order = positions(len(rows), rows.device)
    for column in reversed(ingle.unstack(rows.reshape(len(rows), math.prod(rows.shape[1:])).T)):
        order = order[ingle.argsort(column[order], stable=True)]
    values, runs, lengths = _runs(ingle.take(x, order, axis=axis), True, True, axis)
    return values, runs[ingle.argsort(order)], lengths


@aten("histc")
def _histogram(x: Tensor, bins: int, low: Operand, high: Operand) -> Tensor:
    """Routers count their experts' tokens with this. Equal bounds stand for the data's own."""
    values = cast(x.inner().reshape(-1), working_float(x.dtype, x.device))
    if low == high and values.size:
        margin = cast(values.min() == values.max(), values.dtype)
        low, high = values.min() - margin, values.max() + margin
    is_inside = (values >= low) & (values <= high)
    places = ingle.where(is_inside, (values - low) * bins / (high - low), 0)
    counts = scatter_sum(long(is_inside), ingle.minimum(long(places), bins - 1), 0, bins)
    return cast(counts, x.dtype)


@aten("_unique2")
def _unique(x: Tensor, _sorted: bool, _has_inverse: bool, _has_counts: bool) -> Results:
    found = ingle.unique_all(x)
    return found.values, long(found.inverse_indices), long(found.counts)
