"""The ops that one thread has queued since its last flush."""

from __future__ import annotations

import enum
from typing import Any

from ingle.compiler.layout import LayoutForm
from ingle.core.shapes import Shape
from ingle.engine.deferred_errors import Caller, CheckMasks
from ingle.engine.execute import Execution
from ingle.engine.lazy_buffer import LazyBuffer
from ingle.engine.memory import Pool
from ingle.engine.tokens import PlanKey, SlotSizes, Token

SOFT_LIMIT = 3 * 6000
"""A log this long is flushed when its first op comes round again, or else at the hard limit."""
HARD_LIMIT = 2 * SOFT_LIMIT


class Weight(enum.IntEnum):
    """How much an op computes, which decides whether planning it pays at once."""

    SMALL = 0
    MEDIUM = 1
    LARGE = 2

    @classmethod
    def of(cls, elements: int) -> Weight:
        return cls.SMALL if elements < 1 << 15 else cls.MEDIUM if elements < 1 << 21 else cls.LARGE


class Segment:
    __slots__ = (
        "caller",
        "check_masks",
        "execution",
        "first_token",
        "held",
        "is_planned",
        "key",
        "limit",
        "log",
        "lookups",
        "pool",
        "sizes",
        "weight",
    )

    def __init__(self, first_token: Token, pool: Pool, caller: Caller) -> None:
        self.log: list[Any] = []
        """Three items for each slot: its entry in the key; its storage, its scalar or a weak
        reference to its result; and its sizes. One append adds them, which Ctrl-C can't split."""
        self.check_masks: CheckMasks = {}
        self.first_token, self.pool, self.caller = first_token, pool, caller
        self.limit = SOFT_LIMIT
        """Past this length of the log, an op may begin a new segment. 0 ends a loop's statement."""
        self.weight: int = 0
        """That of its heaviest op."""
        self.is_planned = False
        """It is a piece of another, and isn't to be cut further."""
        self.lookups = 0
        """How often one of its results was indexed with an integer."""
        self.execution: Execution | None = None
        self.key: PlanKey | None = None
        self.sizes: SlotSizes = ()
        self.held: list[LazyBuffer] = []
        """The results that the program still held at the flush. Only these are stored."""

    @property
    def may_fail(self) -> bool:
        """Whether an index may be out of range. Updates are only guarded within the segment."""
        return any(type(entry) is tuple and entry[0].checks_indices for entry in self.log[::3])

    def slot_of(self, value: LazyBuffer) -> int:
        """A value from outside, which must have its storage, becomes an input."""
        if value.segment is self:
            return value.slot
        slot, layout = len(self.log) // 3, value.layout
        self.log += layout.form, value.storage, layout.sizes
        if checks := value.pending_checks:
            self.check_masks[checks] = self.check_masks.get(checks, 0) | 1 << slot
        value.segment, value.slot = self, slot
        return slot

    def shape_at(self, wanted: int) -> Shape | None:
        """The shape of a slot's value, from the ops' rules. `None` if one has no such rule."""
        shapes: list[Shape] = []
        for entry, sizes in zip(self.log[: 3 * wanted + 1 : 3], self.log[2::3], strict=False):
            if type(entry) is tuple:
                call = entry[0].call([shapes[operand] for operand in entry[1:]], sizes)
                if call is None:
                    return None
                shapes += (spec.shape for spec in call.outputs)
            elif entry is not None:
                shapes.append(entry.layout(sizes).shape if type(entry) is LayoutForm else ())
        return shapes[wanted]
