"""Functions that members trace and run, to cut values into shards and to combine parts."""

from __future__ import annotations

import functools

from ingle.core import dtypes
from ingle.core.shapes import with_size
from ingle.functions.shape.manipulation import along, concat
from ingle.ir import ops
from ingle.tensor.dispatch import apply
from ingle.tensor.indexing import converted, reshaped
from ingle.tensor.tensor import Tensor

_COMBINERS = {"sum": ops.add, "prod": ops.multiply, "max": ops.maximum, "min": ops.minimum}


def _by_block(x: Tensor, axis: int, blocks: int) -> Tensor:
    return reshaped(x, (*x.shape[:axis], blocks, x.shape[axis] // blocks, *x.shape[axis + 1 :]))


def cut(x: Tensor, *, axis: int, blocks: int, span: range) -> Tensor:
    """The positions `span` of each block of an axis."""
    wanted = slice(span.start, span.stop)
    if blocks == 1:
        return x[along(axis, wanted)]
    taken = _by_block(x, axis, blocks)[along(axis + 1, wanted)]
    return reshaped(taken, with_size(x.shape, axis, blocks * len(span)))


def join(*shards: Tensor, axis: int, blocks: int) -> Tensor:
    """The value that was cut into `shards`."""
    if blocks == 1:
        return concat(shards, axis=axis)
    joined = concat([_by_block(shard, axis, blocks) for shard in shards], axis=axis + 1)
    return reshaped(joined, with_size(shards[0].shape, axis, blocks * joined.shape[axis + 1]))


def fold(*terms: Tensor, combine: str) -> Tensor:
    """The terms combined in order, so that every member gets the same bits."""
    dtype = terms[0].dtype
    wide = [converted(term, dtypes.accumulator(dtype)) for term in terms]
    return converted(functools.reduce(functools.partial(apply, _COMBINERS[combine]), wide), dtype)
