"""Sorting and selection along the last axis."""

from __future__ import annotations

import itertools

from ingle.compiler.kernel.ir import Geometry
from ingle.compiler.kernel.loops import ceil_div
from ingle.compiler.kernel.target import Target
from ingle.compiler.kernel.templates import sort
from ingle.compiler.kernel.templates.scan import Scanning
from ingle.compiler.kernel.templates.selection import Selecting, selection_kernel
from ingle.compiler.kernel.templates.sort import PASS_BITS, Sorting
from ingle.compiler.kernel.templates.sort_keys import Keys
from ingle.compiler.kernel.templates.spans import THREADS, Spans, wanted_groups
from ingle.core.symbolic import probably_less
from ingle.device.implementations import implements
from ingle.engine.engine import Engine
from ingle.engine.gpu.passes import Launches, indexing
from ingle.engine.gpu.scan import write_scan
from ingle.engine.runtime import Routine
from ingle.functions.reduce.sorting import descending_order, ranked_positions, sorted_values
from ingle.functions.shape.manipulation import swapaxes
from ingle.ir import ops
from ingle.ir.graph import Graph
from ingle.ir.op import Call
from ingle.tensor.dispatch import apply
from ingle.tensor.tensor import Tensor
from ingle.tensor.tracer import trace

_LONGEST_COUNTED = 64
_SHORTEST_SELECTED = 1024
_SELECTED_SPAN = 1 << 13
"""A selection gives a group at least this much of a row."""
_SPARE_BYTES = 4096
"""Of shared memory, for what a sort holds beside its tile."""


