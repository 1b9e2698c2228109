"""Codes into bytes, along the last axis.

A row is cut into runs. A run of `n` bytes holds its first `n` codes in their lowest bits, the next
`n` above those, and so on. So unpacking is a broadcast shift of consecutive bytes, with no shuffle.

Codes of 3, 5 or 6 bits put 2 or 4 there. Their high bits go in order into a second plane, of 32-bit
words, so that a vector of codes needs one word.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import numpy as np

from ingle.core.dtypes import Array, int8, int32
from ingle.core.quant_scheme import CodeFormat
from ingle.core.shapes import Shape
from ingle.functions.shape.indexing import positions
from ingle.functions.shape.manipulation import placed
from ingle.ir.op import Spec
from ingle.tensor.indexing import converted, reshaped
from ingle.tensor.tensor import Tensor


def plane_specs(shape: Shape, form: CodeFormat) -> list[Spec]:
    """Each row is padded to whole bytes, and to whole words."""
    *rows, length = shape or (1,)
    specs = [Spec((*rows, -(-length // form.per_byte)), int8)]
    if high_bits := form.bits - form.low_bits:
        specs.append(Spec((*rows, -(-length * high_bits // 32)), int32))
    return specs


def run_bytes(length: int, block: Shape, form: CodeFormat) -> int:
    """In a row of `length` bytes: a block's if it fills them, else the row's."""
    fills = bool(block) and block[-1] % form.per_byte == 0
    return block[-1] // form.per_byte if fills else max(length, 1)


def pack(codes: Tensor, block: Shape, form: CodeFormat) -> tuple[Tensor, ...]:
    low, *high = plane_specs(codes.shape, form)
    codes = reshaped(codes, codes.shape or (1,))
    planes = [_packed(codes, low, form.low_bits, run_bytes(low.shape[-1], block, form))]
    planes += [_packed(codes >> form.low_bits, s, form.bits - form.low_bits, 1) for s in high]
    return tuple(planes)


def _packed(codes: Tensor, plane: Spec, bits: int, run: int) -> Tensor:
    if bits == plane.dtype.bits:
        return converted(codes, plane.dtype)
    (*rows, length), count = plane.shape, plane.dtype.bits // bits
    if codes.shape != (padded := (*rows, length * count)):
        codes = placed(codes, padded, (0,) * len(padded), (1,) * len(padded))
    fields = reshaped(codes, (*rows, length // run, count, run)) & (2**bits - 1)
    shifted = fields << positions(count, codes.device, 1) * bits
    return reshaped(converted(shifted.sum(-2, dtype=int32), plane.dtype), plane.shape)


def pack_on_host(codes: Array, block: Shape, form: CodeFormat) -> list[Array]:
    """`pack`'s planes as flat bytes, from a byte for each code, in whole runs of 8-byte words.

    It shifts a word of codes at a time, since a file of weights has billions.
    """
    if form.bits == 8:
        return [codes]
    codes, bits = codes.view(np.uint8).reshape(-1), form.low_bits
    words = (codes & (2**bits - 1)).view(np.uint64)
    runs = words.reshape(-1, form.per_byte, block[-1] // form.per_byte // 8)
    low = functools.reduce(operator.or_, (runs[:, i] << (i * bits) for i in range(form.per_byte)))
    if form.bits == bits:
        return [low]
    if form.bits == bits + 1:
        return [low, np.packbits(codes & 2**bits, bitorder="little")]
    # The product gathers the two bits of each of four bytes in its top byte.
    fields = (codes.view("<u4") >> bits) & 0x03030303
    return [low, ((fields * 0x01041040) >> 24).astype(np.uint8)]


def unpack(planes: Sequence[Tensor], shape: Shape, block: Shape, form: CodeFormat) -> Tensor:
    """int32 codes, sign-extended unless the format is asymmetric."""
    (low, *high), is_signed = planes, not form.is_asymmetric
    run = run_bytes(low.shape[-1], block, form)
    codes = _unpacked(low, shape, form.low_bits, run, is_signed and not high)
    if high:
        top = _unpacked(high[0], shape, form.bits - form.low_bits, 1, is_signed)
        return codes | (top << form.low_bits)
    return codes


def _unpacked(plane: Tensor, shape: Shape, bits: int, run: int, is_signed: bool) -> Tensor:
    (*rows, length), count = plane.shape, plane.dtype.bits // bits
    codes = converted(plane, int32)
    if count == 1:
        return reshaped(codes if is_signed else codes & (2**bits - 1), shape)
    runs = reshaped(codes, (*rows, length // run, 1, run))
    shifts, spare = positions(count, plane.device, 1) * bits, 32 - bits
    fields = (runs << (spare - shifts)) >> spare if is_signed else (runs >> shifts) & (2**bits - 1)
    codes = reshaped(fields, (*rows, length * count))
    if codes.shape[-1] != (wanted := shape[-1] if shape else 1):
        codes = codes[..., :wanted]
    return reshaped(codes, shape)
