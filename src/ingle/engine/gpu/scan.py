"""Scans along the last axis, and the positions at which a mask is true."""

from __future__ import annotations

from collections.abc import Sequence

from ingle.compiler.kernel.loops import ceil_div
from ingle.compiler.kernel.target import Target
from ingle.compiler.kernel.templates.scan import Scanning, scan_kernel, totals_kernel
from ingle.compiler.kernel.templates.spans import THREADS, Spans, wanted_groups
from ingle.core import dtypes
from ingle.device.implementations import implements
from ingle.engine.gpu.passes import Launches, indexing
from ingle.ir import ops
from ingle.ir.op import Call
from ingle.tensor.masks import true_positions_

_FEW_TILES = 3
"""One group scans this many sooner than a second launch would start."""


def _spans(rows: int, length: int, tile: int, target: Target) -> Spans:
    if length <= tile:
        return Spans.of_rows(rows, length, min(tile // length, rows))
    tiles, wanted = ceil_div(length, tile), wanted_groups(target)
    if tiles <= _FEW_TILES or rows >= wanted:
        return Spans.of_parts(rows, length, length)
    per_span = 1 if target.waits_for_groups else ceil_div(tiles, ceil_div(4 * wanted, rows))
    return Spans.of_parts(rows, length, per_span * tile)


def write_scan(
    routine: Launches,
    scanning: Scanning,
    shape: tuple[int, int],
    buffers: Sequence[int],
    *numbers: int,
) -> None:
    """`shape` is the rows and their length, and `buffers` the input and the result."""
    target, carries = routine.target, None
    spans = _spans(*shape, scanning.items(target) * THREADS, target)
    if spans.parts > 1 and target.waits_for_groups:
        scanning = scanning._replace(carry="published")
        carries = routine.zeros(dtypes.uint64, scanning.board_words(spans.groups))
    elif spans.parts > 1:
        carries = routine.temporary(scanning.wide, spans.groups)
        routine.launch((totals_kernel, scanning), spans.groups, [buffers[0], carries], spans)
        scanning = scanning._replace(carry="totals")
    routine.launch((scan_kernel, scanning), spans.groups, [*buffers, carries], [*spans, *numbers])


@implements("plan", "gpu", ops.scan)
class Scan(Launches):
    """The translator asks only for rows of `SHORTEST_ROW` or more."""

    def write(self, *buffers: int) -> None:
        (x,), length = self.call.inputs, self.call.output.shape[-1]
        scanning = Scanning(x.dtype, self.call.attrs["combine"], indexing(x.size))
        write_scan(self, scanning, (x.size // length, length), buffers)


def _has_room(call: Call) -> bool:
    return call.inputs[0].size < 2**30 or call.output.dtype is dtypes.int64


@implements("plan", "gpu", true_positions_, when=_has_room)
class Compaction(Launches):
    def write(self, *buffers: int) -> None:
        (mask,), result = self.call.inputs, self.call.output
        scanning = Scanning(mask.dtype, "sum", result.dtype, compacts=True)
        write_scan(self, scanning, (1, mask.size), buffers, result.size)
