"""The product of activations and packed weights, as one op that a runtime can have a kernel for."""

from __future__ import annotations

import math
from typing import Any

from ingle.core.errors import ShapeError
from ingle.core.shapes import Shape
from ingle.functions.quantized.coding import Coding
from ingle.functions.quantized.packed import Packed, _dequantize
from ingle.ir import ops
from ingle.ir.op import Call
from ingle.tensor.batching import batching, with_shared_weights
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply
from ingle.tensor.indexing import reshaped
from ingle.tensor.rules import gradient
from ingle.tensor.tensor import Tensor


@composite()
def packed_matmul(
    x: Tensor, *parts: Tensor, shape: Shape, transposed: bool, **fields: Any
) -> Tensor:
    """`x @ w.mT` if `transposed`, as in a linear layer, else `x @ w`. `x` has any leading axes.

    `w` is the stored matrix of `shape` = (rows, length), dequantized in float32 and rounded to
    `x`'s dtype. `fields` are a `Coding`'s, whose `named` gives these names to `parts`:

    | part | present | shape | dtype |
    |---|---|---|---|
    | codes | always | rows, ceil(length / per_byte) | int8 |
    | high_bits | with 3, 5 or 6 bits | rows, ceil(length * high / 32) | int32 |
    | scales | always | shape / block | `SCALE_STORAGE`; int8 with a super-block |
    | offsets | if asymmetric | as scales | as scales |
    | super_scales, super_offsets | with a super-block | shape / super_block | `SCALE_STORAGE` |
    | global_scale | if the scheme has one | () | float32 |

    A row of `codes` is cut into runs of `n = packing.run_bytes(...)` bytes. That is
    `coding.run[-1] / per_byte`, where `coding.run` is the super-block, or else the block; if it
    isn't whole, the run is the row. Element `i` has its `low_bits` in byte
    `i // (n * per_byte) * n + i % n`, from bit `i // n % per_byte * low_bits`. So with 4 bits in
    blocks of 32, byte `j` of a block has element `j` in its low half and `j + 16` in its high half.
    The other `high = bits - low_bits` bits are in order: from bit `i * high % 32` of word
    `i * high // 32`. A code is in two's complement, with no bias, unless it is asymmetric, and so
    unsigned. `formats.decode` gives its value: `table[code + 8]` if there is a table, and sign,
    exponent and mantissa for a float.

    An element is `value * scale + offset`, with each step rounded to float32. `scale` is
    `formats.decode_scales(scales)`, times any `global_scale`; with a super-block it is
    `super_scales * scales`. `offset` is likewise. For float16, a finite element saturates.
    """
    if len(shape) != 2 or x.shape[-1:] != (shape[transposed],):
        matrix = shape[::-1] if transposed else shape
        raise ShapeError(f"packed_matmul: can't multiply shapes {x.shape} and {matrix}")
    stored = apply(_dequantize, *parts, shape=shape, dtype=x.dtype, **fields)
    rows = reshaped(x, (math.prod(x.shape[:-1]), x.shape[-1]))
    product = apply(ops.matmul, rows, stored.mT if transposed else stored)
    return reshaped(product, (*x.shape[:-1], product.shape[-1]))


def _input_gradient(g: Tensor, operands: tuple[Tensor, ...], call: Call) -> Tensor:
    attrs = dict(call.attrs, transposed=not call.attrs["transposed"])
    return apply(packed_matmul, g, *operands[1:], **attrs)


gradient(packed_matmul, _input_gradient)
batching(with_shared_weights, packed_matmul)


def coding_of(call: Call) -> Coding:
    """The scheme of a call of `packed_matmul`."""
    return Coding(**{name: value for name, value in call.attr_items if name in Coding._fields})


def times_packed(x: Tensor, weight: Packed, transposed: bool) -> Tensor | None:
    """`x @ weight`, or `x @ weight.mT`, unless their shapes or dtypes don't suit the op."""
    encoding = weight.encoding
    if len(encoding.shape) != 2 or x.dtype is not encoding.dtype:
        return None
    transposed ^= encoding.order == (1, 0)
    if x.shape[-1:] != (encoding.shape[transposed],):
        return None
    fields = encoding.coding.attributes
    return apply(
        packed_matmul, x, *weight.parts, shape=encoding.shape, transposed=transposed, **fields
    )
