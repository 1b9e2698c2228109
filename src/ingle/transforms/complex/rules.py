"""Each primitive on complex operands, as ops on their parts."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ingle.core import dtypes
from ingle.core.dtypes import DType
from ingle.core.shapes import Shape, reduced_shape
from ingle.functions.elementwise.floating import hypot
from ingle.functions.shape.indexing import positions
from ingle.functions.shape.manipulation import moveaxis, reshape
from ingle.functions.shape.windows import framed
from ingle.ir import ops
from ingle.ir.commit import commit
from ingle.ir.op import Op
from ingle.tensor.dispatch import apply, filled
from ingle.tensor.indexing import converted
from ingle.tensor.tensor import Tensor
from ingle.transforms.complex import arithmetic, exponential, inverse
from ingle.transforms.complex.arithmetic import Parts, choose, multiply

_RADIX = 8


def _part_by_part(op: Op, *operands: Any, **attrs: Any) -> Parts:
    def part(index: int) -> Tensor:
        return apply(op, *(x[index] if isinstance(x, Parts) else x for x in operands), **attrs)

    return Parts(part(0), part(1))


def _cast(x: Tensor | Parts, *, dtype: DType) -> Tensor | Parts:
    part = dtypes.real_part(dtype)
    if not isinstance(x, Parts):
        return Parts(converted(x, part), filled((), 0, part, x.device))
    if dtype is dtypes.bool_:
        return (x.real != 0) | (x.imag != 0)
    return x.map(converted, part)


def _product(factors: Sequence[Parts], exist: Sequence[Tensor]) -> Parts:
    """All but the first factor `exist` in places only. Padding with 1 would spoil an infinity."""
    total = factors[0]
    for factor, exists in zip(factors[1:], exist, strict=True):
        total = choose(exists, multiply(total, factor), total)
    return total


def _shifted(z: Parts, offset: int, size: int) -> Parts:
    """`size` elements of the last axis, from `offset` on, with zeros beyond its ends."""
    return z.map(framed, (-offset,), (size,))


def _prod(z: Parts, *, axes: Shape, keepdims: bool) -> Parts:
    """Each round multiplies several slices of what is left, and fuses into one kernel."""
    shape, dtype, device = reduced_shape(z.real.shape, axes, keepdims), z.real.dtype, z.real.device
    if z.real.size == 0:
        return Parts(filled(shape, 1, dtype, device), filled(shape, 0, dtype, device))
    z = z.map(moveaxis, axes, range(-len(axes), 0)).map(reshape, (*shape, -1))
    while (size := z.real.shape[-1]) > 1:
        left = -(-size // _RADIX)
        starts, places = range(0, size, left), positions(left, device)
        slices = [_shifted(z, start, left) for start in starts]
        z = _product(slices, [places < size - start for start in starts[1:]])
    return z.map(reshape, shape)


def _scan(z: Parts, *, axis: int, combine: str) -> Parts:
    if combine == "sum":
        return _part_by_part(ops.scan, z, axis=axis, combine=combine)
    z = z.map(moveaxis, axis, -1)
    size, reach = z.real.shape[-1], 1
    while reach < size:  # Every running product has `reach` factors so far.
        backs, places = range(0, size, reach)[:_RADIX], positions(size, z.real.device)
        earlier = [_shifted(z, -back, size) for back in backs]
        z = _product(earlier, [places >= back for back in backs[1:]])
        reach *= _RADIX
    return z.map(moveaxis, -1, axis)


def _matmul(x: Parts, y: Parts) -> Parts:
    return Parts(x.real @ y.real - x.imag @ y.imag, x.real @ y.imag + x.imag @ y.real)


_PART_BY_PART = (
    *(ops.add, ops.subtract, ops.negative, ops.where, ops.sum_, ops.full, commit),
    *(ops.reshape, ops.permute, ops.broadcast_to, ops.slice_, ops.unfold),
    *(ops.set_slice, ops.gather, ops.scatter),
)

RULES: dict[Op, Callable[..., Tensor | Parts]] = {
    **{op: functools.partial(_part_by_part, op) for op in _PART_BY_PART},
    ops.to_complex: Parts,
    ops.real: lambda z: z.real,
    ops.imag: lambda z: z.imag,
    ops.abs_: lambda z: hypot(*z),
    ops.equal: lambda x, y: (x.real == y.real) & (x.imag == y.imag),
    ops.not_equal: lambda x, y: (x.real != y.real) | (x.imag != y.imag),
    ops.cast: _cast,
    ops.prod: _prod,
    ops.scan: _scan,
    ops.matmul: _matmul,
    ops.multiply: multiply,
    ops.divide: arithmetic.divide,
    ops.sqrt: arithmetic.sqrt,
    ops.pow_: exponential.power,
    ops.exp: exponential.exp,
    ops.expm1: exponential.expm1,
    ops.log: exponential.log,
    ops.log1p: exponential.log1p,
    ops.log2: functools.partial(exponential.log_to_base, 2),
    ops.log10: functools.partial(exponential.log_to_base, 10),
    ops.sinh: exponential.sinh,
    ops.cosh: exponential.cosh,
    ops.tanh: exponential.tanh,
    ops.sin: lambda z: exponential.sinh(z.times_i()).over_i(),
    ops.cos: lambda z: exponential.cosh(z.times_i()),
    ops.tan: lambda z: exponential.tanh(z.times_i()).over_i(),
    ops.asin: inverse.asin,
    ops.acos: inverse.acos,
    ops.atan: lambda z: inverse.atanh(z.times_i()).over_i(),
    ops.asinh: lambda z: inverse.asin(z.times_i()).over_i(),
    ops.acosh: inverse.acosh,
    ops.atanh: inverse.atanh,
}
