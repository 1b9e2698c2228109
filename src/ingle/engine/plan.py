"""A plan: a list of launches, which can run again on other buffers and scalars.

A plan names its buffers and scalars by slot, a position in a list that each run fills. First come
the slots of the queue's entries, then the constants, then the results of the steps.

A dependency mask has a bit for each input, step and index check that a value depends on, directly
or not. The bit's position is the input's slot, the step's first result slot, or a spare slot.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ingle.compiler.layout import Layout
from ingle.engine.runtime import Launch


def picker(slots: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """An `itemgetter` that returns a sequence for any number of slots."""
    if len(slots) > 1:
        return operator.itemgetter(*slots)
    return operator.itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))


@dataclass(slots=True)
class Step:
    """One launch: a fused kernel or a routine."""

    name: str
    bind: Callable[[], Launch]
    """Compiles the step. Its first run calls this, and keeps the result in `launch`."""
    source: Callable[[], str]
    reads: list[int]
    writes: list[tuple[int, int]]
    """The slot and the size in bytes of each buffer to allocate."""
    scalars: Sequence[int]
    base: int | None = None
    """For a scatter or a slice write: the slot of the tensor that it changes."""
    accumulates: bool = False
    """It combines values with those in its base, so running it twice gives a wrong result."""
    checked_sizes: tuple[int, ...] = ()
    """The axis size that each gather or scatter checks its indices against."""
    check_bits: tuple[int, ...] = ()
    """Each of those checks' bit in dependency masks."""
    may_alias: dict[int, list[int]] = field(default_factory=dict)
    """By result slot, the plan inputs that the kernel could overwrite with that result."""
    dependencies: list[int] = field(default_factory=list)
    """Each result's dependency mask."""
    order: float = 0
    """The `DagNode.order` of its first node."""
    launch: Launch | None = None

    # Set by the memory planner.
    frees: list[int] = field(default_factory=list)
    """The slots whose last use this is."""
    consumes_base: bool = False
    """The base is dead afterwards and is not also an operand, so it can be changed in place."""
    reuses: dict[int, int] = field(default_factory=dict)
    """By result slot, the input to overwrite if nothing outside the plan holds it."""

    pick_buffers: Callable[[list[Any]], Sequence[Any]] = field(init=False)
    pick_scalars: Callable[[list[Any]], Sequence[Any]] = field(init=False)

    def __post_init__(self) -> None:
        self.pick_buffers = picker([*self.reads, *(slot for slot, _ in self.writes)])
        self.pick_scalars = picker(self.scalars)

    @property
    def bit(self) -> int:
        return 1 << self.writes[0][0]


class Output(NamedTuple):
    slot: int | None
    """`None` if it has no elements."""
    offset: int
    layout: Layout
    dependencies: int


class Updates(NamedTuple):
    """The outputs that replace a tensor's value. `Commits` describes the other fields."""

    outputs: list[int]
    update_inputs: int
    optimizer_inputs: int
    guard_mask: int
    """The index checks that decide, on the device, whether the updates take effect."""
    cancels_last: bool


class Plan(NamedTuple):
    extra_slots: list[Any]
    """The slots after the queue's: the constants, then `None` for each result."""
    steps: list[Step]
    outputs: list[Output]
    writes_in_place: bool = False
    """Some step destroys an operand, so it can't be run again after an interrupt."""
    updates: Updates | None = None
