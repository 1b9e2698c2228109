"""Decides for each call whether to replay it, record it, watch it or just run it."""

from __future__ import annotations

import functools
import os
import pkgutil
import threading
import types
import warnings
from collections import deque
from collections.abc import Callable, Hashable
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeAlias, TypeVar, overload

from ingle.core import host_state
from ingle.core.cache import Cache
from ingle.core.errors import ReplayWarning, UnsupportedError
from ingle.core.host_state import OBSERVERS
from ingle.core.modes import DETOURS
from ingle.core.public import public
from ingle.core.signals import WeakValues
from ingle.tensor.recording import takes_detour
from ingle.transforms.jit.arguments import Arguments
from ingle.transforms.jit.recording import Recording, Values
from ingle.transforms.jit.report import Log, Place, Reason, Report
from ingle.transforms.jit.trial import Trial
from ingle.transforms.jit.watch import Watch

P = ParamSpec("P")
Rest = ParamSpec("Rest")
R = TypeVar("R")

MAX_SIGNATURES = 64
MAX_TRIALS_PER_SIGNATURE = 8
MISSES_TO_WARN = 20
MOST_FRUITLESS_WATCHES = 3

_FIRST_CALL = "this is a first call with such arguments"
_SHARES_VIEWS = "it writes to or reshapes a view that a replay can't take for a separate tensor"
_Match: TypeAlias = tuple[Trial, Recording | None, Values]


class _Backoff:
    """Watching slows a call, so it gets rarer while it leads to few replays."""

    FREE_WATCHES = 8
    REPLAYS_PER_WATCH = 16
    LONGEST_WAIT = 1024

    def __init__(self) -> None:
        self._debt, self._wait = 0.0, 0

    def allows(self) -> bool:
        self._wait -= 1
        return self._wait < 0

    def charge(self, watches: int) -> None:
        self._debt = min(self._debt + watches, self.FREE_WATCHES + self.LONGEST_WAIT.bit_length())
        self._wait = min(int(2 ** (self._debt - self.FREE_WATCHES - 1)), self.LONGEST_WAIT)

    def credit(self) -> None:
        if self._debt > 0:
            self._debt -= 1 / self.REPLAYS_PER_WATCH


class _Entry:
    """What is known of one signature."""

    def __init__(self, arguments: Arguments) -> None:
        self.trials: list[Trial] = []
        """The newest first."""
        self.backoff = _Backoff()
        self.refusal: Reason | None = None
        """Why the last call that was watched gave no trial."""
        self.objects = arguments.objects  # Held, so that their ids stay theirs.
        self.fruitless = 0
        """How many calls were watched since the last replay."""
        self._recent_numbers: deque[list[Any]] = deque(maxlen=MAX_TRIALS_PER_SIGNATURE)

    def is_worth_watching(self, arguments: Arguments) -> bool:
        """Numbers that decide what it does, and never come again, would each waste a watch."""
        is_new = bool(arguments.numbers) and arguments.numbers not in self._recent_numbers
        if is_new:
            self._recent_numbers.append(arguments.numbers)
        if is_new and self.fruitless >= MOST_FRUITLESS_WATCHES:
            self.fruitless += 1
            return self.fruitless % _Backoff.LONGEST_WAIT == 0
        return self.backoff.allows()


