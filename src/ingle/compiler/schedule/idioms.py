"""What translation keeps so that an idiom, a pattern of several calls, can become one routine.

An idiom is recognised at its last call, and looks back. It *bypasses* values that nothing else
should need. If something does, the work would be done twice, so translation starts again without.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ingle.compiler.schedule.dag import DagNode, needed_by
from ingle.ir.op import Call, Op


class Origin(NamedTuple):
    call: Call
    inputs: Sequence[DagNode]
    slot: int


class Origins:
    def __init__(self, needed: frozenset[int] = frozenset()) -> None:
        self.slot = 0
        """Of the queue's entry that is being translated."""
        self.needed = needed
        """The slots that can't be bypassed."""
        self.bypassed: dict[DagNode, Any] = {}
        """With whatever the idiom wants to know about each later."""
        self._origins: dict[DagNode, Origin] = {}

    def note(self, node: DagNode, call: Call, inputs: Sequence[DagNode]) -> None:
        self._origins[node] = Origin(call, inputs, self.slot)

    def of(self, node: DagNode, *ops: Op) -> Origin | None:
        """The outermost call that made a node, if it is of one of these ops."""
        found = self._origins.get(node)
        return found if found and found.call.op in ops and found.slot not in self.needed else None

    def wrongly_bypassed(self, outputs: Iterable[DagNode]) -> frozenset[int]:
        needed = self.bypassed.keys() & needed_by(outputs) if self.bypassed else ()
        return frozenset(self._origins[node].slot for node in needed)
