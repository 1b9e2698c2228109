"""Exactly which elements of a value each member holds."""

from __future__ import annotations

import enum
import math
from typing import NamedTuple, TypeAlias

from ingle.core.shapes import Shape, with_size
from ingle.ir.op import Spec


class Unsplit(enum.Enum):
    """The layouts in which each member's part has the value's own shape."""

    REPLICATED = enum.auto()
    PARTIAL = enum.auto()
    """The value is the sum of the parts."""
    ZEROS = enum.auto()
    """Replicated and known to be zero, so it is a partial sum too."""
    FACTOR = enum.auto()
    """A Python number of moderate size, which can scale a partial sum's terms one by one."""

    __hash__ = object.__hash__  # Every op hashes its operands' layouts, and Enum's hash is slow.


REPLICATED, PARTIAL, ZEROS, FACTOR = Unsplit


class Split(NamedTuple):
    """The axis is `blocks` equal blocks, and member `i` holds `sizes[i]` elements of each.

    Ops keep whatever sizes arise, even zero, rather than move data to even them out.
    """

    axis: int
    sizes: tuple[int, ...]
    blocks: int = 1

    @classmethod
    def even(cls, axis: int, extent: int, members: int, blocks: int = 1) -> Split:
        share, remainder = divmod(extent // blocks, members)
        return cls(axis, tuple(share + (rank < remainder) for rank in range(members)), blocks)

    @property
    def block(self) -> int:
        """The length of one block."""
        return sum(self.sizes)

    def span(self, rank: int) -> range:
        """A member's positions within each block."""
        start = sum(self.sizes[:rank])
        return range(start, start + self.sizes[rank])

    def along(self, axis: int, extent: int) -> Split | None:
        """The same proportions on another axis, if they come to whole elements there."""
        whole = self.block * self.blocks
        if any(size * extent % whole for size in self.sizes):
            return None
        return Split(axis, tuple(size * extent // whole for size in self.sizes), self.blocks)

    def reshaped(self, old: Shape, new: Shape) -> Split | None:
        """The split of shape `new` that gives each member the same elements, if there is one."""
        repeats = math.prod(old[: self.axis]) * self.blocks
        runs = [size * math.prod(old[self.axis + 1 :]) for size in self.sizes]
        for axis in range(len(new)):
            blocks, spare = divmod(repeats, math.prod(new[:axis]))
            inner = math.prod(new[axis + 1 :])
            if not spare and not any(run % inner for run in runs):
                return Split(axis, tuple(run // inner for run in runs), blocks)
        return None


Layout: TypeAlias = Unsplit | Split


def part_of(spec: Spec, layout: Layout, rank: int) -> Spec:
    """The spec of one member's part."""
    if not isinstance(layout, Split):
        return spec
    extent = layout.sizes[rank] * layout.blocks
    return Spec(with_size(spec.shape, layout.axis, extent), spec.dtype)


def parts_of(spec: Spec, split: Split) -> list[Spec]:
    """The spec of each member's shard."""
    return [part_of(spec, split, rank) for rank in range(len(split.sizes))]


def overlap(first: range, second: range) -> range:
    start = max(first.start, second.start)
    return range(start, max(start, min(first.stop, second.stop)))
