"""How each dtype is held: half types are bits in memory and float32 in registers."""

from __future__ import annotations

import math

from ingle.compiler.kernel.builder import Register
from ingle.core import dtypes
from ingle.core.dtypes import DType, bfloat16, float32, uint16, uint32


def memory_dtype(dtype: DType) -> DType:
    return uint16 if dtype.is_half else dtypes.uint8 if dtype is dtypes.bool_ else dtype


def nearest(number: float, half: DType) -> float:
    """Round a scalar to a half type. Kernels get float32, and going by that could round twice."""
    if not 0 < abs(number) < 2.0**128:
        return number
    digits, least_exponent = (11, -13) if half is dtypes.float16 else (8, -125)
    spacing = 2.0 ** (max(math.frexp(number)[1], least_exponent) - digits)
    return math.copysign(round(number / spacing) * spacing, number)


def from_memory(raw: Register, dtype: DType) -> Register:
    if not dtype.is_half:
        return raw.to(dtype)
    if dtype in raw.builder.target.native_halves:
        return raw.builder.emit("unpack", float32, raw, attr=dtype)
    bits = raw.to(uint32)
    return (bits << 16).bitcast(float32) if dtype is bfloat16 else _widen_float16(bits)


def to_memory(value: Register, dtype: DType) -> Register:
    if not dtype.is_half:
        return value.to(memory_dtype(dtype))
    if dtype in value.builder.target.native_halves:
        return value.builder.emit("pack", uint16, value, attr=dtype)
    if dtype is bfloat16:
        return (_round_to_bfloat16(value) >> 16).to(uint16)
    return _narrow_to_float16(value).to(uint16)


def rounded(value: Register, dtype: DType) -> Register:
    """A register's value as `dtype` would hold it."""
    if dtype is bfloat16 and dtype not in value.builder.target.native_halves:
        return (_round_to_bfloat16(value) & 0xFFFF0000).bitcast(float32)
    return from_memory(to_memory(value, dtype), dtype) if dtype.is_half else value


def _round_to_bfloat16(value: Register) -> Register:
    """Bits whose upper half is the nearest bfloat16."""
    bits = value.bitcast(uint32)
    return value.ne(value).select(0x7FC00000, bits + (((bits >> 16) & 1) + 0x7FFF))


_EXPONENT_GAP = (127 - 15) << 23


def _widen_float16(bits: Register) -> Register:
    magnitude = bits & 0x7FFF
    subnormal = (magnitude.to(float32) * 2.0**-24).bitcast(uint32)
    finite = (magnitude < 0x0400).select(subnormal, (magnitude << 13) + _EXPONENT_GAP)
    wide = (magnitude < 0x7C00).select(finite, (magnitude << 13) | 0x7F800000)
    return (wide | ((bits & 0x8000) << 16)).bitcast(float32)


def _narrow_to_float16(value: Register) -> Register:
    bits = value.bitcast(uint32)
    magnitude = bits & 0x7FFFFFFF
    least_normal = _EXPONENT_GAP + (1 << 23)
    small = magnitude.at_most(least_normal).bitcast(float32)
    subnormal = (small * 2.0**24).math("rint").to(uint32)
    normal = ((magnitude - _EXPONENT_GAP + ((magnitude >> 13) & 1) + 0xFFF) >> 13).at_most(0x7C00)
    number = (magnitude < least_normal).select(subnormal, normal)
    return (magnitude > 0x7F800000).select(0x7E00, number) | ((bits >> 16) & 0x8000)
