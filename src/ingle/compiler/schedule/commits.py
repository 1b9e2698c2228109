"""Updates that take effect only if the ops before them succeed, as on an eager device.

A bad index is found on the device, after the update has been launched. So the update is guarded: it
becomes `where(all indices so far are in range, new, old)`. After a failure that the host already
knows of, the ops are planned with a `Cancellation`, and a cancelled update gives the old value.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from ingle.compiler.kernel.target import Target
from ingle.compiler.schedule import split_reductions
from ingle.compiler.schedule.dag import Dag, DagNode
from ingle.core import dtypes


class Cancellation(NamedTuple):
    """Which updates a plan must cancel. A set of inputs is a mask, with a bit for each slot."""

    inputs: int = 0
    """Cancel the updates that depend on one of these inputs."""
    fatal_inputs: int = 0
    """Cancel all updates after the first use of one of these inputs."""
    after: float = math.inf
    """Cancel all updates from this `DagNode.order` on."""
    cancels_step: bool = False
    """Cancel all of an optimizer's updates."""


NO_CANCELLATION = Cancellation()


class Commits:
    """Translates the updates of one plan, and collects what the engine needs for recovery."""

    def __init__(self, dag: Dag, target: Target, cancellation: Cancellation) -> None:
        self._dag, self._target, self._failure = dag, target, cancellation
        self._all_inputs = (1 << dag.given) - 1
        self._checks: dict[tuple[DagNode, int, bool], int] = {}
        """For each index check (indices, axis size, wraps), its bit in `DagNode.depends_on`."""
        self._unguarded: list[tuple[DagNode, int, bool]] = []
        self._all_in_range: DagNode | None = None
        self.results: set[DagNode] = set()
        """The nodes that are tensors' values after an update."""
        self.replaced: dict[DagNode, DagNode] = {}
        """The value that each of those replaces, both without their reshapes."""
        self.update_inputs = 0
        """A mask of the inputs that some update depends on."""
        self.optimizer_inputs = 0
        """The part of that mask that an optimizer's updates depend on."""
        self._checks_at_first_step: int | None = None
        self.splits_step = False
        """An index check follows an optimizer's first update, so it could cancel half a step."""
        self.guard_checks: list[DagNode] = []
        """The nodes that report the bad index when a guard fails."""
        self.guarded: dict[DagNode, DagNode] = {}
        """For each guarded update, the old value that it falls back to."""
        self.cancels_last = False
        """Whether the latest update was cancelled."""

    def note_indices(
        self, result: DagNode, indices: DagNode, size: int, wraps: bool = True
    ) -> DagNode:
        """Mark `result` as valid only if `indices` are in range. Negative ones are if `wraps`."""
        while indices.op in ("reshape", "permute", "broadcast_to") or (
            indices.op == "copy" and indices.inputs[0].size
        ):
            indices = indices.inputs[0]
        check = indices, size, wraps
        if check not in self._checks:
            self._checks[check] = 1 << (self._dag.given + len(self._checks))
            self._unguarded.append(check)
        result.depends_on |= self._checks[check]
        return result

    def commit(self, old: DagNode, new: DagNode, *, is_step: bool = False) -> DagNode:
        """The value that a tensor has after an update, which may be an optimizer's step."""
        dag, cancellation = self._dag, self._failure
        used = new.depends_on & ~old.depends_on & self._all_inputs
        self.update_inputs |= used
        if is_step:
            self.optimizer_inputs |= used
            if self._checks_at_first_step is None:
                self._checks_at_first_step = len(self._checks)
        self.splits_step = self._checks_at_first_step not in (None, len(self._checks))
        self.cancels_last = bool(
            used & cancellation.inputs
            or (is_step and cancellation.cancels_step)
            or dag.inputs_seen & cancellation.fatal_inputs
            or dag.count >= cancellation.after
        )
        all_checks = ((1 << len(self._checks)) - 1) << dag.given
        if self.cancels_last or not new.size:
            result = old
        elif all_checks & ~old.depends_on:
            result = self._guard(old, new)
        else:
            result = new  # No guard: every check so far would poison the old value too.
        self.results.add(result)
        self.replaced[_before_reshape(result)] = _before_reshape(old)
        return result

    def _guard(self, old: DagNode, new: DagNode) -> DagNode:
        dag, in_range, write = self._dag, self._in_range(), _before_reshape(new)
        if write in self.guarded and write.inputs[-1] is in_range and _writes_into(write, old):
            return new
        is_plain_write = write.op == "write_slice" or (write.op == "scatter" and not write.attr[1])
        if is_plain_write and _writes_into(write, old):  # Masking the write keeps it in place.
            inputs, fallback = [*write.inputs[:3], in_range], write.inputs[0]
            chosen = dag.node(write.op, inputs, write.shape, write.dtype, write.attr)
        else:
            chosen, fallback = dag.elementwise("where", in_range, new, old), old
        chosen.depends_on = chosen.depends_on & self._all_inputs | fallback.depends_on
        self.guarded[chosen] = fallback
        return dag.reshape(chosen, new.shape)

    def _in_range(self) -> DagNode:
        """A scalar that says whether all indices so far are in range.

        Index tensors of equal length share one reduction.
        """
        by_length: dict[int, list[DagNode]] = {}
        for check in self._unguarded:
            by_length.setdefault(check[0].size, []).append(self._check_range(*check))
        self._unguarded = []
        results = [
            self._dag.reshape(
                split_reductions.reduce(self._dag, self._target, "min", each, [0]), ()
            )
            for each in map(self._all, by_length.values())
        ]
        self._all_in_range = self._all([*filter(None, [self._all_in_range]), *results])
        return self._all_in_range

    def _all(self, conditions: Sequence[DagNode]) -> DagNode:
        return functools.reduce(functools.partial(self._dag.elementwise, "bitwise_and"), conditions)

    def _check_range(self, indices: DagNode, size: int, wraps: bool) -> DagNode:
        dag, flat = self._dag, self._dag.reshape(indices, (indices.size,))
        least, most = dtypes.integer_range(flat.dtype)
        low = dag.constant(max(-size if wraps else 0, least), flat.dtype)
        high = dag.constant(min(size - 1, most), flat.dtype)
        # The indexing op may be dead code, or computed only in part, so the guard reports too.
        if wraps:
            test = checked = dag.gather(dag.full(True, (size,), dtypes.bool_), flat, 0)
        else:
            checked = dag.node("checked_index", [flat], flat.shape, flat.dtype, size)
            test = dag.node("less_equal", (checked, high), flat.shape, dtypes.bool_)
        self.guard_checks.append(checked)
        bounds = ((low, flat), (flat, high))
        inside = [dag.node("less_equal", pair, flat.shape, dtypes.bool_) for pair in bounds]
        return self._all([*inside, test])


def _before_reshape(node: DagNode) -> DagNode:
    return node.inputs[0] if node.op == "reshape" else node


def _writes_into(write: DagNode, old: DagNode) -> bool:
    return _before_reshape(write.inputs[0]) is _before_reshape(old)
