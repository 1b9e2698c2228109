"""Functions that make tensors."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any, Literal

import numpy as np

from ingle.core import dtypes
from ingle.core.boxes import BOX_TYPES, all_unboxed, unboxed
from ingle.core.dtypes import Array, DType, DTypeLike, Number, as_dtype
from ingle.core.errors import ArgumentError, ArgumentTypeError, DTypeError, ShapeError
from ingle.core.host_data import convert, few_numbers, small_array
from ingle.core.promotion import number_converter, promote
from ingle.core.shapes import (
    MAX_RANK,
    Shape,
    ShapeLike,
    as_integer,
    as_integers,
    as_size,
    check_shape,
    with_size,
)
from ingle.core.symbolic import lifted, surely_equal
from ingle.core.torch_tensors import through_numpy
from ingle.device.device import Device, DeviceLike, as_device
from ingle.functions.arguments import as_choice, as_count
from ingle.functions.precision import working_float
from ingle.functions.shape.indexing import positions
from ingle.functions.shape.manipulation import (
    broadcast_arrays,
    reshape,
    stack,
)
from ingle.ir import ops
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply, filled, scalar
from ingle.tensor.host import (
    check_tensor,
    from_array,
    items_beside_tensors,
    number_type,
    shared_tensor,
    uploaded,
)
from ingle.tensor.indexing import converted
from ingle.tensor.placement import alias, in_context
from ingle.tensor.rules import gradient
from ingle.tensor.tensor import Tensor


def asarray(
    obj: Any,
    /,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    copy: bool | None = None,
) -> Tensor:
    """A tensor from a number, nested lists, an array, or a tensor of Ingle's or PyTorch's.

    An array keeps its dtype; Python numbers take the device's defaults. Host memory is copied,
    unless `copy=False`, which shares it or fails. A tensor shares with itself alone. Lists
    may hold tensors, which keep their history. A plain tensor takes `device`'s autodiff context.
    """
    dtype = None if dtype is None else as_dtype(dtype)
    if BOX_TYPES:  # A long list is only searched if it starts with a box.
        is_boxed = type(obj) in (list, tuple) and obj and type(obj[0]) in BOX_TYPES
        obj = all_unboxed(obj) if is_boxed else unboxed(obj)
    if isinstance(obj, Tensor):
        target, dtype = as_device(obj.device if device is None else device), dtype or obj.dtype
        if copy is False and (dtype is not obj.dtype or target != obj.device):
            raise ArgumentError("asarray: another dtype or device needs a copy, but copy=False")
        if copy is False:
            return obj
        moved = _in_autodiff_context(converted(obj, dtype).to_device(target), target)
        return _in_new_memory(moved) if copy else moved
    if copy is not False and (kind := few_numbers(obj)):  # A fast path, as for a decoder's tokens.
        target = as_device(device)
        return from_array(small_array(obj, kind, dtype, target.settings.defaults), target)
    if copy is not False and (items := items_beside_tensors(obj)):
        chosen = None if device is None else as_device(device)
        joined = _from_nested(obj, items, dtype, chosen)
        return _in_autodiff_context(joined, chosen or joined.device)
    if copy is not False:
        return uploaded(obj, dtype, as_device(device))
    if number_type(obj) or isinstance(obj, list | tuple | range):
        raise ArgumentError(f"asarray: a {type(obj).__name__} needs a copy, but copy=False")
    array = np.asarray(through_numpy(obj, may_copy=False))
    if dtype and array.dtype != dtype.numpy:
        raise ArgumentError(f"asarray: {array.dtype} to {dtype} needs a copy, but copy=False")
    return shared_tensor(array, as_device(device))


def _from_nested(data: Any, items: list[Any], dtype: DType | None, device: Device | None) -> Tensor:
    """Nested lists that hold tensors, stacked on the device so that gradients and `jit` see them.

    `items` are the lists' leaves. The device defaults to that of the first tensor among them.
    """
    target = device or next(each.device for each in items if isinstance(each, Tensor))

    def operand(item: Any) -> DType | type:
        if isinstance(item, Tensor):
            return item.dtype
        return number_type(item) or uploaded(item, None, target).dtype

    common = dtype or promote(map(operand, items), target.settings.defaults)

    def build(part: Any, depth: int) -> Tensor:
        if isinstance(part, Tensor):
            return converted(part, common).to_device(target)
        if isinstance(part, list | tuple) and part and depth:
            return stack([build(each, depth - 1) for each in part])
        return uploaded(part, common, target.inner())

    return build(data, MAX_RANK)


def _in_autodiff_context(x: Tensor, target: Device) -> Tensor:
    """`x` in `target`'s autodiff context if it has none, so that it can be made a leaf."""
    is_entering = target.is_autodiff and not x.device.is_autodiff
    return in_context(x, target._context, None) if is_entering else x


