"""Reading and writing at positions."""

from __future__ import annotations

import copy
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ingle.core import dtypes
from ingle.core.dtypes import DType
from ingle.core.errors import ArgumentError, DTypeError, IndexingError, ShapeError
from ingle.testing.builders import like_numpy, moving
from ingle.testing.inputs import given, indices, mask, tensor
from ingle.testing.row import (
    ANY,
    FLOATS,
    NUMERIC,
    ORDERED,
    REAL,
    BadCall,
    Row,
    Sample,
    call,
    point,
    refuses,
)


def _assigned(x: Any, key: Any, value: Any) -> Any:
    result = copy.copy(x)
    result[key] = value
    return result


def _scatter(x: Any, at: Any, values: Any, axis: int = -1, mode: str = "set") -> Any:
    key: list[Any] = list(np.indices(x.shape, sparse=True))
    key[axis] = at
    result, (*key, values) = x.copy(), np.broadcast_arrays(*key, values)
    for each in np.ndindex(values.shape):
        place = tuple(index[each] for index in key)
        result[place] = values[each] + result[place] if mode == "add" else values[each]
    return result


_REDUCTIONS: dict[str, Any] = {
    "add": np.sum,
    "prod": np.prod,
    "mean": np.mean,
    "max": np.max,
    "min": np.min,
}


def _scatter_rows(x: Any, at: Any, values: Any, mode: str, include_self: bool = True) -> Any:
    result = x.copy()
    for row, column in np.ndindex(x.shape):
        met = values[row][at[row] % x.shape[1] == column]
        if met.size:
            met = np.append(x[row, column], met) if include_self else met
            result[row, column] = np.asarray(_REDUCTIONS[mode](met)).astype(x.dtype)
    return result


def _reducing(mode: str, supported: Sequence[DType], *bad_calls: BadCall, **traits: Any) -> Row:
    operands = tensor(3, 5), indices(3, 7, size=5, negative=True), tensor(3, 7)
    samples = [call(*operands, mode=mode), call(*operands, mode=mode, include_self=False)]
    name = f"scatter {mode}"
    return like_numpy(name, samples, supported, *bad_calls, reference=_scatter_rows, **traits)


def _meeting(mode: str, x: list[float], values: list[float]) -> Sample:
    return call(given([x]), given([[0, 0, 1, 1]], dtypes.int32), given([values]), mode=mode)


_CUBE = tensor(3, 4, 5)
_BEYOND = given([1, 7], dtypes.int32)
_at = np.s_


def _indexing(
    name: str, function: Any, samples: Sequence[Sample], *bad_calls: BadCall, **traits: Any
) -> Row:
    """Tensors and arrays are indexed alike, so the function is its own reference."""
    return Row(name, function, function, samples, ANY, exact=True, bad_calls=bad_calls, **traits)


