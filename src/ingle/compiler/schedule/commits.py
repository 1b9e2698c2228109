"""Updates that take effect only if the ops before them succeed, as on an eager device.

A bad index is found on the device, after the update has been launched, so the kernel itself
chooses between the old value and the new. A failure that the host knows of is planned for.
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
    """Which updates a plan must leave out. Inputs are given as a bit for each slot."""

    inputs: int = 0
    """Those that depend on one of these."""
    fatal_inputs: int = 0
    """Those that follow the first use of one of these."""
    after: float = math.inf
    """Those from this `DagNode.order` on."""
    drops_step: bool = False
    """All of an optimizer's."""


NO_CANCELLATION = Cancellation()


class Commits:
    def __init__(self, dag: Dag, target: Target, failure: Cancellation) -> None:
        self._dag, self._target, self._failure = dag, target, failure
        self._all_inputs = (1 << dag.given) - 1
        self._checks: dict[tuple[DagNode, int, bool], int] = {}
        """A bit for `DagNode.origins`, for each set of indices and the size that bounds them."""
        self._untested: list[tuple[DagNode, int, bool]] = []
        self._all_in_range: DagNode | None = None
        self.results: set[DagNode] = set()
        self.exposed_inputs = 0
        """The inputs whose failure would spoil an updated value."""
        self.stepped_inputs = 0
        """Those of them that an optimizer's updates use."""
        self._checks_at_first_step: int | None = None
        self.splits_step = False
        """A bad index could cancel the last update, and leave an optimizer's before it."""
        self.tests: list[DagNode] = []
        """The nodes that report what made a guarded update keep its old value."""
        self.guarded: dict[DagNode, DagNode] = {}
        """Each node that chooses between two values, and the old one."""
        self.drops_last = False

    def note_indices(
        self, result: DagNode, indices: DagNode, size: int, from_the_end: bool = True
    ) -> DagNode:
        """`result`, marked as right only if the indices are in range for `size`."""
        while indices.op in ("reshape", "permute", "broadcast_to") or (
            indices.op == "copy" and indices.inputs[0].size
        ):
            indices = indices.inputs[0]
        check = indices, size, from_the_end
        if check not in self._checks:
            self._checks[check] = 1 << (self._dag.given + len(self._checks))
            self._untested.append(check)
        result.origins |= self._checks[check]
        return result

    def commit(self, old: DagNode, new: DagNode, *, is_step: bool = False) -> DagNode:
        """The value that a tensor has after an update, which may be an optimizer's step."""
        dag, failure = self._dag, self._failure
        exposed = new.origins & ~old.origins & self._all_inputs
        self.exposed_inputs |= exposed
        if is_step:
            self.stepped_inputs |= exposed
            if self._checks_at_first_step is None:
                self._checks_at_first_step = len(self._checks)
        self.splits_step = self._checks_at_first_step not in (None, len(self._checks))
        self.drops_last = bool(
            exposed & failure.inputs
            or (is_step and failure.drops_step)
            or dag.inputs_so_far & failure.fatal_inputs
            or dag.count >= failure.after
        )
        all_checks = ((1 << len(self._checks)) - 1) << dag.given
        if self.drops_last or not new.size:
            result = old
        elif all_checks & ~old.origins:
            result = self._guard(old, new)
        else:
            result = new  # Any failure so far has spoiled the old value too.
        self.results.add(result)
        return result

    def _guard(self, old: DagNode, new: DagNode) -> DagNode:
        dag, in_range, write = self._dag, self._in_range(), _unshaped(new)
        if write in self.guarded and write.inputs[-1] is in_range and _starts_from(write, old):
            return new
        is_plain_write = write.op == "write_slice" or (write.op == "scatter" and not write.attr[1])
        if is_plain_write and _starts_from(write, old):  # Masking the write keeps it in place.
            inputs, kept = [*write.inputs[:3], in_range], write.inputs[0]
            chosen = dag.node(write.op, inputs, write.shape, write.dtype, write.attr)
        else:
            chosen, kept = dag.elementwise("where", in_range, new, old), old
        chosen.origins = chosen.origins & self._all_inputs | kept.origins
        self.guarded[chosen] = kept
        return dag.reshape(chosen, new.shape)

    def _in_range(self) -> DagNode:
        """Whether all indices so far are. Sets of equal length share one reduction."""
        by_length: dict[int, list[DagNode]] = {}
        for check in self._untested:
            by_length.setdefault(check[0].size, []).append(self._test(*check))
        self._untested = []
        verdicts = [
            self._dag.reshape(
                split_reductions.reduce(self._dag, self._target, "min", each, [0]), ()
            )
            for each in map(self._both, by_length.values())
        ]
        self._all_in_range = self._both([*filter(None, [self._all_in_range]), *verdicts])
        return self._all_in_range

    def _both(self, conditions: Sequence[DagNode]) -> DagNode:
        return functools.reduce(functools.partial(self._dag.elementwise, "bitwise_and"), conditions)

    def _test(self, indices: DagNode, size: int, from_the_end: bool) -> DagNode:
        dag, flat = self._dag, self._dag.reshape(indices, (indices.size,))
        least, most = dtypes.integer_range(flat.dtype)
        low = dag.constant(max(-size if from_the_end else 0, least), flat.dtype)
        high = dag.constant(min(size - 1, most), flat.dtype)
        # The op itself may never be computed, or only in part, so this test reports the index.
        if from_the_end:
            test = checked = dag.gather(dag.full(True, (size,), dtypes.bool_), flat, 0)
        else:
            checked = dag.node("checked_index", [flat], flat.shape, flat.dtype, size)
            test = dag.node("less_equal", (checked, high), flat.shape, dtypes.bool_)
        self.tests.append(checked)
        bounds = ((low, flat), (flat, high))
        inside = [dag.node("less_equal", pair, flat.shape, dtypes.bool_) for pair in bounds]
        return self._both([*inside, test])


def _unshaped(node: DagNode) -> DagNode:
    return node.inputs[0] if node.op == "reshape" else node


def _starts_from(write: DagNode, old: DagNode) -> bool:
    return _unshaped(write.inputs[0]) is _unshaped(old)