@public("ingle")
class Jitted(Generic[P, R]):
    """What `jit` makes of a function."""

    __slots__ = ("__dict__", "__weakref__", "_calls")

    def __init__(self, function: Callable[P, R]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._calls = _Calls(function)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        calls = self._calls
        # It is part of another jitted function, or a transform or a mode must see each of its ops.
        if (OBSERVERS and host_state.current()) or (DETOURS and takes_detour()):
            return calls.function(*args, **kwargs)  # type: ignore[no-any-return]
        return calls.call(Arguments(args, kwargs))  # type: ignore[no-any-return]

    def report(self) -> Report:
        """How many calls were replayed, recorded and run plainly, and why."""
        host_state.unrepeatable("asks for a report")
        return self._calls.report()

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: Jitted[Concatenate[Any, Rest], R], instance: object, owner: type | None = None
    ) -> Jitted[Rest, R]: ...
    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        binds = instance is not None and isinstance(
            self._calls.function, types.FunctionType | Jitted
        )
        return types.MethodType(self, instance) if binds else self

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A decorated function is pickled by its name. A copy of any other starts afresh."""
        name = vars(self).get("__qualname__")
        try:
            is_named = pkgutil.resolve_name(f"{self.__module__}:{name}") is self
        except (AttributeError, ImportError, ValueError):
            is_named = False
        return str(name) if is_named else (Jitted, (self._calls.function,))

    def __repr__(self) -> str:
        return f"jit({self._calls.name})"


class _Calls:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.name = getattr(function, "__qualname__", type(function).__qualname__)
        self.lock = threading.RLock()
        self._place = Place.of(function)
        self._entries: dict[Hashable, _Entry] = {}
        self._unsized: Cache[Hashable, list[Trial]] = Cache("trials", MAX_SIGNATURES)
        """The newest trials of each signature that leaves the sizes out."""
        self._new_signatures = _Backoff()
        self._resizings = _Backoff()
        self._log = Log()
        self._has_returned = self._has_warned = False
        self._misses = 0
        """The calls that weren't replayed, less those that were since."""
        _LIVING.put(id(self), self)

    def report(self) -> Report:
        with self.lock:
            return self._log.report(self.name)

    def call(self, arguments: Arguments) -> Any:
        with self.lock:
            entry = self._entries.get(arguments.signature)
            found = (entry and self._match(entry, arguments)) or self._match_resized(arguments)
            if isinstance(found, Reason):
                self._note_plain_call(found)
                entry = None
            elif found:
                return self._replay(entry, arguments, *found)
            else:
                entry = self._entry_to_watch(entry, arguments)
        if entry is None:
            return self.function(*arguments.args, **arguments.kwargs)
        return self._watch(entry, arguments)

    def _match(self, entry: _Entry, arguments: Arguments) -> _Match | Reason | None:
        """The recording that serves a call, or why it must run plainly, or `None` to watch it."""
        for trial in entry.trials:
            if not trial.fits(arguments):
                continue
            if values := trial.values_for(arguments):
                return self._matched(arguments, trial, trial.recording, values)
            if trial.record(self.function, arguments) and (values := trial.values_for(arguments)):
                return self._matched(arguments, trial, trial.recording, values, is_new=True)
            if trial.refusal:
                return trial.refusal
        return None

    def _match_resized(self, arguments: Arguments) -> _Match | Reason | None:
        """`_match`, among the trials of other shapes."""
        found = self._unsized.get(arguments.unsized_signature) or ()
        trials = [each for each in found if not each.has_shapes(arguments) and each.fits(arguments)]
        for trial in trials:
            if values := trial.resized_values_for(arguments):
                return self._matched(arguments, trial, trial.resizable, values)
        if trials and self._resizings.allows():
            trial = trials[0]
            if trial.record_resizable(self.function, arguments):
                self._resizings.charge(1)
                if values := trial.resized_values_for(arguments):
                    return self._matched(arguments, trial, trial.resizable, values, is_new=True)
                self._resizings.charge(2)
        return None

    def _matched(
        self,
        arguments: Arguments,
        trial: Trial,
        recording: Any,
        values: Values,
        is_new: bool = False,
    ) -> _Match | Reason:
        if not recording.suits_views(arguments.tensors):
            return Reason(self._place, _SHARES_VIEWS)
        if is_new:
            self._log.recorded += 1
        else:
            self._log.replayed += 1
            self._misses -= self._misses > 0
        return trial, recording, values

    def _replay(
        self,
        entry: _Entry | None,
        arguments: Arguments,
        trial: Trial,
        recording: Any,
        values: Values,
    ) -> Any:
        if entry:
            entry.backoff.credit()
            entry.fruitless = 0
        if recording is trial.resizable:
            self._resizings.credit()
        self._new_signatures.credit()
        check = functools.partial(self._check_late_guards, trial) if trial.late_guards else None
        return recording.replay(arguments.tensors, values, check)

    def _check_late_guards(self, trial: Trial) -> None:
        if guard := trial.late_guards.first_broken():
            trial.retire()
            reason = guard.explain("was changed by an optimizer's step")
            raise UnsupportedError(f"{reason}, which a replay can't follow. The step wasn't taken")

    def _entry_to_watch(self, entry: _Entry | None, arguments: Arguments) -> _Entry | None:
        """No trial serves this call. It gives `None` if the call isn't worth watching either."""
        if entry is None:
            return self._new_entry(arguments)
        reason = entry.refusal or (entry.trials and entry.trials[0].explain(arguments))
        if not entry.is_worth_watching(arguments):
            self._note_plain_call(reason or Reason(self._place, "it raised an error"))
            return None
        if entry.refusal is None:  # Or else this watch will tell whether that still holds.
            self._note_plain_call(reason or Reason(self._place, _FIRST_CALL))
        return entry

    def _new_entry(self, arguments: Arguments) -> _Entry | None:
        is_full = len(self._entries) == MAX_SIGNATURES
        shapes = ", ".join(f"{x.dtype} {x.shape}" for x in arguments.tensors[:4])
        reason = Reason(self._place, _FIRST_CALL, shapes and f": {shapes}")
        others = self._unsized.get(arguments.unsized_signature)
        if place := others and others[0].place_of_resizing(arguments):
            reason = Reason(place, "a size that decides what it does has changed", reason.values)
        # One function may serve every layer of a model, so new objects are no sign of trouble.
        self._note_plain_call(reason, is_a_miss=is_full or not arguments.objects)
        if is_full:
            if not self._new_signatures.allows():
                return None
            self._new_signatures.charge(1)
            del self._entries[next(iter(self._entries))]
        return self._entries.setdefault(arguments.signature, _Entry(arguments))

    def _watch(self, entry: _Entry, arguments: Arguments) -> Any:
        was_refused, entry.refusal = entry.refusal, None
        watch = Watch(self._place, refuses_reads=not self._has_returned)
        entry.backoff.charge(1)
        entry.fruitless += 1
        call = functools.partial(self.function, *arguments.args, **arguments.kwargs)
        result = watch.run(call, [self.function, *arguments.roots()])
        self._has_returned = True
        if not watch.refusal and not arguments.are_unchanged():
            watch.refusal = Reason(self._place, "it changes a container among its arguments")
        with self.lock:
            entry.refusal = watch.refusal
            if was_refused:
                self._note_plain_call(watch.refusal or was_refused)
            elif watch.refusal:
                self._log.note(watch.refusal)
            if watch.refusal:  # Once may be a table that is made on first use.
                entry.backoff.charge(2 if was_refused else 0)
            else:
                # The newest may be in turn with this one, but older ones would only hold memory.
                older = [each for each in entry.trials[1:] if not each.keeps_dead_objects()]
                trials = [Trial(watch, arguments, self._place), *entry.trials[:1], *older]
                entry.trials = trials[:MAX_TRIALS_PER_SIGNATURE]
                self._share(trials[0], arguments)
        return result

    def _share(self, trial: Trial, arguments: Arguments) -> None:
        """Offer a trial to calls with other shapes. Of the older ones, only those in use stay."""
        key = arguments.unsized_signature
        older = [
            x for x in self._unsized.get(key) or () if x.resizable and not x.keeps_dead_objects()
        ]
        self._unsized.put(key, [trial, *older][:MAX_TRIALS_PER_SIGNATURE])

    def _note_plain_call(self, reason: Reason, is_a_miss: bool = True) -> None:
        self._log.plain += 1
        self._log.note(reason)
        self._misses += is_a_miss
        if self._misses >= MISSES_TO_WARN and not self._has_warned:
            self._has_warned = True
            warnings.warn_explicit(str(self.report()), ReplayWarning, *self._place)


_LIVING: WeakValues[int, _Calls] = WeakValues()


def _renew_locks() -> None:
    """A thread that a forked child lacks may have held one."""
    for each in _LIVING.values():
        each.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
