"""Layout and selection ops on packed values.

No value changes: each code keeps its scale, and blocks shrink where an op cuts through them.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import Any

from ingle.core.shapes import Shape, inverse_permutation, with_size
from ingle.functions.quantized import packing
from ingle.functions.quantized.packed import Packed, grid
from ingle.ir import ops
from ingle.ir.op import Op
from ingle.tensor.dispatch import apply
from ingle.tensor.indexing import broadcasted, permuted, reshaped
from ingle.tensor.tensor import Tensor


def _moved(
    x: Packed,
    shape: Shape,
    block: Shape,
    scales: Tensor,
    move: Callable[[Tensor], Tensor],
    move_rows: Callable[[Tensor], Tensor] | None = None,
) -> Packed:
    """`move` rearranges the codes. Where rows stay whole, `move_rows` does so to their bytes."""
    old, (codes, _, *shared) = x.encoding, x.parts
    if move_rows and (shape[-1:], block[-1:]) == (old.shape[-1:], old.block[-1:]):
        codes = move_rows(codes)
    else:
        unpacked = packing.unpack(codes, old.shape, old.block, old.form)
        codes = packing.pack(move(unpacked), block, old.form)
    scheme = (
        old.scheme if old.scheme.block is None else dataclasses.replace(old.scheme, block=block)
    )
    order = old.order if len(shape) == len(old.shape) else tuple(range(len(shape)))
    encoding = old._replace(scheme=scheme, shape=shape, order=order)
    return Packed(encoding, (codes, broadcasted(scales, grid(shape, block)), *shared))


def _repeated(scales: Tensor, axis: int, times: int) -> Tensor:
    before, after = scales.shape[: axis + 1], scales.shape[axis + 1 :]
    spread = broadcasted(reshaped(scales, (*before, 1, *after)), (*before, times, *after))
    return reshaped(spread, with_size(scales.shape, axis, before[-1] * times))


def _in_stored_order(x: Packed, sizes: Shape) -> Shape:
    return tuple(sizes[axis] for axis in inverse_permutation(x.encoding.order))


def _in_logical_order(x: Packed) -> Packed:
    """The same values, with a pending transpose applied to the stored codes."""
    old, order = x.encoding, x.encoding.order
    if order == (natural := tuple(range(len(order)))):
        return x
    block, scales = tuple(old.block[axis] for axis in order), permuted(x.parts[1], order)
    new = _moved(x, old.spec.shape, block, scales, lambda codes: permuted(codes, order))
    return new._replace(encoding=new.encoding._replace(order=natural))


def _permute(x: Packed, result: Shape, *, axes: tuple[int, ...]) -> Packed:
    order = tuple(x.encoding.order[axis] for axis in axes)
    return x._replace(encoding=x.encoding._replace(order=order))


def _reshape(x: Packed, result: Shape, **_: Any) -> Packed:
    x = _in_logical_order(x)
    old, scales = x.encoding, x.parts[1]
    if [size for size in old.shape if size != 1] == [size for size in result if size != 1]:
        extents = (b for size, b in zip(old.shape, old.block, strict=True) if size != 1)
        block = tuple(1 if size == 1 else next(extents) for size in result)
    else:
        scales, run = _runs(scales, old.shape, old.block)
        block = _block_within(run, result)
        scales = _repeated(scales, 0, run // math.prod(block))
    return _moved(
        x,
        result,
        block,
        reshaped(scales, grid(result, block)),
        lambda codes: reshaped(codes, result),
        lambda rows: reshaped(rows, packing.packed_shape(result, old.form)),
    )


def _runs(scales: Tensor, shape: Shape, block: Shape) -> tuple[Tensor, int]:
    """A scale for each run of consecutive elements that share one, and the runs' length."""
    cut = max((axis for axis, size in enumerate(shape) if block[axis] != size), default=0)
    for axis in range(cut):
        scales = _repeated(scales, axis, block[axis])
    return reshaped(scales, (scales.size,)), math.prod(block[cut:])


