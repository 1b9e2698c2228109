"""Dtypes and questions about them. The dtypes and scalar types are NumPy's own."""

from __future__ import annotations

from typing import Any

import numpy as np

from ingle.core.boxes import unboxed
from ingle.core.dtypes import DType
from ingle.core.shapes import Shape
from ingle.numpy.arrays import ArrayLike, Scalar, Value
from ingle.numpy.conversion import on_host, tensor
from ingle.numpy.errors import checked_by_numpy, some_axes
from ingle.tensor.tensor import Tensor

__all__ = [
    "can_cast", "common_type", "finfo", "iinfo", "iscomplexobj", "isdtype", "isrealobj", "isscalar",
    "issubdtype", "iterable", "min_scalar_type", "ndim", "promote_types", "result_type", "shape",
    "size",
]  # fmt: skip


def _for_numpy(value: Any) -> Any:
    """An array or one of Ingle's dtypes as NumPy's dtype, and anything else as it is."""
    value = unboxed(value)
    value = value.dtype if isinstance(value, Tensor) else value
    return value.numpy if isinstance(value, DType) else value


def result_type(*arrays_and_dtypes: Any) -> np.dtype[Any]:
    with checked_by_numpy("result_type"):
        return np.result_type(*map(_for_numpy, arrays_and_dtypes))


def promote_types(type1: Any, type2: Any, /) -> np.dtype[Any]:
    with checked_by_numpy("promote_types"):
        return np.promote_types(_for_numpy(type1), _for_numpy(type2))


def can_cast(from_: Any, to: Any, casting: Any = "safe") -> bool:
    with checked_by_numpy("can_cast"):
        return np.can_cast(_for_numpy(from_), _for_numpy(to), casting)


def issubdtype(arg1: Any, arg2: Any) -> bool:
    return np.issubdtype(_for_numpy(arg1), _for_numpy(arg2))


def isdtype(dtype: Any, kind: Any) -> bool:
    with checked_by_numpy("isdtype"):
        return np.isdtype(_for_numpy(dtype), _for_numpy(kind))


def finfo(dtype: Any) -> np.finfo[Any]:
    with checked_by_numpy("finfo"):
        return np.finfo(_for_numpy(dtype))


def iinfo(int_type: Any) -> np.iinfo[Any]:
    with checked_by_numpy("iinfo"):
        return np.iinfo(_for_numpy(int_type))


def min_scalar_type(a: ArrayLike, /) -> np.dtype[Any]:
    return _for_numpy(tensor(a)) if ndim(a) else np.min_scalar_type(on_host(a))


def common_type(*arrays: ArrayLike) -> type:
    with checked_by_numpy("common_type"):
        return np.common_type(*[np.empty(0, _for_numpy(tensor(each))) for each in arrays])


def shape(a: ArrayLike) -> Shape:
    if isinstance(a, Value | Tensor):
        return a.shape
    return tensor(a).shape if isinstance(a, list | tuple) else np.shape(a)


def ndim(a: ArrayLike) -> int:
    return len(shape(a))


def size(a: ArrayLike, axis: Any = None) -> int:
    sizes, count = shape(a), 1
    for each in some_axes("size", axis, len(sizes)):
        count *= sizes[each]
    return count


def iscomplexobj(x: ArrayLike) -> bool:
    if isinstance(x, Value | Tensor | list | tuple):
        return tensor(x).dtype.kind == "complex"
    return np.iscomplexobj(x)


def isrealobj(x: ArrayLike) -> bool:
    return not iscomplexobj(x)


def isscalar(element: Any) -> bool:
    return type(element) is Scalar or np.isscalar(element)


def iterable(y: Any) -> bool:
    try:
        iter(y)
    except TypeError:
        return False
    return True
