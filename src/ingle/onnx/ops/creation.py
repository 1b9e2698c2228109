"""Ops that make tensors. Random ones follow `Device.seed`, and not their `seed` attribute."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import ingle
from ingle.core.dtypes import Array, DType
from ingle.core.shapes import check_shape
from ingle.onnx.context import Context, Value, carried, dtype_of
from ingle.onnx.ops.shapes import listed, single
from ingle.onnx.table import op
from ingle.tensor.tensor import Tensor


@op("ConstantOfShape", "grows", reads="shape")
def constant_of_shape(on: Context, shape: list[int], *, value: Array | None = None) -> Value:
    number = np.zeros((), np.float32) if value is None else carried(value).reshape(())
    sizes = check_shape("ConstantOfShape", tuple(listed(shape)))
    return on.xp.broadcast_to(on.tensor(number), sizes)


@op("Range", "grows", arrays="start", reads="limit delta")
def range_(on: Context, start: Array, limit: Any, delta: Any, *, stash_type: int = 1) -> Value:
    first, limit, delta = start.item(), single(limit), single(delta)
    dtype = dtype_of(start)
    if dtype.is_integer:
        return on.xp.arange(first, limit, delta, dtype=dtype.numpy, device=on.device)
    wide = np.float32 if dtype.is_half else dtype.numpy.type
    count = math.ceil((wide(limit) - wide(first)) / wide(delta))
    steps = on.xp.arange(max(count, 0), dtype=wide, device=on.device)
    return on.astype(steps * delta + first, on.dtype(dtype.numpy))


def _dtype_like(on: Context, x: Value, dtype: int | None) -> DType:
    return on.dtype(dtype or dtype_of(x).numpy)


@op("EyeLike", types="x")
def eye_like(on: Context, x: Value, *, k: int, dtype: int | None = None) -> Tensor:
    rows, columns = x.shape
    return ingle.eye(rows, columns, k=k, dtype=_dtype_like(on, x, dtype), device=on.device)


@op("RandomNormal")
def normal(
    on: Context, *, shape: list[int], dtype: int, mean: float, scale: float, seed: float = 0
) -> Tensor:
    return ingle.random.normal(tuple(shape), mean, scale, dtype=on.dtype(dtype), device=on.device)


@op("RandomNormalLike", types="x")
def normal_like(
    on: Context, x: Value, *, mean: float, scale: float, dtype: int | None = None, seed: float = 0
) -> Tensor:
    wanted = _dtype_like(on, x, dtype)
    return ingle.random.normal(x.shape, mean, scale, dtype=wanted, device=on.device)


@op("RandomUniform")
def uniform(
    on: Context, *, shape: list[int], dtype: int, low: float, high: float, seed: float = 0
) -> Tensor:
    return ingle.random.uniform(tuple(shape), low, high, dtype=on.dtype(dtype), device=on.device)


@op("RandomUniformLike", types="x")
def uniform_like(
    on: Context, x: Value, *, low: float, high: float, dtype: int | None = None, seed: float = 0
) -> Tensor:
    wanted = _dtype_like(on, x, dtype)
    return ingle.random.uniform(x.shape, low, high, dtype=wanted, device=on.device)


@op("Bernoulli")
def bernoulli(on: Context, p: Tensor, *, dtype: int | None = None, seed: float = 0) -> Tensor:
    draws = ingle.random.uniform(p.shape, dtype=ingle.float32, device=on.device)
    return (draws < p).astype(_dtype_like(on, p, dtype))


@op("Multinomial")
def multinomial(
    on: Context, logits: Tensor, *, dtype: int, sample_size: int, seed: float = 0
) -> Tensor:
    batch, classes = logits.shape
    repeated = ingle.broadcast_to(logits[:, None], (batch, sample_size, classes))
    return ingle.random.categorical(repeated, dtype=on.dtype(dtype))
