"""Keeps the old values of updated tensors after a failure that the host knows of.

The queued ops are planned again, with a `Cancellation` that leaves the affected updates out.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from ingle.compiler.schedule.commits import Cancellation
from ingle.engine.deferred_errors import CheckMasks, DeferredErrors, union
from ingle.engine.execute import Execution, Result
from ingle.engine.memory import Pool
from ingle.engine.plan import Plan

_PlanFor: TypeAlias = Callable[[Any], Plan]


def cancellation_for(errors: DeferredErrors, plan: Plan, masks: CheckMasks) -> Cancellation | None:
    """Which of a plan's updates to cancel, if an input that they depend on is poisoned.

    The plan's kernels can't see earlier launches' checks, so this waits for them. A new failure
    cancels every later update, as an exception would have. One that is already known cancels only
    the updates that depend on it, and all of an optimizer's if one of those does.
    """
    updates = plan.updates
    if not (updates and masks and (failed := errors.failed_among(masks, updates.update_inputs))):
        return None
    inputs = union(bits for _, bits in failed)
    in_step = inputs & updates.optimizer_inputs
    fatal = in_step | union(bits for check, bits in failed if check.is_new_failure)
    return Cancellation(inputs, fatal, cancels_step=bool(in_step))


def updated_results(
    execution: Execution, key: Any, plan_for: _PlanFor, pool: Pool
) -> Iterator[Result]:
    """The results of a plan that has updates, with the old value for each that failed."""
    errors, updates, cancellation = execution.resources.errors, execution.plan.updates, key[2]
    masks = execution.check_masks
    assert updates
    results = list(execution.results())
    guards = execution.update_checks
    if cancellation.inputs:
        failed = tuple(check for check, _ in errors.failed_among(masks, cancellation.inputs))
        errors.defer_raise(errors.caller, failed, again=cancellation.cancels_step)
        guards = (*failed, *guards) if updates.cancels_last else guards
    if step := execution.first_failed:
        lost = updates.outputs
        # Cancel the updates from the failed step on, and if some are still lost, all of them: an
        # earlier update may have been fused into that step.
        for after in (step.order, 0):
            shorter_key = key[0], key[1], cancellation._replace(after=after)
            shorter = plan_for(shorter_key).updates
            if lost and shorter and shorter.cancels_last:
                guards = (*(c for c, _ in errors.failed_among(masks, step.bit)), *guards)
                for index, result in _recomputed(execution, shorter_key, lost, plan_for, pool):
                    results[index] = result
            lost = [index for index in lost if results[index][0] is None]
    errors.guard_updates(guards)
    return iter(results)


def _recomputed(
    execution: Execution, key: Any, wanted: list[int], plan_for: _PlanFor, pool: Pool
) -> Iterator[tuple[int, Result]]:
    """Compute the `wanted` outputs under a new key, except those whose inputs are gone."""
    entries, held, cancellation = key
    slots = execution.slots[: len(entries)]
    gone = union(1 << slot for slot, value in enumerate(slots) if value is None)

    def plan_of(outputs: list[int]) -> Plan:
        return plan_for((entries, tuple(held[index] for index in outputs), cancellation))

    outputs = zip(wanted, plan_of(wanted).outputs, strict=True)
    possible = [index for index, output in outputs if not output.dependencies & gone]
    given_bits = (1 << len(entries)) - 1
    masks = {c: bits & given_bits for c, bits in execution.check_masks.items() if bits & given_bits}
    again = Execution(execution.resources, plan_of(possible), slots, masks)
    again.run(pool)
    return zip(possible, again.results(), strict=True)
