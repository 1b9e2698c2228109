"""The index checks of a plan that is launched as a whole. There may be hundreds."""

from __future__ import annotations

import itertools

from ingle.engine.deferred_errors import CheckMasks, DeferredErrors, PendingChecks, union
from ingle.engine.memory import Storage
from ingle.engine.plan import Plan


class RunChecks:
    """Their flags are consecutive words, in the order of the steps."""

    def __init__(self, plan: Plan) -> None:
        self.sizes = [plan.numbers[size] for step in plan.steps for size in step.checked_sizes]
        self.bits = [bit for step in plan.steps for bit in step.check_bits]
        counts = (len(step.checked_sizes) for step in plan.steps)
        self._firsts = [*itertools.accumulate(counts, initial=0)]
        self.dependencies = [output.dependencies for output in plan.outputs]
        """Each output's mask, and then the one that guards the updates."""
        self.dependencies.append(plan.updates.guard_mask if plan.updates else 0)
        all_checks = union(self.bits)
        self._masks = [each & all_checks for each in self.dependencies]
        self._distinct_masks = set(filter(None, self._masks))

    def flags_of(self, step: int, first: Storage) -> list[Storage]:
        return [first.window(4 * word) for word in range(*self._firsts[step : step + 2])]

    def begin(
        self, errors: DeferredErrors, masks: CheckMasks
    ) -> tuple[Storage | None, list[PendingChecks]]:
        """The first flag, and the pending checks for `dependencies`. `masks` has the inputs'."""
        if not self.sizes:
            return None, errors.propagate(masks, self.dependencies)
        if not masks or all(check.passed for checks in masks for check in checks):
            summaries, flag = errors.begin_run(self.sizes, self.bits, self._distinct_masks)
            return flag, [*map(summaries.get, self._masks, itertools.repeat(()))]
        checks, flags = errors.begin(self.sizes)
        masks = masks | dict(zip(zip(checks), self.bits, strict=True))
        return flags[0], errors.propagate(masks, self.dependencies)
