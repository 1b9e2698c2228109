"""The elementwise primitives. Each builder gives a function whose operands are all tensors."""

from __future__ import annotations

import functools
from typing import Any

import torch

from ingle.backends.libtorch import integers
from ingle.backends.libtorch.storage import (
    Builder,
    Handle,
    as_own_dtype,
    in_float32,
    is_held_signed,
    ordered,
    stored,
    widened,
)
from ingle.core import dtypes
from ingle.device.eager import Function
from ingle.ir.op import Call


def _remainder(x: Handle, y: Handle) -> Handle:
    """PyTorch's own leaves a zero the dividend's sign."""
    if x.is_cpu:  # Its vectorised fmod fails where x / y overflows, so take big multiples first.
        stage = 2.0**700 if x.dtype == torch.float64 else 2.0**100
        x = x.fmod(y * stage * stage).fmod(y * stage)
    return torch.remainder(x, y).copysign(y)


def _floor_divide(x: Handle, y: Handle) -> Handle:
    quotient = x / y
    return torch.where(quotient.isinf() | x.isinf() | y.isinf(), quotient, x // y)


_FUNCTIONS: dict[str, Function] = {
    "equal": torch.eq,
    "bitwise_invert": torch.bitwise_not,
    "to_complex": torch.complex,
    "remainder": _remainder,
    "floor_divide": _floor_divide,
}
"""Any other primitive is PyTorch's function of the same name."""
_ON_INTEGERS: dict[str, Function] = {
    "floor_divide": integers.floor_divide,
    "remainder": integers.remainder,
    "pow": integers.power,
    "bitwise_right_shift": integers.shift_right,
}
_ROUGH_IN_HALF = ("erf", "floor_divide", "remainder", "pow")
_ROUGH_IN_COMPLEX64 = ("sqrt", "log", "log2", "log10", "atan", "atanh")
_COMPARISONS = ("less", "less_equal", "greater", "greater_equal")


def _part_by_part(function: Function) -> Function:
    """PyTorch multiplies an addend by 1 + 0j, which turns an infinite part into NaN."""
    return lambda *operands: torch.view_as_complex(function(*map(torch.view_as_real, operands)))


def build(call: Call, device: Any) -> Function | None:
    """The builder of every elementwise primitive that isn't in `BUILDERS`."""
    name, dtype = call.op.name, call.inputs[-1].dtype
    if name not in _FUNCTIONS and not hasattr(torch, name):
        return None
    function: Function = _FUNCTIONS.get(name) or getattr(torch, name)
    if dtype.is_integer and name in _ON_INTEGERS:
        return functools.partial(_ON_INTEGERS[name], dtype=dtype)
    if is_held_signed(dtype) and name in _COMPARISONS:
        return lambda x, y: function(ordered(x, dtype), ordered(y, dtype))
    if is_held_signed(dtype) and name in ("maximum", "minimum"):
        return lambda x, y: ordered(function(ordered(x, dtype), ordered(y, dtype)), dtype)
    if dtype.kind == "unsigned" and name == "abs":
        return torch.clone  # type: ignore[no-any-return]
    if dtype.kind == "complex" and name in ("add", "subtract", "negative"):
        return _part_by_part(function)
    if dtype.kind == "complex" and name == "pow":
        return lambda x, y: torch.where(y == 0, 1, function(x, y))
    if dtype.kind == "complex" and name in ("atan", "atanh"):
        function = _exact_near_zero(function, swaps=name == "atan")
    if dtype is dtypes.complex64 and name in _ROUGH_IN_COMPLEX64 and device.type == "cuda":
        return lambda x: function(x.to(torch.complex128)).to(torch.complex64)  # Or they overflow.
    return in_float32(function, dtype) if name in _ROUGH_IN_HALF else function


def _exact_near_zero(function: Function, swaps: bool) -> Function:
    """On CUDA, PyTorch takes the log of a number near 1. `atan` is `atanh` with parts swapped."""

    def exact(z: Handle) -> Handle:
        x, y = (z.imag, z.real) if swaps else (z.real, z.imag)
        a = torch.log1p(4 * x / ((1 - x) ** 2 + y * y)) / 4
        b = torch.atan2(2 * y, 1 - x * x - y * y) / 2
        near = torch.complex(b, a) if swaps else torch.complex(a, b)
        return torch.where(z.abs() < 0.5, near, function(z))

    return exact


def _to_odd_float32(x: Handle) -> Handle:
    """A float64 narrowed so that rounding it again gives what rounding it once would."""
    narrow = x.float()
    bits = narrow.view(torch.int32)
    truncated = bits - (narrow.abs() > x.abs()).int()
    return torch.where(narrow == x, bits, truncated | 1).view(torch.float32)


def _cast(call: Call, device: Any) -> Function:
    source, target = call.inputs[0].dtype, call.output.dtype
    result = stored(target)
    if source.kind == "float" and target.is_integer:
        return lambda x: integers.saturated(x, target).to(result)
    if (source, target) == (dtypes.float64, dtypes.float16):
        return lambda x: _to_odd_float32(x).to(result)
    if source is dtypes.uint64 and target.is_inexact:
        return lambda x: as_own_dtype(x, source).to(result)
    if is_held_signed(source):
        return lambda x: widened(x, source).to(result)
    return lambda x: x.to(result)


def _bitcast(call: Call, device: Any) -> Function:
    result = stored(call.output.dtype)
    return lambda x: x.view(result)


BUILDERS: dict[str, Builder] = {"cast": _cast, "bitcast": _bitcast}
