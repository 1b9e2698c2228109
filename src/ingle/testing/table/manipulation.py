"""Rearranging, joining and cutting."""

from __future__ import annotations

from typing import Any

import numpy as np

from ingle.core.errors import ArgumentError, ArgumentTypeError, AxisError, ShapeError
from ingle.testing.builders import moving
from ingle.testing.inputs import tensor
from ingle.testing.row import call, refuses


def _flatten(x: Any, start: int = 0, end: int = -1) -> Any:
    return x.reshape(*x.shape[:start], -1, *x.shape[end:][1:])


def _unfold(x: Any, size: int, step: int = 1, axis: int = -1) -> Any:
    windows = np.lib.stride_tricks.sliding_window_view(x, size, axis)
    axis %= x.ndim
    return windows.take(range(0, windows.shape[axis], step), axis)


_CUBE = tensor(2, 3, 5)

ROWS = [
    moving(
        "reshape",
        [
            call(_CUBE.strided(), (5, -1)),
            call(_CUBE, (6, 5)),
            call(tensor(), (1, 1)).optional(),
            call(tensor(0, 3), (3, 0, 2)).optional(),
        ],
        refuses(ShapeError, r"30 elements .* \(4, 8\)", _CUBE, (4, 8)),
        refuses(ShapeError, "-1", _CUBE, (-1, -1)),
        refuses(ShapeError, "-1", _CUBE, (-1, 7)),
        every_dtype=True,
    ),
    moving(
        "flatten",
        [call(_CUBE, 1), call(_CUBE.strided(), 0, 1), call(tensor()).optional()],
        refuses(AxisError, "comes after", _CUBE, 2, 1),
        reference=_flatten,
    ),
    moving(
        "expand_dims",
        [call(_CUBE, axis=-1), call(tensor(3), axis=(0, 2))],
        refuses(AxisError, "axis 5", _CUBE, axis=5),
    ),
    moving(
        "squeeze",
        [call(tensor(1, 3, 1), axis=-1), call(tensor(1, 3, 1))],
        refuses(ShapeError, "size 1", _CUBE, axis=0),
    ),
    moving(
        "permute_dims",
        [call(_CUBE, (2, 0, 1)), call(_CUBE.strided(), (0, -1, 1)), call(tensor(), ()).optional()],
        refuses(AxisError, "each of the 3 axes", _CUBE, (0, 1)),
        refuses(AxisError, "repeated", _CUBE, (0, 1, 1)),
    ),
    moving("swapaxes", [call(_CUBE, 0, -1)], refuses(AxisError, "axis 3", _CUBE, 0, 3)),
    moving("matrix_transpose", [call(_CUBE)], refuses(ShapeError, "matrices", tensor(3))),
    moving(
        "moveaxis",
        [call(_CUBE, 0, -1), call(_CUBE, (0, 2), (1, 0))],
        refuses(AxisError, "differ in length", _CUBE, (0, 1), 2),
    ),
    moving(
        "broadcast_to",
        [call(tensor(3, 1), (2, 3, 5)), call(tensor(), (3,)), call(tensor(1), (0,)).optional()],
        refuses(ShapeError, r"\(3,\) doesn't broadcast to \(4,\)", tensor(3), (4,)),
    ),
    moving("broadcast_arrays", [call(tensor(3, 1), tensor(5))]),
    moving("flip", [call(_CUBE), call(_CUBE.strided(), axis=1), call(tensor(0, 2)).optional()]),
    moving(
        "concat",
        [
            call([tensor(2, 3), tensor(2, 1), tensor(2, 5).strided()], axis=1),
            call([tensor(0, 3), tensor(2, 3)]),
            call([tensor(2, 3), tensor()], axis=None),
            call([tensor(1, 2)] * 40).optional(),
            call([tensor(3)]).optional(),
        ],
        refuses(ShapeError, r"\(2, 3\) and \(2, 4\)", [tensor(2, 3), tensor(2, 4)]),
        refuses(ArgumentError, "at least one", []),
        refuses(ArgumentTypeError, "list or tuple", tensor(2, 3)),
    ),
    moving(
        "stack",
        [call([tensor(2, 3)] * 3, axis=-1), call([tensor(), tensor()])],
        refuses(ShapeError, "must be equal", [tensor(2), tensor(3)]),
    ),
    moving("unstack", [call(_CUBE, axis=1)], refuses(AxisError, "axis 0", tensor())),
    moving(
        "split",
        [call(tensor(6, 2), 3), call(_CUBE, [1, 4], axis=-1)],
        refuses(ShapeError, "4 equal parts", tensor(6), 4),
    ),
    moving(
        "unfold",
        [
            call(tensor(2, 9), 3, 2),
            call(tensor(7, 2).strided(), 2, axis=0),
            call(tensor(23), 20),
            call(tensor(3), 2, 2**62).optional(),
        ],
        refuses(ShapeError, "windows of 4", tensor(3), 4),
        reference=_unfold,
    ),
]
