"""Unique elements, and arrays as sets."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import ingle
from ingle.core import dtypes
from ingle.numpy.arrays import ArrayLike, Result, ndarray, wrap
from ingle.numpy.conversion import cast, promoted, tensor, tensors
from ingle.numpy.creation import counting
from ingle.numpy.joining import along, concatenate
from ingle.numpy.searching import as_index, flatnonzero
from ingle.numpy.sorting import argsort, order_by, sort

__all__ = [
    "in1d", "intersect1d", "isin", "setdiff1d", "setxor1d", "union1d", "unique", "unique_all",
    "unique_counts", "unique_inverse", "unique_values",
]  # fmt: skip


class UniqueAllResult(NamedTuple):
    values: ndarray
    indices: ndarray
    inverse_indices: ndarray
    counts: ndarray


class UniqueCountsResult(NamedTuple):
    values: ndarray
    counts: ndarray


class UniqueInverseResult(NamedTuple):
    values: ndarray
    inverse_indices: ndarray


def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Result:
    whole = tensor(ar)
    x, own_axis = along("unique", whole, axis)
    items = ingle.moveaxis(x, own_axis, 0)
    count = len(items)
    rows = items.reshape(count, math.prod(items.shape[1:]))
    order = order_by(list(rows.T)[::-1], 0) if rows.shape[1] else counting(count, x)
    ordered = rows[order]
    differs = ordered[1:] != ordered[:-1]
    if equal_nan and x.ndim == 1:
        differs = differs & (ordered[:-1] == ordered[:-1])  # NaNs come last.
    is_first = ingle.ones(min(count, 1), dtype=dtypes.bool_, device=x.device)
    is_first = ingle.concat([is_first, differs.any(1)])
    starts = flatnonzero(is_first)._tensor
    found = [ingle.moveaxis(items[order[starts]], 0, own_axis)]
    if return_index:
        found.append(as_index(order[starts]))
    if return_inverse:
        groups = ingle.cumulative_sum(as_index(is_first), dtype=starts.dtype) - 1
        inverse = ingle.scatter(ingle.zeros_like(groups), order, groups, axis=0)
        found.append(inverse.reshape(whole.shape) if axis is None else inverse)
    if return_counts:
        found.append(ingle.concat([starts[1:], ingle.full_like(starts[:1], count)]) - starts)
    return wrap(found[0]) if len(found) == 1 else tuple(map(wrap, found))


def unique_all(x: ArrayLike) -> UniqueAllResult:
    return UniqueAllResult(*unique(x, True, True, True, equal_nan=False))


def unique_counts(x: ArrayLike) -> UniqueCountsResult:
    return UniqueCountsResult(*unique(x, return_counts=True, equal_nan=False))


def unique_inverse(x: ArrayLike) -> UniqueInverseResult:
    return UniqueInverseResult(*unique(x, return_inverse=True, equal_nan=False))


def unique_values(x: ArrayLike) -> ndarray:
    return unique(x, equal_nan=False)


def isin(
    element: ArrayLike,
    test_elements: ArrayLike,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> ndarray:
    x, members = promoted(element, test_elements)
    if x.dtype is dtypes.bool_:
        x, members = cast(x, dtypes.uint8), cast(members, dtypes.uint8)
    return wrap(ingle.isin(x, members.flatten(), invert=bool(invert)))


def in1d(
    ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False, invert: bool = False
) -> ndarray:
    return isin(ar1, ar2, invert=invert).ravel()


def union1d(ar1: ArrayLike, ar2: ArrayLike) -> ndarray:
    return unique(concatenate((ar1, ar2), axis=None))


def intersect1d(
    ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False, return_indices: bool = False
) -> Result:
    (left, left_places), (right, right_places) = (unique(x, True) for x in tensors(ar1, ar2))
    both = concatenate((left, right))
    order = argsort(both)
    both = both[order]
    repeats = flatnonzero(both[1:] == both[:-1])
    if not return_indices:
        return both[repeats]
    return both[repeats], left_places[order[repeats]], right_places[order[repeats + 1] - left.size]


def setdiff1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> ndarray:
    left, right = tensors(ar1, ar2)
    kept = wrap(left.flatten()) if assume_unique else unique(left)
    return kept[isin(kept, right, invert=True)]


def setxor1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> ndarray:
    left, right = tensors(ar1, ar2)
    return sort(concatenate((setdiff1d(left, right), setdiff1d(right, left))))
