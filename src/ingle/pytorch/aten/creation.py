"""Ops that make, convert and copy tensors, and draw random numbers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import ingle
from ingle.core import dtypes
from ingle.core.dtypes import DType
from ingle.device.device import Device
from ingle.functions.precision import working_float
from ingle.pytorch.aten.table import (
    Operand,
    Results,
    Sizes,
    aten,
    cast,
    define,
    dtype_on,
    long,
    number_for,
    tensor_like,
)
from ingle.tensor.indexing import broadcasted
from ingle.tensor.tensor import Tensor


@aten("full")
def _full(shape: Sizes, value: Any, dtype: DType, device: Device) -> Tensor:
    dtype = dtype_on(device, dtype)
    return ingle.full(tuple(shape), number_for(dtype, value), dtype=dtype, device=device)


def _like(make: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """From an op that takes a shape, the one that takes a tensor of that shape."""
    return lambda x, *rest: make(x.shape, *rest[:-2], rest[-2] or x.dtype, rest[-1])


def _zeros(shape: Sizes, dtype: DType, device: Device) -> Tensor:
    return _full(shape, 0, dtype, device)


define("empty.memory_format zeros", _zeros)
define("empty_strided empty_permuted", lambda shape, _layout, *rest: _zeros(shape, *rest))
define("empty_like zeros_like", _like(_zeros))
define("full_like", _like(_full))
define("scalar_tensor", lambda value, dtype, device: _full((), value, dtype, device))
define("fill.Scalar fill.Tensor", lambda x, value: broadcasted(tensor_like(x, value), x.shape))
define("copy", lambda x, source: broadcasted(cast(source, x.dtype), x.shape))
define("_to_copy", lambda x, dtype, _device: cast(x, dtype))
define("detach", lambda x: x.detach())
# No op changes its operands, so a copy can be the tensor itself.
define("clone alias lift_fresh lift_fresh_copy prims.view_of", lambda x: x)


@aten("ingle.constant")
def _constant(numbers: Any, shape: Sizes, dtype: DType, device: Device) -> Tensor:
    return ingle.asarray(numbers, dtype=dtype_on(device, dtype), device=device).reshape(shape)


@aten("arange.start_step")
def _arange(start: Any, stop: Any, step: Any, dtype: DType, device: Device) -> Tensor:
    if dtype.is_integer and not all(isinstance(each, int) for each in (start, stop, step)):
        count = math.ceil((stop - start) / step)
        start, step = int(start), int(step)
        stop = start + count * step if dtype is not dtypes.int64 else int(stop)
    return ingle.arange(start, stop, step, dtype=dtype_on(device, dtype), device=device)


@aten("prims.iota")
def _iota(count: int, start: int, step: int, dtype: DType, device: Device, _tracked: bool) -> Any:
    return _arange(start, start + count * step, step, dtype, device)


@aten("eye.m")
def _eye(rows: int, columns: int, dtype: DType, device: Device) -> Tensor:
    return ingle.eye(rows, columns, dtype=dtype_on(device, dtype), device=device)


define("eye", lambda size, dtype, device: _eye(size, size, dtype, device))


@aten("rand")
def _uniform(shape: Sizes, dtype: DType, device: Device) -> Tensor:
    return ingle.random.uniform(tuple(shape), dtype=dtype, device=device)


@aten("randn")
def _normal(shape: Sizes, dtype: DType, device: Device) -> Tensor:
    if dtype.kind != "complex":
        return ingle.random.normal(tuple(shape), dtype=dtype, device=device)
    parts = _normal((2, *shape), dtypes.real_part(dtype), device) * math.sqrt(0.5)
    return ingle.to_complex(parts[0], parts[1])


@aten("randint.low")
def _integers(low: int, high: int, shape: Sizes, dtype: DType, device: Device) -> Tensor:
    wide = dtype_on(device, dtypes.int64)
    return cast(ingle.random.randint(tuple(shape), low, high, dtype=wide, device=device), dtype)


def _fractions(x: Tensor) -> Tensor:
    """A uniform draw for each element, with enough digits to compare with a probability."""
    return _uniform(x.shape, working_float(x.dtype, x.device), x.device.inner())


@aten("bernoulli.p bernoulli.Tensor")
def _bernoulli(x: Tensor, p: Operand) -> Tensor:
    return cast(_fractions(x) < p, x.dtype)


@aten("normal.Tensor_float normal.float_Tensor normal.Tensor_Tensor")
def _normal_around(mean: Operand, deviation: Operand) -> Tensor:
    like: Tensor = (mean + deviation).inner()
    drawn: Tensor = _normal(like.shape, like.dtype, like.device) * deviation + mean
    return drawn.detach()


@aten("multinomial")
def _multinomial(weights: Tensor, count: int, replacement: bool) -> Tensor:
    return long(ingle.random.multinomial(weights.inner(), count, replacement=replacement))


define("rand_like", _like(_uniform))
define("randn_like", _like(_normal))
define("randint", lambda high, *rest: _integers(0, high, *rest))
define("randint_like", _like(lambda shape, high, *rest: _integers(0, high, shape, *rest)))
define("randint_like.low_dtype", _like(lambda shape, a, b, *rest: _integers(a, b, shape, *rest)))
define("randperm", lambda n, dtype, device: cast(ingle.random.permutation(n, device=device), dtype))
define("bernoulli", lambda p: _bernoulli(p, p))
define("uniform", lambda x, low, high: cast(_fractions(x) * (high - low) + low, x.dtype))
define("exponential", lambda x, rate: cast(-ingle.log1p(-_fractions(x)) / rate, x.dtype))
define("normal.float_float", lambda mean, std, *rest: _normal(*rest) * std + mean)
define(
    "normal_functional",
    lambda x, mean, std: _normal(x.shape, x.dtype, x.device.inner()) * std + mean,
)


@aten("rrelu_with_noise_functional")
def _random_leaky_relu(x: Tensor, noise: Tensor, low: float, high: float, training: bool) -> Any:
    if not training:
        return ingle.leaky_relu(x, (low + high) / 2), noise
    slopes = ingle.where(x <= 0, cast(_fractions(x) * (high - low) + low, x.dtype), 1)
    return x * slopes, slopes


@aten("native_dropout")
def _dropout(x: Tensor, p: float, training: bool | None) -> Results:
    p = 0.0 if training is False else p
    kept = ingle.random.bernoulli(x.shape, 1 - p, dtype=dtypes.bool_, device=x.device.inner())
    return ingle.where(kept, x * (1 / (1 - p) if p < 1 else 0.0), 0), kept
