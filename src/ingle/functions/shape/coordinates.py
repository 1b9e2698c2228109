"""Functions whose indices name classes, or points along several axes."""

from __future__ import annotations

import math
from typing import Literal

from ingle.core.dtypes import DTypeLike, as_dtype
from ingle.core.errors import ArgumentError, ShapeError
from ingle.core.shapes import as_integer, check_broadcasts_to, wrap_axis
from ingle.functions.creation import positions
from ingle.functions.shape.manipulation import expand_dims, reshape, unstack
from ingle.functions.shape.selection import scatter, take
from ingle.ir.checks import INTEGER, check_kind
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import broadcasted, converted, flat_index
from ingle.tensor.tensor import Tensor


def one_hot(
    indices: Tensor, classes: int, /, *, axis: int = -1, dtype: DTypeLike | None = None
) -> Tensor:
    """A new axis of `classes` zeros, with a one at each index. The default dtype is float.

    As in indexing, a negative index counts from the end, and one out of range is an error.
    """
    check_kind("one_hot", check_tensor("one_hot", indices).dtype, INTEGER, "indices")
    if as_integer("one_hot", "classes", classes) < 1:
        raise ArgumentError(f"one_hot: needs at least one class, got {classes}")
    axis, device = wrap_axis("one_hot", axis, indices.ndim + 1), indices.device
    checked = expand_dims(take(positions(classes, device), indices), axis)
    hot = checked == positions(classes, device, indices.ndim - axis)
    return converted(hot, device.settings.float_dtype if dtype is None else as_dtype(dtype))


def _coordinates(op: str, x: Tensor, indices: Tensor) -> tuple[Tensor, ...]:
    check_kind(op, check_tensor(op, indices).dtype, INTEGER, "indices")
    if not indices.ndim or not 1 <= indices.shape[-1] <= check_tensor(op, x).ndim:
        raise ShapeError(
            f"{op}: the last axis of indices {indices.shape} must hold from 1 to {x.ndim} "
            f"coordinates of shape {x.shape}"
        )
    return unstack(indices, axis=-1)


def gather_nd(x: Tensor, indices: Tensor, /) -> Tensor:
    """The slices of `x` at points, whose leading coordinates are the last axis of `indices`."""
    coordinates = _coordinates("gather_nd", x, indices)
    return x[coordinates]


def scatter_nd(
    x: Tensor, indices: Tensor, values: Tensor, /, *, mode: Literal["set", "add"] = "set"
) -> Tensor:
    """`x` with `values` set or added where `gather_nd` would read.

    With "set", the last of repeated points wins.
    """
    coordinates = _coordinates("scatter_nd", x, indices)
    extents, rest = x.shape[: len(coordinates)], x.shape[len(coordinates) :]
    flat, width = flat_index(x, coordinates, extents), math.prod(rest)
    selected = (*flat.shape, *rest)
    check_broadcasts_to("scatter_nd", check_tensor("scatter_nd", values).shape, selected)
    rows = reshape(broadcasted(values, selected), (flat.size, width))
    table = reshape(x, (math.prod(extents), width))
    return reshape(scatter(table, reshape(flat, (flat.size, 1)), rows, axis=0, mode=mode), x.shape)
