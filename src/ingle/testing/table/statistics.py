"""Order statistics, reductions that skip NaN, histograms and covariance."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from ingle.core import dtypes
from ingle.core.errors import ArgumentError, IndexingError, ShapeError
from ingle.testing.builders import FINDS, like_numpy
from ingle.testing.inputs import Input, edges, given, tensor, ties
from ingle.testing.row import (
    FLOATS,
    INEXACT,
    ORDERED,
    REAL,
    Row,
    call,
    derived,
    point,
    positions,
    refuses,
)
from ingle.testing.table.reductions import along_axes, stable_order

_CUBE = tensor(3, 4, 5)
_NO_NUMBERS = given([[math.nan, 1, math.nan], [math.nan, 2, 3]])
_SINGLE_AND_DOUBLE = (dtypes.float32, dtypes.float64)
_IMPORTANCE = (
    tensor(3, low=0.5)
    .spared("small", because="Such a covariance is below float32.")
    .spared("singular", because="NumPy refuses weights that add up to 0.")
)
_TIES = {"singular gradient": "Among ties, no one element moves the result."}


def _with_gaps(*shape: int) -> Input:
    """Random values, of which every third is NaN."""
    return tensor(*shape).then(lambda x: np.where(np.arange(x.size).reshape(shape) % 3, x, np.nan))


def _picked(x: Any, index: Any, axis: int, keepdims: bool) -> Any:
    pair = np.take_along_axis(x, index, axis), index
    return pair if keepdims else [each.squeeze(axis) for each in pair]


def _kthvalue(x: Any, k: int, axis: int = -1, keepdims: bool = False) -> Any:
    return _picked(x, stable_order(x, axis).take([k - 1], axis), axis, keepdims)


def _mode(x: Any, axis: int = -1, keepdims: bool = False) -> Any:
    def position(row: Any) -> Any:
        values, counts = np.unique(row, return_counts=True, equal_nan=False)
        return np.flatnonzero(row == values[counts.argmax()])[-1:]

    return _picked(x, np.apply_along_axis(position, axis, x), axis, keepdims)


def _logcumsumexp(x: Any, axis: int = -1) -> Any:
    return np.logaddexp.accumulate(x, axis)


def _quiet(name: str) -> Callable[..., Any]:
    """NumPy's function, without its warning for a row of NaN."""

    def reference(*args: Any, **options: Any) -> Any:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            return getattr(np, name)(*args, **options)

    return reference


def _skipping(name: str, **traits: Any) -> Row:
    samples = [
        call(_with_gaps(4, 5), axis=1),
        call(_CUBE, axis=0).optional(),
        call(_NO_NUMBERS, axis=0).optional(),
    ]
    return along_axes(name, samples, FLOATS, **{"reference": _quiet(name), **traits})


def _or_minus_one(find: Any) -> Any:
    """NumPy refuses a row of NaN, and may take a NaN for an infinity."""

    def reference(x: Any, axis: int) -> Any:
        found = x == find(x, axis, keepdims=True)
        return np.where(found.any(axis), found.argmax(axis), -1)

    return reference


ROWS = derived(
    like_numpy(
        "kthvalue",
        [call(_CUBE, 2, axis=1), call(ties(3, 9), 4, keepdims=True), call(edges(), 2).optional()],
        ORDERED,
        refuses(ArgumentError, "from 1 to 5", _CUBE, 0),
        reference=_kthvalue,
        result=[None, positions],
        exact=True,
    ),
    along_axes(
        "mode",
        [call(ties(3, 9)), call(ties(5, 3), axis=0, keepdims=True).optional()],
        ORDERED,
        refuses(ShapeError, "no elements", tensor(0)),
        reference=_mode,
        result=[None, positions],
        exact=True,
        points=[point(call(given([3, 1, 3, 1, 2])), [0, 0, 0, 1, 0])],
    ),
    like_numpy(
        "quantile",
        [
            call(_CUBE, [0.3, 1], axis=1),
            call(_CUBE, 0.37, axis=(0, 2), keepdims=True).optional(),
            call(_CUBE, tensor(2, low=0.1, high=0.9), axis=0).only(FLOATS).optional(),
            *(
                call(_CUBE, [0.125, 0.4], axis=-1, method=method).optional()
                for method in ("lower", "higher", "midpoint", "nearest")
            ),
        ],
        REAL,
        refuses(IndexingError, "range", _CUBE.of(dtypes.int32), given(1.5), method="lower"),
        refuses(ArgumentError, "from 0 to 1", _CUBE, 1.5),
        refuses(ShapeError, "no elements", tensor(0), 0.5),
        excused=_TIES,
    ),
    like_numpy(
        "nanquantile",
        [call(_with_gaps(4, 5), [0.3, 1], axis=1), call(_NO_NUMBERS, 0.6, axis=0).optional()],
        FLOATS,
        reference=_quiet("nanquantile"),
        excused=_TIES,
    ),
    along_axes("nanmedian", [call(_with_gaps(4, 5), axis=1)], FLOATS, excused=_TIES),
    along_axes(
        "logcumsumexp",
        [
            call(tensor(3, 7)),
            call(_CUBE, axis=0).optional(),
            call(tensor(2, 0)).optional(),
        ],
        FLOATS,
        reference=_logcumsumexp,
        points=[
            point(
                call(given([[-math.inf, -300, -300, 0, 300, 300, 0]] * 3)),
                [0, 1.5, 0.5, 1, 2, 1, 0],
            )
        ],
    ),
    *map(_skipping, ("nansum", "nanmean", "nanvar", "nanstd", "nancumsum")),
    *(
        _skipping(name, excused={"large": "Two factors overflow, and a later 0 then makes NaN."})
        for name in ("nanprod", "nancumprod")
    ),
    *(_skipping(name, exact=True) for name in ("nanmax", "nanmin")),
    _skipping("nanargmax", reference=_or_minus_one(np.fmax.reduce), **FINDS),
    _skipping("nanargmin", reference=_or_minus_one(np.fmin.reduce), **FINDS),
    like_numpy(
        "histogram",
        [
            call(tensor(5, 7), 4, (-1, 1)),
            call(edges(), [-1, 0, 0, 2.5, 100]).optional(),
            call(ties(9), 2, (0, 2), weights=tensor(9, low=0.5), density=True).optional(),
        ],
        _SINGLE_AND_DOUBLE,
        refuses(ArgumentError, "must ascend", _CUBE, [0, 2, 1]),
        refuses(ArgumentError, "at least one bin", _CUBE, 0),
        differentiable=False,
    ),
    like_numpy(
        "histogram of the span",
        [call(ties(5, 7), 4), call(given([2, 2]), 2)],
        _SINGLE_AND_DOUBLE,
        refuses(ArgumentError, "must be finite", given([1, math.inf])),
        reads_values=True,
        excused=dict.fromkeys(("offset", "large", "small"), "The rounded edges differ."),
    ),
    like_numpy(
        "cov",
        [
            call(tensor(3, 7)),
            call(tensor(7)).optional(),
            call(tensor(2, 3), fweights=given([1, 3, 2], dtypes.int32), aweights=_IMPORTANCE)
            .only(FLOATS)
            .optional(),
        ],
        INEXACT,
        refuses(ShapeError, "a weight each", tensor(3, 7), aweights=tensor(3)),
    ),
    like_numpy("corrcoef", [call(tensor(3, 7))], INEXACT),
)
