"""The tiles of attention's kernels. They change the order of sums, so a rule chooses them."""

from __future__ import annotations

from collections.abc import Iterator

from ingle.compiler.kernel.loops import ceil_div, next_power_of_two
from ingle.compiler.kernel.target import Target
from ingle.compiler.kernel.templates.tiles import Tiling
from ingle.core.dtypes import DType

_SPARE_BYTES = 4 << 10
"""For notes, and for reductions over a group."""
_MOST_SUMS = 128
"""In a thread's registers."""


def choose(
    target: Target, dtype: DType, widths: tuple[int, int], makes: str, rows: int, is_brief: bool
) -> Tiling | None:
    """For the kernel that `makes` "o", the result, or gradients, and holds `rows` of each task.

    The work `is_brief` if there are few keys, and too few tasks to fill the device.
    """
    width, value_width = widths
    summed = sum(width if name in "qk" else value_width for name in makes.removesuffix("s"))
    held = (width,) if makes in ("o", "v") else widths
    if not target.is_gpu:
        candidates = _on_vectors(target, rows)
    elif dtype.is_half and target.matrix_units:
        candidates = _on_tensor_cores(target, makes, summed, rows, is_brief)
    else:
        candidates = _on_threads(makes, rows, summed)
    for tiling in candidates:
        fits = not target.is_gpu or summed * tiling.lanes <= _MOST_SUMS * tiling.across
        nbytes = _shared_bytes(target, tiling, held, widths, summed)
        if fits and (room := target.shared_bytes // nbytes):
            return tiling._replace(resident=min(tiling.resident, room))
    return None


def _on_vectors(target: Target, rows: int) -> Iterator[Tiling]:
    lanes = min(max(target.register_bytes // 2, 16), max(next_power_of_two(rows), 8))
    yield Tiling("vector", lanes, 8, lanes, across=1)  # Deeper is no faster, and slow to compile.


def _on_tensor_cores(
    target: Target, makes: str, summed: int, rows: int, is_brief: bool
) -> Iterator[Tiling]:
    if rows <= 32 and is_brief:  # Latency is all that counts, so take few steps, and don't merge.
        yield Tiling(target.matrix_units, 64, 128, stages=2)
    if rows <= 32:
        yield Tiling("warp", 16 * ceil_div(rows, 16), 32, stages=3)
    registers = summed // 2 + (96 if makes == "o" else 104)
    for depth in (64, 32):
        yield Tiling(target.matrix_units, 64, depth, stages=2, resident=max(512 // registers, 1))


def _on_threads(makes: str, rows: int, summed: int) -> Iterator[Tiling]:
    if rows <= 4:
        yield Tiling("plain", 4, 32, lanes=1, across=32)
    if rows > 256 and makes == "o" and 64 < summed <= 128:
        yield Tiling("plain", 128, 64, lanes=8, across=16)  # It needs over 100 KiB.
    if rows > 256 and summed <= 128:
        yield Tiling("plain", 128, 32, lanes=8, across=8)
    if rows > 16:
        yield Tiling("plain", 64, 32, lanes=4, across=8)
        yield Tiling("plain", 32, 32, lanes=4, across=16)
        for depth in (64, 32):  # More barriers cost less than the small tiles below.
            yield Tiling("sliced", 32, depth, lanes=4, across=16, slice=64)
    for height, depth in ((16, 32), (16, 16), (8, 8)):
        yield Tiling("plain", height, depth, lanes=1, across=8)


def _shared_bytes(
    target: Target, tiling: Tiling, held: tuple[int, ...], streamed: tuple[int, ...], summed: int
) -> int:
    if tiling.kind in ("warp", "warpgroup"):
        slabs = [sum(ceil_div(width, 64) for width in each) for each in (held, streamed)]
        return (
            128 * (tiling.rows * slabs[0] + tiling.stages * tiling.depth * slabs[1]) + _SPARE_BYTES
        )
    staged = tiling.slice or sum(streamed)
    exchanged = tiling.across * (tiling.across > target.subgroup)
    floats = tiling.rows * (sum(held) + exchanged) + tiling.depth * (staged + tiling.rows + 16)
    return 4 * (floats + tiling.rows * summed * (tiling.kind == "vector")) + _SPARE_BYTES // 2