def _block_within(run: int, shape: Shape) -> Shape:
    """The largest block of consecutive elements that never crosses from one run to the next."""
    block = []
    for size in reversed(shape):
        block.append(math.gcd(run, size))
        run = run // size if block[-1] == size else 1
    return tuple(reversed(block))


def _broadcast(x: Packed, result: Shape, **_: Any) -> Packed:
    x = _in_logical_order(x)
    new_axes = (1,) * (len(result) - len(x.encoding.shape))
    axes = zip(new_axes + x.encoding.shape, new_axes + x.encoding.block, result, strict=True)
    block = tuple(size if old == 1 else extent for old, extent, size in axes)
    return _moved(x, result, block, x.parts[1], lambda codes: broadcasted(codes, result))


def _slice(x: Packed, result: Shape, *, starts: Shape, sizes: Shape, steps: Shape) -> Packed:
    starts, sizes, steps = (_in_stored_order(x, each) for each in (starts, sizes, steps))
    scales, block, regions = x.parts[1], [], []
    for axis, extent in enumerate(x.encoding.block):
        start, size, step = starts[axis], sizes[axis], steps[axis]
        if start // extent == (start + (size - 1) * step) // extent:
            block.append(size)
            regions.append((start // extent, 1, 1))
        else:
            block.append(kept := math.gcd(start, size, extent) if step == 1 else 1)
            scales = _repeated(scales, axis, extent // kept)
            regions.append((start // kept, size // kept, step))

    def cut(tensor: Tensor, sizes: Shape = sizes) -> Tensor:
        return apply(ops.slice_, tensor, starts=starts, sizes=sizes, steps=steps)

    def cut_rows(rows: Tensor) -> Tensor:
        return cut(rows, (*sizes[:-1], rows.shape[-1]))

    first, counts, strides = (tuple(region[i] for region in regions) for i in range(3))
    scales = apply(ops.slice_, scales, starts=first, sizes=counts, steps=strides)
    return _moved(x, sizes, tuple(block), scales, cut, cut_rows if steps[-1:] == (1,) else None)


def _gather(x: Packed, result: Shape, indices: Tensor, *, axis: int) -> Packed:
    old, scales = x.encoding, x.parts[1]
    indices = permuted(indices.inner(), inverse_permutation(old.order))
    axis, shape = old.order[axis], _in_stored_order(x, result)
    mixes_blocks = scales.shape[axis] > 1

    def select(tensor: Tensor) -> Tensor:
        return apply(ops.gather, tensor, indices, axis=axis)

    block = []
    for each, extent in enumerate(old.block):
        if mixes_blocks and (each == axis or indices.shape[each] > 1):
            block.append(1)
            scales = _repeated(scales, each, extent)
        else:
            block.append(shape[each] if scales.shape[each] == 1 else extent)
    keeps_rows = axis != len(shape) - 1 and indices.shape[-1] == 1
    scales = select(scales) if mixes_blocks else scales
    return _moved(x, shape, tuple(block), scales, select, select if keeps_rows else None)


def _unfold(x: Packed, result: Shape, *, axis: int, size: int, step: int) -> Packed:
    x = _in_logical_order(x)
    block, scales = x.encoding.block, x.parts[1]

    def windows(tensor: Tensor) -> Tensor:
        return apply(ops.unfold, tensor, axis=axis, size=size, step=step)

    if scales.shape[axis] == 1:
        block, scales = (*with_size(block, axis, result[axis]), size), scales[..., None]
    else:
        scales = windows(_repeated(scales, axis, block[axis]))
        block = (*with_size(block, axis, 1), 1)
    return _moved(x, result, block, scales, windows)


RULES: dict[Op, Callable[..., Packed]] = {
    ops.permute: _permute,
    ops.reshape: _reshape,
    ops.broadcast_to: _broadcast,
    ops.slice_: _slice,
    ops.gather: _gather,
    ops.unfold: _unfold,
}
"""A rule takes a non-empty tensor, the result's shape, the other operands and the attributes."""
