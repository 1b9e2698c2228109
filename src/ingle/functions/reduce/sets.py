"""The distinct elements of a tensor, in ascending order. Each NaN is distinct."""

from __future__ import annotations

from typing import NamedTuple

from ingle.core.public import public
from ingle.functions.elementwise.complex_numbers import imag, real
from ingle.functions.reduce.sorting import argsort, sort
from ingle.functions.reduce.statistics import cumulative_sum
from ingle.functions.shape.indexing import positions, scatter_sum, take
from ingle.functions.shape.manipulation import concat, flatten, reshape
from ingle.functions.shape.windows import framed
from ingle.ir.ops.reductions import check_holds_positions
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply, filled
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import converted
from ingle.tensor.masks import true_positions
from ingle.tensor.tensor import Tensor


@public("ingle")
class UniqueAll(NamedTuple):
    """What `unique_all` returns."""

    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


@public("ingle")
class UniqueCounts(NamedTuple):
    """What `unique_counts` returns."""

    values: Tensor
    counts: Tensor


@public("ingle")
class UniqueInverse(NamedTuple):
    """What `unique_inverse` returns."""

    values: Tensor
    inverse_indices: Tensor


def _order(flat: Tensor) -> Tensor:
    if flat.dtype.kind != "complex":
        return argsort(flat)
    by_imag = argsort(imag(flat))
    return take(by_imag, argsort(take(real(flat), by_imag)))


@composite()
def _run_starts(ordered: Tensor) -> Tensor:
    differs = ordered != framed(ordered, (1,), ordered.shape)
    return differs | (positions(ordered.size, ordered.device) == 0)


class _Runs:
    """A tensor's elements sorted, so that equal ones form runs."""

    def __init__(self, op: str, x: Tensor, needs_order: bool = True) -> None:
        self._x, flat = x, flatten(check_tensor(op, x))
        dtype = x.device.settings.int_dtype
        check_holds_positions(op, dtype, x.size)
        if needs_order or flat.dtype.kind == "complex":
            self._order = _order(flat)
            ordered = take(flat, self._order)
        else:
            ordered = sort(flat)
        self._is_start = apply(_run_starts, ordered)
        self._starts = converted(true_positions(self._is_start), dtype)
        self.values = take(ordered, self._starts)

    def indices(self) -> Tensor:
        return take(self._order, self._starts)

    def inverse_indices(self) -> Tensor:
        runs = cumulative_sum(self._is_start, dtype=self._order.dtype) - 1
        return reshape(scatter_sum(runs, self._order, 0, runs.size), self._x.shape)

    def counts(self) -> Tensor:
        end = filled((1,), self._x.size, self._starts.dtype, self._x.device)
        return concat([self._starts, end])[1:] - self._starts


def unique_all(x: Tensor, /) -> UniqueAll:
    """The distinct values, where each first occurs, which one each element is, and their counts."""
    runs = _Runs("unique_all", x)
    return UniqueAll(runs.values, runs.indices(), runs.inverse_indices(), runs.counts())


def unique_counts(x: Tensor, /) -> UniqueCounts:
    """The distinct values, and how often each occurs."""
    runs = _Runs("unique_counts", x, needs_order=False)
    return UniqueCounts(runs.values, runs.counts())


def unique_inverse(x: Tensor, /) -> UniqueInverse:
    """The distinct values, and which one each element is."""
    runs = _Runs("unique_inverse", x)
    return UniqueInverse(runs.values, runs.inverse_indices())


def unique_values(x: Tensor, /) -> Tensor:
    """The distinct values."""
    return _Runs("unique_values", x, needs_order=False).values
