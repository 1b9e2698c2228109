"""A plain call that had no effect on Python state, and the recordings that stand for it."""

from __future__ import annotations

import traceback
import types
from collections.abc import Callable
from typing import Any

from ingle.core.signals import reraise_if_signalled
from ingle.transforms.jit.arguments import Arguments
from ingle.transforms.jit.guards import is_same
from ingle.transforms.jit.objects import origin_of, place_in_program
from ingle.transforms.jit.recorder import Recorder
from ingle.transforms.jit.recording import Recording
from ingle.transforms.jit.report import Place, Reason, UnrepeatableError
from ingle.transforms.jit.watch import Watch, tracing


class _Strayed(BaseException):
    """The function took a line that the trial didn't. No `except Exception` may stop this."""


class Trial:
    """While its guards hold, the function would do the same again, so it is safe to record.

    A recording is for the trial's own numbers at first. Once a call brings others, one with
    symbolic numbers takes its place.
    """

    def __init__(self, watch: Watch, arguments: Arguments, place: Place) -> None:
        self.guards, self.late_guards = watch.state.guards, watch.late_guards()
        self.refusal: Reason | None = None
        """Why it can't be recorded after all."""
        self.recording: Recording | None = None
        self._state, self._place = watch.state, place
        self._lines, self._answers, self._numbers = watch.lines, watch.answers, arguments.numbers
        self._pins = {i: x for i, x in enumerate(arguments.tensors) if id(x) in watch.state.known}
        """The arguments that the function also reaches in another way."""
        self._is_general = False
        # Recording runs it with the trial's numbers, which it mustn't print again.
        self._may_generalize = not watch.state.sees_types and not watch.state.has_output

    def fits(self, arguments: Arguments) -> bool:
        """Whether the state is the same, and the tensor arguments are part of it or not, alike."""
        known = self._state.known
        if self._pins:
            pins = {i: x for i, x in enumerate(arguments.tensors) if id(x) in known}
            if pins.keys() != self._pins.keys() or any(pins[i] is not self._pins[i] for i in pins):
                return False
        elif not known.keys().isdisjoint(arguments.positions):
            return False
        return self.guards.first_broken() is None

    def has_numbers(self, arguments: Arguments) -> bool:
        return all(map(is_same, arguments.numbers, self._numbers))

    def values_for(self, arguments: Arguments) -> list[Any] | None:
        """The numbers for a replay, or `None` if there is no recording that suits these."""
        if self.recording is None or not self.recording.suits(arguments.tensors):
            return None
        if self._is_general:
            return self.recording.arithmetic.replay(arguments.numbers)
        return [] if not self._numbers or self.has_numbers(arguments) else None

    def record(self, function: Callable[..., Any], arguments: Arguments) -> bool:
        """Make a recording, if that may serve these arguments. It has no effect on the program."""
        is_general = not self.has_numbers(arguments)
        is_new = self._may_generalize if is_general else self.recording is None
        if self.refusal or not is_new:
            return False
        self._may_generalize &= not is_general
        recorder = Recorder(self._numbers, is_general, self._answers)
        try:
            made = self._record(function, arguments, recorder)
        except BaseException as error:
            self._restore_state()
            if not isinstance(error, Exception | _Strayed):
                raise
            if isinstance(error, Exception):
                reraise_if_signalled(error)
            if not is_general:
                place = place_in_program([*traceback.walk_tb(error.__traceback__)][::-1])
                self.refusal = Reason(place or self._place, _cause_of(error))
                self.guards.compile()
            return False
        self.recording, self._is_general = made, is_general
        self._pins |= made.pins
        self._state.place = self._place
        for tensor in (*made.captured, *made.pins.values()):
            self._state.tensor(tensor)
        self.guards.compile()
        self.late_guards.compile()
        return True

    def _record(
        self, function: Callable[..., Any], arguments: Arguments, recorder: Recorder
    ) -> Recording:
        with recorder.recording():
            stand_ins = [recorder.argument(each) for each in arguments.tensors]
            tensors = [self._pins.get(i, each) for i, each in enumerate(stand_ins)]
            given = arguments.replaced(tensors, recorder.numbers)
            with tracing(self._checker(recorder)):
                result = function(*given.args, **given.kwargs)
            if not given.are_unchanged() or self.guards.first_broken():
                raise UnrepeatableError("changes Python state when it is recorded")
            leaves, structure = recorder.results(result, self._state.known, given.containers())
        return Recording(recorder, len(tensors), leaves, structure)

    def _checker(self, recorder: Recorder) -> Callable[..., Any]:
        """A trace function that stops the call before it leaves the lines that were watched."""

        def on_line(frame: types.FrameType, event: str, argument: Any) -> Any:
            if event == "line" and frame.f_lineno not in self._lines.get(frame.f_code, ()):
                raise _Strayed
            return on_line

        def on_call(frame: types.FrameType, event: str, argument: Any) -> Any:
            if recorder.pauses or origin_of(frame.f_globals.get("__name__")) != "program":
                return None
            return on_line if self._state.knows_code(frame.f_code) else None

        return on_call

    def _restore_state(self) -> None:
        """A recording that stops early, or stores a symbolic number, leaves changes behind."""
        for guard in list(self.guards.broken()):
            guard.restore()

    def explain(self, arguments: Arguments) -> Reason:
        """Why it doesn't serve a call."""
        if guard := self.guards.first_broken():
            return guard.explain("has changed")
        if not self.fits(arguments) or self.has_numbers(arguments):
            return Reason(self._place, "its arguments are shared with its state in a new way")
        values = f", from {self._numbers} to {arguments.numbers}"
        if not self._is_general:
            return Reason(
                self._place, "it needs real numbers as arguments, and they changed", values
            )
        assert self.recording is not None
        place = self.recording.arithmetic.place_of_change(arguments.numbers) or self._place
        return Reason(place, "a number argument that decides what it does has changed", values)

    def keeps_dead_objects(self) -> bool:
        """Whether an object that it holds has been replaced in the state."""
        return any(x.is_on_an_object for x in self.guards.broken())


def _cause_of(error: BaseException) -> str:
    if isinstance(error, UnrepeatableError):
        return f"it {error}"
    if isinstance(error, _Strayed):
        return "it takes another branch when it is recorded"
    return f"recording it raises {type(error).__name__}: {error}"
