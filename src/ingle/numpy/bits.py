"""Arrays as bits and bytes."""

from __future__ import annotations

import ingle
from ingle.core import dtypes
from ingle.core.dtypes import DType
from ingle.core.errors import ArgumentError, DTypeError, ShapeError
from ingle.functions.arguments import as_choice
from ingle.ir import ops
from ingle.numpy.arrays import ArrayLike, ndarray, wrap
from ingle.numpy.conversion import cast, tensor
from ingle.numpy.errors import one_axis
from ingle.tensor.dispatch import apply
from ingle.tensor.tensor import Tensor

__all__ = ["packbits", "unpackbits"]


def _shifts(count: int, width: int, like: Tensor) -> Tensor:
    return ingle.arange(0, count * width, width, dtype=like.dtype, device=like.device.inner())


def _merged_last(x: Tensor) -> Tensor:
    return x.reshape(*x.shape[:-2], x.shape[-2] * x.shape[-1])


def _bitcast(x: Tensor, dtype: DType) -> Tensor:
    if dtypes.bool_ in (x.dtype, dtype):
        return cast(x, dtype)
    return apply(ops.bitcast, x, dtype=dtype)


def reinterpreted(x: Tensor, dtype: DType) -> Tensor:
    """The same little-endian bytes as another dtype, which may change the last axis."""
    if x.dtype.itemsize == dtype.itemsize and "complex" not in (x.dtype.kind, dtype.kind):
        return _bitcast(x, dtype)
    if not x.ndim or x.shape[-1] * x.dtype.itemsize % dtype.itemsize:
        raise ShapeError(f"view: the last axis of {x.dtype} {x.shape} doesn't divide into {dtype}")
    if x.dtype.kind == "complex":
        return reinterpreted(_merged_last(ingle.stack([x.real, x.imag], axis=-1)), dtype)
    if dtype.kind == "complex":
        parts = reinterpreted(x, dtypes.real_part(dtype))
        return ingle.to_complex(parts[..., ::2], parts[..., 1::2])
    words = _bitcast(x, dtypes.sized("unsigned", x.dtype.itemsize))
    wanted = dtypes.sized("unsigned", dtype.itemsize)
    if dtype.itemsize < x.dtype.itemsize:
        pieces = words[..., None] >> _shifts(x.dtype.itemsize // dtype.itemsize, dtype.bits, words)
        return _bitcast(_merged_last(cast(pieces, wanted)), dtype)
    count = dtype.itemsize // x.dtype.itemsize
    pieces = cast(words, wanted).reshape(*x.shape[:-1], x.shape[-1] // count, count)
    return _bitcast((pieces << _shifts(count, x.dtype.bits, pieces)).sum(-1, dtype=wanted), dtype)


def _along_last(op: str, a: ArrayLike, axis: int | None, order: str) -> tuple[Tensor, int, Tensor]:
    x = tensor(a)
    x = x.flatten() if axis is None or not x.ndim else x
    axis = 0 if axis is None else one_axis(op, axis, x.ndim)
    is_big = as_choice(op, "bitorder", order, "big", "little") == "big"
    shifts = ingle.arange(8, dtype=dtypes.uint8, device=x.device.inner())
    return ingle.moveaxis(x, axis, -1), axis, 7 - shifts if is_big else shifts


def packbits(a: ArrayLike, /, axis: int | None = None, bitorder: str = "big") -> ndarray:
    x, axis, shifts = _along_last("packbits", a, axis, bitorder)
    if x.dtype.is_inexact:
        raise DTypeError(f"packbits: needs integers or bools, not {x.dtype}")
    widths = ((0, 0),) * (x.ndim - 1) + ((0, -x.shape[-1] % 8),)
    bits = ingle.pad(cast(x != 0, dtypes.uint8), widths)
    groups = bits.reshape(*x.shape[:-1], bits.shape[-1] // 8, 8)
    return wrap(ingle.moveaxis((groups << shifts).sum(-1, dtype=dtypes.uint8), -1, axis))


def unpackbits(
    a: ArrayLike, /, axis: int | None = None, count: int | None = None, bitorder: str = "big"
) -> ndarray:
    x, axis, shifts = _along_last("unpackbits", a, axis, bitorder)
    if x.dtype is not dtypes.uint8:
        raise DTypeError(f"unpackbits: needs uint8, not {x.dtype}")
    bits = _merged_last((x[..., None] >> shifts) & 1)
    if count is not None:
        if -count > bits.shape[-1]:
            raise ArgumentError(f"unpackbits: can't drop {-count} of {bits.shape[-1]} bits")
        extra = count if count < 0 else count - bits.shape[-1]
        bits = ingle.pad(bits, ((0, 0),) * (x.ndim - 1) + ((0, extra),))
    return wrap(ingle.moveaxis(bits, -1, axis))
