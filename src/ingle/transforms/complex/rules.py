"""Each primitive on complex operands, as ops on their parts."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ingle.core import dtypes
from ingle.core.dtypes import DType
from ingle.core.shapes import Shape, reduced_shape
from ingle.functions.elementwise.floating import hypot
from ingle.functions.shape.manipulation import along, concat, moveaxis, reshape
from ingle.ir import ops
from ingle.ir.commit import commit
from ingle.ir.op import Op
from ingle.tensor.dispatch import apply, filled
from ingle.tensor.indexing import converted
from ingle.tensor.tensor import Tensor
from ingle.transforms.complex import arithmetic, exponential, inverse
from ingle.transforms.complex.arithmetic import Parts, multiply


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


def _take(z: Parts, axis: int, *bounds: int | None) -> Parts:
    return z.map(lambda part: part[along(axis, slice(*bounds))])


def _join(a: Parts, b: Parts, axis: int) -> Parts:
    return Parts(concat([a.real, b.real], axis=axis), concat([a.imag, b.imag], axis=axis))


def _prod(z: Parts, *, axes: Shape, keepdims: bool) -> Parts:
    """Halves multiplied by each other, until one element is left."""
    shape, dtype, device = reduced_shape(z.real.shape, axes, keepdims), z.real.dtype, z.real.device
    if z.real.size == 0:
        return Parts(filled(shape, 1, dtype, device), filled(shape, 0, dtype, device))
    z = z.map(moveaxis, axes, range(len(axes))).map(reshape, (-1, *shape))
    while (size := z.real.shape[0]) > 1:
        half = size // 2
        paired = multiply(_take(z, 0, half), _take(z, 0, half, 2 * half))
        z = _join(paired, _take(z, 0, -1, None), 0) if size % 2 else paired
    return z.map(reshape, shape)


def _scan(z: Parts, *, axis: int, combine: str) -> Parts:
    if combine == "sum":
        return _part_by_part(ops.scan, z, axis=axis, combine=combine)
    # Each round doubles the number of factors in every running product.
    for power in range(max(z.real.shape[axis] - 1, 0).bit_length()):
        reach = 1 << power
        later = multiply(_take(z, axis, -reach), _take(z, axis, reach, None))
        z = _join(_take(z, axis, reach), later, axis)
    return z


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
