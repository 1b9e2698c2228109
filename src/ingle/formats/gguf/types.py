"""GGUF's quantized types: the fields of each one's block, and the scheme that holds it exactly.

A decoder takes an array of blocks. It gives their codes, a byte each and in order, and the other
parts under the scheme's names.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ingle.core.dtypes import Array
from ingle.core.quant_scheme import QuantScheme

Decoded: TypeAlias = dict[str, Array]
Decoder: TypeAlias = Callable[[Array], Decoded]
HALF = "<f2"


class BlockType(NamedTuple):
    name: str
    elements: int
    fields: np.dtype[Any]
    scheme: QuantScheme
    decode: Decoder


BLOCK_TYPES: dict[int, BlockType] = {}


def _type(
    number: int, elements: int, scheme: QuantScheme, **fields: int | str
) -> Callable[[Decoder], Decoder]:
    """A field is a count of bytes, or a dtype. The decoder's name is the type's."""
    layout = np.dtype([(n, "u1", (f,)) if type(f) is int else (n, f) for n, f in fields.items()])

    def register(decode: Decoder) -> Decoder:
        name = decode.__name__.strip("_").upper()
        BLOCK_TYPES[number] = BlockType(name, elements, layout, scheme, decode)
        return decode

    return register


def _single(value: str, block: int = 32) -> QuantScheme:
    return QuantScheme(value, block, "float16")


def _double(value: str, block: int) -> QuantScheme:
    return QuantScheme(value, block, "float16", super_block=256)


def _fields(data: Array, bits: int, run: int) -> Array:
    """Each run of bytes holds its first codes in their lowest bits, the next above, and so on."""
    if run == 1 and bits == 1:
        return np.unpackbits(data, axis=1, bitorder="little")
    # Shift eight bytes at once where the runs allow, since NumPy is slow over short rows.
    width = 8 if run % 8 == 0 else 1
    words = np.ascontiguousarray(data).view(f"u{width}").reshape(-1, run // width)
    mask = int.from_bytes(bytes([2**bits - 1]) * width)
    fields = [(words >> shift) & mask for shift in range(0, 8, bits)]
    return np.stack(fields, axis=1).view(np.uint8).reshape(len(data), -1)


def _less(codes: Array, middle: int) -> Array:
    return codes.view(np.int8) - middle


def _five_bits(b: Array) -> Array:
    codes: Array = _fields(b["low"], 4, 16) | _fields(b["high"], 1, 1) * 16
    return codes


@_type(2, 32, _single("q4f"), scale=HALF, low=16)
def _q4_0(b: Array) -> Decoded:
    return {"codes": _less(_fields(b["low"], 4, 16), 8), "scales": b["scale"]}


@_type(3, 32, _single("q4a"), scale=HALF, offset=HALF, low=16)
def _q4_1(b: Array) -> Decoded:
    return {"codes": _fields(b["low"], 4, 16), "scales": b["scale"], "offsets": b["offset"]}


@_type(6, 32, _single("q5f"), scale=HALF, high=4, low=16)
def _q5_0(b: Array) -> Decoded:
    return {"codes": _less(_five_bits(b), 16), "scales": b["scale"]}


@_type(7, 32, _single("q5a"), scale=HALF, offset=HALF, high=4, low=16)
def _q5_1(b: Array) -> Decoded:
    return {"codes": _five_bits(b), "scales": b["scale"], "offsets": b["offset"]}


@_type(8, 32, _single("q8f"), scale=HALF, codes=32)
def _q8_0(b: Array) -> Decoded:
    return {"codes": b["codes"], "scales": b["scale"]}


def _with_minima(b: Array, codes: Array, scales: Array, minima: Array) -> Decoded:
    """These types subtract their offsets."""
    units = {"super_scales": b["scale"], "super_offsets": -b["minimum"]}
    return {"codes": codes, "scales": scales, "offsets": minima} | units


@_type(10, 256, _double("q2a", 16), multiples=16, low=64, scale=HALF, minimum=HALF)
def _q2_k(b: Array) -> Decoded:
    return _with_minima(b, _fields(b["low"], 2, 32), b["multiples"] & 15, b["multiples"] >> 4)


@_type(11, 256, _double("q3f", 16), high=32, low=64, scales_low=8, scales_high=4, scale=HALF)
def _q3_k(b: Array) -> Decoded:
    codes = _fields(b["low"], 2, 32) | _fields(b["high"], 1, 32) * 4
    scales = _fields(b["scales_low"], 4, 8) | _fields(b["scales_high"], 2, 4) * 16
    return {"codes": _less(codes, 4), "scales": _less(scales, 32), "super_scales": b["scale"]}


def _six_bit_pairs(b: Array) -> list[Array]:
    """Eight scales and eight minima. The first four of each take a byte's low six bits. The others
    take a nibble of the last four bytes, and the two bits that the first left free.
    """
    last, found = b["multiples"][:, 8:], []
    for first, nibbles in (b["multiples"][:, :4], last & 15), (b["multiples"][:, 4:8], last >> 4):
        found.append(np.hstack([first & 63, nibbles | (first >> 6) * 16]))
    return found


@_type(12, 256, _double("q4a", 32), scale=HALF, minimum=HALF, multiples=12, low=128)
def _q4_k(b: Array) -> Decoded:
    return _with_minima(b, _fields(b["low"], 4, 32), *_six_bit_pairs(b))


@_type(13, 256, _double("q5a", 32), scale=HALF, minimum=HALF, multiples=12, high=32, low=128)
def _q5_k(b: Array) -> Decoded:
    codes = _fields(b["low"], 4, 32) | _fields(b["high"], 1, 32) * 16
    return _with_minima(b, codes, *_six_bit_pairs(b))


@_type(14, 256, _double("q6f", 16), low=128, high=64, multiples=16, scale=HALF)
def _q6_k(b: Array) -> Decoded:
    codes = _fields(b["low"], 4, 64) | _fields(b["high"], 2, 32) * 16
    return {"codes": _less(codes, 32), "scales": b["multiples"], "super_scales": b["scale"]}


@_type(20, 32, _single("q4n"), scale=HALF, low=16)
def _iq4_nl(b: Array) -> Decoded:
    return {"codes": _less(_fields(b["low"], 4, 16), 8), "scales": b["scale"]}


@_type(23, 256, _double("q4n", 32), scale=HALF, scales_high=2, scales_low=4, low=128)
def _iq4_xs(b: Array) -> Decoded:
    codes = _less(_fields(b["low"], 4, 16), 8)
    scales = _fields(b["scales_low"], 4, 1) | _fields(b["scales_high"], 2, 1) * 16
    return {"codes": codes, "scales": _less(scales, 32), "super_scales": b["scale"]}


def _trits(data: Array, count: int) -> Array:
    """A byte is a fraction of 256, whose digits in base 3 are the codes."""
    return np.hstack([(data * 3**place).astype(np.uint16) * 3 >> 8 for place in range(count)])


@_type(34, 256, _single("q2f", 256), first=32, second=16, third=4, scale=HALF)
def _tq1_0(b: Array) -> Decoded:
    codes = np.hstack([_trits(b["first"], 5), _trits(b["second"], 5), _trits(b["third"], 4)])
    return {"codes": _less(codes.astype(np.uint8), 1), "scales": b["scale"]}


@_type(35, 256, _single("q2f", 256), low=64, scale=HALF)
def _tq2_0(b: Array) -> Decoded:
    """Its codes run from -1 to 2, which is the mirror image of the scheme's."""
    return {"codes": -_less(_fields(b["low"], 2, 32), 1), "scales": -b["scale"]}


@_type(39, 32, QuantScheme("e2m1", 32, "e8m0"), scale=1, low=16)
def _mxfp4(b: Array) -> Decoded:
    return {"codes": _fields(b["low"], 4, 16), "scales": b["scale"]}


@_type(40, 64, QuantScheme("e2m1", 16, "e4m3"), scales=4, low=32)
def _nvfp4(b: Array) -> Decoded:
    """ggml ignores a scale's sign, and reads the code for NaN as zero."""
    scales = b["scales"] & 0x7F
    return {"codes": _fields(b["low"], 4, 8), "scales": scales * (scales != 0x7F)}
