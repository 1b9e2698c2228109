"""Sums of products."""

from __future__ import annotations

from ingle.core.errors import ArgumentError, ShapeError
from ingle.testing.builders import like_numpy
from ingle.testing.inputs import tensor
from ingle.testing.row import NUMERIC, call, refuses

_CUBE = tensor(3, 4, 5)
_MATRIX = tensor(2, 3)

ROWS = [
    like_numpy(
        "vecdot",
        [call(_CUBE, tensor(4, 5)), call(_CUBE, tensor(4, 1), axis=-2)],
        NUMERIC,
        refuses(ShapeError, "differ along axis -1", _CUBE, tensor(1)),
    ),
    like_numpy(
        "tensordot",
        [
            call(_CUBE, tensor(4, 5, 2)),
            call(_CUBE, tensor(5, 2, 3), axes=((0, -1), (2, 0))),
            call(tensor(2), tensor(3), axes=0).optional(),
        ],
        NUMERIC,
        refuses(ShapeError, "differ in size", _CUBE, _CUBE),
        refuses(ArgumentError, "negative", _CUBE, _CUBE, axes=-1),
    ),
    like_numpy(
        "einsum",
        [
            call("bij, bkj -> kbi", _CUBE, tensor(3, 2, 5)),
            call("iji", tensor(3, 2, 3)),
            call("...ij,...j", tensor(2, 1, 3, 4), tensor(5, 4)),
            call("ij,kl,jk->il", _MATRIX, tensor(4, 5), tensor(3, 4)),
            call("i,j", tensor(2), tensor(3)),
            call("ij,ij->", _MATRIX, tensor(1, 3)).optional(),
            call("iii->i", tensor(3, 3, 3)).optional(),
            call("bA", _MATRIX).optional(),
            call(",i...->...", tensor(), _CUBE).optional(),
            call("ij,jk", tensor(2, 0), tensor(0, 3)).optional(),
        ],
        NUMERIC,
        refuses(ShapeError, "'j' has different sizes", "ij,jk", _MATRIX, _MATRIX),
        refuses(ShapeError, "'i' has different sizes", "ii", tensor(1, 3)),
        refuses(ShapeError, "doesn't label", "ijk", _MATRIX),
        refuses(ArgumentError, "2 operands, but got 1", "ij,jk", _MATRIX),
        refuses(ArgumentError, "occur once", "ij->ik", _MATRIX),
        refuses(ArgumentError, "isn't letters", "i1", _MATRIX),
        refuses(ArgumentError, "needs a '...'", "...j->j", _MATRIX),
    ),
]
