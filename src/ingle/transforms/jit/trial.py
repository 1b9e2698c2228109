"""A plain call that had no effect on Python state, and the recordings that stand for it."""

from __future__ import annotations

import operator
import traceback
import types
from collections.abc import Callable, Sequence
from typing import Any

from ingle.core.shapes import Shape
from ingle.core.signals import reraise_if_signalled
from ingle.core.symbolic import Trace, mapped, symbolic_sizes
from ingle.transforms.jit.arguments import Arguments
from ingle.transforms.jit.guards import is_same
from ingle.transforms.jit.intercepts import intercepting
from ingle.transforms.jit.objects import origin_of, place_in_program
from ingle.transforms.jit.recorder import Recorder
from ingle.transforms.jit.recording import Recording, Values
from ingle.transforms.jit.report import Place, Reason, UnrepeatableError
from ingle.transforms.jit.watch import Watch, tracing


class _Strayed(BaseException):
    """The function took a line that the trial didn't. No `except Exception` may stop this."""


_MOST_RESIZINGS = 4
"""How often one trial is recorded for changing sizes, as more of them turn out to change."""


class Trial:
    """While its guards hold, the function would do the same again, so it is safe to record.

    A recording is for the trial's own numbers at first. Once a call brings others, one with
    symbolic numbers takes its place. Calls with other shapes share a second one.
    """

    def __init__(self, watch: Watch, arguments: Arguments, place: Place) -> None:
        self.guards, self.late_guards = watch.state.guards, watch.late_guards()
        self.refusal: Reason | None = None
        """Why it can't be recorded after all."""
        self.recording: Recording | None = None
        self.resizable: Recording | None = None
        self._state, self._place, self._variables = watch.state, place, watch.variables
        self._lines, self._answers, self._numbers = watch.lines, watch.answers, arguments.numbers
        self._shapes = arguments.shapes
        self._other_shapes: list[tuple[Shape, ...]] = []
        self._pins = {i: x for i, x in enumerate(arguments.tensors) if id(x) in watch.state.known}
        """The arguments that the function also reaches in another way."""
        self._is_general = self._resizes_numbers = self._is_retired = False
        self._may_generalize = self._may_resize = watch.allows_symbols

    def fits(self, arguments: Arguments) -> bool:
        """Whether the state is the same, and the tensor arguments are part of it or not, alike."""
        known = self._state.known
        if self._pins:
            pins = {i: x for i, x in enumerate(arguments.tensors) if id(x) in known}
            if pins.keys() != self._pins.keys() or any(pins[i] is not self._pins[i] for i in pins):
                return False
        elif not known.keys().isdisjoint(arguments.positions):
            return False
        return not self._is_retired and self.guards.first_broken() is None

    def retire(self) -> None:
        self._is_retired = True

    def has_shapes(self, arguments: Arguments) -> bool:
        return arguments.shapes == self._shapes

    def has_numbers(self, arguments: Arguments) -> bool:
        return all(map(is_same, arguments.numbers, self._numbers))

    def values_for(self, arguments: Arguments) -> Values | None:
        """The numbers for a replay of `recording`, or `None` if it doesn't suit these."""
        return self._values(self.recording, self._is_general, self._shapes, arguments)

    def resized_values_for(self, arguments: Arguments) -> Values | None:
        return self._values(self.resizable, self._resizes_numbers, arguments.shapes, arguments)

    def _values(
        self, recording: Recording | None, is_general: bool, shapes: Any, arguments: Arguments
    ) -> Values | None:
        if recording is None or not recording.suits(arguments.tensors):
            return None
        if not is_general and self._numbers and not self.has_numbers(arguments):
            return None
        stored = [each.read() for each in self._variables]
        return recording.values_for(shapes, arguments.numbers if is_general else [], stored)

    def record(self, function: Callable[..., Any], arguments: Arguments) -> bool:
        """Make a recording, if that may serve these arguments. It has no effect on the program."""
        is_general = not self.has_numbers(arguments)
        is_new = self._may_generalize if is_general else self.recording is None
        if self.refusal or not is_new:
            return False
        self._may_generalize &= not is_general
        made = self._try(function, arguments, [self._shapes], is_general)
        if isinstance(made, Recording):
            self.recording, self._is_general = made, is_general
        elif not is_general:
            self.refusal = made
            self.guards.compile()
        return isinstance(made, Recording)

    def record_resizable(self, function: Callable[..., Any], arguments: Arguments) -> bool:
        """`record`, for arguments whose shapes aren't the trial's."""
        is_general = self._resizes_numbers or not self.has_numbers(arguments)
        if self.refusal or self._pins or not self._may_resize:
            return False
        observed = [*self._other_shapes, arguments.shapes, self._shapes]
        has_symbols = _symbols_of(observed) == _symbols_of([*self._other_shapes, self._shapes])
        if self.resizable and has_symbols and is_general == self._resizes_numbers:
            return False  # A guard has failed, so only a new trial can tell what it does.
        self._other_shapes.append(arguments.shapes)
        made = self._try(function, arguments, observed, is_general)
        self._may_resize = isinstance(made, Recording) and len(observed) <= _MOST_RESIZINGS
        if not isinstance(made, Recording) or made.pins:
            return False
        self.resizable, self._resizes_numbers = made, is_general
        return True

    def _try(
        self,
        function: Callable[..., Any],
        arguments: Arguments,
        shapes: Sequence[tuple[Shape, ...]],
        is_general: bool,
        follows_views: bool = False,
    ) -> Recording | Reason:
        recorder = Recorder(shapes, self._numbers, self._variables, is_general, self._answers)
        recorder.follows_views = follows_views
        try:
            made = self._record(function, arguments, recorder)
        except BaseException as error:
            self._restore_state()
            if not isinstance(error, Exception | _Strayed):
                raise
            if isinstance(error, Exception):
                reraise_if_signalled(error)
            place = place_in_program([*traceback.walk_tb(error.__traceback__)][::-1])
            return Reason(place or self._place, _cause_of(error))
        if not follows_views and not made.suits_views(arguments.tensors):
            # The state has views that overlap. As views of one input, they may replay.
            other = self._try(function, arguments, shapes, is_general, follows_views=True)
            if isinstance(other, Recording):
                return other
        self._pins |= made.pins
        self._state.place = self._place
        for tensor in (*made.captured, *made.pins.values()):
            self._state.tensor(tensor)
        self.guards.compile()
        self.late_guards.compile()
        return made

    def _record(
        self, function: Callable[..., Any], arguments: Arguments, recorder: Recorder
    ) -> Recording:
        intercepted = list(self.guards) if recorder.trace.variables else ()
        with recorder.recording():
            stand_ins = [*map(recorder.argument, arguments.tensors, recorder.shapes)]
            tensors = [self._pins.get(i, each) for i, each in enumerate(stand_ins)]
            given = arguments.replaced(tensors, recorder.numbers)
            with intercepting(intercepted), tracing(self._checker(recorder)):
                result = function(*given.args, **given.kwargs)
            leaves, structure = recorder.results(result, self._state.known, given.containers())
        if not given.are_unchanged() or self.guards.first_broken():
            raise UnrepeatableError("changes Python state when it is recorded")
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
        if not self.fits(arguments) or (self.has_numbers(arguments) and not self._variables):
            return Reason(self._place, "its arguments are shared with its state in a new way")
        values = f", from {self._numbers} to {arguments.numbers}"
        if not self.recording or not (self._is_general or self.has_numbers(arguments)):
            return Reason(
                self._place, "it needs real numbers as arguments, and they changed", values
            )
        numbers = arguments.numbers if self._is_general else []
        stored = [each.read() for each in self._variables]
        place = self.recording.place_of_change(self._shapes, numbers, stored) or self._place
        if self._variables and self.has_numbers(arguments):
            return Reason(place, "a number that it stores decides what it does")
        return Reason(place, "a number argument that decides what it does has changed", values)

    def place_of_resizing(self, arguments: Arguments) -> Place | None:
        """The line at which these shapes would go another way."""
        if self.resizable is None:
            return None
        numbers = arguments.numbers if self._resizes_numbers else []
        stored = [each.read() for each in self._variables]
        return self.resizable.place_of_change(arguments.shapes, numbers, stored)

    def keeps_dead_objects(self) -> bool:
        """Whether an object that it holds has been replaced in the state."""
        return any(x.is_on_an_object for x in self.guards.broken())


def _symbols_of(observed: Sequence[tuple[Shape, ...]]) -> Any:
    return mapped(symbolic_sizes(Trace(), observed), operator.attrgetter("terms"))


def _cause_of(error: BaseException) -> str:
    if isinstance(error, UnrepeatableError):
        return f"it {error}"
    if isinstance(error, _Strayed):
        return "it takes another branch when it is recorded"
    return f"recording it raises {type(error).__name__}: {error}"
