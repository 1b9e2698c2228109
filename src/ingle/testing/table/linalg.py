"""The linear algebra extension, against NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

import ingle
from ingle.core import dtypes
from ingle.core.dtypes import Array
from ingle.core.errors import ArgumentError, DTypeError, ShapeError
from ingle.linalg import LinAlgError
from ingle.testing.builders import like_numpy
from ingle.testing.inputs import Input, given, mask, tensor, ties
from ingle.testing.row import (
    ANY,
    INEXACT,
    NUMERIC,
    BadCall,
    Row,
    Sample,
    call,
    first_and_one_other,
    refuses,
    total,
)

_FULL_PRECISION = (dtypes.float32, dtypes.float64, *dtypes.COMPLEX)
_FINITE_ONLY = dict.fromkeys(
    ("infinity", "nan"),
    "Such a matrix has no factors, and libraries differ in which results are NaN.",
)


def _linalg(
    name: str, samples: Sequence[Sample], *bad_calls: BadCall, of: Any = INEXACT, **traits: Any
) -> Row:
    return like_numpy(f"linalg.{name}", first_and_one_other(samples), of, *bad_calls, **traits)


def _in_both(
    name: str,
    program: Callable[..., Any],
    samples: Sequence[Sample],
    *bad_calls: BadCall,
    excused: Mapping[str, str] | None = None,
) -> Row:
    """A factorization's row. The program takes the namespace, and gives only what is unique."""
    return Row(
        f"linalg.{name}",
        lambda *args, **kwargs: program(ingle, *args, **kwargs),
        lambda *args, **kwargs: program(np, *args, **kwargs),
        first_and_one_other(samples),
        _FULL_PRECISION,
        bad_calls=bad_calls,
        slack=4,
        excused={**_FINITE_ONLY, **(excused or {})},
    )


def _spread(x: Array) -> Array:
    """Small values around a rising diagonal: well conditioned, with gaps in the spectrum."""
    rows, columns = x.shape[-2:]
    return x / 6 + np.eye(rows, columns) * np.arange(2, 2 * columns + 2, 2)


def _matrices(*shape: int) -> Input:
    return tensor(*shape).then(_spread)


def _hermitian(xp: Any, x: Any) -> Any:
    return x + xp.conj(x).mT


def _projector(xp: Any, columns: Any) -> Any:
    return columns @ xp.conj(columns).mT


def _qr(xp: Any, x: Any, **options: Any) -> Any:
    q, r = xp.linalg.qr(x, **options)
    rank = min(x.shape[-2:])
    return q @ r, abs(r), abs(q[..., :rank]), _projector(xp, q[..., rank:])


def _svd(xp: Any, x: Any, **options: Any) -> Any:
    u, s, vh = xp.linalg.svd(x, **options)
    rank = s.shape[-1]
    leading = u[..., :1] @ vh[..., :1, :]
    rest = _projector(xp, u[..., rank:]), _projector(xp, vh.mT[..., rank:])
    return s, leading, abs(u[..., :rank]), abs(vh[..., :rank, :]), *rest


def _eigh(xp: Any, x: Any) -> Any:
    values, vectors = xp.linalg.eigh(_hermitian(xp, x))
    return values, _projector(xp, vectors[..., :1]), abs(vectors)


def _eig(xp: Any, x: Any) -> Any:
    """Sums over the eigenvalues, which come in no order."""
    values, vectors = xp.linalg.eig(x)
    return (abs(vectors) * abs(values)[..., None, :]).sum(-1)


_SQUARE, _TALL, _WIDE = _matrices(2, 3, 3), _matrices(2, 4, 3), _matrices(2, 4)
_ROTATING = tensor(2, 3, 3).then(lambda x: x / 6 + np.array([[0, -2, 0], [2, 0, 0], [0, 0, 4]]))
_SINGULAR = given([[1, 2], [2, 4]], smooth=True)
_NOT_SQUARE = refuses(ShapeError, r"square matrices.*\(2, 4\)", _WIDE)
_ORDERS = (1, -1, 2, -2, math.inf, -math.inf)
_REPEATED = {"offset gradient": "Equal columns repeat the value 0, where it has a kink."}
_NO_COFACTORS = {"offset gradient": "Equal columns cancel every cofactor, leaving only rounding."}
_UNDETERMINED = dict.fromkeys(("offset", "singular"), "Equal columns determine only one vector.")

