"""Order statistics and running log-sum-exps."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ingle.core.errors import ArgumentError, ShapeError
from ingle.testing.builders import like_numpy
from ingle.testing.inputs import Input, edges, given, tensor, ties
from ingle.testing.row import FLOATS, ORDERED, REAL, call, point, positions, refuses
from ingle.testing.table.reductions import along_axes, stable_order

_CUBE = tensor(3, 4, 5)
_NO_NUMBERS = given([[math.nan, 1, math.nan], [math.nan, 2, 3]])
_TIES = {"singular gradient": "Among ties, no one element moves the result."}


def with_gaps(*shape: int) -> Input:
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


ROWS = [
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
        refuses(ArgumentError, "from 0 to 1", _CUBE, 1.5),
        refuses(ShapeError, "no elements", tensor(0), 0.5),
        excused=_TIES,
    ),
    like_numpy(
        "nanquantile",
        [call(with_gaps(4, 5), [0.3, 1], axis=1), call(_NO_NUMBERS, 0.6, axis=0).optional()],
        FLOATS,
        excused=_TIES,
    ),
    along_axes("nanmedian", [call(with_gaps(4, 5), axis=1)], FLOATS, excused=_TIES),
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
]
