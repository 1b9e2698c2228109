"""Finds the plan for a key and its sizes, and decides how much planning they are worth.

The first sizes of a key get a plan of their own. Once others come, it is planned on symbolic sizes,
and from then on new sizes only cost their binding. Sizes that then run for long get their own too.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable

from ingle.compiler.routine import Capabilities
from ingle.core.cache import Cache
from ingle.core.signals import reraise_if_signalled
from ingle.core.symbolic import Trace, compiled, symbolic_sizes, symbols_in
from ingle.engine.kernel_cache import KernelCache
from ingle.engine.plan import Binding, Plan, Template, picker
from ingle.engine.planner import make_plan
from ingle.engine.tokens import PlanKey, SlotSizes

_CAPACITY = 300_000
"""In slots. A step counts as `_STEP_COST` of them."""
_STEP_COST = 10
_MOST_OBSERVATIONS = 8
_MOST_GENERIC_PLANS = 16
_FREE_TRACES = 4
"""After so many generic plans that served no other sizes, tracing gets ever rarer."""
_LAUNCHES_PER_PLANNED_STEP = 1024
"""Planning a step costs about a tenth of the time that this many launches take."""
_FEWEST_RUNS_AS_GENERIC = 8


class _GenericPlan:
    def __init__(
        self, trace: Trace, sizes: SlotSizes, template: Template, binding: Binding
    ) -> None:
        varies = [next(symbols_in(each), None) is not None for each in sizes]
        slots = range(len(sizes))
        self._pick_varying = picker([*itertools.compress(slots, varies)])
        self._pick_fixed = picker([*itertools.compress(slots, map(operator.not_, varies))])
        self._fixed = self._pick_fixed(sizes)
        self._template = template
        self._bind = compiled(trace, self._pick_varying(sizes), binding)

    def plan_for(self, sizes: SlotSizes) -> Plan | None:
        if self._pick_fixed(sizes) != self._fixed:
            return None
        binding = self._bind(*self._pick_varying(sizes))
        if binding is None:
            return None
        plan = Plan(self._template, binding)
        plan.runs_as_generic = _FEWEST_RUNS_AS_GENERIC
        plan.replays_from = 2 * _FEWEST_RUNS_AS_GENERIC  # There may be many sizes to record.
        return plan


class _Family:
    """What is known of one key."""

    __slots__ = ("generic", "last", "observations", "unserved", "wait")

    def __init__(self) -> None:
        self.last: tuple[SlotSizes, Plan] | None = None
        self.generic: list[_GenericPlan] = []
        self.observations: list[SlotSizes] = []
        """The first and the latest of the sizes that no generic plan served."""
        self.unserved = self.wait = 0


class PlanCache:
    def __init__(
        self, kernels: KernelCache, capabilities: Callable[[], Capabilities], optimizers: object
    ) -> None:
        self._kernels, self._capabilities, self._optimizers = kernels, capabilities, optimizers
        self._families: Cache[PlanKey, _Family] = Cache("schedules", _CAPACITY)
        self._plans: Cache[tuple[_Family, SlotSizes], Plan] = Cache("plans", _CAPACITY)
        self._bindings: Cache[int, bool] = Cache("bindings")
        """A binding is kept only once its sizes return, which spares the garbage collector."""
        self.reuses = 0
        """How many plans have served more than the run that they were made for."""

    def get(self, key: PlanKey, sizes: SlotSizes) -> Plan:
        return self.find(key, sizes) or self._counted(self._planned(key, sizes), key, sizes)

    def find(self, key: PlanKey, sizes: SlotSizes) -> Plan | None:
        """The plan, if having it takes no planning."""
        family = self._families.get(key)
        if family is None:
            return None
        if family.last and family.last[0] == sizes:  # Comparing is quicker than hashing.
            return self._counted(family.last[1], key, sizes)
        plan = self._plans.get((family, sizes)) or self._bound(family, key, sizes)
        if plan is None:
            return None
        family.last = sizes, plan
        return self._counted(plan, key, sizes)

    def _counted(self, plan: Plan, key: PlanKey, sizes: SlotSizes) -> Plan:
        plan.runs += 1
        self.reuses += plan.runs == 2
        if plan.runs == plan.runs_as_generic and self._has_earned_its_own(plan):
            return self.exact(key, sizes)
        return plan

    def exact(self, key: PlanKey, sizes: SlotSizes) -> Plan:
        """A plan that is made for these very sizes."""
        family = self._family(key)
        plan = self._plans.get((family, sizes))
        if plan is None or plan.runs_as_generic:
            plan = Plan(*make_plan(self._kernels, self._capabilities(), key, sizes))
            self._keep(family, key, sizes, plan, is_new_template=True)
        family.last = sizes, plan
        return plan

    def _family(self, key: PlanKey) -> _Family:
        family = self._families.get(key)
        if family is None:
            self._families.put(key, family := _Family(), len(key[0]))
        return family

    def _bound(self, family: _Family, key: PlanKey, sizes: SlotSizes) -> Plan | None:
        for generic in family.generic:
            if plan := generic.plan_for(sizes):
                self.reuses += family.unserved > 0
                family.unserved = family.wait = 0
                if self._bindings.get(work := hash((family, sizes))):
                    return self._keep(family, key, sizes, plan)
                self._bindings.put(work, True)
                return plan
        return None

    def _planned(self, key: PlanKey, sizes: SlotSizes) -> Plan:
        family = self._family(key)
        if sizes not in family.observations:
            family.observations[1:] = family.observations[1:][2 - _MOST_OBSERVATIONS :]
            family.observations.append(sizes)
            family.wait -= 1
            # An epoch's last batch gets its own plan too, so that it can't matter which came first.
            if len(family.observations) > 1 + bool(self._optimizers) and family.wait < 0:
                family.unserved += 1
                family.wait = 1 << family.unserved >> _FREE_TRACES
                if plan := self._traced(family, key):
                    return self._keep(family, key, sizes, plan, is_new_template=True)
        return self.exact(key, sizes)

    def _traced(self, family: _Family, key: PlanKey) -> Plan | None:
        trace = Trace()
        sizes = symbolic_sizes(trace, family.observations)
        if not trace.variables:
            return None
        try:
            generic = _GenericPlan(
                trace, sizes, *make_plan(self._kernels, self._capabilities(), key, sizes)
            )
        except Exception as error:  # If it isn't that an op needs real sizes, `exact` raises it.
            reraise_if_signalled(error)
            self.on_failed_trace(error)
            return None
        family.generic = [generic, *family.generic[: _MOST_GENERIC_PLANS - 1]]
        return generic.plan_for(family.observations[-1])

    @staticmethod
    def on_failed_trace(error: Exception) -> None:
        """A hook for tests, which would otherwise miss that a plan isn't generic."""

    def _keep(
        self,
        family: _Family,
        key: PlanKey,
        sizes: SlotSizes,
        plan: Plan,
        is_new_template: bool = False,
    ) -> Plan:
        cost = len(sizes) + _STEP_COST * (len(plan.steps) + 1)
        self._plans.put((family, sizes), plan, cost)
        if is_new_template:
            self._families.put(key, family, cost * (len(family.generic) + 1))
        return plan

    def _has_earned_its_own(self, plan: Plan) -> bool:
        """Whether it has run for so long that gaining a tenth would have paid for planning."""
        plan.runs_as_generic *= 2
        launch_bytes = self._kernels.runtime.launch_bytes or 1 << 20
        cost = _LAUNCHES_PER_PLANNED_STEP * launch_bytes * len(plan.steps)
        return plan.runs * plan.written_bytes > cost
