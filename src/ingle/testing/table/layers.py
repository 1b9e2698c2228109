"""Embedding bags, unpooling, local response norm and bilinear maps, against PyTorch."""

from __future__ import annotations

from typing import Any

import numpy as np

from ingle.core import dtypes
from ingle.core.errors import ArgumentError, IndexingError, ShapeError
from ingle.testing.builders import like_torch
from ingle.testing.inputs import Input, given, tensor
from ingle.testing.row import Row, call, derived, first_and_one_other, refuses


def _integers(values: Any) -> Input:
    return given(values, dtypes.int32)


def _unpool(rank: int) -> Row:
    shape, indices = (1, 2, *(1,) * (rank - 1), 2), np.array([1, 2, 0, 3])
    operands = tensor(*shape), _integers(indices.reshape(shape).tolist())
    return like_torch(
        f"max_unpool{rank}d",
        first_and_one_other([call(*operands, 2), call(*operands, 3, 2, output_size=[4] * rank)]),
        refuses(IndexingError, "range", operands[0], _integers((indices - 1).reshape(shape)), 2),
        refuses(ShapeError, "an index each", operands[0], _integers([1]), 2),
        exact=True,
    )


_TABLE, _FLAT, _BAGS = tensor(5, 3), _integers([1, 4, 4, 0, 2, 1]), _integers([[1, 1], [4, 0]])
_OFFSETS = _integers([0, 1, 1, 5])

ROWS = derived(
    like_torch(
        "embedding_bag",
        [
            call(_FLAT, _TABLE, _OFFSETS),
            call(_BAGS, _TABLE, mode="max", padding_idx=1),
            call(_FLAT, _TABLE, _OFFSETS, mode="max", padding_idx=-1).optional(),
            call(_FLAT, _TABLE, _OFFSETS, mode="sum", per_sample_weights=tensor(6)).optional(),
            call(_FLAT, _TABLE, _integers([0, 2, 6]), include_last_offset=True).optional(),
            call(_BAGS, _TABLE, padding_idx=4).optional(),
        ],
        refuses(ShapeError, "without offsets", _FLAT, _TABLE),
        refuses(IndexingError, "index 7", _FLAT, _TABLE, _integers([0, 7])),
        refuses(IndexingError, "index -1", _FLAT, _TABLE, _integers([0, 3, 2])),
        refuses(ArgumentError, "'sum'", _FLAT, _TABLE, _OFFSETS, per_sample_weights=tensor(6)),
    ),
    *map(_unpool, (1, 2, 3)),
    like_torch(
        "local_response_norm",
        first_and_one_other(
            [call(tensor(2, 5, 3), 4, 0.5), call(tensor(1, 2, 2, 3), 5, 2, 0.5, 2)]
        ),
        refuses(ArgumentError, "size", tensor(2, 5, 3), 0),
    ),
    like_torch(
        "bilinear",
        [call(tensor(2, 3), tensor(2, 4), tensor(5, 3, 4), tensor(5))],
        refuses(ShapeError, "outputs, m, n", tensor(2, 3), tensor(2, 4), tensor(5, 4, 3)),
        excused={"infinity": "Where infinities meet and make NaN depends on the products' order."},
    ),
    like_torch(
        "pairwise_distance",
        [call(tensor(3, 4), tensor(4)), call(tensor(3, 4), tensor(3, 4), 1, 0, True).optional()],
    ),
)
