"""Keeps the old values of updated tensors after a failure that the host knows of."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ingle.compiler.schedule.commits import Cancellation
from ingle.engine.deferred_errors import DeferredErrors, PendingChecks
from ingle.engine.execute import Allocate, Execution, Result
from ingle.engine.plan import Plan


def failure_among(
    checks: DeferredErrors, plan: Plan, doubts: dict[PendingChecks, int]
) -> Cancellation | None:
    """What to leave out of a plan, if an input that its updates depend on has failed.

    The plan's own kernels can't tell, so this waits for the checks of earlier launches. A new
    failure cancels the rest of the step. One that was raised, or that has cost an earlier step,
    cancels only the updates that depend on it, unless one is an optimizer's: those go together.
    """
    updates = plan.updates
    if not updates or not (failed := checks.failed_among(doubts, updates.exposed_inputs)):
        return None
    inputs = _union(bits for _, bits in failed)
    stepped = inputs & updates.stepped_inputs
    fatal = stepped | _union(bits for check, bits in failed if check.is_news)
    return Cancellation(inputs, fatal, drops_step=bool(stepped))


def conclude(
    execution: Execution, key: Any, plan_for: Callable[[Any], Plan], allocate: Allocate
) -> Iterator[Result]:
    """The results of a plan that has updates, with the old value for each that failed."""
    checks, updates, failure = execution.resources.checks, execution.plan.updates, key[2]
    assert updates
    (tests,) = checks.inherited(execution.doubts, [updates.test_bits])
    results = list(execution.results())
    if failure.inputs:
        failed = tuple(check for check, _ in checks.failed_among(execution.doubts, failure.inputs))
        checks.owe(checks.caller, failed, again=failure.drops_step)
        tests = (*failed, *tests) if updates.drops_last else tests
    if step := execution.first_failed:
        lost = updates.outputs
        for after in (step.order, 0):  # An update that was fused into the step may be what failed.
            without = key[0], key[1], failure._replace(after=after)
            shorter = plan_for(without).updates
            if lost and shorter and shorter.drops_last:
                tests = (*(c for c, _ in checks.failed_among(execution.doubts, step.bit)), *tests)
                for index, result in _recomputed(execution, without, lost, plan_for, allocate):
                    results[index] = result
            lost = [index for index in lost if results[index][0] is None]
    checks.guard_updates(tests)
    return iter(results)


def _recomputed(
    execution: Execution,
    key: Any,
    wanted: list[int],
    plan_for: Callable[[Any], Plan],
    allocate: Allocate,
) -> Iterator[tuple[int, Result]]:
    """Those of the wanted outputs whose inputs the failed run has left as they were."""
    entries, held, failure = key
    slots = execution.slots[: len(entries)]
    gone = _union(1 << slot for slot, given in enumerate(slots) if given is None)

    def plan_of(outputs: list[int]) -> Plan:
        return plan_for((entries, tuple(held[index] for index in outputs), failure))

    outputs = zip(wanted, plan_of(wanted).outputs, strict=True)
    possible = [index for index, output in outputs if not output.sources & gone]
    given = (1 << len(entries)) - 1
    doubts = {some: bits & given for some, bits in execution.doubts.items() if bits & given}
    again = Execution(execution.resources, plan_of(possible), slots, doubts)
    again.run(allocate)
    return zip(possible, again.results(), strict=True)


def _union(masks: Iterable[int]) -> int:
    return functools.reduce(operator.or_, masks, 0)
