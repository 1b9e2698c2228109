"""Linear algebra beyond the standard's extension, against NumPy and PyTorch."""

from __future__ import annotations

import importlib
import math
from typing import Any

import numpy as np

from ingle.core.errors import ArgumentError, ShapeError
from ingle.testing.builders import like_numpy, moving
from ingle.testing.inputs import Input, given, tensor
from ingle.testing.row import (
    FLOATS,
    INEXACT,
    NUMERIC,
    by_torch,
    call,
    derived,
    first_and_one_other,
    point,
    refuses,
)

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


def _lstsq(a: Any, b: Any) -> Any:
    solution = np.linalg.pinv(a, rtol=1e-6) @ b
    residuals = (abs(a @ solution - b) ** 2).reshape(*a.shape[:-1], -1).sum(-2)
    return solution, residuals, np.linalg.matrix_rank(a, rtol=1e-6), np.linalg.svdvals(a)


def _lu(torch: Any, x: Any) -> Any:
    return tuple(torch.linalg.lu(x))


def _matrix_exp(x: Any, max_squarings: int | None = None) -> Any:
    return importlib.import_module("scipy.linalg").expm(x)


def _pivoting(*shape: int) -> Input:
    """Well conditioned, with the greatest elements off the diagonal."""
    return _matrices(*shape).then(lambda x: np.roll(x, 1, -2))


_DEGENERATE = dict.fromkeys(("offset", "singular"), "Equal columns leave the result to rounding.")
_SQUARE = _matrices(2, 3, 3)
_POINTS = tensor(2, 3, 4), tensor(5, 4)
_NEAR = [x.spared("offset", because="Rounding makes the coordinates tie.") for x in _POINTS]

ROWS = derived(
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
    like_numpy(
        "linalg.lstsq",
        first_and_one_other(
            [
                call(_matrices(2, 4, 3), tensor(4, 2)),
                call(_matrices(4, 2), tensor(4)),
                call(given([[1, 2], [2, 4], [0, 0]]), given([1, 0, 1])),
            ]
        ),
        INEXACT,
        refuses(ShapeError, "don't align", _SQUARE, tensor(2, 2)),
        reference=_lstsq,
        excused=_FINITE_ONLY | _DEGENERATE,
    ),
    like_numpy(
        "linalg.matrix_exp",
        [call(tensor(2, 3, 3), max_squarings=3)],
        INEXACT,
        refuses(ShapeError, "square", tensor(2, 3)),
        reference=_matrix_exp,
        requires=["scipy"],
        excused=_FINITE_ONLY
        | dict.fromkeys(("offset", "large"), "Such a norm needs more squarings than it is given."),
    ),
    like_numpy(
        "linalg.cond",
        first_and_one_other(
            [
                call(_matrices(2, 4, 3)),
                *(call(_SQUARE, p) for p in (-2, 1, "fro")),
                call(given([[1, 2], [2, 4]]), math.inf),
            ]
        ),
        INEXACT,
        refuses(ShapeError, "square", tensor(2, 3), 1),
        excused=_FINITE_ONLY | _DEGENERATE,
    ),
    like_numpy(
        "kron",
        [call(tensor(2, 3), tensor(4, 2)), call(tensor(3), tensor(2, 1, 2)).optional()],
        NUMERIC,
    ),
    moving(
        "diag",
        [
            call(tensor(3), -1),
            *(call(tensor(*shape), 1).optional() for shape in ([3], [0], [3, 4])),
        ],
        refuses(ShapeError, "a vector or a matrix", _SQUARE),
    ),
)
ROWS += [
    like_numpy(
        "linalg.lu",
        first_and_one_other(
            [
                call(_pivoting(2, 4, 3)),
                call(_pivoting(3, 5)),
                call(_pivoting(3, 3)),
                call(given([[0, 1], [0, 2]])),
                call(tensor(2, 0, 3)),
            ]
        ),
        INEXACT,
        refuses(ShapeError, "lu: needs matrices", tensor(3)),
        reference=by_torch(_lu),
        excused=_FINITE_ONLY | _DEGENERATE,
    ),
]
