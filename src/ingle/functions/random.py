"""Random tensors. They are counter-based: one seed gives the same bits on every device."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ingle.core import dtypes
from ingle.core.distribution import Distribution
from ingle.core.dtypes import DType, DTypeLike, as_dtype
from ingle.core.errors import (
    ArgumentError,
    ArgumentTypeError,
    DTypeError,
    RangeError,
    ShapeError,
    UnsupportedError,
)
from ingle.core.host_state import afresh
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
from ingle.core.threefry import threefry
from ingle.device.device import Device, DeviceLike, as_device
from ingle.device.generator import Generator
from ingle.functions.arguments import float_result
from ingle.functions.elementwise.logic import where
from ingle.functions.elementwise.transcendental import cos, log, sqrt
from ingle.functions.precision import widened
from ingle.functions.reduce.sorting import argmax
from ingle.ir import ops
from ingle.ir.checks import FLOAT, INTEGER, check_kind
from ingle.ir.op import common_dtype
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply, create
from ingle.tensor.host import check_tensor, number_type
from ingle.tensor.indexing import converted, reshaped
from ingle.tensor.recording import nested
from ingle.tensor.tensor import Tensor
from ingle.tensor.tracer import TRACER

_RARE = 2.0**-12
_ORDINARY_LOGIT = 256
"""Larger logits are shifted by their maximum, or adding the Gumbel noise would round it away."""
_MANTISSA_BITS = {dtypes.bfloat16: 8, dtypes.float16: 11, dtypes.float32: 24}
_GREATEST = {
    dtypes.float16: 65504.0,
    dtypes.bfloat16: (2 - 2.0**-7) * 2.0**127,
    dtypes.float32: (2 - 2.0**-23) * 2.0**127,
    dtypes.float64: math.inf,
}


@composite(promotion=common_dtype, elementwise=True)
def _threefry(index: Tensor, key0: Tensor, key1: Tensor, draw: Tensor) -> Tensor:
    """The compiler knows this op by name, so that its rotations are constants."""
    if index.dtype is not dtypes.uint32:
        raise DTypeError(f"threefry: needs uint32, not {index.dtype}")
    return threefry(index, key0, key1, draw)


def next_key(device: Device, generator: Generator | None = None) -> Sequence[Any]:
    """The three words, besides the index, that a new draw's bits come from."""
    if device._backend is TRACER:
        raise UnsupportedError(
            "a decomposition can't draw random numbers: it runs once per signature. "
            "Draw them outside, and pass them as an operand"
        )
    if transform := nested():
        return transform.random_key(lambda: random_bits((2,), device, generator))
    return afresh((generator or device._backend.generator).next_key)


def random_bits(shape: Shape, device: Device, generator: Generator | None = None) -> Tensor:
    size = math.prod(check_shape("random", shape))
    if size > 2**32:
        raise ShapeError(f"random: shape {shape} is past the limit of 2**32 elements a draw")
    index = reshaped(create(ops.iota, device, size=size, dtype=dtypes.uint32), shape)
    return apply(_threefry, index, *next_key(device, generator))


@composite(elementwise=True)
def _leading_fraction(bits: Tensor, *, digits: int) -> Tensor:
    whole = converted(converted(bits >> (32 - digits), dtypes.int32), dtypes.float32)
    return whole * 2.0**-digits


def _fraction(bits: Tensor, count: int) -> Tensor:
    """The first `count` bits, as a float32 from 0 up to 1."""
    return apply(_leading_fraction, bits, digits=count)


def unit_interval(
    shape: Shape, dtype: DType, device: Device, generator: Generator | None = None
) -> Tensor:
    """Evenly spaced values in [0, 1), as many as `dtype` holds exactly."""
    if dtype is dtypes.float64:
        high, low = (converted(random_bits(shape, device, generator) >> n, dtype) for n in (5, 6))
        return (high * 2.0**26 + low) * 2.0**-53
    return _fraction(random_bits(shape, device, generator), _MANTISSA_BITS[dtype])


def _refined(bits: Tensor, below: float, otherwise: Tensor) -> Tensor:
    """`otherwise`, but from all 32 bits where it is under `below`: 24 would bias rare events."""
    fine = (converted(bits, dtypes.float32) + 0.5) * 2.0**-32
    return where(fine < below, fine, otherwise)


