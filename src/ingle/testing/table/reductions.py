"""Reductions, running totals, sorting and matrix products."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ingle.core.dtypes import DType
from ingle.core.errors import ArgumentError, AxisError, ShapeError
from ingle.testing.builders import FINDS, like_numpy
from ingle.testing.inputs import edges, given, tensor, ties
from ingle.testing.row import (
    ANY,
    FLOATS,
    NUMERIC,
    ORDERED,
    BadCall,
    Row,
    Sample,
    call,
    point,
    refuses,
    total,
)

_CUBE = tensor(3, 4, 5)
_BAD_AXIS = refuses(AxisError, "axis 3 .* 3 axes", _CUBE, axis=3)
_NO_ELEMENTS = refuses(ShapeError, "no elements", tensor(0, 2), axis=0)
_NOT_FINITE = given([[1, math.nan, 3], [math.inf, 2, -1], [-math.inf] * 3])

_ONE_AXIS = [
    call(_CUBE, axis=-1),
    call(_CUBE.strided(), axis=0, keepdims=True),
    call(_CUBE),
    call(_NOT_FINITE, axis=1).only(FLOATS),
    call(tensor()).optional(),
    call(ties(3, 9), axis=1).optional(),
]
_AXES = [*_ONE_AXIS, call(_CUBE, axis=(0, 2)).optional(), call(_CUBE, axis=()).optional()]
_EMPTY = [call(tensor(0, 2), axis=0), call(tensor(0, 2), axis=1).optional()]
_LONG = [call(tensor(3, 2051, low=0), axis=1), call(tensor(1031, 3, low=0), axis=0)]
_RUNNING = [
    call(tensor(3, 7), axis=-1),
    call(_CUBE.strided(), axis=1, include_initial=True),
    call(given([2, 0, 3, 0, 1], smooth=True)),
    call(tensor(0, 2), axis=0).optional(),
]
_SORTED = [
    call(ties(3, 37)),
    call(_CUBE.strided(), axis=0),
    call(ties(37), descending=True),
    call(edges()),
    call(edges(), descending=True).optional(),
    call(tensor(2, 1500)).optional(),
    call(tensor(0, 2), axis=0).optional(),
]


def along_axes(
    name: str, samples: Sequence[Sample], dtypes: Sequence[DType], *bad: BadCall, **traits: Any
) -> Row:
    return like_numpy(name, samples, dtypes, _BAD_AXIS, *bad, **traits)


def stable_order(x: Any, axis: int = -1, descending: bool = False) -> Any:
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if descending else ranks, axis, stable=True)


def _sort(x: Any, axis: int = -1, descending: bool = False) -> Any:
    return np.take_along_axis(x, stable_order(x, axis, descending), axis)


def _shifted(spread: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy would round wide integers before it centres them."""
    return lambda x, **options: spread(x - x.min() if x.dtype.kind in "iu" else x, **options)


_PRIMITIVE: dict[str, Any] = {"every_dtype": True}
_NEEDS_AXIS = refuses(ArgumentError, "needs an axis", _CUBE)

ROWS = [
    along_axes("sum", [*_AXES, *_EMPTY, *_LONG], ANY, result=total, **_PRIMITIVE),
    along_axes(
        "prod",
        [*_AXES, *_EMPTY, call(given([[2, 0, 3], [0, 0, 1]], smooth=True), axis=1)],
        ANY,
        result=total,
        excused={"large": "Two factors overflow, and a later 0 then makes NaN."},
        **_PRIMITIVE,
    ),
    *(
        along_axes(name, [*_AXES, *_LONG[:1]], ORDERED, _NO_ELEMENTS, exact=True, **_PRIMITIVE)
        for name in ("max", "min")
    ),
    *(along_axes(name, [*_AXES, *_EMPTY], ANY, differentiable=False) for name in ("any", "all")),
    along_axes("mean", [*_AXES, _LONG[1]], ANY),
    *(
        along_axes(
            name,
            [*_ONE_AXIS[:5], call(_CUBE, axis=(0, 1), correction=1)],
            ORDERED,
            reference=_shifted(getattr(np, name)),
            points=[point(call(given([value] * 3)), 0) for value in (2.5, 0.1, 1e9 + 64)],
        )
        for name in ("var", "std")
    ),
    along_axes(
        "cumulative_sum", [*_RUNNING, *_LONG], NUMERIC, _NEEDS_AXIS, result=total, **_PRIMITIVE
    ),
    along_axes("cumulative_prod", _RUNNING, NUMERIC, _NEEDS_AXIS, result=total),
    *(
        along_axes(name, [*_ONE_AXIS, _LONG[0]], ORDERED, _NO_ELEMENTS, **FINDS)
        for name in ("argmax", "argmin")
    ),
    along_axes("argsort", _SORTED, ORDERED, reference=stable_order, **FINDS, **_PRIMITIVE),
    along_axes("sort", _SORTED[:5], ORDERED, reference=_sort, exact=True),
    like_numpy(
        "matmul",
        [
            call(tensor(5, 7), tensor(7, 3)),
            call(tensor(2, 1, 3, 4), tensor(3, 4, 5).strided()),
            call(tensor(2, 3, 4).strided(), tensor(4, 1)),
            call(tensor(4), tensor(2, 4, 3)),
            call(tensor(37), tensor(37)),
            call(tensor(2, 0), tensor(0, 3)),
            call(tensor(67, 33), tensor(33, 70)),
            call(tensor(3, 4), tensor(2, 4, 3)).optional(),
            call(tensor(0, 2), tensor(2)).optional(),
        ],
        NUMERIC,
        refuses(ShapeError, r"\(2, 3\) and \(4, 5\)", tensor(2, 3), tensor(4, 5)),
        refuses(ShapeError, "batch axes", tensor(2, 1, 1), tensor(3, 1, 1)),
        refuses(ShapeError, "at least one axis", tensor(), tensor(3)),
        **_PRIMITIVE,
    ),
    like_numpy(
        "linear",
        [
            call(tensor(2, 3, 7), tensor(5, 7), tensor(5)),
            call(tensor(7), tensor(1, 7)),
            call(tensor(3, 7), tensor(5, 7), tensor(3, 1)),
            call(tensor(0, 7), tensor(5, 7), tensor(5)).optional(),
        ],
        FLOATS,
        reference=lambda x, weight, bias=0: x @ weight.T + bias,
    ),
]