def _in_new_memory(x: Tensor) -> Tensor:
    """A physical copy: `x` may share memory with a host array that changes later."""
    blank = filled(x.shape, 0, x.dtype, x.device)
    copied = apply(ops.set_slice, blank, x, starts=(0,) * x.ndim, steps=(1,) * x.ndim)
    x.device.flush()
    return copied


def astype(
    x: Tensor, dtype: DTypeLike, /, *, copy: bool = True, device: DeviceLike | None = None
) -> Tensor:
    """`x` in another dtype. Floats become integers by truncation, saturating, with NaN as 0."""
    result = converted(check_tensor("astype", x), as_dtype(dtype))
    if device is not None and as_device(device) != x.device:
        return result.to_device(device)
    return alias(x) if result is x and copy else result


def _dtype_and_device(
    dtype: DTypeLike | None, device: DeviceLike | None, *kinds: type
) -> tuple[DType, Device]:
    target = as_device(device)
    return promote(kinds, target.settings.defaults) if dtype is None else as_dtype(dtype), target


def _number_type(op: str, value: Any) -> type:
    found = number_type(value)
    if found is None:
        raise ArgumentTypeError(f"{op}: needs a number, not {type(value).__name__}")
    return found


def full(
    shape: ShapeLike,
    fill_value: Number,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """A tensor with `fill_value` everywhere."""
    kind = _number_type("full", fill_value)
    dtype, device = _dtype_and_device(dtype, device, kind)
    if kind is complex and dtype.kind != "complex":
        raise DTypeError(f"full: {dtype} can't hold {fill_value}")
    return filled(as_integers("full", "shape", shape), fill_value, dtype, device)


def zeros(
    shape: ShapeLike, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> Tensor:
    """A tensor of zeros."""
    return filled(as_integers("zeros", "shape", shape), 0, *_dtype_and_device(dtype, device, float))


def ones(
    shape: ShapeLike, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> Tensor:
    """A tensor of ones."""
    return filled(as_integers("ones", "shape", shape), 1, *_dtype_and_device(dtype, device, float))


def empty(
    shape: ShapeLike, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> Tensor:
    """A tensor to be filled later. It holds zeros, never stale memory."""
    return zeros(shape, dtype=dtype, device=device)


def full_like(
    x: Tensor,
    /,
    fill_value: Number,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """`full`, with the shape, dtype and device of `x`."""
    check_tensor("full_like", x)
    dtype = x.dtype if dtype is None else dtype
    return full(x.shape, fill_value, dtype=dtype, device=device or x.device)


def zeros_like(
    x: Tensor, /, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> Tensor:
    """`zeros`, with the shape, dtype and device of `x`."""
    return full_like(x, 0, dtype=dtype, device=device)


def ones_like(
    x: Tensor, /, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> Tensor:
    """`ones`, with the shape, dtype and device of `x`."""
    return full_like(x, 1, dtype=dtype, device=device)


def empty_like(
    x: Tensor, /, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> Tensor:
    """`empty`, with the shape, dtype and device of `x`."""
    return full_like(x, 0, dtype=dtype, device=device)


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Numbers from `start` by `step`, up to but without `stop`. With one argument, from 0."""
    if stop is None:
        start, stop = 0, start
    kinds = [_number_type("arange", each) for each in (start, stop, step)]
    dtype, device = _dtype_and_device(dtype, device, int, *kinds)
    if complex in kinds or step == 0 or not abs(stop - start) < abs(step) * 2**64:
        raise ArgumentError(f"arange: can't go from {start} to {stop} in steps of {step}")
    if not dtype.is_integer or (float in kinds and (start % 1 or step % 1)):
        size = max(math.ceil((stop - start) / step), 0)
        if dtype.is_integer and not device.supports_dtype(dtypes.float64):
            check_shape("arange", (size,))
            return from_array(convert(np.arange(size) * float(step) + start, dtype), device)
        exact = working_float(dtype, device)
        return converted(converted(positions(size, device), exact) * step + start, dtype)
    start, step = as_size("arange", "start", math.floor(start)), int(step)
    size = max(-((start - (math.ceil(stop) if step > 0 else math.floor(stop))) // step), 0)
    check_shape("arange", (size,))
    for end in (start, start + (size - 1) * step) if size else ():
        lifted(number_converter(dtype), end)
    result = converted(positions(size, device), dtype)
    if size > 1 and step != 1:
        low, _ = dtypes.integer_range(dtype)
        result = result * ((step - low) % 2**dtype.bits + low)  # Wraps, as the products do.
    return result + start if size and not surely_equal(start, 0) else result


def linspace(
    start: complex,
    stop: complex,
    /,
    num: int,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    endpoint: bool = True,
) -> Tensor:
    """`num` evenly spaced numbers from `start` to `stop`."""
    as_count("linspace", "num", num)
    kinds = [_number_type("linspace", each) for each in (start, stop)]
    dtype, device = _dtype_and_device(dtype, device, float, *kinds)
    steps = max(num - 1 if endpoint else num, 1)
    if dtype.is_integer and complex not in kinds:
        return from_array(_spaced_integers(start, stop, num, steps, dtype), device)
    exact = working_float(dtype, device)
    index = positions(num, device)
    step = stop / steps - start / steps
    # Each half counts from its own end, so that both ends are exact.
    rising = apply(ops.where, index == 0, start, converted(index, exact) * step + start)
    falling = apply(ops.where, index == steps, stop, converted(index - steps, exact) * step + stop)
    return converted(apply(ops.where, index <= steps // 2, rising, falling), dtype)


def _spaced_integers(start: Any, stop: Any, num: int, steps: int, dtype: DType) -> Array:
    """`linspace` for an integer dtype, computed on the host in exact rationals and truncated."""
    check_shape("linspace", (num,))
    if not (math.isfinite(start) and math.isfinite(stop)):
        raise ArgumentError(f"linspace: {dtype} can't go from {start} to {stop}")
    first, last = (Fraction(int(x) if x % 1 == 0 else float(x)) for x in (start, stop))
    step = (last - first) / steps
    for end in (first, first + (num - 1) * step) if num else ():
        number_converter(dtype)(int(end))
    unit = math.lcm(first.denominator, step.denominator)
    base, rise = int(first * unit), int(step * unit)
    is_short = abs(base) + abs(rise) * (num + 1) + unit < 2**63
    scaled = np.arange(num, dtype=np.int64 if is_short else object) * rise + base
    return np.asarray(np.sign(scaled) * (np.abs(scaled) // unit), dtype.numpy)


def _diagonals(shape: Shape, device: Device) -> Tensor:
    """The diagonal that each element of a matrix is on."""
    rows, columns = shape
    return positions(columns, device) - positions(rows, device, 1)


def _diagonal(name: str, k: int, reach: int) -> int:
    """All diagonals beyond `reach` are alike, and may not fit the positions' dtype."""
    return min(max(as_integer(name, "k", k), -reach), reach)


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """A matrix with ones on diagonal `k`, and zeros elsewhere."""
    dtype, device = _dtype_and_device(dtype, device, float)
    shape = as_integers("eye", "the sizes", (n_rows, n_rows if n_cols is None else n_cols))
    diagonals = _diagonals(check_shape("eye", shape), device)
    return converted(diagonals == _diagonal("eye", k, max(shape)), dtype)


@composite()
def _kept_triangle(x: Tensor, k: Tensor, *, upper: bool) -> Tensor:
    if x.ndim < 2:
        raise ShapeError(f"{'triu' if upper else 'tril'}: needs matrices, got shape {x.shape}")
    diagonals = _diagonals(x.shape[-2:], x.device)
    return apply(ops.where, diagonals >= k if upper else diagonals <= k, x, False)


gradient(_kept_triangle, lambda g, k, upper: apply(_kept_triangle, g, k, upper=upper))


def _triangle(name: str, x: Tensor, k: int) -> Tensor:
    reach = max(check_tensor(name, x).shape[-2:], default=0)
    diagonal = scalar(_diagonal(name, k, reach), dtypes.index_dtype(reach), x.device)
    return apply(_kept_triangle, x, diagonal, upper=name == "triu")


def tril(x: Tensor, /, *, k: int = 0) -> Tensor:
    """Matrices with zeros above diagonal `k`."""
    return _triangle("tril", x, k)


def triu(x: Tensor, /, *, k: int = 0) -> Tensor:
    """Matrices with zeros below diagonal `k`."""
    return _triangle("triu", x, k)


def meshgrid(*arrays: Tensor, indexing: Literal["xy", "ij"] = "xy") -> tuple[Tensor, ...]:
    """Coordinate grids from vectors. With "xy", the first two axes are exchanged."""
    axes = list(range(len(arrays)))
    if as_choice("meshgrid", "indexing", indexing, "xy", "ij") == "xy":
        axes[:2] = axes[:2][::-1]
    lines = [
        reshape(x, with_size((1,) * len(arrays), axis, check_tensor("meshgrid", x).size))
        for axis, x in zip(axes, arrays, strict=True)
    ]
    return tuple(map(alias, broadcast_arrays(*lines)))