ROWS = [
    _in_both(
        "cholesky",
        lambda xp, x, **options: xp.linalg.cholesky(_hermitian(xp, x), **options),
        [call(_SQUARE), call(_SQUARE, upper=True)],
        refuses(LinAlgError, "cholesky.*positive definite", given([[1, 0], [0, -1]])),
        excused={"singular": "Whether a singular matrix passes as definite depends on rounding."},
    ),
    _in_both(
        "qr",
        _qr,
        [call(_TALL), call(_TALL, mode="complete"), call(_WIDE)],
        refuses(ArgumentError, "'r'", _TALL, mode="r"),
        excused=_UNDETERMINED,
    ),
    _in_both(
        "svd",
        _svd,
        [call(_TALL), call(_WIDE), call(_TALL, full_matrices=False), call(_SQUARE.strided())],
        refuses(LinAlgError, "NaN or an infinity", given([[1, math.inf], [0, 1]])),
        refuses(ShapeError, "svd: needs matrices", tensor(3)),
        excused=_UNDETERMINED,
    ),
    _in_both("eigh", _eigh, [call(_SQUARE)], excused=_UNDETERMINED),
    _in_both(
        "eigvalsh",
        lambda xp, x: xp.linalg.eigvalsh(_hermitian(xp, x)),
        [call(_SQUARE)],
        excused=_REPEATED,
    ),
    _in_both("eig", _eig, [call(_ROTATING)], _NOT_SQUARE),
    _in_both("eigvals", lambda xp, x: abs(xp.linalg.eigvals(x) + 1).sum(-1), [call(_ROTATING)]),
    _linalg("svdvals", [call(_TALL), call(tensor(2, 0, 3))], excused=_FINITE_ONLY | _REPEATED),
    _linalg(
        "det",
        [call(_SQUARE), call(_SINGULAR), call(tensor(0, 0))],
        _NOT_SQUARE,
        excused=_FINITE_ONLY | _NO_COFACTORS,
    ),
    _linalg("slogdet", [call(_SQUARE), call(given([[1, 2], [2, 4]]))], excused=_FINITE_ONLY),
    _linalg(
        "inv",
        [call(_SQUARE)],
        _NOT_SQUARE,
        refuses(LinAlgError, "Singular", _SINGULAR),
        refuses(DTypeError, "inv.*bool", mask(2, 2)),
        excused=_FINITE_ONLY,
    ),
    _linalg(
        "solve",
        [
            call(_SQUARE, tensor(3, 2)),
            call(_SQUARE, tensor(3)),
            call(_matrices(3, 3), tensor(2, 3, 4)),
        ],
        refuses(ShapeError, "don't align", _SQUARE, tensor(2, 2)),
        refuses(LinAlgError, "solve.*Singular", _SINGULAR, tensor(2)),
        excused=_FINITE_ONLY,
    ),
    _linalg(
        "pinv",
        [call(_TALL), call(_WIDE), call(given([[1, 2], [2, 4]]), rtol=1e-3)],
        refuses(ShapeError, "rtol", _TALL, rtol=tensor(3)),
        excused=_FINITE_ONLY,
    ),
    _linalg(
        "matrix_rank",
        [call(_TALL), call(_SINGULAR), call(_TALL, rtol=given([0.5, 0.8], dtypes.float32))],
        differentiable=False,
        excused=_FINITE_ONLY,
    ),
    _linalg(
        "matrix_power",
        [*(call(_SQUARE, n) for n in (5, 1, -2)), call(ties(2, 3, 3), 0)],
        refuses(ShapeError, "square", _WIDE, 2),
        excused={"infinity": "Where infinities meet and make NaN depends on the products' order."},
    ),
    _linalg(
        "matrix_norm",
        [call(_TALL), *(call(_TALL, ord=order, keepdims=True) for order in ("nuc", *_ORDERS))],
        refuses(ArgumentError, "not 3", _TALL, ord=3),
    ),
    _linalg(
        "vector_norm",
        [
            call(_TALL),
            call(tensor(2, 0), axis=1),
            *(call(_TALL, axis=(0, 2), ord=order, keepdims=True) for order in (3, 0.5, *_ORDERS)),
            call(given([0, 2, -1]), ord=0),
            call(given([0, 2]), ord=-1),
        ],
        refuses(ArgumentError, "'fro'", _TALL, ord="fro"),
    ),
    _linalg(
        "cross",
        [call(tensor(2, 3), tensor(3)), call(tensor(2, 3, 1), tensor(3, 4), axis=-2)],
        refuses(ShapeError, "size 3", tensor(2), tensor(2)),
        of=NUMERIC,
    ),
    _linalg(
        "outer",
        [call(tensor(2), tensor(3))],
        refuses(ShapeError, "two vectors", _WIDE, tensor(2)),
        of=NUMERIC,
    ),
    _linalg(
        "diagonal",
        [call(tensor(2, 4, 3), offset=offset) for offset in (-1, 0, 1, 3, -5)],
        of=ANY,
        exact=True,
    ),
    _linalg("trace", [call(tensor(2, 4, 3), offset=1)], of=NUMERIC, result=total),
]
