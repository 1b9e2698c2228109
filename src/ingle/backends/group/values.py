"""A group's handle, and the states that it can be in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ingle.backends.group import pieces
from ingle.backends.group.layouts import PARTIAL, REPLICATED, ZEROS, Layout, Split, part_of
from ingle.backends.group.team import Member
from ingle.core.dtypes import Array, Number
from ingle.device.backend import Backend, Handle
from ingle.ir.op import Spec
from ingle.tensor.sharding import Sharding


class Held(NamedTuple):
    """On the members: a part for each of this process's."""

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
        piece = by_block(self.array, split)[
            (*[slice(None)] * (split.axis + 1), slice(span.start, span.stop))
        ]
        shape = part_of(spec, split, member.rank).shape
        upload = member.backend.upload
        return member.guarded(lambda: upload(np.ascontiguousarray(piece).reshape(shape)))()


class OnOneMember(NamedTuple):
    """A value that came from a member's own device, and is not yet on the others."""

    source: Backend
    handle: Handle
    layout: Layout = REPLICATED

    def part(self, member: Member, spec: Spec, split: Split | None) -> Handle:
        piece = self.handle
        if split is not None:
            piece = copy_own(member._replace(backend=self.source), piece, spec, split)
        return send(piece, part_of(spec, split or REPLICATED, member.rank), self.source, member)


State: TypeAlias = Held | Filled | OnHost | OnOneMember


class Sharded:
    """A value of a group. Its state may change to one that is cheaper to use; the value doesn't.

    A new value waits outside the members until its first use says which parts they need, and a
    partial sum that has been reduced keeps its total.
    """

    __slots__ = ("_first_layout", "digest", "state")

    def __init__(self, state: State, digest: int) -> None:
        self.state = state
        self.digest = digest
        """Of what it was computed from, if the group spans processes."""
        self._first_layout = state.layout

    @property
    def sharding(self) -> Sharding:
        layout = self._first_layout
        if isinstance(layout, Split):
            return Sharding("split", layout.axis, layout.blocks)
        return Sharding.partial_sum() if layout is PARTIAL else Sharding.replicated()


def cut(member: Member, handle: Handle, spec: Spec, split: Split, rank: int) -> Handle:
    """The piece of a whole value that is meant for `rank`. It may be a view."""
    attrs = {"axis": split.axis, "blocks": split.blocks, "span": split.span(rank)}
    return member.run(pieces.cut, [handle], [spec], **attrs)


def copy_own(member: Member, handle: Handle, spec: Spec, split: Split) -> Handle:
    """A member's own piece, in memory that doesn't keep the rest of the value alive."""
    piece = cut(member, handle, spec, split, member.rank)
    return member.guarded(member.backend.copy)(piece, part_of(spec, split, member.rank))


def cut_up(member: Member, handle: Handle, spec: Spec, split: Split) -> list[Handle]:
    """A piece for each member."""
    return [cut(member, handle, spec, split, to) for to in range(len(split.sizes))]


def join(member: Member, parts: Sequence[Handle], specs: Sequence[Spec], split: Split) -> Handle:
    return member.run(pieces.join, parts, specs, axis=split.axis, blocks=split.blocks)


def send(handle: Handle, spec: Spec, source: Backend, member: Member) -> Handle:
    return handle if source is member.backend else member.backend.receive(source, handle, spec)


def by_block(array: Array, split: Split) -> Array:
    """The array with the split axis as two: which block, and where in it."""
    shape, axis = array.shape, split.axis
    inner = (split.blocks, shape[axis] // split.blocks)
    return array.reshape(*shape[:axis], *inner, *shape[axis + 1 :])
