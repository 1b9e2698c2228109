"""Repeating, padding, and points along several axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from ingle.core import dtypes
from ingle.core.errors import ArgumentError, AxisError, DTypeError, IndexingError, ShapeError
from ingle.testing.builders import like_numpy, like_torch, moving
from ingle.testing.inputs import given, indices, tensor
from ingle.testing.row import INTEGERS, NUMERIC, call, refuses

_CUBE = tensor(3, 4, 5)
_POINTS = indices(2, 6, 2, size=3, negative=True)
_BEYOND = given([[0, 4]], dtypes.int32)


def _scatter_nd(x: Any, points: Any, values: Any, mode: str = "set") -> Any:
    result = x.copy()
    values = np.broadcast_to(values, x[tuple(np.moveaxis(points, -1, 0))].shape)
    for each in np.ndindex(points.shape[:-1]):
        place = tuple(points[each])
        result[place] = values[each] + result[place] if mode == "add" else values[each]
    return result


def _pad_by_torch(torch: Any, x: Any, widths: Any, mode: str = "constant") -> Any:
    name = {"wrap": "circular", "edge": "replicate"}.get(mode, mode)
    return torch.nn.functional.pad(x, (*widths[2], *widths[1]), name)


def _one_hot(x: Any, classes: int) -> Any:
    """The indices are clipped, since a 32-bit NumPy would wrap a huge one into range."""
    return np.eye(classes)[np.clip(x.astype(float), -classes - 1, classes).astype(int)]


ROWS = [
    moving(
        "meshgrid",
        [call(tensor(2), tensor(3), tensor(4)), call(tensor(2), tensor(3), indexing="ij")],
        refuses(ArgumentError, "'yx'", tensor(2), indexing="yx"),
    ),
    moving(
        "tile",
        [call(tensor(2, 3), (2, 1, 3)), call(_CUBE, (2,)), call(tensor(), (0,)).optional()],
        refuses(ArgumentError, "negative", _CUBE, (-1,)),
    ),
    moving(
        "repeat",
        [call(_CUBE, 3, axis=1), call(tensor(2, 3).strided(), 2), call(_CUBE, 0).optional()],
        refuses(ArgumentError, "negative", _CUBE, -1),
    ),
    moving(
        "repeat by counts",
        [call(_CUBE, given([2, 0, 3, 1], dtypes.int32), axis=1), call(tensor(3), [2])],
        refuses(ArgumentError, "got -1", tensor(2), given([3, -1], dtypes.int32)),
        refuses(ShapeError, "axis of 3", tensor(3), given([3, 1], dtypes.int32)),
        reads_values=True,
    ),
    moving(
        "roll",
        [
            call(_CUBE, (1, -7), axis=(0, 2)),
            call(_CUBE, 7),
            call(_CUBE, 1, axis=(1, 1)).optional(),
            call(tensor(0, 2), 1, axis=0).optional(),
        ],
        refuses(AxisError, "axis 3", _CUBE, 1, axis=3),
    ),
    moving(
        "pad",
        [
            call(tensor(2, 3), ((1, 0), (2, 3)), constant_values=1),
            *(
                call(tensor(1, 3), (2, 7), mode)
                for mode in ("edge", "wrap", "reflect", "symmetric")
            ),
            call(tensor(0, 2), 1).optional(),
        ],
        refuses(ShapeError, "cut more than all", _CUBE, -2),
        refuses(ArgumentError, "3 pairs", _CUBE, ((1, 1), (2, 2))),
        refuses(ArgumentError, "'mirror'", _CUBE, 1, "mirror"),
        refuses(ShapeError, "nothing to repeat", tensor(0), 1, "edge"),
        refuses(DTypeError, "float values", _CUBE.of(dtypes.int32), 1, constant_values=0.5),
    ),
    like_torch(
        "pad with cuts",
        [
            call(tensor(1, 4, 5), ((0, 0), (-1, 2), (1, -3))),
            call(tensor(1, 4, 5), ((0, 0), (-1, -1), (-3, 3)), "reflect"),
            call(tensor(1, 4, 5), ((0, 0), (-1, 2), (1, -3)), "wrap"),
            call(tensor(1, 4, 5), ((0, 0), (-1, 2), (1, -3)), "edge").optional(),
        ],
        reference=_pad_by_torch,
        is_derived=True,
        exact=True,
    ),
    like_numpy(
        "one_hot",
        [call(tensor(2, 3, low=-1, high=1), 4), call(tensor(3, low=0, high=1), 5, axis=0)],
        INTEGERS,
        refuses(IndexingError, "out of range", _BEYOND, 4),
        reference=lambda x, classes, axis=-1: np.moveaxis(_one_hot(x, classes), -1, axis),
        exact=True,
    ),
    moving(
        "gather_nd",
        [call(_CUBE, _POINTS), call(_CUBE, indices(3, size=3)), call(_CUBE, indices(4, 1, size=3))],
        refuses(IndexingError, "out of range", _CUBE, _BEYOND),
        refuses(ShapeError, "coordinates", tensor(3), _BEYOND),
        reference=lambda x, points: x[tuple(np.moveaxis(points, -1, 0))],
    ),
    like_numpy(
        "scatter_nd",
        [call(_CUBE, _POINTS, tensor(2, 6, 5)), call(_CUBE, _POINTS, tensor(5), mode="add")],
        NUMERIC,
        refuses(IndexingError, "out of range", _CUBE, _BEYOND, tensor()),
        refuses(ShapeError, "broadcast", _CUBE, _POINTS, tensor(4)),
        reference=_scatter_nd,
    ),
]
