"""Between float32 values and the codes and scales that stand for them. Codes are int32 here."""

from __future__ import annotations

import math

from ingle.core.dtypes import DType, bfloat16, float16, float32, int16, int32, uint8
from ingle.core.quant_scheme import CODE_FORMATS, CodeFormat
from ingle.functions.elementwise.arithmetic import clip, maximum, minimum
from ingle.functions.elementwise.logic import isfinite, where
from ingle.ir import ops
from ingle.tensor.dispatch import apply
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


def decode(codes: Tensor, form: CodeFormat) -> Tensor:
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
    if form == "float32":
        return scales
    if form == "e8m0":
        exponent = (_bitcast(scales, int32) + (2**23 - 1)) >> 23
        return converted(where(isfinite(scales), exponent, _E8M0_NAN), uint8)
    if form == "e4m3":
        codes = encode(scales, _E4M3)
        codes = minimum(where(decode(codes, _E4M3) < scales, codes + 1, codes), _E4M3_NAN)
        return converted(where(isfinite(scales), codes, _E4M3_NAN), uint8)
    nearest = converted(scales, SCALE_STORAGE[form])
    following = _bitcast(_bitcast(nearest, int16) + 1, nearest.dtype)
    return where(converted(nearest, float32) < scales, following, nearest)


def decode_scales(stored: Tensor, form: str) -> Tensor:
    if form == "e8m0":
        return _bitcast(converted(stored, int32) << 23, float32)
    if form == "e4m3":
        codes = converted(stored, int32)
        return where(codes == _E4M3_NAN, math.nan, decode(codes, _E4M3))
    return converted(stored, float32)
