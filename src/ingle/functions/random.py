"""Random tensors. They are counter-based: one seed gives the same bits on every device."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ingle.core import dtypes
from ingle.core.distribution import Distribution
from ingle.core.dtypes import DType, DTypeLike, as_dtype
from ingle.core.errors import ArgumentError, ArgumentTypeError, RangeError, ShapeError
from ingle.core.promotion import number_converter
from ingle.core.shapes import (
    Shape,
    ShapeLike,
    as_integer,
    as_integers,
    check_broadcasts_to,
    check_shape,
    wrap_axis,
)
from ingle.functions.sorting import argmax
from ingle.functions.statistics import widened
from ingle.functions.transcendental import cos, log, sqrt
from ingle.ir import ops
from ingle.ir.checks import FLOAT, INTEGER, check_kind
from ingle.ir.op import common_dtype
from ingle.tensor.composite import composite
from ingle.tensor.device import Device, DeviceLike, as_device
from ingle.tensor.dispatch import apply, create
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import converted, reshaped
from ingle.tensor.recording import afresh
from ingle.tensor.tensor import Tensor

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_ROUNDS = 13
_MANTISSA_BITS = {dtypes.bfloat16: 8, dtypes.float16: 11, dtypes.float32: 24}
_GREATEST = {
    dtypes.float16: 65504.0,
    dtypes.bfloat16: (2 - 2.0**-7) * 2.0**127,
    dtypes.float32: (2 - 2.0**-23) * 2.0**127,
    dtypes.float64: math.inf,
}


@composite(promotion=common_dtype, elementwise=True)
def _threefry(index: Tensor, key0: Tensor, key1: Tensor, draw: Tensor) -> Tensor:
    """The first word of Threefry-2x32 (Salmon et al., 2011) for the counter `(index, draw)`."""
    check_kind("threefry", index.dtype, ("unsigned",))
    keys = (key0, key1, key0 ^ key1 ^ 0x1BD11BDA)
    a, b = index + key0, draw + key1
    for step in range(_ROUNDS):
        rotation = _ROTATIONS[step % 8]
        a = a + b
        b = ((b << rotation) | (b >> (32 - rotation))) ^ a
        if step % 4 == 3:
            injection = step // 4 + 1
            a, b = a + keys[injection % 3], b + (keys[(injection + 1) % 3] + injection)
    return a


def _bits(shape: Shape, device: Device) -> Tensor:
    size = math.prod(check_shape("random", shape))
    if size > 2**32:
        raise ShapeError(f"random: shape {shape} is past the limit of 2**32 elements a draw")
    index = reshaped(create(ops.iota, device, size=size, dtype=dtypes.uint32), shape)
    return apply(_threefry, index, *afresh(device._backend.generator.next_key))


def _unit(shape: Shape, dtype: DType, device: Device) -> Tensor:
    """Evenly spaced values in [0, 1), as many as `dtype` holds exactly."""
    if dtype is dtypes.float64:
        high, low = (converted(_bits(shape, device) >> drop, dtype) for drop in (5, 6))
        return (high * 2.0**26 + low) * 2.0**-53
    count = _MANTISSA_BITS[dtype]
    whole = converted(_bits(shape, device) >> (32 - count), dtypes.int32)
    return converted(whole, dtypes.float32) * 2.0**-count


def _check_order(op: str, last: Any) -> None:
    """NumPy has the shape last."""
    if isinstance(last, tuple | list):
        raise ArgumentTypeError(f"{op}: the shape comes first, as in {op}({last}, 0, 1)")


def _float_request(
    op: str, shape: ShapeLike, dtype: DTypeLike | None, device: DeviceLike | None
) -> tuple[Shape, DType, Device]:
    device = as_device(device)
    dtype = device.settings.float_dtype if dtype is None else as_dtype(dtype)
    check_kind(op, dtype, FLOAT, "results")
    return as_integers(op, "shape", shape), dtype, device


def uniform(
    shape: ShapeLike,
    low: float = 0.0,
    high: float = 1.0,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Values spread evenly from `low` up to, but without, `high`."""
    _check_order("uniform", high)
    shape, dtype, device = _float_request("uniform", shape, dtype, device)
    Distribution.uniform(low, high)
    limit = _GREATEST[dtype]
    if max(-low, high) > limit:
        raise RangeError(f"uniform: {dtype} can't hold the bounds {low} and {high}")
    unit = _unit(shape, dtype, device)
    if high - low > limit:  # Each bound fits, but not their distance.
        values = converted(unit * high + (1 - unit) * low, dtype)
    else:
        values = converted(unit * (high - low) + low, dtype)
    greatest = np.nextafter(dtype.numpy.type(high), dtype.numpy.type(low))
    return apply(ops.minimum, values, float(greatest))  # Rounding could reach `high`.


