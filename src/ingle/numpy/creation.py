"""Functions that make arrays from shapes, ranges and formulas."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import ingle
from ingle.core import dtypes
from ingle.core.errors import ArgumentError, ArgumentTypeError
from ingle.device.device import DeviceLike, as_device
from ingle.functions.arguments import as_choice, as_count
from ingle.numpy import direct_calls
from ingle.numpy.arithmetic import floor, sign
from ingle.numpy.arrays import ArrayLike, Result, ndarray, wrap
from ingle.numpy.conversion import (
    array,
    as_shape,
    asarray,
    cast,
    common_dtype,
    device_of,
    is_known_true,
    is_number,
    on_host,
    promoted,
    tensor,
    tensors,
)
from ingle.numpy.defaults import default_int, inexact_for, narrowed, supported, to_dtype
from ingle.numpy.direct import directly
from ingle.numpy.errors import ZeroError, checked_by_numpy, one_axis
from ingle.numpy.transcendental import log10
from ingle.tensor.dispatch import filled
from ingle.tensor.tensor import Tensor

__all__ = [
    "arange", "empty", "empty_like", "eye", "fromfunction", "fromiter", "full", "full_like",
    "geomspace", "identity", "indices", "linspace", "logspace", "meshgrid", "ones", "ones_like",
    "zeros", "zeros_like",
]  # fmt: skip

Where = DeviceLike | None


def _filled(op: str, shape: Any, number: int, dtype: Any, device: Where) -> ndarray:
    device = as_device(device)
    shape, dtype = as_shape(op, shape), to_dtype(dtype)
    if (made := direct_calls.filled(shape, number, dtype, device)) is not None:
        return made
    return wrap(filled(shape, number, supported(dtype, device), device))


def zeros(
    shape: Any, dtype: Any = None, order: Any = "C", *, device: Where = None, like: Any = None
) -> ndarray:
    return _filled("zeros", shape, 0, dtype, device)


def ones(
    shape: Any, dtype: Any = None, order: Any = "C", *, device: Where = None, like: Any = None
) -> ndarray:
    return _filled("ones", shape, 1, dtype, device)


def empty(
    shape: Any, dtype: Any = None, order: Any = "C", *, device: Where = None, like: Any = None
) -> ndarray:
    """It holds zeros, never stale memory."""
    return _filled("empty", shape, 0, dtype, device)


def full(
    shape: Any,
    fill_value: ArrayLike,
    dtype: Any = None,
    order: Any = "C",
    *,
    device: Where = None,
    like: Any = None,
) -> ndarray:
    device = as_device(device or device_of([fill_value]))
    if dtype is None:
        dtype = tensor(fill_value, None, device).dtype
    made = _filled("full", shape, 0, dtype, device)
    made[...] = fill_value
    return made


def full_like(
    a: ArrayLike,
    fill_value: ArrayLike,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Where = None,
) -> ndarray:
    made = zeros_like(a, dtype, shape=shape, device=device)
    made[...] = fill_value
    return made


def _filled_like(op: str, a: Any, number: int, dtype: Any, shape: Any, device: Where) -> ndarray:
    x = a if type(a) is ndarray else wrap(tensor(a, None, device))
    shape, dtype = x.shape if shape is None else shape, x.dtype if dtype is None else dtype
    return _filled(op, shape, number, dtype, device or x.device.inner())


@directly(np.zeros_like)
def zeros_like(
    a: ArrayLike,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Where = None,
) -> ndarray:
    return _filled_like("zeros_like", a, 0, dtype, shape, device)


@directly(np.ones_like)
def ones_like(
    a: ArrayLike,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Where = None,
) -> ndarray:
    return _filled_like("ones_like", a, 1, dtype, shape, device)


@directly(np.zeros_like)
def empty_like(
    prototype: ArrayLike,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Where = None,
) -> ndarray:
    return _filled_like("empty_like", prototype, 0, dtype, shape, device)


def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: Any = float,
    order: Any = "C",
    *,
    device: Where = None,
    like: Any = None,
) -> ndarray:
    device = as_device(device)
    return wrap(ingle.eye(N, M, k=k, dtype=supported(to_dtype(dtype), device), device=device))


def identity(n: int, dtype: Any = None, *, like: Any = None) -> ndarray:
    return eye(n, dtype=dtype)


def counting(size: int, like: Tensor) -> Tensor:
    """The indices up to `size`, on a tensor's device."""
    return ingle.arange(size, dtype=default_int(), device=like.device.inner())


