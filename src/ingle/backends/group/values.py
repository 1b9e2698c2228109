"""A group's handle, and the states that it can be in."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ingle.backends.group.generated import Generated
from ingle.backends.group.layouts import PARTIAL, REPLICATED, ZEROS, Layout, Split, part_of
from ingle.backends.group.member import Member
from ingle.core.dtypes import Array, Number
from ingle.device.backend import Backend, Handle
from ingle.ir.op import Spec
from ingle.tensor.sharding import Sharding


class OnMembers(NamedTuple):
    """A part for each of this process's members."""

    layout: Layout
    parts: Sequence[Handle]


class Filled(NamedTuple):
    """One number everywhere, not yet on any member."""

    value: Number

    @property
    def layout(self) -> Layout:
        return ZEROS if self.value == 0 else REPLICATED

    def part(self, member: Member, spec: Spec, split: Split | None) -> Handle:
        return member.fill(part_of(spec, split or REPLICATED, member.rank), self.value)


class OnHost(NamedTuple):
    """An array that is not yet uploaded."""

    array: Array
    layout: Layout = REPLICATED

    def part(self, member: Member, spec: Spec, split: Split | None) -> Handle:
        if split is None:
            return member.upload(self.array)
        span = split.span(member.rank)
        shard = by_block(self.array, split)[
            (*[slice(None)] * (split.axis + 1), slice(span.start, span.stop))
        ]
        shape = part_of(spec, split, member.rank).shape
        upload = member.backend.upload
        return member.guarded(lambda: upload(np.ascontiguousarray(shard).reshape(shape)))()


class OnOneMember(NamedTuple):
    """A value that came from a member's own device, and is not yet on the others."""

    source: Backend
    handle: Handle
    layout: Layout = REPLICATED

    def part(self, member: Member, spec: Spec, split: Split | None) -> Handle:
        if split is None:
            return member.receive(self.source, self.handle, spec)
        shard = member._replace(backend=self.source).copy_own_shard(self.handle, spec, split)
        return member.receive(self.source, shard, part_of(spec, split, member.rank))


class InFlight(NamedTuple):
    """The result of a collective that may still be running."""

    layout: Layout
    wait: Callable[[], Sequence[Handle]]
    """Gives the parts."""


State: TypeAlias = OnMembers | Filled | Generated | OnHost | OnOneMember | InFlight


class Sharded:
    """A value of a group. Its state may change to one that is cheaper to use; the value doesn't.

    A new value is distributed lazily, when its first use says which parts the members need. A
    partial sum that has been all-reduced keeps the result.
    """

    __slots__ = ("_first_layout", "fingerprint", "state")

    def __init__(self, state: State, fingerprint: int) -> None:
        self.state = state
        self.fingerprint = fingerprint
        """See `fingerprints`. It is compared only if the group spans processes."""
        self._first_layout = state.layout

    def settled(self) -> OnMembers | Filled | Generated | OnHost | OnOneMember:
        """The state, once the collective that gives it has finished."""
        state = self.state
        if isinstance(state, InFlight):
            state = self.state = OnMembers(state.layout, state.wait())
        return state

    @property
    def sharding(self) -> Sharding:
        layout = self._first_layout
        if isinstance(layout, Split):
            return Sharding("split", layout.axis, layout.blocks)
        return Sharding.partial_sum() if layout is PARTIAL else Sharding.replicated()


def by_block(array: Array, split: Split) -> Array:
    """The array with the split axis as two: which block, and where in it."""
    shape, axis = array.shape, split.axis
    inner = (split.blocks, shape[axis] // split.blocks)
    return array.reshape(*shape[:axis], *inner, *shape[axis + 1 :])
