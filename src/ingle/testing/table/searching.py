"""Finding, counting and ranking."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

import ingle
from ingle.core import dtypes
from ingle.core.errors import ArgumentError, ShapeError
from ingle.testing.builders import FINDS, like_numpy
from ingle.testing.inputs import edges, given, indices, tensor, ties
from ingle.testing.row import (
    ANY,
    FLOATS,
    NUMERIC,
    ORDERED,
    REAL,
    Row,
    call,
    point,
    positions,
    refuses,
)
from ingle.testing.table.reductions import along_axes, stable_order

_CUBE = tensor(3, 4, 5)
_SPARSE = [call(ties(3, 4, 5)), call(ties(37).strided()), call(given([0, 0])), call(ties(0, 2))]
_SETS = [
    call(ties(5, 7)),
    call(tensor(9)),
    call(edges()).only(ORDERED),
    call(ties(0)),
    call(ties()),
]
_RUNNING = [call(tensor(3, 37), axis=1), call(edges()), call(_CUBE.strided(), axis=0).optional()]


def _unique(name: str, *fields: str) -> Row:
    def reference(x: Any) -> list[Any]:
        return [getattr(np.unique_all(x), field) for field in ("values", *fields)]

    result = [None, *[positions] * len(fields)]
    function = getattr(ingle, name)
    return Row(name, function, reference, _SETS, ANY, result=result, exact=True, reads_values=True)


def _search_rows(x: Any, values: Any, **options: Any) -> Any:
    search = functools.partial(np.searchsorted, **options)
    return np.vectorize(search, signature="(n),(m)->(m)")(x, values)


def _topk(x: Any, k: int, axis: int = -1, largest: bool = True) -> Any:
    order = stable_order(x, axis, largest).take(range(k), axis)
    return np.take_along_axis(x, order, axis), order


ROWS = [
    along_axes("count_nonzero", [call(ties(3, 4, 5), axis=(0, 2)), call(edges())], ANY, **FINDS),
    like_numpy(
        "nonzero",
        _SPARSE,
        ANY,
        refuses(ShapeError, "at least one axis", tensor()),
        reads_values=True,
        **FINDS,
    ),
    like_numpy(
        "argwhere",
        [*_SPARSE[:2], call(given(1)), call(given(0))],
        ANY,
        reads_values=True,
        **FINDS,
    ),
    like_numpy(
        "searchsorted",
        [
            call(edges().then(np.sort), edges()),
            call(edges().then(np.sort), edges(), side="right"),
            call(ties(8).then(np.sort), 2, side="right"),
            call(given([3, 1, 2]), tensor(2, 3), sorter=given([1, 2, 0], dtypes.int32)),
            call(tensor(0), tensor(3)).optional(),
        ],
        REAL,
        refuses(ShapeError, "needs a vector", _CUBE, 1),
        refuses(ArgumentError, "'middle'", tensor(1), 1, side="middle"),
        **FINDS,
    ),
    like_numpy(
        "searchsorted in rows",
        [
            call(ties(3, 6).then(np.sort), ties(3, 4), side="right"),
            call(tensor(2, 1, 5).then(np.sort), tensor(1, 3, 2)).optional(),
        ],
        REAL,
        refuses(ShapeError, "broadcast", tensor(2, 5), tensor(3, 5)),
        reference=_search_rows,
        is_derived=True,
        **FINDS,
    ),
    like_numpy(
        "isin",
        [
            call(ties(3, 5), given([1, 3])),
            call(edges(), given(range(2, 80, 2)), invert=True),
            call(2, ties(5)).optional(),
            call(ties(5), tensor(0)).optional(),
        ],
        NUMERIC,
        differentiable=False,
    ),
    like_numpy(
        "bincount",
        [call(indices(37, size=6), tensor(37)), call(indices(9, size=3), minlength=5)],
        FLOATS,
        refuses(ArgumentError, "got -2", given([1, -2], dtypes.int32)),
        differentiable=False,
        reads_values=True,
    ),
    _unique("unique_values"),
    _unique("unique_counts", "counts"),
    _unique("unique_inverse", "inverse_indices"),
    _unique("unique_all", "indices", "inverse_indices", "counts"),
    like_numpy(
        "topk",
        [
            call(ties(3, 37), 5),
            call(_CUBE, 2, axis=1, largest=False),
            call(edges(), 2),
            call(ties(2, 1500).then(lambda x: np.where(x == 3, np.nan, x)), 400)
            .only(FLOATS)
            .optional(),
            call(tensor(1500, 2), 7, axis=0, largest=False).optional(),
            call(tensor(3), 0).optional(),
        ],
        ORDERED,
        refuses(ArgumentError, "doesn't have 6", _CUBE, 6),
        reference=_topk,
        result=[None, positions],
        exact=True,
    ),
    along_axes(
        "median",
        [call(_CUBE, axis=1), call(_CUBE, axis=(0, 2), keepdims=True), call(edges()).only(FLOATS)],
        REAL,
        refuses(ShapeError, "no elements", tensor(0)),
        points=[point(call(given([1, 9, 2, 3])), [0, 0, 0.5, 0.5])],
        excused={"singular gradient": "Among ties, no one element moves the median."},
    ),
    along_axes("cumulative_max", _RUNNING, ORDERED, reference=np.maximum.accumulate, exact=True),
    along_axes("cumulative_min", _RUNNING, ORDERED, reference=np.minimum.accumulate, exact=True),
    along_axes(
        "diff",
        [call(_CUBE), call(tensor(2, 3), n=2, axis=0, prepend=tensor(1, 3), append=tensor(2, 3))],
        ANY,
        refuses(ArgumentError, "negative", _CUBE, n=-1),
    ),
]
