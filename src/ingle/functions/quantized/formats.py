"""Between float32 values and the codes and scales that stand for them. Codes are int32 here."""

from __future__ import annotations

import functools
import math
import operator
import struct
from itertools import pairwise

from ingle.core.dtypes import DType, bfloat16, float16, float32, int16, int32, uint8
from ingle.core.quant_scheme import CODE_FORMATS, CodeFormat
from ingle.functions.elementwise.arithmetic import clip, maximum, minimum
from ingle.functions.elementwise.logic import isfinite, where
from ingle.ir import ops
from ingle.tensor.dispatch import apply, filled
from ingle.tensor.indexing import converted
from ingle.tensor.tensor import Tensor

LEAST_SCALE = 2.0**-126
"""Some GPUs treat anything less as zero."""

SCALE_STORAGE = {
    "float32": float32,
    "float16": float16,
    "bfloat16": bfloat16,
    "e4m3": uint8,
    "e8m0": uint8,
}
GREATEST_RELATIVE_SCALE = {"float16": 65504.0, "e4m3": 448.0}
"""The greatest block scale under a global scale. Formats with float32's range use 1."""

_E4M3, _E4M3_NAN, _E8M0_NAN = CODE_FORMATS["e4m3"], 0x7F, 0xFF


def _bitcast(x: Tensor, dtype: DType) -> Tensor:
    return apply(ops.bitcast, x, dtype=dtype)


def _mantissa_and_bias(form: CodeFormat) -> tuple[int, int]:
    assert form.mantissa_bits is not None
    return form.mantissa_bits, 2 ** (form.bits - form.mantissa_bits - 2) - 1


def encode(x: Tensor, form: CodeFormat) -> Tensor:
    """The nearest code, sign-extended, with ties to even. Values past the range saturate."""
    if form.table:
        middles = [(below + above) / 2 for below, above in pairwise(form.table)]
        return functools.reduce(operator.add, (converted(x > m, int32) for m in middles)) - 8
    x = clip(x, form.low, form.high)
    if form.mantissa_bits is None:
        return converted(x.round(), int32)
    mantissa, bias = _mantissa_and_bias(form)
    bits, dropped = _bitcast(abs(x), int32), 23 - mantissa
    rounded = (bits + (2 ** (dropped - 1) - 1) + ((bits >> dropped) & 1)) >> dropped
    normal = rounded - ((127 - bias) << mantissa)
    subnormal = converted((abs(x) * 2.0 ** (bias + mantissa - 1)).round(), int32)
    magnitude = where(abs(x) < 2.0 ** (1 - bias), subnormal, normal)
    return where(x < 0, magnitude - 2 ** (form.bits - 1), magnitude)


def nearest(x: Tensor, form: CodeFormat) -> Tensor:
    """The value of the nearest code."""
    if form.mantissa_bits is None and not form.table:
        return clip(x, form.low, form.high).round()
    return decode(encode(x, form), form)


def _looked_up(codes: Tensor, table: tuple[int, ...]) -> Tensor:
    """The table's 16 bytes are four constants, so that a kernel needs no gather."""
    a, b, c, d = (
        filled((), word, int32, codes.device)
        for word in struct.unpack("<4i", struct.pack("16b", *table))
    )
    word = where(codes < 0, where(codes < -4, a, b), where(codes < 4, c, d))
    return (word << ((~codes & 3) << 3)) >> 24


def decode(codes: Tensor, form: CodeFormat) -> Tensor:
    if form.table:
        return converted(_looked_up(codes, form.table), float32)
    if form.mantissa_bits is None:
        return converted(codes, float32)
    mantissa, bias = _mantissa_and_bias(form)
    magnitude = codes & (2 ** (form.bits - 1) - 1)
    normal = _bitcast((magnitude << (23 - mantissa)) + ((127 - bias) << 23), float32)
    subnormal = converted(magnitude, float32) * 2.0 ** (1 - bias - mantissa)
    value = where(magnitude < 2**mantissa, subnormal, normal)
    return where(codes < 0, -value, value)


def encode_scales(scales: Tensor, form: str) -> Tensor:
    """Rounded up, so that nothing is clipped. One that doesn't fit decodes as not finite."""
    scales = maximum(scales, LEAST_SCALE)
    if form == "e8m0":
        exponent = (_bitcast(scales, int32) + (2**23 - 1)) >> 23
        return converted(where(isfinite(scales), exponent, _E8M0_NAN), uint8)
    if form == "e4m3":
        codes = encode(scales, _E4M3)
        codes = minimum(where(decode(codes, _E4M3) < scales, codes + 1, codes), _E4M3_NAN)
        return converted(where(isfinite(scales), codes, _E4M3_NAN), uint8)
    return encode_upward(scales, form)


def encode_upward(x: Tensor, form: str) -> Tensor:
    """The least number of a format with a sign that isn't below `x`."""
    rounded = converted(x, SCALE_STORAGE[form])
    if form == "float32":
        return rounded
    bits = _bitcast(rounded, int16)
    following = _bitcast(where(bits < 0, bits - 1, bits + 1), rounded.dtype)
    return where(converted(rounded, float32) < x, following, rounded)


def decode_scales(stored: Tensor, form: str) -> Tensor:
    if form == "e8m0":
        return _bitcast(converted(stored, int32) << 23, float32)
    if form == "e4m3":
        codes = converted(stored, int32)
        return where(codes == _E4M3_NAN, math.nan, decode(codes, _E4M3))
    return converted(stored, float32)
