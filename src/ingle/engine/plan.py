"""A plan: a list of launches, which can run again on other buffers and scalars.

It is a `Template`, which all sizes share, and a `Binding`, which has the numbers for one of them.

A plan names its buffers and scalars by slot, a position in a list that each run fills. First come
the slots of the queue's entries, then the constants, then the results of the steps.

A dependency mask has a bit for each input, step and index check that a value depends on, directly
or not. The bit's position is the input's slot, the step's first result slot, or a spare slot.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from ingle.compiler.layout import Layout
from ingle.engine.runtime import Launch

_RUNS_BEFORE_REPLAY = 4


def picker(slots: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """An `itemgetter` that returns a sequence for any number of slots."""
    if len(slots) > 1:
        return operator.itemgetter(*slots)
    return operator.itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))


@dataclass(slots=True)
class Step:
    """One launch: a fused kernel or a routine. A size is a position in `Binding.numbers`."""

    name: str
    launcher: int
    """A position in `Template.launchers`. Steps that differ only in their buffers share one."""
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
    can_record: bool = True
    dependencies: list[int] = field(default_factory=list)
    """Each result's dependency mask."""
    order: float = 0
    """The `DagNode.order` of its first node."""

    # Set by the memory planner.
    slack: int = 1
    """How many times larger than its results their blocks may be."""
    is_temporary: bool = False
    """None of its results is an output."""
    frees: list[int] = field(default_factory=list)
    """The slots whose last use this is."""
    hands_on: list[tuple[int, int]] = field(default_factory=list)
    """Some of those, each with a later result's slot that takes over its block."""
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


class Launcher(Protocol):
    """Each method takes the launcher's entry of `Binding.arguments`."""

    def bind(self, *arguments: Any) -> Launch: ...

    def source(self, *arguments: Any) -> str: ...


class Output(NamedTuple):
    slot: int | None
    """`None` if it has no elements."""
    dependencies: int


class Updates(NamedTuple):
    """The outputs that replace a tensor's value. `Commits` describes the other fields."""

    outputs: list[int]
    update_inputs: int
    optimizer_inputs: int
    guard_mask: int
    """The index checks that decide, on the device, whether the updates take effect."""
    cancels_last: bool


class Template(NamedTuple):
    steps: list[Step]
    launchers: list[Launcher]
    outputs: list[Output]
    updates: Updates | None = None


class Binding(NamedTuple):
    extra_slots: list[Any]
    """The slots after the queue's: the constants, then `None` for each result."""
    numbers: Sequence[int]
    arguments: Sequence[tuple[Any, ...]]
    offsets: Sequence[int]
    """Each output's, in bytes."""
    layouts: Sequence[Layout]


class Plan:
    __slots__ = (
        "_arguments",
        "_launchers",
        "extra_slots",
        "launches",
        "layouts",
        "misfits",
        "numbers",
        "offsets",
        "outputs",
        "replay",
        "replays_from",
        "runs",
        "runs_as_generic",
        "steps",
        "updates",
    )

    def __init__(self, template: Template, binding: Binding) -> None:
        self.steps, self._launchers, self.outputs, self.updates = template
        self.extra_slots, self.numbers, self._arguments, self.offsets, self.layouts = binding
        self.launches: list[Launch | None] = [None] * len(self._launchers)
        """By launcher. Each is made, and its kernel compiled, when it first runs."""
        self.runs = 0
        self.runs_as_generic = 0
        """If it was bound from symbolic sizes, when to consider planning for its own."""
        self.replay: Any = None
        self.replays_from: float = _RUNS_BEFORE_REPLAY
        self.misfits = 0
        """How many runs its replay couldn't serve, since an input that it overwrites was held."""

    def launch(self, step: Step) -> Launch:
        launch = self.launches[step.launcher]
        if launch is None:
            launch = self._launchers[step.launcher].bind(*self._arguments[step.launcher])
            self.launches[step.launcher] = launch
        return launch

    def source(self, step: Step) -> str:
        return self._launchers[step.launcher].source(*self._arguments[step.launcher])

    @property
    def written_bytes(self) -> int:
        return sum(self.numbers[size] for step in self.steps for _, size in step.writes)


def empty_plan() -> Plan:
    return Plan(Template([], [], []), Binding([], (), (), (), ()))
