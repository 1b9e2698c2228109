"""A CPU's accesses at small strides, as whole vectors and shuffles. A gather goes lane by lane."""

from __future__ import annotations

from collections.abc import Sequence

from ingle.compiler.kernel.builder import Mask, Register
from ingle.compiler.kernel.ir import Buffer
from ingle.core.dtypes import bool_

SHORT_AXIS = 4
"""An axis of up to this size is unrolled, and vectors run along its neighbour."""
SMALL_STRIDES = (-1, *range(2, SHORT_AXIS + 1))


def load_strided(buffer: Buffer, first: Register, step: int, lanes: int, mask: Mask) -> Register:
    """It reads the gaps between the lanes' elements too, but nothing beyond them."""
    builder, places = first.builder, [lane * step for lane in range(lanes)]
    low, end = min(places), max(places) + 1
    total: Register | None = None
    for start in (min(each, end - lanes) for each in range(low, end, lanes)):
        window, own_mask = range(start, start + lanes), mask
        if mask and mask.lanes > 1:
            owners = [places.index(each) if each in places else lanes for each in window]
            own_mask = mask.pick(owners, builder.spread(builder.constant(False, bool_), lanes))
        part = builder.load(buffer, first + start, own_mask, lanes)
        picks = [lanes + at - start if at in window else lane for lane, at in enumerate(places)]
        total = (total or part).pick(picks, part)
    assert total
    return total


def store_interleaved(
    buffer: Buffer, first: Register, parts: Sequence[Register], mask: Mask
) -> None:
    """The first lane of each part, then the second of each, and so on. `mask` is for all lanes."""
    count, lanes = len(parts), parts[0].lanes
    for start in range(0, count * lanes, lanes):
        sources = [divmod(each, count) for each in range(start, start + lanes)]
        total = parts[0]
        for number, part in enumerate(parts):
            picks = (lanes + at if of == number else i for i, (at, of) in enumerate(sources))
            total = total.pick(picks, part)
        first.builder.store(buffer, first + start, total, mask)
