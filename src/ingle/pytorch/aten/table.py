"""The table from an op's name to its function, and what its chapters share.

A name is that of an ATen overload, such as "add.Tensor", without "aten." or ".default". Its
function takes all of the schema's arguments by position, except those about memory layout, and
never changes one. Two conventions save work:

- A parameter whose name starts with `_` is unused, so a backward graph needn't save its value.
- Of several results, any may be a function with no arguments. It is called if the result is used.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

import ingle
from ingle.core import dtypes
from ingle.core.dtypes import DType, Number
from ingle.core.errors import RangeError
from ingle.core.torch_tensors import through_numpy
from ingle.device.device import Device
from ingle.tensor.indexing import converted, reshaped
from ingle.tensor.tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])
Operand: TypeAlias = Any
"""A tensor or a Python number."""
Sizes: TypeAlias = Sequence[int]
Results: TypeAlias = tuple[Any, ...]

TABLE: dict[str, Callable[..., Any]] = {}
PROMOTED: dict[str, Sequence[int]] = {}
"""For elementwise ops, the operands that are converted beforehand, by PyTorch's promotion."""


def define(names: str, function: Callable[..., Any], promoted: Sequence[int] = ()) -> None:
    """Add the ops that `names` lists, with spaces between them."""
    for name in names.split():
        TABLE[name] = function
        if promoted:
            PROMOTED[name] = promoted


def aten(names: str, promoted: Sequence[int] = ()) -> Callable[[F], F]:
    """`define`, as a decorator."""

    def add(function: F) -> F:
        define(names, function, promoted)
        return function

    return add


def dtype_on(device: Device, dtype: DType) -> DType:
    """PyTorch's indices are all int64, so a device that lacks it gets int32."""
    return dtypes.int32 if dtype is dtypes.int64 and not device.supports_dtype(dtype) else dtype


def copied_to(device: Device, data: Any) -> Tensor:
    """An array, or one of PyTorch's tensors, in the dtype that `dtype_on` gives."""
    array = np.asarray(through_numpy(data))
    if array.dtype == np.int64 and dtype_on(device, dtypes.int64) is dtypes.int32:
        narrow = array.astype(np.int32)
        if (lost := array[narrow != array]).size:
            raise RangeError(f"{lost[0]} doesn't fit int32, and {device} has no int64")
        array = narrow
    return ingle.asarray(array, device=device)


def cast(x: Tensor, dtype: DType | None) -> Tensor:
    if dtype is None or x.dtype is dtype:
        return x
    if x.dtype.kind == "complex" and dtype.kind not in ("complex", "bool"):
        x = x.real
    return converted(x, dtype_on(x.device, dtype))


def long(x: Tensor) -> Tensor:
    return cast(x, dtypes.int64)


def number_for(dtype: DType, value: Number) -> Any:
    """`value` as PyTorch stores it in `dtype`: fractions are cut off, and unsigned types wrap."""
    if dtype.kind == "bool":
        return bool(value)
    if not dtype.is_integer:
        return value
    whole = int(value.real)
    return whole % 2**dtype.bits if dtype.kind == "unsigned" else whole


def tensor_like(x: Tensor, value: Operand) -> Tensor:
    """A tensor or a number, as a tensor of `x`'s dtype."""
    if isinstance(value, Tensor):
        return cast(value, x.dtype)
    return ingle.full((), number_for(x.dtype, value), dtype=x.dtype, device=x.device.inner())


def takes_scalars(function: F) -> F:
    """For an op along an axis: PyTorch gives a 0-d tensor the axes 0 and -1."""

    @functools.wraps(function)
    def wrapper(x: Tensor, *arguments: Any) -> Any:
        if x.ndim:
            return function(x, *arguments)
        result = function(reshaped(x, (1,)), *arguments)
        if isinstance(result, Tensor):
            return reshaped(result, ())
        return tuple(reshaped(forced(each), ()) for each in result)

    return wrapper  # type: ignore[return-value]


def forced(result: Any) -> Any:
    return result() if callable(result) else result


def pulled_back(
    function: Callable[..., Tensor], g: Tensor, inputs: Sequence[Any], wanted: Sequence[bool]
) -> Results:
    """The gradients of the wanted inputs, and `None` for the rest, by Ingle's own rules."""
    chosen = {at: x for at, x in enumerate(inputs) if wanted[at] and x is not None}

    def weighted(tracked: dict[int, Tensor]) -> Tensor:
        return (function(*(tracked.get(at, x) for at, x in enumerate(inputs))) * g).sum()

    found = ingle.grad(weighted)(chosen) if chosen else {}
    return tuple(found.get(at) for at in range(len(inputs)))
