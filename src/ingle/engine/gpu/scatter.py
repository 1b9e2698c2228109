"""Scatters whose sums are the same in every run. `compiler/schedule/scatters.py` chooses one."""

from __future__ import annotations

from ingle.compiler.kernel.ir import Geometry
from ingle.compiler.kernel.loops import ceil_div, next_power_of_two
from ingle.compiler.kernel.templates import global_bins, histogram, segments
from ingle.compiler.kernel.templates.histogram import SPAN_BITS, Binning, most_cells
from ingle.compiler.kernel.templates.segments import Joining, Slices
from ingle.compiler.kernel.templates.sort import Sorting
from ingle.compiler.kernel.templates.sort_keys import Keys
from ingle.compiler.kernel.templates.spans import THREADS, Spans, wanted_groups
from ingle.compiler.schedule import scatters
from ingle.core import dtypes
from ingle.device.implementations import implements
from ingle.engine.gpu.passes import Launches, indexing
from ingle.engine.gpu.sort import write_sort

_FEW_CELLS = 1024
_SHORTEST_SPAN = 4096
_LEAST_TERMS_BITS = 24
_MOST_LIMBS = 4


def _rows_per_group(rows: int, length: int, bins: int, room: int) -> int:
    return max(min(min(room, _FEW_CELLS) // bins, _SHORTEST_SPAN // length, rows), 1)


def _cells(used: int, room: int) -> int:
    """Few sizes are compiled. A smaller one leaves shared memory for other groups."""
    return min(max(next_power_of_two(used), _FEW_CELLS), room)


class _Binned(Launches):
    def binning(self, cells_per_bin: int = 1) -> Binning:
        (base, places, values), result = self.call.inputs, self.call.output
        index = indexing(places.size, cells_per_bin * result.size)
        return Binning(result.dtype, index, places.dtype, base.scalar, values.scalar)


@implements("plan", "gpu", scatters.add_in_shared_bins)
class SharedBins(_Binned):
    def _spans(self, room: int) -> Spans:
        (rows, length), ((_, bins), dtype, _) = self.call.inputs[1].shape, self.call.output
        span = max(rows * length // wanted_groups(self.target), _SHORTEST_SPAN, 4 * bins)
        span = min(span, 1 << SPAN_BITS) if dtype.kind == "float" else span
        if length > span:
            return Spans.of_parts(rows, length, ceil_div(span, THREADS) * THREADS)
        return Spans.of_rows(rows, length, _rows_per_group(rows, length, bins, room))

    def write(self, *buffers: int) -> None:
        (*operands, result), ((rows, bins), dtype, _) = buffers, self.call.output
        room = most_cells(dtype, self.target)
        spans = self._spans(room)
        used, is_split = spans.band // spans.length * bins, spans.parts > 1
        binning, cells = self.binning(), _cells(used, room)
        size = rows * spans.parts * bins
        sums = self.temporary(dtype, size) if is_split else result
        geometry, numbers = Geometry(spans.groups, self.target.threads), [*spans, bins]
        recipe = histogram.shared_kernel, binning._replace(cells=cells, is_split=is_split)
        self.launch(recipe, geometry, [*operands, sums], [*numbers, used, size], True)
        if is_split:
            groups = rows * ceil_div(bins, histogram.PARTIAL_BINS)
            recipe = histogram.partials_kernel, binning
            self.launch(recipe, groups, [*operands, sums, result], numbers, True)


@implements("plan", "gpu", scatters.set_in_shared_bins)
class LastValues(_Binned):
    def write(self, *buffers: int) -> None:
        (rows, length), result = self.call.inputs[1].shape, self.call.output
        bins, room = result.shape[1], most_cells(dtypes.int32, self.target)
        per_group = _rows_per_group(rows, length, bins, room)
        bits, used = dtypes.sized("unsigned", result.dtype.itemsize), per_group * bins
        binning = self.binning()._replace(dtype=bits, cells=_cells(used, room))
        spans = Spans.of_rows(rows, length, per_group)
        geometry, numbers = Geometry(spans.groups, self.target.threads), [bins, used, result.size]
        self.launch((histogram.last_value_kernel, binning), geometry, buffers, [*spans, *numbers])


@implements("plan", "gpu", scatters.add_in_global_bins)
class GlobalBins(_Binned):
    def write(self, *buffers: int) -> None:
        (*operands, result), places, size = buffers, self.call.inputs[1], self.call.output.size
        terms_bits = max(places.shape[1].bit_length(), _LEAST_TERMS_BITS)
        binning = self.binning(_MOST_LIMBS)._replace(
            terms_bits=terms_bits, limb_dtype=dtypes.uint64
        )
        peaks = self.zeros(dtypes.int32, size + 1)
        used = [*operands, peaks, self.zeros(dtypes.uint64, 2 * size * binning.fixed_point.limbs)]
        span = max(places.size // (wanted_groups(self.target) * THREADS), 1) * THREADS
        for kernel, own_span in (
            (global_bins.peak_kernel, span),
            (global_bins.large_terms_kernel, THREADS * histogram.ITEMS),
            (global_bins.small_terms_kernel, THREADS * histogram.ITEMS),
        ):
            spans = Spans.of_parts(1, places.size, own_span)._replace(length=places.shape[1])
            numbers = [*spans, self.call.output.shape[1], size]
            self.launch((kernel, binning), spans.groups, used, numbers, True)
        recipe = global_bins.joining_kernel, binning
        self.launch(recipe, ceil_div(size, THREADS), [*used, result], numbers, True)


@implements("plan", "gpu", scatters.join_segments)
class Segments(Launches):
    def write(self, *buffers: int) -> None:
        (base, places, values), attrs = self.call.inputs, self.call.attrs
        *bases, given, terms, result, ordered = buffers
        batch, repeats, count, inner = values.shape
        slots = self.call.output.shape[2]
        index = indexing(values.size, 2 * self.call.output.size, 2 * places.size)
        joining = Joining(values.dtype, attrs["combine"], index, places.dtype)
        order, bounds = self.temporary(index, places.size), self.temporary(index, 2 * batch * slots)
        sorting = Sorting(Keys(dtypes.sized("unsigned", places.dtype.itemsize)), index, True, index)
        bits = max((attrs["size"] - 1).bit_length(), 1)
        write_sort(self, sorting, (batch, count), bits, given, ordered, order)
        numbers = [batch * slots, slots, count, count.bit_length(), attrs["is_sparse"]]
        recipe = segments.bounds_kernel, joining
        self.launch(recipe, ceil_div(batch * slots, THREADS), [ordered, bounds], numbers)
        shift, levels = max(ceil_div(count.bit_length(), 3), 3), [terms]
        for level in (1, 2):
            chunks = Slices.of(batch, repeats, count >> level * shift, inner)
            levels.append(self.temporary(values.dtype, batch * repeats * chunks.slots * inner))
            sizes = count, count >> (level - 1) * shift, 1 << shift, 1 << level * shift
            used = [ordered, order, *levels[-2:]]
            self.launch((segments.chunks_kernel, joining), chunks.groups, used, [*chunks, *sizes])
        slices = Slices.of(batch, repeats, slots, inner)
        recipe = segments.segments_kernel, joining._replace(is_base_scalar=base.scalar)
        used = [*bases, bounds, order, *levels, result]
        self.launch(recipe, slices.groups, used, [*slices, count, shift], True)
