"""Adds values into bins by integer atomics, so that the sums repeat from run to run.

These kernels hold the bins in a group's shared memory. `global_bins` has those for more bins.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ingle.compiler.kernel.builder import Builder, Register
from ingle.compiler.kernel.ir import Buffer, Kernel
from ingle.compiler.kernel.loops import divide
from ingle.compiler.kernel.target import Target
from ingle.compiler.kernel.templates.fixed_point import FixedPoint
from ingle.compiler.kernel.templates.operands import TensorOrScalar
from ingle.compiler.kernel.templates.spans import THREADS, OwnSpan
from ingle.core.dtypes import DType, int32, uint32

SPAN_BITS = 14
"""A group adds up to 2 to this power of floats."""
ITEMS = 4
_MOST_BYTES = 48 << 10
PARTIAL_BINS = 8
"""The bins for one group of `partials_kernel`. Its other threads share out the spans."""


class Binning(NamedTuple):
    """A kernel's scalars come first among its parameters: the base's, then the values'."""

    dtype: DType
    index_dtype: DType
    place_dtype: DType
    is_base_scalar: bool
    is_value_scalar: bool
    cells: int = 0
    """The bins that a group has room for."""
    is_split: bool = False
    """A row takes several groups, whose sums go to `partials_kernel`."""
    terms_bits: int = SPAN_BITS
    limb_dtype: DType = uint32

    @property
    def fixed_point(self) -> FixedPoint:
        return FixedPoint(self.dtype, self.limb_dtype, self.terms_bits)


def most_cells(dtype: DType, target: Target) -> int:
    """How many bins a group has room for."""
    words = FixedPoint(dtype, uint32, SPAN_BITS).limbs + 1 if dtype.kind == "float" else 1
    return min(target.shared_bytes, _MOST_BYTES) // (4 * words)


class Terms:
    """Declares the operands: the base, the places and the values. Then `Spans`, and the bins."""

    def __init__(self, builder: Builder, binning: Binning, threads: int = THREADS) -> None:
        self._builder, self._threads, index = builder, threads, binning.index_dtype
        self._is_split = binning.is_split
        self.base = TensorOrScalar(builder, binning.dtype, binning.is_base_scalar)
        self._places = builder.buffer(binning.place_dtype)
        self.values = TensorOrScalar(builder, binning.dtype, binning.is_value_scalar)
        self.own = OwnSpan(builder, builder.place("group", index))
        self.bins, self.x = builder.parameter(index), builder.place("x", index)

    def each(
        self, start: Register, loads_values: bool = True
    ) -> Iterator[tuple[Register, Register]]:
        """Opens a block for each of the group's terms, with its bin and its value or position.

        Bins are counted from those of the row that begins at `start`.
        """
        builder, own = self._builder, self.own
        with builder.loop(own.first + self.x, own.stop, ITEMS * self._threads) as first:
            positions = [first + item * self._threads for item in range(ITEMS)]
            places = [builder.load(self._places, at, at < own.stop) for at in positions]
            values = [self.values.at(at, at < own.stop) if loads_values else at for at in positions]
            for position, place, value in zip(positions, places, values, strict=True):
                with builder.when(position < own.stop):
                    row = (
                        start.like(0) if self._is_split else divide(position - start, own.length)[0]
                    )
                    yield row * self.bins + place.to(row.dtype), value


class Sums(NamedTuple):
    """Bins of floats. The limbs of one are neighbours."""

    builder: Builder
    fixed_point: FixedPoint
    peaks: Buffer
    limbs: Buffer

    def raise_peak(self, cell: Register, value: Register) -> None:
        self.builder.store(self.peaks, cell, self.fixed_point.peak(value), combine="max")

    def add(self, cell: Register, value: Register, peak: Register | None = None) -> None:
        limbs = self.fixed_point.split(value, peak or self.builder.load(self.peaks, cell))
        for number, limb in enumerate(limbs):
            self.builder.store(self.limbs, cell * len(limbs) + number, limb, limb.ne(0), "add")

    def total(self, cell: Register, peak: Register | None = None) -> Register:
        count = self.fixed_point.limbs
        limbs = [self.builder.load(self.limbs, cell * count + number) for number in range(count)]
        return self.fixed_point.join(limbs, peak or self.builder.load(self.peaks, cell))


def _shared_sums(builder: Builder, binning: Binning, terms: Terms, used: Register) -> Sums:
    fixed_point, threads = binning.fixed_point, builder.kernel.threads
    limbs = builder.shared(uint32, binning.cells * fixed_point.limbs)
    sums = Sums(builder, fixed_point, builder.shared(int32, binning.cells), limbs)
    for buffer, count in ((sums.peaks, used), (limbs, used * fixed_point.limbs)):
        with builder.loop(terms.x, count, threads) as cell:
            builder.store(buffer, cell, builder.constant(0, buffer.dtype))
    for step in (sums.raise_peak, sums.add):
        builder.do("barrier")
        for cell, value in terms.each(terms.own.band_start):
            step(cell, value)
    return sums


