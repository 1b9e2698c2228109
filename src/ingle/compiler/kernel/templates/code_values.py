"""What quantized codes and scales stand for, as in `functions/quantized/formats.py`."""

from __future__ import annotations

import math

from ingle.compiler.kernel.builder import Register
from ingle.compiler.kernel.halves import from_memory
from ingle.core.dtypes import float32, int32
from ingle.core.quant_scheme import CODE_FORMATS, CodeFormat
from ingle.functions.quantized.formats import SCALE_STORAGE


def decoded(codes: Register, form: CodeFormat) -> Register:
    """The values of codes that are in the low bits of int32, below any others."""
    if form.is_asymmetric:
        return (codes & ((1 << form.bits) - 1)).to(float32)
    signed = (codes << (32 - form.bits)) >> (32 - form.bits)
    if form.table:
        a, b, c, d = (
            codes.like(int.from_bytes(bytes(x & 255 for x in form.table[i : i + 4]), "little"))
            for i in range(0, 16, 4)
        )
        word = (signed < 0).select((signed < -4).select(a, b), (signed < 4).select(c, d))
        return ((word << ((~codes & 3) << 3)) >> 24).to(float32)
    if (mantissa := form.mantissa_bits) is None:
        return signed.to(float32)
    bias, magnitude = 2 ** (form.bits - mantissa - 2) - 1, codes & (2 ** (form.bits - 1) - 1)
    normal = ((magnitude << (23 - mantissa)) + ((127 - bias) << 23)).bitcast(float32)
    subnormal = magnitude.to(float32) * 2.0 ** (1 - bias - mantissa)
    value = (magnitude < 2**mantissa).select(subnormal, normal)
    return (signed < 0).select(-value, value)


def decoded_scales(stored: Register, form: str) -> Register:
    if form == "e8m0":
        return (stored.to(int32) << 23).bitcast(float32)
    if form == "e4m3":
        codes = stored.to(int32)
        return codes.eq(0x7F).select(math.nan, decoded(codes, CODE_FORMATS[form]))
    return from_memory(stored, SCALE_STORAGE[form])
