"""The log of a checkpoint's ops, from which the backward pass computes its values again.

The ops run again, and not the Python that issued them. So random draws repeat, and nothing else
happens twice, such as a hook or an update of batch norm's statistics.
"""

from __future__ import annotations

import itertools
import weakref
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from ingle.core.ownership import other_holders_of_item
from ingle.device.backend import Handle
from ingle.tensor import aliases
from ingle.tensor.routes import Route
from ingle.tensor.tape import Deferred, recall
from ingle.tensor.tensor import Tensor

_FEW_VALUES = 8
"""The log looks for values that are no longer in use once it has so many more, or twice as many."""
_next_serial = itertools.count().__next__


class _Step:
    """One op. A source is a `_Result`, or an input: a number, a handle or something deferred."""

    __slots__ = ("route", "serial", "sources")

    def __init__(self, route: Route, sources: Sequence[Any]) -> None:
        self.route, self.sources, self.serial = route, sources, _next_serial()


class _Result:
    __slots__ = ("position", "step")

    def __init__(self, step: _Step, position: int) -> None:
        self.step, self.position = step, position


class _Saved(Deferred):
    """One use of a result by the tape. It holds the value from the recomputation until that use."""

    __slots__ = ("__weakref__", "result", "siblings", "value")

    def __init__(self, result: _Result, siblings: list[weakref.ref[_Saved]]) -> None:
        self.result, self.siblings = result, siblings
        self.value: Handle = None
        siblings.append(weakref.ref(self))

    def compute(self) -> Handle:
        if self.value is None:
            living = filter(None, (each() for each in self.siblings))
            _recompute([each for each in living if each.value is None])
        value, self.value = self.value, None
        return value


def _steps_behind(results: Iterable[_Result]) -> list[_Step]:
    found = {result.step for result in results}
    pending = list(found)
    while pending:
        for source in pending.pop().sources:
            if type(source) is _Result and source.step not in found:
                found.add(source.step)
                pending.append(source.step)
    return sorted(found, key=lambda step: step.serial)


def _recompute(wanted: Sequence[_Saved]) -> None:
    """Run only the steps that lead to these values, and free the others after their last use."""
    steps = _steps_behind(each.result for each in wanted)
    uses = Counter(x.step for step in steps for x in step.sources if type(x) is _Result)
    uses.update(each.result.step for each in wanted)
    values: dict[_Step, Sequence[Handle]] = {}

    def take(source: Any) -> Handle:
        if type(source) is not _Result:
            return recall(source)
        step = source.step
        uses[step] -= 1
        return (values[step] if uses[step] else values.pop(step))[source.position]

    for step in steps:
        result = step.route.run(*map(take, step.sources))
        values[step] = (result,) if len(step.route.types) == 1 else result
    for each in wanted:
        each.value = take(each.result)


class Log:
    """Hears of each op of one call, and takes the call's own values off the tape."""

    def __init__(self, outer: Log | None) -> None:
        self._outer = outer
        self._results: dict[int, _Result] = {}
        """By the id of the handle."""
        self._handles: dict[int, Handle] = {}
        """Held, so that an id stays its handle's, and no update writes over one."""
        self._saved: list[weakref.ref[_Saved]] = []
        self._prune_at = _FEW_VALUES
        self._is_open = True
        self._inner_logs = 0
        if outer:
            outer._inner_logs += 1

    def close(self) -> None:
        """A task that was started in the call may outlive it, and go on telling it of ops."""
        self._is_open = False
        self._results.clear()
        self._handles.clear()
        if self._outer:
            self._outer._inner_logs -= 1

    def after_op(self, route: Route, operands: Sequence[Any], results: Sequence[Tensor]) -> None:
        if not self._is_open or route.op.replaces:  # An update's result is state, and so an input.
            return
        step = _Step(route, [self._source(each) for each in operands])
        given = [id(each._handle) for each in operands if isinstance(each, Tensor)]
        for position, x in enumerate(results):
            x._recipe = None
            if (key := id(x._handle)) not in given:
                self._results[key], self._handles[key] = _Result(step, position), x._handle
        if route.tape.tracked and not (route.keeps_nothing or self._inner_logs):
            self._defer_saved(route, operands, results)
        if len(self._handles) >= self._prune_at:
            self._prune()

    def _source(self, operand: Any) -> Any:
        if not isinstance(operand, Tensor):
            return operand
        return self._results.get(id(operand._handle)) or self._to_save(operand)

    def _to_save(self, x: Tensor) -> Handle | Deferred:
        """What stands for a value, here or in an enclosing checkpoint, if either computed it."""
        if result := self._results.get(id(x._handle)):
            return _Saved(result, self._saved)
        return self._outer._to_save(x) if self._outer else aliases.unshared_handle(x)

    def _defer_saved(
        self, route: Route, operands: Sequence[Any], results: Sequence[Tensor]
    ) -> None:
        node: Any = results[0]._node or next(filter(None, (each._node for each in results)))
        kept = [operands[position] for position, _ in route.tape.kept]
        saved: list[Any] = [self._to_save(x) if isinstance(x, Tensor) else x for x in kept]
        if len(results) > 1:
            node = node.parents[0]
        if route.tape.keeps_result:
            own = tuple(map(self._to_save, results))
            saved.append(own if len(results) > 1 else own[0])
        node.saved = saved

    def _prune(self) -> None:
        """Let go of the values that only the logs hold."""
        logs: list[Log] = [self]
        while outer := logs[-1]._outer:
            logs.append(outer)
        for key in list(self._handles):
            holders = [log for log in logs if key in log._handles]
            if other_holders_of_item(self._handles, key) < len(holders):
                for log in holders:
                    del log._handles[key], log._results[key]
        self._prune_at = len(self._handles) + max(len(self._handles), _FEW_VALUES)
