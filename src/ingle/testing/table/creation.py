"""Making tensors, and converting their dtypes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import ingle
from ingle.core import dtypes
from ingle.core.dtypes import Array, DType
from ingle.core.errors import ArgumentError, ArgumentTypeError, DTypeError, RangeError, ShapeError
from ingle.ir import ops
from ingle.tensor.dispatch import apply
from ingle.testing.builders import like_numpy
from ingle.testing.inputs import edges, tensor
from ingle.testing.row import ANY, FLOATS, INEXACT, ORDERED, REAL, Row, always, call, refuses

_MADE: dict[str, Any] = {"takes_device": True, "exact": True}
_BAD_SHAPES = [
    refuses(ShapeError, r"at least 0.*\(2, -1\)", (2, -1)),
    refuses(ArgumentTypeError, "must be an integer", (2.5,)),
    refuses(ShapeError, "limit", (2**40, 2**40)),
]


def _constant(name: str, reference: str) -> list[Row]:
    shapes = [call((3, 5)), call(()).optional(), call((0, 2)).optional(), call(7).optional()]
    plain, like = getattr(np, reference), getattr(np, f"{reference}_like")
    return [
        like_numpy(name, shapes, ANY, *_BAD_SHAPES, reference=plain, **_MADE),
        like_numpy(f"{name}_like", [call(tensor(2, 3))], ANY, reference=like, differentiable=False),
    ]


def _cast(target: DType) -> Row:
    def saturated(value: float) -> int:
        low, high = dtypes.integer_range(target)
        return 0 if math.isnan(value) else int(min(max(value, low), high))

    def reference(x: Array) -> Any:
        if x.dtype.kind == "f" and target.is_integer:
            return np.array([saturated(value) for value in x.tolist()], target.numpy)
        return x.astype(np.float64 if target.kind == "float" else target.numpy)

    return Row(
        f"astype {target}",
        lambda x: ingle.astype(x, target),
        reference,
        [call(edges()), call(tensor(37))],
        ANY if target.kind in ("complex", "bool") else ORDERED,
        result=always(target),
        exact=True,
        signed_zeros=True,
        every_dtype=target.kind != "complex",
        differentiable=target is dtypes.float32,
    )


def _bitcast(source: DType, target: DType) -> Row:
    return Row(
        f"bitcast {source} {target}",
        lambda x: apply(ops.bitcast, x, dtype=target),
        lambda x: x.astype(source.numpy).view(target.numpy),
        [call(tensor(9, low=0))],
        [source],
        result=always(target),
        exact=True,
        differentiable=False,
    )


_TRIANGLES = [call(tensor(2, 3, 5)), call(tensor(4, 3), k=-1), call(tensor(3, 3), k=9).optional()]

ROWS = [
    *_constant("zeros", "zeros"),
    *_constant("ones", "ones"),
    *_constant("empty", "zeros"),
    like_numpy(
        "full",
        [call((3, 5), 7), call((), 1), *(call(3, x).only(INEXACT) for x in (-math.inf, 1 / 7))],
        ANY,
        refuses(RangeError, "300 doesn't fit uint8", 2, 300, dtype=dtypes.uint8),
        refuses(DTypeError, "can't hold", 2, 1j),
        refuses(ArgumentTypeError, "needs a number", 2, "1"),
        every_dtype=True,
        **_MADE,
    ),
    like_numpy("full_like", [call(tensor(3), 5)], ANY, differentiable=False),
    like_numpy(
        "arange",
        [call(37), call(3, 100, 7), call(9, 2, -2), call(5, 2), call(-1, 2, 0.25).only(FLOATS)],
        REAL,
        refuses(ArgumentError, "steps of 0", 0, 5, 0),
        refuses(RangeError, "299 doesn't fit int8", 300, dtype=dtypes.int8),
        every_dtype=True,
        **_MADE,
    ),
    like_numpy(
        "linspace",
        [call(-1, 3, 11), call(0, 1, 7, endpoint=False), call(2, 5, 1), call(2, 5, 0)],
        INEXACT,
        refuses(ArgumentError, "negative", 0, 1, -1),
        takes_device=True,
    ),
    like_numpy("eye", [call(3), call(3, 5, k=1), call(0), call(2, k=-7)], ANY, **_MADE),
    *(
        like_numpy(
            name,
            _TRIANGLES,
            ANY,
            refuses(ShapeError, f"{name}: needs matrices", tensor(3)),
            exact=True,
        )
        for name in ("tril", "triu")
    ),
    *map(_cast, dtypes.ALL),
    _bitcast(dtypes.float32, dtypes.uint32),
    _bitcast(dtypes.float64, dtypes.int64),
    _bitcast(dtypes.bfloat16, dtypes.uint16),
    _bitcast(dtypes.float16, dtypes.int16),
    _bitcast(dtypes.int32, dtypes.float32),
]