def _shared_counts(builder: Builder, binning: Binning, terms: Terms, used: Register) -> Buffer:
    counts = builder.shared(binning.dtype, binning.cells)
    with builder.loop(terms.x, used, builder.kernel.threads) as cell:
        builder.store(counts, cell, builder.constant(0, binning.dtype))
    builder.do("barrier")
    for cell, value in terms.each(terms.own.band_start):
        builder.store(counts, cell, value, combine="add")
    return counts


def shared_kernel(binning: Binning, target: Target) -> Kernel:
    """Buffers: as in `Terms`, then the result or the spans' sums. A group is as large as can be.

    Parameters: as in `Terms`, then the bins for a group, and those of the whole result.
    """
    builder = Builder("histogram", target)
    builder.kernel.threads, builder.kernel.resident = target.threads, 3
    terms = Terms(builder, binning, target.threads)
    result = builder.buffer(binning.dtype, True)
    used, size = (builder.parameter(binning.index_dtype) for _ in range(2))
    collect = _shared_sums if binning.dtype.kind == "float" else _shared_counts
    sums, first = collect(builder, binning, terms, used), terms.own.group * used
    builder.do("barrier")
    with builder.loop(terms.x, used.at_most(size - first), target.threads, unroll=4) as cell:
        total = sums.total(cell) if isinstance(sums, Sums) else builder.load(sums, cell)
        if not binning.is_split:
            total = terms.base.at(first + cell) + total
        builder.store(result, first + cell, total)
    return builder.kernel


def partials_kernel(binning: Binning, target: Target) -> Kernel:
    """Adds up the spans' sums. Arguments: as in `Terms`, then the sums and the result."""
    builder = Builder("histogram_total", target)
    terms = Terms(builder, binning)
    partials, result = builder.buffer(binning.dtype), builder.buffer(binning.dtype, True)
    x, bins, parts = terms.x, terms.bins, terms.own.parts
    row, block = divide(terms.own.group, (bins + (PARTIAL_BINS - 1)) / PARTIAL_BINS)
    own_bin = block * PARTIAL_BINS + (x & (PARTIAL_BINS - 1))
    total = builder.variable(builder.constant(-0.0, binning.dtype))
    stop = (own_bin < bins).select(parts, 0)
    with builder.loop(x / PARTIAL_BINS, stop, THREADS // PARTIAL_BINS, unroll=4) as part:
        total.set(total.get() + builder.load(partials, (row * parts + part) * bins + own_bin))
    shared = builder.shared(binning.dtype, THREADS)
    builder.store(shared, x, total.get())
    builder.do("barrier")
    with builder.when((x < PARTIAL_BINS) & (own_bin < bins)):
        with builder.loop(x + PARTIAL_BINS, x.like(THREADS), PARTIAL_BINS) as other:
            total.set(total.get() + builder.load(shared, other))
        position = row * bins + own_bin
        builder.store(result, position, terms.base.at(position) + total.get())
    return builder.kernel


def last_value_kernel(binning: Binning, target: Target) -> Kernel:
    """Gives each bin the last of its values, or else the base. Arguments: as for `shared_kernel`.

    No row is split. Elements are only moved, so `binning.dtype` is that of their bits.
    """
    builder = Builder("scatter_last", target)
    builder.kernel.threads, builder.kernel.resident = target.threads, 3
    terms, threads = Terms(builder, binning, target.threads), target.threads
    result, latest = builder.buffer(binning.dtype, True), builder.shared(int32, binning.cells)
    used, size = (builder.parameter(binning.index_dtype) for _ in range(2))
    with builder.loop(terms.x, used, threads) as cell:
        builder.store(latest, cell, builder.constant(-1, int32))
    builder.do("barrier")
    for cell, position in terms.each(terms.own.band_start, loads_values=False):
        builder.store(latest, cell, (position - terms.own.first).to(int32), combine="max")
    builder.do("barrier")
    first = terms.own.group * used
    with builder.loop(terms.x, used.at_most(size - first), threads, unroll=4) as cell:
        offset = builder.load(latest, cell).to(cell.dtype)
        value = terms.values.at(terms.own.first + offset, offset >= 0)
        kept = terms.base.at(first + cell, offset < 0)
        builder.store(result, first + cell, (offset < 0).select(kept, value))
    return builder.kernel
