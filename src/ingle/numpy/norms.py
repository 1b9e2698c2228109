"""The norms of `numpy.linalg`."""

from __future__ import annotations

from typing import Any

import numpy as np

import ingle
from ingle.core.errors import ArgumentError
from ingle.numpy.arrays import ArrayLike, Result, result
from ingle.numpy.conversion import cast, tensor
from ingle.numpy.defaults import inexact_for
from ingle.numpy.direct import directly
from ingle.numpy.errors import some_axes
from ingle.tensor.tensor import Tensor


def _floats(a: ArrayLike) -> Tensor:
    x = tensor(a)
    return cast(x, inexact_for(x.dtype))


def vector_norm(
    x: ArrayLike, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2
) -> Result:
    values = _floats(x)
    if isinstance(ord, str):
        raise ArgumentError(f"norm: {ord!r} is no order for vectors")
    axes = some_axes("vector_norm", axis, values.ndim)
    return result(ingle.linalg.vector_norm(values, axis=axes, keepdims=keepdims, ord=ord))


def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: Any = "fro") -> Result:
    return norm(x, ord, (-2, -1), keepdims)


@directly(np.linalg.norm)
def norm(x: ArrayLike, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Result:
    values = _floats(x)
    axes = some_axes("norm", axis, values.ndim)
    if len(axes) == 1 or (axis is None and ord is None):
        return vector_norm(values, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ArgumentError(f"norm: is over one axis or two, not {len(axes)}")
    matrices = ingle.moveaxis(values, axes, (-2, -1))
    found = ingle.linalg.matrix_norm(
        matrices, keepdims=keepdims, ord="fro" if ord in (None, "f") else ord
    )
    return result(ingle.moveaxis(found, (-2, -1), axes) if keepdims else found)