def _misordered(op: str, parameters: str, *given: Any) -> ArgumentTypeError:
    shown = ", ".join("a tensor" if isinstance(each, Tensor) else repr(each) for each in given)
    return ArgumentTypeError(
        f"{op}: the shape comes first, as a tuple such as (5,): the order is "
        f"{op}(shape, {parameters}), but the arguments are {shown}"
    )


def _check_order(op: str, parameters: str, shape: Any, *others: Any) -> None:
    """NumPy and PyTorch have the shape last. Refuse what can only be meant in their order."""
    is_misplaced = any(isinstance(each, tuple | list) for each in others)
    if isinstance(shape, Tensor):
        is_misplaced = is_misplaced or shape.dtype.is_inexact
    elif number_type(shape) is float:
        is_misplaced = True
    elif number_type(shape) is int and len(others) == 2 and number_type(others[0]) in (int, float):
        spread, size = others
        # No one asks for an empty tensor with `normal(0, 1, 5)` or `uniform(0, 1)`.
        is_size = number_type(size) is int or (number_type(size) is float and size == 1)
        is_misplaced = is_misplaced or shape < 0 or (shape == 0 and is_size and spread > 0)
    if is_misplaced:
        raise _misordered(op, parameters, shape, *others)


def uniform(
    shape: ShapeLike,
    low: float = 0.0,
    high: float = 1.0,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Values spread evenly from `low` up to, but without, `high`."""
    _check_order("uniform", "low, high", shape, low, high)
    dtype, device = float_result("uniform", dtype, device)
    shape = as_integers("uniform", "shape", shape)
    Distribution.uniform(low, high)
    limit = _GREATEST[dtype]
    if max(-low, high) > limit:
        raise RangeError(f"uniform: {dtype} can't hold the bounds {low} and {high}")
    unit = unit_interval(shape, dtype, device)
    if high - low > limit:  # Each bound fits, but not their distance.
        values = converted(unit * high + (1 - unit) * low, dtype)
    else:
        values = converted(unit * (high - low) + low, dtype)
    greatest = np.nextafter(dtype.numpy.type(high), dtype.numpy.type(low))
    return apply(ops.minimum, values, float(greatest))  # Rounding could reach `high`.


@composite(promotion=common_dtype, elementwise=True)
def _box_muller(first: Tensor, second: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    return sqrt(log(1 - first) * -2) * cos(second * math.tau) * std + mean


def normal(
    shape: ShapeLike,
    mean: float = 0.0,
    std: float = 1.0,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Values from the normal distribution."""
    _check_order("normal", "mean, std", shape, mean, std)
    dtype, device = float_result("normal", dtype, device)
    shape = as_integers("normal", "shape", shape)
    Distribution.normal(mean, std)
    wide = dtypes.accumulator(dtype)
    first, second = (unit_interval(shape, wide, device) for _ in range(2))
    return converted(apply(_box_muller, first, second, mean, std), dtype)


def bernoulli(
    shape: ShapeLike,
    p: float | Tensor = 0.5,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """1 with probability `p`, and otherwise 0."""
    _check_order("bernoulli", "p", shape, p)
    shape = as_integers("bernoulli", "shape", shape)
    if isinstance(p, Tensor):
        check_broadcasts_to("bernoulli's p", p.shape, shape)
    else:
        Distribution.bernoulli(p)
    device = as_device(device or (p.device if isinstance(p, Tensor) else None))
    bits = random_bits(shape, device)
    unit = _fraction(bits, 24)
    if isinstance(p, Tensor) or p < _RARE:
        unit = _refined(bits, _RARE, unit)
    drawn = unit < p
    return converted(drawn, device.settings.float_dtype if dtype is None else as_dtype(dtype))


def offsets_below(first: Tensor, second: Tensor, span: int) -> Tensor:
    """Two words of random bits as an unsigned integer below `span`."""
    if span <= 2**16:  # 64 bits modulo the span, with no 64-bit arithmetic.
        return (first % span * (2**32 % span) + second % span) % span
    wide = converted(first, dtypes.uint64) << 32 | second
    offsets, surplus = wide % span if span < 2**64 else wide, 2**64 % span
    if surplus <= 2**32:
        return offsets
    # The values past the last whole multiple of the span would favour its low end. They are hashed
    # to a fraction of 96 bits, which multiplies the span one word at a time.
    scaled: Any = 0
    for draw in range(3):
        word = converted(apply(_threefry, first, second, 0, draw), dtypes.uint64)
        low = word * (span % 2**32) + (scaled & (2**32 - 1))
        scaled = word * (span >> 32) + (scaled >> 32) + (low >> 32)
    return where(wide < 2**64 - surplus, offsets, scaled)


def randint(
    shape: ShapeLike,
    low: int,
    high: int | None = None,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Integers spread evenly from `low` up to, but without, `high`."""
    if high is None:
        raise _misordered("randint", "low, high", shape, low)
    _check_order("randint", "low, high", shape, low, high)
    device = as_device(device)
    dtype = device.settings.int_dtype if dtype is None else as_dtype(dtype)
    check_kind("randint", dtype, INTEGER, "results")
    shape = as_integers("randint", "shape", shape)
    low, high = as_integer("randint", "low", low), as_integer("randint", "high", high)
    if low >= high:
        raise ArgumentError(
            f"randint: needs low < high, not {low} and {high}; "
            "in randint(shape, low, high), the shape comes first"
        )
    for bound in (low, high - 1):
        number_converter(dtype)(bound)
    first, second = random_bits(shape, device), random_bits(shape, device)
    return converted(offsets_below(first, second, high - low), dtype) + low


def exponential_variates(shape: Shape, dtype: DType, device: Device) -> Tensor:
    """Exponential variates, at full precision near 0, where they decide for a rare class."""
    if dtype is dtypes.float64:
        return -log(apply(ops.maximum, unit_interval(shape, dtype, device), 1e-30))
    bits = random_bits(shape, device)
    unit = apply(ops.maximum, _fraction(bits, 24), 1e-30)
    return _refined(~bits, 2.0**-19, -log(unit))  # Near 1, `-log(unit)` is `1 - unit`.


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
    if not logits.shape[axis]:
        raise ShapeError(f"categorical: shape {logits.shape} has no classes along axis {axis}")
    peak = logits.max(axis, keepdims=True)
    offset = where(abs(peak) > _ORDINARY_LOGIT, peak, 0)
    centred = where(logits == offset, 0, logits - offset)  # Infinite peaks tie.
    times = exponential_variates(logits.shape, logits.dtype, logits.device)
    classes = argmax(centred - log(times), axis)
    if dtype is None:
        return classes
    if as_dtype(dtype).is_integer:
        number_converter(as_dtype(dtype))(logits.shape[axis] - 1)
    return converted(classes, as_dtype(dtype))


def permutation(
    n: int, /, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> Tensor:
    """The integers from 0 to `n` - 1, shuffled."""
    device = as_device(device)
    dtype = device.settings.int_dtype if dtype is None else as_dtype(dtype)
    shape = (as_integer("permutation", "n", n),)
    # Two sorts give each element a 64-bit key, since ties in 32 bits would bias the order.
    first, second = (
        apply(ops.argsort, random_bits(shape, device), axis=0, dtype=dtype) for _ in "12"
    )
    return apply(ops.gather, first, second, axis=0)


def sample(
    shape: ShapeLike,
    distribution: Distribution,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Values from a `Distribution`. A uniform one in an integer dtype gives whole numbers."""
    if isinstance(shape, Distribution):
        raise _misordered("sample", "distribution", shape, distribution)
    if not isinstance(distribution, Distribution):
        raise ArgumentTypeError(f"sample: needs a Distribution, not {distribution!r}")
    shape = as_integers("sample", "shape", shape)
    if distribution.name == "uniform" and dtype is not None and as_dtype(dtype).is_integer:
        low, high = map(math.ceil, distribution.parameters)
        return randint(shape, low, high, dtype=dtype, device=device)
    draw: Any = {"uniform": uniform, "normal": normal, "bernoulli": bernoulli}[distribution.name]
    drawn: Tensor = draw(shape, *distribution.parameters, dtype=dtype, device=device)
    return drawn
