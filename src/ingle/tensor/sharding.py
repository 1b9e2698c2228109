"""How a tensor is split over a group."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from ingle.core.errors import ArgumentTypeError, AxisError, ShardingError
from ingle.core.old_pickles import keep_old_names
from ingle.core.public import public
from ingle.core.shapes import Shape, as_integer


class _NoSuchAxisError(ShardingError, AxisError):
    """The axis to split is out of range."""


@public("ingle")
@dataclass(frozen=True, slots=True, repr=False)
class Sharding:
    """What each member of a group holds of a tensor."""

    kind: Literal["replicated", "split", "partial_sum"]
    axis: int | None = None
    blocks: int = 1

    @classmethod
    def replicated(cls) -> Sharding:
        """Each member holds all of it."""
        return cls("replicated")

    @classmethod
    def split(cls, axis: int, *, blocks: int = 1) -> Sharding:
        """Each member holds a part of one axis; leading members take the remainder.

        With `blocks`, the axis is that many equal blocks and each is split on its own. A weight
        that joins the query, key and value projections has three.
        """
        if as_integer("split", "blocks", blocks) < 1:
            raise ShardingError(f"split: blocks must be at least 1, not {blocks}")
        return cls("split", as_integer("split", "the axis", axis), int(blocks))

    @classmethod
    def partial_sum(cls) -> Sharding:
        """Each member holds a term of it. Ops give this; it can't be asked for."""
        return cls("partial_sum")

    def __repr__(self) -> str:
        axis = "" if self.axis is None else self.axis
        blocks = "" if self.blocks == 1 else f", blocks={self.blocks}"
        return f"Sharding.{self.kind}({axis}{blocks})"


REPLICATED = Sharding.replicated()


def fitted(sharding: Sharding, shape: Shape) -> Sharding:
    """`sharding`, checked against a shape, with its axis counted from the front."""
    if not isinstance(sharding, Sharding):
        raise ArgumentTypeError(
            f"with_sharding: needs a Sharding, such as Sharding.split(0), not {sharding!r}"
        )
    if sharding.kind == "partial_sum":
        raise ShardingError(
            "with_sharding: a partial sum only comes out of ops; "
            "ask for Sharding.split(axis) or Sharding.replicated()"
        )
    if sharding.axis is None:
        return sharding
    if not -len(shape) <= sharding.axis < len(shape):
        raise _NoSuchAxisError(f"with_sharding: shape {shape} has no axis {sharding.axis} to split")
    if shape[sharding.axis] % sharding.blocks:
        raise ShardingError(
            f"with_sharding: axis {sharding.axis} of shape {shape} "
            f"isn't {sharding.blocks} equal blocks"
        )
    return replace(sharding, axis=sharding.axis % len(shape))


keep_old_names(globals())
