"""Rules for the ops that rearrange elements, or read and write slices."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Sequence
from typing import Any

from ingle.backends.group.layouts import Layout, Split
from ingle.backends.group.rules.labels import Labelling, broadcasting, divide
from ingle.backends.group.rules.strategy import LocalOp, LocalSpecs, Strategy, rule_for, same_op
from ingle.core.shapes import Shape, with_size
from ingle.ir import ops
from ingle.ir.op import Call


def _to_own_shape(call: Call) -> LocalOp:
    return same_op(call, lambda local: {"shape": local.outputs[0].shape})


@rule_for(ops.reshape)
def _reshape(call: Call, layouts: Sequence[Layout]) -> Strategy | None:
    (held,), old, new = layouts, call.inputs[0].shape, call.output.shape
    assert isinstance(held, Split)
    if result := held.reshaped(old, new):
        return Strategy([held], [result], _to_own_shape(call))
    # Shard boundaries fall inside a new axis (inside an attention head, say): reshard first.
    repeats = math.prod(old[: held.axis]) * held.blocks
    for axis, extent in enumerate(new):
        blocks, spare = divmod(repeats, math.prod(new[:axis]))
        if not spare and extent % blocks == 0 and extent > blocks:
            result = Split.even(axis, extent, len(held.sizes), blocks)
            if operand := result.reshaped(new, old):
                return Strategy([operand], [result], _to_own_shape(call))
    return None


@rule_for(ops.permute)
def _permute(call: Call, layouts: Sequence[Layout]) -> Strategy | None:
    return divide(call, layouts, Labelling([range(call.output.ndim)], [call.attrs["axes"]]))


@rule_for(ops.broadcast_to)
def _broadcast_to(call: Call, layouts: Sequence[Layout]) -> Strategy | None:
    operand = broadcasting(call.inputs[0].shape, call.output.shape)
    labelling = Labelling([operand], [range(call.output.ndim)], local_op=_to_own_shape(call))
    return divide(call, layouts, labelling)


@rule_for(ops.unfold)
def _unfold(call: Call, layouts: Sequence[Layout]) -> Strategy | None:
    labels = [None if axis == call.attrs["axis"] else axis for axis in range(call.inputs[0].ndim)]
    return divide(call, layouts, Labelling([labels], [[*labels, None]]))


def _taken(call: Call, sizes: Shape, axis: int) -> range:
    """The positions along one axis that a slice covers."""
    start, step = call.attrs["starts"][axis], call.attrs["steps"][axis]
    return range(start, start + sizes[axis] * step, step)


def _narrowed(held: Split, taken: range) -> tuple[Split, list[range]] | None:
    """The split of a slice of a split axis, and the positions that it takes from each part."""
    if taken.step == 1 and taken.start % held.block == len(taken) % held.block == 0:
        first, count = taken.start // held.block, len(taken) // held.block
        local = [range(first * size, (first + count) * size) for size in held.sizes]
        return held._replace(blocks=count), local
    block = taken[0] // held.block
    if taken.step < 0 or taken[-1] // held.block != block:
        return None
    local = []
    for rank in range(len(held.sizes)):
        start = block * held.block + held.span(rank).start
        bounds = (bisect.bisect_left(taken, start + n) for n in (0, held.sizes[rank]))
        mine, shift = taken[slice(*bounds)], block * held.sizes[rank] - start
        local.append(range(mine.start + shift, mine.stop + shift, mine.step))
    return Split(held.axis, tuple(map(len, local))), local


def _region(call: Call, axis: int, taken: Sequence[range], local: LocalSpecs) -> dict[str, Any]:
    mine = taken[local.rank]
    return {
        "starts": with_size(call.attrs["starts"], axis, mine.start if mine else 0),
        "steps": with_size(call.attrs["steps"], axis, mine.step if len(mine) > 1 else 1),
    }


@rule_for(ops.slice_)
def _slice(call: Call, layouts: Sequence[Layout]) -> Strategy | None:
    (held,) = layouts
    assert isinstance(held, Split)
    found = _narrowed(held, _taken(call, call.output.shape, held.axis))
    if found is None:
        return None
    result, taken = found

    def changes(local: LocalSpecs) -> dict[str, Any]:
        return _region(call, held.axis, taken, local) | {"sizes": local.outputs[0].shape}

    return Strategy([held], [result], same_op(call, changes))


@rule_for(ops.set_slice)
def _set_slice(call: Call, layouts: Sequence[Layout]) -> Strategy | None:
    held, given = layouts
    if not isinstance(held, Split):
        assert isinstance(given, Split)
        taken = _taken(call, call.inputs[1].shape, given.axis)
        held = _widened(given, taken, call.output.shape[given.axis])
    found = _narrowed(held, _taken(call, call.inputs[1].shape, held.axis))
    if found is None:
        return None
    axis, (values, ranges) = held.axis, found
    return Strategy([held, values], [held], same_op(call, lambda s: _region(call, axis, ranges, s)))


def _widened(values: Split, taken: range, extent: int) -> Split:
    """A split of the target's axis that leaves `values` on their members, or else an even one."""
    in_blocks = taken.step == 1 and taken.start % values.block == extent % values.block == 0
    if in_blocks and (all(values.sizes) or len(taken) == extent):
        return values._replace(blocks=extent // values.block)
    if taken.step < 0 or values.blocks > 1:
        return Split.even(values.axis, extent, len(values.sizes))
    borders = [
        min(taken.start + n * taken.step, extent) for n in itertools.accumulate(values.sizes)
    ]
    edges = itertools.pairwise([0, *borders[:-1], extent])
    return Split(values.axis, tuple(stop - start for start, stop in edges))