ROWS = [
    _indexing(
        "x[slices]",
        operator.getitem,
        [
            call(_CUBE, _at[1:, ::-2, 3]),
            call(_CUBE.strided(), _at[None, ..., 1:4]),
            call(_CUBE, _at[-1, -1, -1]),
            call(_CUBE, _at[2:1]).optional(),
        ],
        refuses(IndexingError, "index 3 .* size 3", _CUBE, 3),
        refuses(IndexingError, "too many", _CUBE, (0, 0, 0, 0)),
        refuses(IndexingError, "float", _CUBE, 1.0),
        every_dtype=True,
    ),
    _indexing(
        "x[arrays]",
        operator.getitem,
        [
            call(_CUBE, indices(2, 3, size=3, negative=True)),
            call(_CUBE, (indices(6, size=3), _at[1:], indices(2, 1, size=5, negative=True))),
            call(_CUBE, (_at[:], _at[:], indices(size=5))),
            call(_CUBE.strided(), (..., [0, 2], [4, -1])),
        ],
        refuses(IndexingError, "out of range", _CUBE, _BEYOND),
        refuses(IndexingError, "out of range", _CUBE, (_at[:], [0, 0], _BEYOND)),
    ),
    _indexing(
        "x[mask]",
        operator.getitem,
        [call(_CUBE, mask(3, 4)), call(_CUBE, (_at[1:], mask(4))), call(tensor(), mask())],
        refuses(IndexingError, r"mask of shape \(4,\)", _CUBE, mask(4)),
        reads_values=True,
    ),
    _indexing(
        "x[key] = value",
        _assigned,
        [
            call(_CUBE, _at[1:, ::-2, 3], tensor(2, 2)),
            call(_CUBE.strided(), _at[..., 1:4], tensor(3)),
            call(_CUBE, 1, True),
            call(_CUBE, mask(3, 4), tensor()),
            call(_CUBE, (_at[:], given([3, 0], dtypes.int32)), tensor(2, 5)),
            call(_CUBE, ([0, 2], _at[::2], [4, -2]), tensor(2)),
            call(_CUBE, _at[2:1], tensor(5)).optional(),
        ],
        refuses(ShapeError, r"\(2,\) doesn't broadcast to \(4, 5\)", _CUBE, 0, tensor(2)),
        refuses(DTypeError, "float values", _CUBE.of(dtypes.int32), 0, 0.5),
        refuses(IndexingError, "out of range", _CUBE, _BEYOND, 0),
        every_dtype=True,
    ),
    moving(
        "take",
        [
            call(_CUBE, indices(7, size=4, negative=True), axis=1),
            call(tensor(5), indices(2, 3, size=5).of(dtypes.int32)),
            call(tensor(3, 70), indices(5, size=3), axis=0),
            call(_CUBE, given([3, 0], dtypes.uint8), axis=-1).optional(),
            call(_CUBE, indices(0, size=3), axis=0).optional(),
        ],
        refuses(IndexingError, "out of range", _CUBE, _BEYOND, axis=0),
        refuses(DTypeError, "integer indices", _CUBE, tensor(2), axis=0),
        refuses(ArgumentError, "needs an axis", _CUBE, _BEYOND),
        every_dtype=True,
    ),
    moving(
        "take_along_axis",
        [
            call(_CUBE, indices(3, 4, 2, size=5, negative=True), axis=-1),
            call(_CUBE.strided(), indices(1, 6, 5, size=4).strided(), axis=1),
            call(tensor(1, 4), indices(3, 2, size=4), axis=1),
        ],
        refuses(ShapeError, "as many axes", _CUBE, indices(2, size=3)),
    ),
    moving(
        "scatter",
        [
            call(tensor(3, 5), indices(3, 7, size=5, negative=True), tensor(3, 7)),
            call(tensor(3, 5).strided(), indices(4, 1, size=3), tensor(5), axis=0),
            call(tensor(3, 5), indices(3, 0, size=5), tensor()).optional(),
        ],
        refuses(IndexingError, "out of range", tensor(3), _BEYOND, tensor(2)),
        refuses(ArgumentError, "'mul'", tensor(9), _BEYOND, tensor(2), mode="mul"),
        reference=_scatter,
        every_dtype=True,
    ),
    like_numpy(
        "scatter add",
        [
            call(tensor(3, 5), indices(3, 7, size=5, negative=True), tensor(3, 7), mode="add"),
            call(tensor(3, 70), indices(5, 1, size=3), tensor(5, 70), axis=0, mode="add"),
        ],
        NUMERIC,
        reference=_scatter,
        every_dtype=True,
    ),
]

ROWS += [
    _reducing(
        "max",
        ORDERED,
        exact=True,
        points=[point(_meeting("max", [2, 0], [2, 1, 3, 3]), [[0.5, 0]], [[0.5, 0, 0.5, 0.5]])],
    ),
    _reducing("min", ORDERED, exact=True, is_derived=True),
    _reducing(
        "prod",
        REAL,
        points=[point(_meeting("prod", [2, 0], [0, 3, 0, 5]), 0, [[6, 0, 0, 0]])],
    ),
    _reducing(
        "mean",
        FLOATS,
        refuses(DTypeError, "needs float", *[indices(2, size=2)] * 3, mode="mean"),
        is_derived=True,
    ),
]
