"""Codes into bytes, along the last axis.

A row is cut into runs. A run of `n` bytes holds its first `n` codes in their lowest bits, the next
`n` above those, and so on. So unpacking is a broadcast shift of consecutive bytes, with no shuffle.
"""

from __future__ import annotations

from ingle.core.dtypes import int8, int32
from ingle.core.quant_scheme import CodeFormat
from ingle.core.shapes import Shape
from ingle.functions.shape.indexing import positions
from ingle.functions.shape.manipulation import placed
from ingle.tensor.indexing import converted, reshaped
from ingle.tensor.tensor import Tensor


def packed_shape(shape: Shape, form: CodeFormat) -> Shape:
    *rows, length = shape or (1,)
    return (*rows, -(-length // form.per_byte))


def _run_shape(shape: Shape, block: Shape, form: CodeFormat) -> tuple[Shape, int]:
    """The axes that count runs, and a run's bytes: a block's if it fills them, else a row's."""
    *rows, length = packed_shape(shape, form)
    fills = bool(block) and block[-1] % form.per_byte == 0
    run = block[-1] // form.per_byte if fills else max(length, 1)
    return (*rows, length // run), run


def pack(codes: Tensor, block: Shape, form: CodeFormat) -> Tensor:
    """int8 bytes, with each row padded to whole bytes."""
    shape = packed_shape(codes.shape, form)
    if form.per_byte == 1:
        return reshaped(converted(codes, int8), shape)
    runs, run = _run_shape(codes.shape, block, form)
    codes, padded = reshaped(codes, codes.shape or (1,)), (*shape[:-1], shape[-1] * form.per_byte)
    if codes.shape != padded:
        codes = placed(codes, padded, (0,) * len(shape), (1,) * len(shape))
    fields = reshaped(codes, (*runs, form.per_byte, run)) & (2**form.bits - 1)
    shifted = fields << positions(form.per_byte, codes.device, 1) * form.bits
    return reshaped(converted(shifted.sum(-2, dtype=int32), int8), shape)


def unpack(packed: Tensor, shape: Shape, block: Shape, form: CodeFormat) -> Tensor:
    """Sign-extended int32 codes."""
    codes = converted(packed, int32)
    if form.per_byte > 1:
        runs, run = _run_shape(shape, block, form)
        spare = 32 - form.bits
        to_top = spare - positions(form.per_byte, packed.device, 1) * form.bits
        fields = (reshaped(codes, (*runs, 1, run)) << to_top) >> spare
        codes = reshaped(fields, (*packed.shape[:-1], packed.shape[-1] * form.per_byte))
        if codes.shape[-1] != (length := shape[-1] if shape else 1):
            codes = codes[..., :length]
    return reshaped(codes, shape)
