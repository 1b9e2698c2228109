"""Matches a call's arguments to a model's inputs, and checks them against their declared types."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import ingle
from ingle.core.dtypes import Array, DType
from ingle.core.errors import ArgumentTypeError, DTypeError, RangeError, ShapeError
from ingle.core.files import brief
from ingle.core.host_data import to_array
from ingle.core.promotion import Defaults
from ingle.formats.onnx.model import ValueType
from ingle.onnx.context import Context, Value, carried, dtype_of
from ingle.tensor.tensor import Tensor

_WIDEST = Defaults(ingle.float64, ingle.int64)


def describe(type_: ValueType) -> str:
    sizes = "..." if type_.shape is None else ", ".join(map(str, type_.shape))
    text = f"{'?' if type_.dtype is None else type_.dtype}[{sizes}]"
    text = f"list of {text}" if type_.is_sequence else text
    return f"optional {text}" if type_.is_optional else text


def by_name(
    types: Mapping[str, ValueType], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """An argument for each input, in the model's order."""
    given = dict(zip(types, args, strict=False))
    faults = [f"{len(args)} are given"] if len(args) > len(types) else []
    faults += [f"'{name}' is given twice" for name in kwargs if name in given]
    faults += [f"'{name}' is none of them" for name in kwargs if name not in types]
    given |= kwargs
    required = (name for name, type_ in types.items() if not type_.is_optional)
    faults += [f"'{brief(name)}' is missing" for name in required if given.get(name) is None]
    if faults:
        names = brief(list(types), 1000)
        raise ArgumentTypeError(f"the model's inputs are {names}, but {' and '.join(faults)}")
    return {name: given.get(name) for name in types}


def checked(on: Context, name: str, x: Any, type_: ValueType, makes_shape: bool) -> Value:
    """An argument in its input's dtype. Host data stays on the host if it leads to a shape."""
    if x is None:
        return None
    if type_.is_sequence:
        if not isinstance(x, list | tuple):
            raise ArgumentTypeError(f"the input '{brief(name)}' is a list, not {type(x).__name__}")
        return [checked(on, name, each, type_._replace(is_sequence=False), False) for each in x]
    if not isinstance(x, Tensor):
        x = to_array(carried(x) if isinstance(x, np.ndarray) else x, None, _WIDEST)
    dtype = dtype_of(x) if type_.dtype is None else on.dtype(type_.dtype)
    if not _fits(x.shape, type_.shape):
        raise ShapeError(f"the input '{brief(name)}' is {describe(type_)}, but got shape {x.shape}")
    if x.size and not _converts(x, dtype):
        raise DTypeError(f"the input '{brief(name)}' is {describe(type_)}, but got {x.dtype}")
    if isinstance(x, Tensor):
        return on.astype(x, dtype)
    array = _converted(name, x, dtype)
    return array if makes_shape else ingle.asarray(array, device=on.device)


def _fits(shape: tuple[int, ...], declared: tuple[int | str, ...] | None) -> bool:
    """A model that was exported for fixed sizes has them built in, and would go wrong on others."""
    if declared is None:
        return True
    sizes = zip(shape, declared, strict=False)
    return len(shape) == len(declared) and all(isinstance(b, str) or a == b for a, b in sizes)


def _converts(x: Value, dtype: DType) -> bool:
    """Whether nothing is lost but a float's precision. Integers on the host are checked later."""
    source = dtype_of(x)
    if dtype.is_inexact:
        return source.kind != "complex" or dtype.kind == "complex"
    if dtype.is_integer and source.is_integer and not isinstance(x, Tensor):
        return True
    return bool(np.can_cast(source.numpy, dtype.numpy))


def _converted(name: str, x: Array, dtype: DType) -> Array:
    array = to_array(x, dtype, _WIDEST)
    if dtype.is_integer and array.dtype != x.dtype and not np.array_equal(array, x):
        raise RangeError(f"the input '{brief(name)}' holds a number that doesn't fit {dtype}")
    return array
