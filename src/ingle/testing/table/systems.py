"""Linear algebra beyond the standard's extension, against NumPy and PyTorch."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ingle.core.errors import ArgumentError, ShapeError
from ingle.testing.builders import like_numpy
from ingle.testing.inputs import Input, given, tensor
from ingle.testing.row import FLOATS, INEXACT, call, first_and_one_other, point, refuses

_FINITE_ONLY = dict.fromkeys(
    ("infinity", "nan"), "Which results such a matrix makes NaN depends on the order of the sums."
)


def _matrices(*shape: int) -> Input:
    """Well conditioned."""
    return tensor(*shape).then(lambda x: x / shape[-1] + 3 * np.eye(shape[-2], shape[-1]))


def _solve_triangular(
    a: Any, b: Any, upper: bool, left: bool = True, unitriangular: bool = False
) -> Any:
    a = np.triu(a) if upper else np.tril(a)
    a = np.where(np.eye(a.shape[-1], dtype=bool), 1, a) if unitriangular else a
    if left or b.ndim == 1:
        return np.linalg.solve(a if left else a.mT, b)
    return np.linalg.solve(a.mT, b.mT).mT


def _cholesky_solve(b: Any, factor: Any, upper: bool = False) -> Any:
    lower = np.tril(factor.conj().mT if upper else factor)
    return np.linalg.solve(lower @ lower.conj().mT, b)


def _cdist(x: Any, y: Any, p: float = 2) -> Any:
    return np.linalg.vector_norm(x[..., None, :] - y[..., None, :, :], axis=-1, ord=p)


_SQUARE = _matrices(2, 3, 3)
_POINTS = tensor(2, 3, 4), tensor(5, 4)
_NEAR = [x.spared("offset", because="Rounding makes the coordinates tie.") for x in _POINTS]

ROWS = [
    like_numpy(
        "linalg.solve_triangular",
        first_and_one_other(
            [
                call(_SQUARE, tensor(3, 2), upper=True),
                call(_SQUARE, tensor(3), upper=False, unitriangular=True),
                call(_matrices(3, 3), tensor(2, 4, 3), upper=False, left=False),
                call(tensor(0, 0), tensor(0, 2), upper=False),
            ]
        ),
        INEXACT,
        refuses(ShapeError, "don't align", _SQUARE, tensor(2, 2), upper=True),
        reference=_solve_triangular,
        excused=_FINITE_ONLY,
    ),
    like_numpy(
        "linalg.cholesky_solve",
        first_and_one_other([call(tensor(3, 2), _SQUARE), call(tensor(3), _SQUARE, upper=True)]),
        INEXACT,
        reference=_cholesky_solve,
        excused=_FINITE_ONLY,
    ),
    like_numpy(
        "cdist",
        first_and_one_other(
            [call(*_POINTS), *(call(*_POINTS, p) for p in (0, 0.5, 1, 3)), call(*_NEAR, math.inf)]
        ),
        FLOATS,
        refuses(ShapeError, "differ in length", tensor(2, 3), tensor(2, 4)),
        refuses(ArgumentError, "p is from 0", *_POINTS, -1),
        reference=_cdist,
        points=[
            point(
                call(given([[3, 4]]), given([[3, 4], [0, 0]])), [0.6, 0.8], [[0, 0], [-0.6, -0.8]]
            )
        ],
    ),
]
