"""Adds floats into bins in global memory, as fixed-point integers.

Each access to a bin is a random one, so most terms make just one: those that keep all their bits
under the peak of the whole tensor. Only smaller terms need their bin's own peak. So there are two
sums for each bin, and four launches, with the buffers cleared before them.

Buffers: as in `Terms`, then each bin's peak and the tensor's, then the small terms' limbs and the
large ones'. Parameters: as in `Terms`, then the bins in all.
"""

from __future__ import annotations

from ingle.compiler.kernel.builder import Builder, Register
from ingle.compiler.kernel.elementwise import maximum
from ingle.compiler.kernel.ir import Kernel
from ingle.compiler.kernel.target import Target
from ingle.compiler.kernel.templates.collectives import GroupScan
from ingle.compiler.kernel.templates.histogram import Binning, Sums, Terms
from ingle.compiler.kernel.templates.spans import THREADS
from ingle.core.dtypes import int32


def _declared(name: str, binning: Binning, target: Target) -> tuple[Terms, Sums, Register]:
    builder = Builder(name, target)
    terms = Terms(builder, binning)
    peaks, limbs = builder.buffer(int32, True), builder.buffer(binning.limb_dtype, True)
    size = builder.parameter(binning.index_dtype)
    return terms, Sums(builder, binning.fixed_point, peaks, limbs), size


def peak_kernel(binning: Binning, target: Target) -> Kernel:
    terms, (builder, fixed_point, peaks, _), size = _declared("greatest_term", binning, target)
    zero = builder.constant(0, int32)
    greatest = builder.variable(zero)
    with builder.loop(terms.own.first + terms.x, terms.own.stop, THREADS, unroll=8) as position:
        value = terms.values.at(position)
        peak = fixed_point.is_finite(value).select(fixed_point.peak(value), 0)
        greatest.set(maximum(greatest.get(), peak))
    total = GroupScan(builder, THREADS, int32).total(greatest.get(), maximum, zero)
    builder.store(peaks, size, total, terms.x.eq(0), "max")
    return builder.kernel


def large_terms_kernel(binning: Binning, target: Target) -> Kernel:
    terms, sums, size = _declared("large_terms", binning, target)
    builder, peak = sums.builder, sums.builder.load(sums.peaks, size).at_least(1)
    for cell, value in terms.each(size.like(0)):
        is_large = sums.fixed_point.is_exact(value, peak) & value.ne(0)
        with builder.when(is_large):
            sums.add(cell + size, value, peak)
        with builder.when(~is_large):
            sums.raise_peak(cell, value)
    return builder.kernel


def small_terms_kernel(binning: Binning, target: Target) -> Kernel:
    terms, sums, size = _declared("small_terms", binning, target)
    builder, peak = sums.builder, sums.builder.load(sums.peaks, size).at_least(1)
    for cell, value in terms.each(size.like(0)):
        with builder.when(~sums.fixed_point.is_exact(value, peak) & value.ne(0)):
            sums.add(cell, value)
    return builder.kernel


def joining_kernel(binning: Binning, target: Target) -> Kernel:
    """A thread for each bin. Its last buffer is the result."""
    terms, sums, size = _declared("join_limbs", binning, target)
    builder = sums.builder
    result, cell = builder.buffer(binning.dtype, True), builder.global_thread(THREADS, size.dtype)
    with builder.when(cell < size):
        large = sums.total(cell + size, builder.load(sums.peaks, size).at_least(1))
        small = sums.total(cell)
        builder.store(result, cell, terms.base.at(cell) + large.eq(0).select(small, large + small))
    return builder.kernel
