"""Rules for the ops that rearrange elements, or read and write slices."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Sequence
from typing import Any

from ingle.backends.group.layouts import Layout, Split
from ingle.backends.group.rules.labels import Labelling, broadcasting, divide
from ingle.backends.group.rules.plan import Plan, Rule, Share, Work, same_op
from ingle.core.shapes import Shape, with_size
from ingle.ir.op import Call


def _to_own_shape(call: Call) -> Work:
    return same_op(call, lambda share: {"shape": share.outputs[0].shape})


def _reshape(call: Call, layouts: Sequence[Layout]) -> Plan | None:
    (held,), old, new = layouts, call.inputs[0].shape, call.output.shape
    assert isinstance(held, Split)
    if result := held.reshaped(old, new):
        return Plan([held], [result], _to_own_shape(call))
    # The split cuts through a new axis, as it does through a head: move its borders a little.
    repeats = math.prod(old[: held.axis]) * held.blocks
    for axis, extent in enumerate(new):
        blocks, spare = divmod(repeats, math.prod(new[:axis]))
        if not spare and extent % blocks == 0 and extent > blocks:
            result = Split.even(axis, extent, len(held.sizes), blocks)
            if operand := result.reshaped(new, old):
                return Plan([operand], [result], _to_own_shape(call))
    return None


def _permute(call: Call, layouts: Sequence[Layout]) -> Plan | None:
    return divide(call, layouts, Labelling([range(call.output.ndim)], [call.attrs["axes"]]))


def _broadcast_to(call: Call, layouts: Sequence[Layout]) -> Plan | None:
    operand = broadcasting(call.inputs[0].shape, call.output.shape)
    labelling = Labelling([operand], [range(call.output.ndim)], work=_to_own_shape(call))
    return divide(call, layouts, labelling)


def _unfold(call: Call, layouts: Sequence[Layout]) -> Plan | None:
    labels = [None if axis == call.attrs["axis"] else axis for axis in range(call.inputs[0].ndim)]
    return divide(call, layouts, Labelling([labels], [[*labels, None]]))


def _taken(call: Call, sizes: Shape, axis: int) -> range:
    """The positions along one axis that a slice covers."""
    start, step = call.attrs["starts"][axis], call.attrs["steps"][axis]
    return range(start, start + sizes[axis] * step, step)


def _narrowed(held: Split, taken: range) -> tuple[Split, list[range]] | None:
    """The split of a slice of a split axis, and the positions that it takes from each part."""
    ranks = range(len(held.sizes))
    if taken.step == 1 and taken.start % held.block == len(taken) % held.block == 0:
        first, count = taken.start // held.block, len(taken) // held.block
        local = [range(first * size, (first + count) * size) for size in held.sizes]
        return held._replace(blocks=count), local
    block = taken[0] // held.block
    if taken.step < 0 or taken[-1] // held.block != block:
        return None
    local = []
    for rank in ranks:
        start = block * held.block + held.span(rank).start
        bounds = (bisect.bisect_left(taken, start + n) for n in (0, held.sizes[rank]))
        mine, shift = taken[slice(*bounds)], block * held.sizes[rank] - start
        local.append(range(mine.start + shift, mine.stop + shift, mine.step))
    return Split(held.axis, tuple(map(len, local))), local


def _region(call: Call, axis: int, local: Sequence[range], share: Share) -> dict[str, Any]:
    mine = local[share.rank]
    return {
        "starts": with_size(call.attrs["starts"], axis, mine.start if mine else 0),
        "steps": with_size(call.attrs["steps"], axis, mine.step if len(mine) > 1 else 1),
    }


def _slice(call: Call, layouts: Sequence[Layout]) -> Plan | None:
    (held,) = layouts
    assert isinstance(held, Split)
    found = _narrowed(held, _taken(call, call.output.shape, held.axis))
    if found is None:
        return None
    result, local = found

    def changes(share: Share) -> dict[str, Any]:
        return _region(call, held.axis, local, share) | {"sizes": share.outputs[0].shape}

    return Plan([held], [result], same_op(call, changes))


def _set_slice(call: Call, layouts: Sequence[Layout]) -> Plan | None:
    held, given = layouts
    if not isinstance(held, Split):
        assert isinstance(given, Split)
        taken = _taken(call, call.inputs[1].shape, given.axis)
        held = _widened(given, taken, call.output.shape[given.axis])
    found = _narrowed(held, _taken(call, call.inputs[1].shape, held.axis))
    if found is None:
        return None
    axis, (values, local) = held.axis, found
    return Plan([held, values], [held], same_op(call, lambda s: _region(call, axis, local, s)))


def _widened(values: Split, taken: range, extent: int) -> Split:
    """A split of a whole axis under which a slice of it needn't move, where there is one."""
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


RULES: dict[str, Rule] = {
    "reshape": _reshape,
    "permute": _permute,
    "broadcast_to": _broadcast_to,
    "unfold": _unfold,
    "slice": _slice,
    "set_slice": _set_slice,
}
