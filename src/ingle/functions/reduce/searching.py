"""Finding and counting elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

from ingle.core import dtypes
from ingle.core.dtypes import DType
from ingle.core.errors import ArgumentError, ArgumentTypeError, ShapeError
from ingle.core.promotion import Defaults
from ingle.core.shapes import Axes, Shape, as_integer, broadcast
from ingle.device.backend import Backend
from ingle.device.implementations import implements
from ingle.functions.arguments import as_choice, sorted_axes
from ingle.functions.creation import full_like
from ingle.functions.dtype_info import result_type
from ingle.functions.elementwise.arithmetic import Operand, minimum
from ingle.functions.elementwise.exact_integers import whole_comparison
from ingle.functions.elementwise.logic import equal, isnan, where
from ingle.functions.interop import read
from ingle.functions.reduce.sorting import sort
from ingle.functions.reduce.statistics import for_sums
from ingle.functions.shape.indexing import scatter_sum, take, take_along_axis
from ingle.functions.shape.manipulation import flatten, stack
from ingle.ir import ops
from ingle.ir.checks import INTEGER, ORDERED, check_kind
from ingle.ir.graph import Graph
from ingle.ir.op import Call, common_dtype
from ingle.ir.ops.reductions import check_holds_positions
from ingle.tensor.batching import Batch, batching
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply, apply_many, filled
from ingle.tensor.host import check_tensor, number_type
from ingle.tensor.indexing import converted
from ingle.tensor.masks import true_positions
from ingle.tensor.tensor import Tensor
from ingle.tensor.tracer import trace

_FEW_CANDIDATES = 32


def count_nonzero(x: Tensor, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """How many elements aren't zero, along some axes; by default, all."""
    axes = sorted_axes("count_nonzero", x, axis)
    return converted(x, dtypes.bool_).sum(axes, keepdims=keepdims)


@composite()
def _coordinates(flat: Tensor, *, shape: Shape, dtype: DType) -> tuple[Tensor, ...]:
    """Row-major positions, axis by axis. Unsigned division is the quicker kind."""
    rest, found = converted(flat, dtypes.sized("unsigned", flat.dtype.itemsize)), []
    for size in shape[:0:-1]:
        outer = rest // size
        found.append(rest - outer * size)
        rest = outer
    return tuple(converted(each, dtype) for each in (rest, *reversed(found)))


def nonzero(x: Tensor, /) -> tuple[Tensor, ...]:
    """For each axis, the positions of the elements that aren't zero, in row-major order."""
    if check_tensor("nonzero", x).ndim == 0:
        raise ShapeError("nonzero: needs at least one axis, got shape ()")
    dtype = x.device.settings.int_dtype
    check_holds_positions("nonzero", dtype, max(x.shape))
    flat = true_positions(converted(x, dtypes.bool_))
    if x.ndim == 1:
        return (converted(flat, dtype),)
    return apply_many(_coordinates, flat, shape=x.shape, dtype=dtype)


def argwhere(x: Tensor, /) -> Tensor:
    """The coordinates of the elements that aren't zero, a row for each."""
    if check_tensor("argwhere", x).ndim == 0:
        return argwhere(x[None])[:, :0]
    return stack(nonzero(x), axis=-1)


def _promote_within_kinds(operands: Sequence[DType | type], defaults: Defaults) -> list[DType]:
    """Tensors of integers and of floats stay as they are, since they compare exactly."""
    given = [each for each in operands if isinstance(each, DType)]
    is_mixed = any(x.is_integer for x in given) and any(x.kind == "float" for x in given)
    return given if is_mixed else common_dtype(operands, defaults)


@composite(promotion=_promote_within_kinds)
def _searchsorted(ordered: Tensor, values: Tensor, *, right: bool, dtype: DType) -> Tensor:
    check_kind("searchsorted", ordered.dtype, ORDERED)
    size = ordered.shape[-1]
    check_holds_positions("searchsorted", dtype, size + 1)
    pick = take if ordered.ndim == 1 else take_along_axis
    shape = values.shape
    if ordered.ndim > 1:
        shape = broadcast("searchsorted", ((*ordered.shape[:-1], 1), shape))

    def goes_before(x: Tensor) -> Tensor:
        return (x <= values) | isnan(values) if right else ~((x >= values) | isnan(x))

    # A binary search that settles one bit of every answer at a time.
    found = filled(shape, 0, dtypes.index_dtype(2 * size), ordered.device)
    for bit in reversed(range(size.bit_length())):
        further = minimum(found + (1 << bit), size)
        found = where(goes_before(pick(ordered, further - 1)), further, found)
    return converted(found, dtype)