def arange(
    start: Any = None,
    stop: Any = None,
    step: Any = None,
    dtype: Any = None,
    *,
    device: Where = None,
    like: Any = None,
) -> ndarray:
    if stop is None:
        start, stop = 0, start
    is_plain = step is None and dtype is None
    if is_plain and (made := direct_calls.counted(start, stop, device)) is not None:
        return made
    given = [
        on_host(each) for each in (0 if start is None else start, stop, 1 if step is None else step)
    ]
    if not all(map(is_number, given)):
        raise ArgumentTypeError(f"arange: needs numbers, not {given}")
    device = as_device(device)
    dtype = narrowed(common_dtype(dtypes.int64, *given)) if dtype is None else to_dtype(dtype)
    start, stop, step = (each.item() if isinstance(each, np.generic) else each for each in given)
    if step == 0:
        raise ZeroError("arange: the step can't be 0")
    with checked_by_numpy("arange"):
        size = max(
            -((start - stop) // step) if _are_whole(given) else math.ceil((stop - start) / step), 0
        )
    if supported(dtype, device).is_integer:
        # As in NumPy, the step is the distance between the first two values in their dtype.
        first, step = int(start), int(start + step) - int(start)
        if step:
            return wrap(ingle.arange(first, first + size * step, step, dtype=dtype, device=device))
        return full(size, first, dtype, device=device)
    first, second = (dtype.numpy.type(each).item() for each in (start, start + step))
    positions = cast(ingle.arange(size, dtype=dtypes.index_dtype(size), device=device), dtype)
    return wrap(positions * (second - first) + first if (first, second) != (0, 1) else positions)


def _are_whole(numbers: Iterable[Any]) -> bool:
    return all(isinstance(each, int | np.integer) for each in numbers)


def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Where = None,
) -> Result:
    num, device = as_count("linspace", "num", num), device or device_of([start, stop])
    ends = [each if is_number(each) else tensor(each, None, device) for each in (start, stop)]
    exact = inexact_for(common_dtype(*ends, 1.0))
    first, last = ingle.broadcast_arrays(*[tensor(each, exact, device) for each in ends])
    steps = num - 1 if endpoint else num
    index = ingle.arange(num, dtype=dtypes.index_dtype(num), device=first.device.inner())
    index = index.reshape((num,) + (1,) * first.ndim)
    step = (last - first) / max(steps, 1)
    values = cast(index, exact) * step + first
    if endpoint and num > 1:
        values = ingle.where(index == steps, last, values)
    found = wrap(ingle.moveaxis(values, 0, one_axis("linspace", axis, values.ndim)))
    if dtype is not None:
        found = asarray(floor(found) if to_dtype(dtype).is_integer else found, dtype)
    return (found, wrap(step if steps > 0 else step * math.nan)[()]) if retstep else found


def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> ndarray:
    if not is_number(base):
        start, stop, base = map(wrap, ingle.broadcast_arrays(*tensors(start, stop, base)))
        base = wrap(ingle.expand_dims(base._tensor, axis))
    return asarray(base ** linspace(start, stop, num, endpoint, axis=axis), dtype)


def geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: Any = None,
    axis: int = 0,
) -> ndarray:
    ends = promoted(start, stop)
    exact = common_dtype(*ends, to_dtype(float), *([] if dtype is None else [to_dtype(dtype)]))
    first, last = (wrap(each) for each in ingle.broadcast_arrays(*[cast(x, exact) for x in ends]))
    if is_known_true((first._tensor == 0) | (last._tensor == 0)):
        raise ArgumentError("geomspace: a geometric sequence can't include zero")
    direction = sign(first)
    values = logspace(log10(first / direction), log10(last / direction), num, endpoint) * direction
    values[:1] = first
    if endpoint and num > 1:
        values[-1] = last
    return asarray(ingle.moveaxis(values._tensor, 0, axis), dtype)


def meshgrid(
    *xi: ArrayLike, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[ndarray, ...]:
    axes = list(range(len(xi)))
    if as_choice("meshgrid", "indexing", indexing, "xy", "ij") == "xy" and len(xi) > 1:
        axes[:2] = 1, 0
    grids = [
        x.reshape([x.size if i == axis else 1 for i in range(len(xi))])
        for x, axis in zip(tensors(*xi), axes, strict=True)
    ]
    grids = grids if sparse or not grids else list(ingle.broadcast_arrays(*grids))
    return tuple([wrap(each.copy() if copy else each) for each in grids])


def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Result:
    ranges = [arange(each, dtype=dtype) for each in as_shape("indices", dimensions)]
    grids = meshgrid(*ranges, sparse=sparse, indexing="ij")
    return grids if sparse else array(grids, dtype)


def fromfunction(
    function: Callable[..., Any], shape: Any, *, dtype: Any = float, like: Any = None, **kwargs: Any
) -> Result:
    ranges = [arange(each, dtype=dtype) for each in as_shape("fromfunction", shape)]
    return function(*meshgrid(*ranges, indexing="ij"), **kwargs)


def fromiter(iter: Iterable[Any], dtype: Any, count: int = -1, *, like: Any = None) -> ndarray:
    with checked_by_numpy("fromiter"):
        values = np.fromiter(iter, to_dtype(dtype).numpy, count)
    return array(values, dtype)