def _most_items(keys: Keys, threads: int, target: Target) -> int:
    """An odd count keeps the threads in separate banks."""
    room = (target.shared_bytes - _SPARE_BYTES) // (4 * threads)
    return min(4 * target.vector_bytes // keys.wide.itemsize, room - 1) | 1


def _for_one_group(sorting: Sorting, length: int, target: Target) -> Sorting | None:
    """The smallest of a few tiles that holds a row."""
    least = max(target.subgroup, 32)
    choices = [(least, items) for items in (5, 9)]
    for threads in (least << power for power in range((target.threads // least).bit_length())):
        choices.append((threads, _most_items(sorting.keys, threads, target)))
    tiles = (sorting._replace(threads=threads, items=items) for threads, items in choices)
    return next((each for each in tiles if each.tile >= length), None)


def _within_bindings(sorting: Sorting, size: int, target: Target) -> list[Sorting]:
    """Elements and positions move in separate launches, if one would take too many bindings."""
    if not (target.binding_bytes and sorting.position_dtype):
        return [sorting]
    moved = sorting.keys.stored, sorting.position_dtype
    bindings = 1 + sum(2 * ceil_div(size * each.itemsize, target.binding_bytes) for each in moved)
    apart = [sorting._replace(position_dtype=None), sorting._replace(gives_values=False)]
    return apart if bindings > target.max_buffers else [sorting]


def _write_passes(
    routine: Launches, sorting: Sorting, shape: tuple[int, int], bits: int, *buffers: int | None
) -> None:
    (source, values, positions), size = buffers, shape[0] * shape[1]
    items = _most_items(sorting.keys, THREADS, routine.target)
    sorting = sorting._replace(gives_values=True, items=items)
    spans, index = Spans.of_parts(*shape, sorting.tile), sorting.index_dtype
    counts, ends = (routine.temporary(index, spans.groups * THREADS) for _ in range(2))
    # Each pass writes to the other of two buffers, and the last one to the results.
    elements = [routine.temporary(sorting.keys.stored, size) if values is None else values]
    elements.append(routine.temporary(sorting.keys.stored, size))
    dtype = sorting.position_dtype
    origins = [positions, routine.temporary(dtype, size) if dtype else None]
    shifts, counting = range(0, bits, PASS_BITS), sorting._replace(position_dtype=None)
    for left, shift in zip(reversed(range(len(shifts))), shifts, strict=True):
        recipe = sort.digit_count_kernel, counting
        routine.launch(recipe, spans.groups, [source, counts], [*spans, shift])
        digits = shape[0], spans.parts * THREADS
        write_scan(routine, Scanning(index, "sum", index), digits, [counts, ends])
        side = left % 2
        numbers = [*spans, shift, min(shift + PASS_BITS, bits), bool(left or values is not None)]
        for part in _within_bindings(sorting, size, routine.target):
            moved = [origins[1 - side], elements[side], origins[side]]
            is_used = part.position_dtype, part.gives_values, part.position_dtype
            used = [source, ends, *itertools.compress(moved, is_used)]
            routine.launch((sort.pass_kernel, part), spans.groups, used, numbers)
        source = elements[side]


def write_sort(
    routine: Launches, sorting: Sorting, shape: tuple[int, int], bits: int, *buffers: int | None
) -> None:
    """`shape` is the rows and their length. Keys are equal in all but their lowest `bits`.

    The buffers are the input, the sorted elements and their positions. One result may be `None`.
    """
    rows, length = shape
    if length <= _LONGEST_COUNTED:
        spans = Spans.of_rows(rows, length, sorting.tile // length)
        routine.launch((sort.counting_kernel, sorting), spans.groups, buffers, spans)
    elif whole := _for_one_group(sorting, length, routine.target):
        numbers = [*Spans.of_rows(rows, length, 1), bits]
        routine.launch((sort.row_kernel, whole), Geometry(rows, whole.threads), buffers, numbers)
    else:
        _write_passes(routine, sorting, shape, bits, *buffers)


class Sort(Launches):
    def write(self, *buffers: int) -> None:
        (x,), op, (source, result) = self.call.inputs, self.call.op, buffers
        keys = Keys(x.dtype, self.call.attrs.get("descending", op is descending_order))
        gives_values = op is sorted_values
        position_dtype = None if gives_values else self.call.output.dtype
        sorting = Sorting(keys, indexing(x.size), gives_values, position_dtype)
        results = (result, None) if gives_values else (None, result)
        write_sort(self, sorting, (x.size // x.shape[-1], x.shape[-1]), keys.bits, source, *results)


@implements("plan", "gpu", ops.argsort, descending_order, sorted_values)
def _sort(engine: Engine, call: Call) -> Routine | Graph:
    axis, last = call.attrs["axis"], call.output.ndim - 1

    def along_the_last(x: Tensor) -> Tensor:
        found = apply(call.op, swapaxes(x, axis, last), **{**call.attrs, "axis": last})
        return swapaxes(found, axis, last)

    return Sort(engine, call) if axis == last else trace(along_the_last, *call.inputs)


def _is_long(call: Call) -> bool:
    return not probably_less(call.inputs[0].shape[-1], _SHORTEST_SELECTED)


@implements("plan", "gpu", ranked_positions, when=_is_long)
class Selection(Launches):
    def write(self, *buffers: int) -> None:
        (x,), result, (first_rank,) = self.call.inputs, self.call.output, self.call.attrs["starts"]
        length, keys = x.shape[-1], Keys(x.dtype)
        steps = keys.bits // 8 + ceil_div((length - 1).bit_length(), 8) + 1
        parts = min(2 * wanted_groups(self.target) // result.size, length // _SELECTED_SPAN)
        # A launch for each step pays off only if it brings many more groups.
        span = ceil_div(length, parts * THREADS) * THREADS if parts > 3 else length
        parts, index = ceil_div(length, span), indexing(x.size)
        recipe = selection_kernel, Selecting(keys, index, result.dtype, parts > 1)
        numbers = [length, span, parts, first_rank, result.shape[-1], steps]
        if parts == 1:
            self.launch(recipe, result.size, buffers, numbers)
            return
        counts = self.zeros(index, result.size * steps * THREADS)
        for step in range(steps):
            self.launch(recipe, result.size * parts, [*buffers, counts], [*numbers, step])
