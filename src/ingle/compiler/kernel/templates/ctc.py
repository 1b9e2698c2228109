"""The forward recursion of connectionist temporal classification, with a group for each sample.

Buffers: the emissions, whether each state may be skipped to, and the arrivals.
Parameters: the frames, the batch and the states.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ingle.compiler.kernel import transcendental
from ingle.compiler.kernel.builder import Builder, Mask, Register
from ingle.compiler.kernel.ir import Kernel
from ingle.compiler.kernel.target import Target
from ingle.compiler.kernel.templates.cpu.vectors import edge_masks, lanes_of
from ingle.core.dtypes import DType, int32

PADDING = 2
"""The places ahead of a row's first state, which no path comes from."""


class Paths(NamedTuple):
    dtype: DType
    index_dtype: DType
    never: float
    capacity: int
    """The elements of each of the two rows in shared memory: a power of 2, with the padding."""
    threads: int


def _log_sum(*terms: Register) -> Register:
    first, second, third = terms
    peak = first.at_least(second).at_least(third)
    first, second, third = (transcendental.function("exp", each - peak) for each in terms)
    return transcendental.function("log", first + second + third) + peak


def arrivals_kernel(paths: Paths, target: Target) -> Kernel:
    builder, dtype, index = Builder("ctc_arrivals", target), paths.dtype, paths.index_dtype
    emissions, may_skip = builder.buffer(dtype), builder.buffer(int32)
    arrivals = builder.buffer(dtype, writable=True)
    frames, batch, states = (builder.parameter(index) for _ in range(3))
    lanes = 1 if target.is_gpu else lanes_of(dtype, target)
    # Frames take turns with two rows, so one barrier a frame is enough.
    rows = builder.shared(dtype, 2 * paths.capacity)
    sample, never = builder.place("group", index) * states, builder.constant(paths.never, dtype)
    thread = builder.place("x", index) if target.is_gpu else builder.constant(0, index)

    def own_states() -> Iterator[tuple[Register, Mask]]:
        with builder.loop(thread, states, paths.threads * lanes) as state:
            for (mask,) in [[None]] if target.is_gpu else edge_masks(states - state, lanes):
                yield state, mask

    with builder.loop(thread, thread.like(PADDING), paths.threads) as place:
        builder.store(rows, place, never)
        builder.store(rows, place + paths.capacity, never)
    for state, mask in own_states():
        number = state if target.is_gpu else state + builder.ramp(index, lanes)
        start = (number < 2).select(0, never)
        builder.store(arrivals, sample + state, start, mask)
        emitted = builder.load(emissions, sample + state, mask, lanes)
        builder.store(rows, state + PADDING, start + emitted, mask)
    with builder.loop(0, frames) as frame:
        if target.is_gpu:
            builder.do("barrier")
        read, following = (frame & 1) * paths.capacity, (frame + 1) * batch * states + sample
        emitting = (frame + 1).at_most(frames - 1) * batch * states + sample
        for state, mask in own_states():
            emitted = builder.load(emissions, emitting + state, mask, lanes)
            skipped, moved, stayed = (
                builder.load(rows, read + state + i, mask, lanes) for i in range(3)
            )
            is_allowed = builder.load(may_skip, sample + state, mask, lanes).ne(0)
            arrived = _log_sum(is_allowed.select(skipped, never), moved, stayed)
            builder.store(arrivals, following + state, arrived, mask)
            builder.store(rows, paths.capacity - read + state + PADDING, arrived + emitted, mask)
    return builder.kernel
