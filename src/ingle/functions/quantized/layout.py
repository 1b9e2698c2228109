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
from ingle.functions.quantized.blocks import grid
from ingle.functions.quantized.packed import Packed
from ingle.ir import ops
from ingle.ir.op import Op
from ingle.tensor.dispatch import apply
from ingle.tensor.indexing import broadcasted, permuted, reshaped
from ingle.tensor.tensor import Tensor

Regrid = Callable[[Tensor, Shape], tuple[Tensor, Shape]]
"""From a grid of scales or offsets and its block, to those of the op's result."""


def _moved(
    x: Packed,
    shape: Shape,
    regrid: Regrid,
    move: Callable[[Tensor], Tensor],
    move_rows: Callable[[Tensor], Tensor] | None = None,
) -> Packed:
    """`move` rearranges the codes. Where rows stay whole, `move_rows` does so to their bytes."""
    old, coding = x.encoding, x.encoding.coding
    parts, blocks = coding.named(x.parts), {}
    for name, block in coding.grids.items():
        values, blocks[name] = regrid(parts[name], block)
        parts[name] = broadcasted(values, grid(shape, blocks[name]))
    new = coding._replace(block=blocks["scales"], super_block=blocks.get("super_scales"))
    planes = x.parts[: len(coding.plane_names)]
    if move_rows and (shape[-1:], new.run[-1:]) == (old.shape[-1:], coding.run[-1:]):
        planes = tuple(map(move_rows, planes))
    else:
        unpacked = packing.unpack(planes, old.shape, coding.run, old.form)
        planes = packing.pack(move(unpacked), new.run, old.form)
    parts.update(zip(coding.plane_names, planes, strict=True))
    scheme = old.scheme
    if scheme.block is not None:
        scheme = dataclasses.replace(scheme, block=new.block, super_block=new.super_block)
    order = old.order if len(shape) == len(old.shape) else tuple(range(len(shape)))
    return Packed(old._replace(scheme=scheme, shape=shape, order=order), tuple(parts.values()))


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

    def regrid(scales: Tensor, block: Shape) -> tuple[Tensor, Shape]:
        return permuted(scales, order), tuple(block[axis] for axis in order)

    new = _moved(x, old.spec.shape, regrid, lambda codes: permuted(codes, order))
    return new._replace(encoding=new.encoding._replace(order=natural))


def _permute(x: Packed, result: Shape, *, axes: tuple[int, ...]) -> Packed:
    order = tuple(x.encoding.order[axis] for axis in axes)
    return x._replace(encoding=x.encoding._replace(order=order))


def _reshape(x: Packed, result: Shape, **_: Any) -> Packed:
    x = _in_logical_order(x)
    shape = x.encoding.shape

    def regrid(scales: Tensor, old: Shape) -> tuple[Tensor, Shape]:
        if [size for size in shape if size != 1] == [size for size in result if size != 1]:
            extents = (b for size, b in zip(shape, old, strict=True) if size != 1)
            block = tuple(1 if size == 1 else next(extents) for size in result)
        else:
            scales, run = _runs(scales, shape, old)
            block = _block_within(run, result)
            scales = _repeated(scales, 0, run // math.prod(block))
        return reshaped(scales, grid(result, block)), block

    def move_rows(rows: Tensor) -> Tensor:
        return reshaped(rows, (*result[:-1], rows.shape[-1]))

    return _moved(x, result, regrid, lambda codes: reshaped(codes, result), move_rows)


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

    def regrid(scales: Tensor, block: Shape) -> tuple[Tensor, Shape]:
        axes = zip(new_axes + x.encoding.shape, new_axes + block, result, strict=True)
        return scales, tuple(size if old == 1 else extent for old, extent, size in axes)

    return _moved(x, result, regrid, lambda codes: broadcasted(codes, result))


def _slice(x: Packed, result: Shape, *, starts: Shape, sizes: Shape, steps: Shape) -> Packed:
    starts, sizes, steps = (_in_stored_order(x, each) for each in (starts, sizes, steps))

    def regrid(scales: Tensor, old: Shape) -> tuple[Tensor, Shape]:
        block, regions = [], []
        for axis, extent in enumerate(old):
            start, size, step = starts[axis], sizes[axis], steps[axis]
            if start // extent == (start + (size - 1) * step) // extent:
                block.append(size)
                regions.append((start // extent, 1, 1))
            else:
                block.append(kept := math.gcd(start, size, extent) if step == 1 else 1)
                scales = _repeated(scales, axis, extent // kept)
                regions.append((start // kept, size // kept, step))
        first, counts, strides = (tuple(region[i] for region in regions) for i in range(3))
        return apply(ops.slice_, scales, starts=first, sizes=counts, steps=strides), tuple(block)

    def cut(tensor: Tensor, sizes: Shape = sizes) -> Tensor:
        return apply(ops.slice_, tensor, starts=starts, sizes=sizes, steps=steps)

    def cut_rows(rows: Tensor) -> Tensor:
        return cut(rows, (*sizes[:-1], rows.shape[-1]))

    return _moved(x, sizes, regrid, cut, cut_rows if steps[-1:] == (1,) else None)


def _gather(x: Packed, result: Shape, indices: Tensor, *, axis: int) -> Packed:
    order = x.encoding.order
    indices = permuted(indices.inner(), inverse_permutation(order))
    axis, shape = order[axis], _in_stored_order(x, result)

    def select(tensor: Tensor) -> Tensor:
        return apply(ops.gather, tensor, indices, axis=axis)

    def regrid(scales: Tensor, old: Shape) -> tuple[Tensor, Shape]:
        mixes_blocks, block = scales.shape[axis] > 1, []
        for each, extent in enumerate(old):
            if mixes_blocks and (each == axis or indices.shape[each] > 1):
                block.append(1)
                scales = _repeated(scales, each, extent)
            else:
                block.append(shape[each] if scales.shape[each] == 1 else extent)
        return select(scales) if mixes_blocks else scales, tuple(block)

    keeps_rows = axis != len(shape) - 1 and indices.shape[-1] == 1
    return _moved(x, shape, regrid, select, select if keeps_rows else None)


def _unfold(x: Packed, result: Shape, *, axis: int, size: int, step: int) -> Packed:
    def windows(tensor: Tensor) -> Tensor:
        return apply(ops.unfold, tensor, axis=axis, size=size, step=step)

    def regrid(scales: Tensor, block: Shape) -> tuple[Tensor, Shape]:
        if scales.shape[axis] == 1:
            return scales[..., None], (*with_size(block, axis, result[axis]), size)
        return windows(_repeated(scales, axis, block[axis])), (*with_size(block, axis, 1), 1)

    return _moved(_in_logical_order(x), result, regrid, windows)


RULES: dict[Op, Callable[..., Packed]] = {
    ops.permute: _permute,
    ops.reshape: _reshape,
    ops.broadcast_to: _broadcast,
    ops.slice_: _slice,
    ops.gather: _gather,
    ops.unfold: _unfold,
}
"""A rule takes a non-empty tensor, the result's shape, the other operands and the attributes."""
