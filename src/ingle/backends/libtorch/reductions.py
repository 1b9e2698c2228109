"""The primitives that combine elements along axes."""

from __future__ import annotations

import math
from typing import Any

import torch

from ingle.backends.libtorch.storage import Builder, Handle, in_float32, ordered, stored
from ingle.core import dtypes
from ingle.device.eager import Function
from ingle.ir.op import Call

_PRODUCTS_AT_ONCE = 1 << 24


def _reduce(call: Call, device: Any) -> Function:
    name, axes, (shape, dtype, _) = call.op.name, call.attrs["axes"], call.output
    result, total = stored(dtype), stored(dtypes.accumulator(dtype))

    def product(x: Handle) -> Handle:
        for axis in axes:
            x = x.prod(axis, keepdim=True, dtype=total)
        return x.reshape(shape).to(result)

    if name == "prod" or not axes:  # To PyTorch, no axes means all of them.
        return product
    if name == "sum":
        return lambda x: x.sum(axes, dtype=total).reshape(shape).to(result)
    extreme = torch.amax if name == "max" else torch.amin
    return lambda x: ordered(extreme(ordered(x, dtype), axes), dtype).reshape(shape)


def _scan(call: Call, device: Any) -> Function:
    axis, combine, dtype = call.attrs["axis"], call.attrs["combine"], call.output.dtype
    scan = getattr(torch, f"cum{combine}")
    if combine in ("max", "min"):
        return lambda x: ordered(scan(ordered(x, dtype), axis).values, dtype)
    return in_float32(lambda x: scan(x, axis, dtype=x.dtype), dtype)


def _argsort(call: Call, device: Any) -> Function:
    axis, dtype, result = call.attrs["axis"], call.inputs[0].dtype, stored(call.output.dtype)

    def keys(x: Handle) -> Handle:
        if dtype.kind == "float":  # A radix sort would tell -0 from 0, and put -NaN first.
            return torch.where(x.isnan(), math.nan, x + 0)
        return x.byte() if dtype is dtypes.bool_ else ordered(x, dtype)

    return lambda x: torch.argsort(keys(x), dim=axis, stable=True).to(result)


def summed_products(call: Call, device: Any) -> Function:
    """A matmul in elementwise ops, a few inner positions at a time: GPUs have none for integers."""
    shape, dtype, depth = call.output.shape, stored(call.output.dtype), call.inputs[0].shape[-1]
    step = max(_PRODUCTS_AT_ONCE // max(call.output.size, 1), 1)

    def multiply(x: Handle, y: Handle) -> Handle:
        total = torch.zeros(shape, dtype=dtype, device=device)
        for start in range(0, depth, step):
            part = slice(start, start + step)
            total += (x[..., part, None] * y[..., None, part, :]).sum(-2, dtype=dtype)
        return total

    return multiply


def _matmul(call: Call, device: Any) -> Function:
    if device.type == "cpu":
        return in_float32(torch.matmul, call.output.dtype)
    return summed_products(call, device) if call.output.dtype.is_integer else torch.matmul


BUILDERS: dict[str, Builder] = dict.fromkeys(("sum", "prod", "max", "min"), _reduce)
BUILDERS |= {"scan": _scan, "argsort": _argsort, "matmul": _matmul}