def normal(
    shape: ShapeLike,
    mean: float = 0.0,
    std: float = 1.0,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Values from the normal distribution."""
    _check_order("normal", std)
    shape, dtype, device = _float_request("normal", shape, dtype, device)
    Distribution.normal(mean, std)
    wide = dtypes.accumulator(dtype)
    radius = sqrt(log(1 - _unit(shape, wide, device)) * -2)
    return converted(radius * cos(_unit(shape, wide, device) * math.tau) * std + mean, dtype)


def bernoulli(
    shape: ShapeLike,
    p: float | Tensor = 0.5,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """1 with probability `p`, and otherwise 0."""
    shape = as_integers("bernoulli", "shape", shape)
    if isinstance(p, Tensor):
        check_broadcasts_to("bernoulli's p", p.shape, shape)
    else:
        Distribution.bernoulli(p)
    device = as_device(device or (p.device if isinstance(p, Tensor) else None))
    drawn = _unit(shape, dtypes.float32, device) < p
    return converted(drawn, device.settings.float_dtype if dtype is None else as_dtype(dtype))


def randint(
    shape: ShapeLike,
    low: int,
    high: int,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Integers spread evenly from `low` up to, but without, `high`."""
    _check_order("randint", high)
    device = as_device(device)
    dtype = device.settings.int_dtype if dtype is None else as_dtype(dtype)
    check_kind("randint", dtype, INTEGER, "results")
    shape = as_integers("randint", "shape", shape)
    low, high = as_integer("randint", "low", low), as_integer("randint", "high", high)
    if low >= high:
        raise ArgumentError(f"randint: needs low < high, not {low} and {high}")
    for bound in (low, high - 1):
        number_converter(dtype)(bound)
    span, first, second = high - low, _bits(shape, device), _bits(shape, device)
    if span <= 2**16:  # 64 bits modulo the span, with no 64-bit arithmetic.
        offsets = (first % span * (2**32 % span) + second % span) % span
    else:
        wide = converted(first, dtypes.uint64) << 32 | second
        offsets = wide % span if span < 2**64 else wide
    return converted(offsets, dtype) + low


def categorical(
    logits: Tensor,
    /,
    *,
    axis: int = -1,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """One class for each row of `logits`, drawn with the probabilities `softmax(logits)`."""
    check_kind("categorical", check_tensor("categorical", logits).dtype, FLOAT, "logits")
    logits = widened(logits.detach()).to_device(device or logits.device)
    axis = wrap_axis("categorical", axis, logits.ndim)
    unit = apply(ops.maximum, _unit(logits.shape, logits.dtype, logits.device), 1e-30)
    classes = argmax(logits - log(-log(unit)), axis)
    return classes if dtype is None else converted(classes, as_dtype(dtype))


def permutation(
    n: int, /, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> Tensor:
    """The integers from 0 to `n` - 1, shuffled."""
    device = as_device(device)
    dtype = device.settings.int_dtype if dtype is None else as_dtype(dtype)
    shape = (as_integer("permutation", "n", n),)
    # Two sorts give each element a 64-bit key, so that ties leave no trace of the first order.
    first, second = (apply(ops.argsort, _bits(shape, device), axis=0, dtype=dtype) for _ in "12")
    return apply(ops.gather, first, second, axis=0)


def sample(
    shape: ShapeLike,
    distribution: Distribution,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Values from a `Distribution`. A uniform one in an integer dtype gives whole numbers."""
    if not isinstance(distribution, Distribution):
        raise ArgumentTypeError(f"sample: needs a Distribution, not {distribution!r}")
    if distribution.name == "uniform" and dtype is not None and as_dtype(dtype).is_integer:
        low, high = map(math.ceil, distribution.parameters)
        return randint(shape, low, high, dtype=dtype, device=device)
    draw: Any = {"uniform": uniform, "normal": normal, "bernoulli": bernoulli}[distribution.name]
    drawn: Tensor = draw(shape, *distribution.parameters, dtype=dtype, device=device)
    return drawn