def _batched_search(batch: Batch) -> Sequence[Tensor] | None:
    is_one_sequence = not batch.mapped[0] and batch.operands[0].ndim == 1
    return batch.apply(*batch.operands) if is_one_sequence else None


batching(_batched_search, _searchsorted)


def searchsorted(
    x1: Tensor,
    x2: Operand,
    /,
    *,
    side: Literal["left", "right"] = "left",
    sorter: Tensor | None = None,
) -> Tensor:
    """Where each of `x2` would go in the sorted vector `x1`, before or after its equals.

    If `x1` has more axes, so has `x2`, and each of its rows is looked for in that row of `x1`.
    `sorter` holds the positions that sort `x1`, if it isn't sorted. NaN is the greatest.
    """
    rank, wanted = check_tensor("searchsorted", x1).ndim, getattr(x2, "shape", ())
    if rank not in (1, len(wanted)) or not rank:
        raise ShapeError(
            "searchsorted: needs a vector to search, or operands with as many axes, "
            f"got shapes {x1.shape} and {wanted}"
        )
    right = as_choice("searchsorted", "side", side, "left", "right") == "right"
    if sorter is not None and check_tensor("searchsorted", sorter).shape != x1.shape:
        raise ShapeError(f"searchsorted: a sorter of shape {sorter.shape} can't sort {x1.shape}")
    ordered = x1 if sorter is None else take_along_axis(x1, sorter)
    if x1.dtype.is_integer and number_type(x2) is float:
        number: Any = math.inf if x2 != x2 else x2
        op, x2 = whole_comparison(ops.less_equal if right else ops.less, x1.dtype, number)
        right = op is ops.less_equal
    dtype = x1.device.settings.int_dtype
    return apply(_searchsorted, ordered, x2, right=right, dtype=dtype)


def isin(x1: Operand, x2: Operand, /, *, invert: bool = False) -> Tensor:
    """Whether each element of `x1` equals one of `x2`; with `invert`, none."""
    if not (isinstance(x1, Tensor) and isinstance(x2, Tensor)):
        tensor, number = (x1, x2) if isinstance(x1, Tensor) else (x2, x1)
        if number_type(number) is None:
            raise ArgumentTypeError(
                f"isin: needs a tensor or a number, not {type(number).__name__}"
            )
        same = equal(check_tensor("isin", tensor), number)
        found = same if tensor is x1 else same.any()
        return ~found if invert else found
    x, candidates = x1, flatten(x2)
    if candidates.size <= _FEW_CANDIDATES or result_type(x, candidates).kind == "complex":
        found = (x[..., None] == candidates).any(-1)
    else:
        ordered = sort(candidates)
        found = take(ordered, minimum(searchsorted(ordered, x), ordered.size - 1)) == x
    return ~found if invert else found


@composite()
def _wide_totals(slots: Tensor, weights: Tensor, *, size: int) -> Tensor:
    """A CPU adds serially, so its rounding errors grow with the count: accumulate in float64."""
    totals = scatter_sum(converted(weights, dtypes.float64), slots, 0, size)
    return converted(totals, weights.dtype)


@implements("plan", "gpu", _wide_totals)
def _narrow_totals(backend: Backend, call: Call) -> Graph:
    """A GPU's scatter is accurate at any count."""
    size = call.attrs["size"]
    return trace(lambda slots, weights: scatter_sum(weights, slots, 0, size), *call.inputs)


def weight_totals(op: str, slots: Tensor, weights: Tensor, size: int) -> Tensor:
    """For each of `size` slots, the sum of the weights that name it."""
    weights = for_sums(op, weights, None, slots.size)
    if weights.dtype.kind == "float" and slots.device.supports_dtype(dtypes.float64):
        return apply(_wide_totals, slots, weights, size=size)
    return scatter_sum(weights, slots, 0, size)


def bincount(x: Tensor, /, weights: Tensor | None = None, *, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, 2 and so on occurs in a vector, or the sum of its weights."""
    check_kind("bincount", check_tensor("bincount", x).dtype, INTEGER)
    shape = x.shape if weights is None else check_tensor("bincount", weights).shape
    if x.ndim != 1 or shape != x.shape:
        raise ShapeError(f"bincount: needs vectors of one length, got {x.shape}, {shape}")
    least, greatest = map(int, read(x.min(), x.max())) if x.size else (0, -1)
    if min(least, as_integer("bincount", "minlength", minlength)) < 0:
        raise ArgumentError(f"bincount: can't count negative numbers, got {min(least, minlength)}")
    if weights is None:  # After the read, which would write the ones to memory.
        weights = full_like(x, 1, dtype=x.device.settings.int_dtype)
    return weight_totals("bincount", x, weights, max(greatest + 1, minlength))
