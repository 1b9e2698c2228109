"""Follows a plain call line by line, to learn what Python state it depends on and changes.

A place that is written is guarded first, like one that is read. So a call has had no effect on
Python state if its guards still hold when it ends, and none that a replay couldn't have if only
numbers have changed.
"""

from __future__ import annotations

import contextlib
import inspect
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ingle.core import host_state
from ingle.core.errors import UnsupportedError
from ingle.core.modes import current_modes
from ingle.core.signals import reraise_if_signalled
from ingle.transforms.jit import bytecode
from ingle.transforms.jit.bytecode import Path
from ingle.transforms.jit.guards import Guard, Guards, is_same
from ingle.transforms.jit.line import Line
from ingle.transforms.jit.objects import origin_of
from ingle.transforms.jit.report import Place, Reason, UnrepeatableError
from ingle.transforms.jit.state import State
from ingle.transforms.jit.stores import Variable, as_stores

MAX_LINES = 1_000_000
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
"""Such code may go on in the middle of a line."""


@contextlib.contextmanager
def tracing(on_call: Callable[..., Any]) -> Iterator[None]:
    """A debugger's or a coverage tool's trace function comes back afterwards."""
    previous = sys.gettrace()
    try:
        sys.settrace(on_call)
        yield
    finally:
        if sys.gettrace() in (on_call, None):
            sys.settrace(previous)


class Watch(host_state.Observer):
    def __init__(self, place: Place, refuses_reads: bool) -> None:
        self.state = State(place)
        self.refusal: Reason | None = None
        """Why the call can't be replayed."""
        self.lines: dict[types.CodeType, set[int]] = {}
        """Those of the program that ran."""
        self.answers: list[Any] = []
        """What each source that is read afresh gave."""
        self.variables: list[Variable] = []
        """Those in which it has stored a number."""
        self._refuses_reads = refuses_reads
        self._first_store: Reason | None = None
        self._read_error: Exception | None = None
        self._advanced: list[tuple[object, str]] = []
        self._early_guards: int | None = None
        self._lines_left = MAX_LINES
        self._paths: dict[int, dict[int, list[Path]]] = {}
        self._tracer = self._on_event

    def run(self, function: Callable[[], Any], roots: Iterable[Any]) -> Any:
        """`roots` are what the function is given, besides its tensors and numbers."""
        self._guarded(self.state.use, tuple(roots))
        modes = current_modes()
        with host_state.observing(self), tracing(self._on_call):
            result = function()
            if current_modes() is not modes:
                self.refuse("enters or leaves a mode, such as no_grad, for good")
            if sys.gettrace() != self._on_call:
                self.refuse("was run under a debugger")
        if self._read_error:  # The function has caught it, and so gone another way.
            raise self._read_error
        self._check_unchanged()
        if self.variables and not self.allows_symbols:
            self.refusal = self.refusal or self._first_store
        for owner, name in self._advanced:
            if self.state.is_guarded(owner, name):
                self.refuse(f"reads {type(owner).__name__}.{name}, which each call advances")
        return result

    @property
    def allows_symbols(self) -> bool:
        """Recording runs the call again with the same numbers, which it mustn't print again."""
        return not self.state.sees_types and not self.state.has_output

    def late_guards(self) -> Guards:
        """Those on what was first read after the program's own code had been run afresh."""
        guards = self.state.guards
        return guards.since(len(guards) if self._early_guards is None else self._early_guards)

    def refuse(self, what: str) -> None:
        self.refusal = self.refusal or Reason(self.state.place, f"it {what}")

    def _check_unchanged(self, allows_numbers: bool = True) -> None:
        while not self.refusal and (guard := self.state.guards.first_broken()):
            reason = guard.explain("is changed by the call")
            if found := allows_numbers and as_stores(guard):
                self._first_store = self._first_store or reason
                self.variables += found[0]
                self.state.guards.replace(guard, found[1])
            else:
                self.refusal = reason

    def afresh(self, source: Callable[[], Any], advances: tuple[object, str] | None) -> Any:
        if advances:  # A replay runs the source in the state that the call started from.
            self._check_unchanged()
            if id(advances[0]) not in self.state.known:
                self.refuse(f"makes a new {type(advances[0]).__name__} in each call")
            self._advanced.append(advances)
            if self._early_guards is None:
                self._early_guards = len(self.state.guards)
        stored = [each.read() for each in self.variables]
        self.answers.append(source())
        if advances:  # A recording doesn't run the source, so it would miss what that changes.
            self._check_unchanged(allows_numbers=False)
            if not all(map(is_same, stored, (each.read() for each in self.variables))):
                self.refuse("changes a number inside an optimizer's step")
        return self.answers[-1]

    def observed(self, source: Callable[[], Any], what: str) -> Any:
        value = source()
        self.state.guards.add(source, Guard("equal", source, (), value, what, self.state.place))
        return value

    def inspected(self, owner: object, matters: Callable[[Any], bool] | None) -> None:
        if id(owner) in self.state.known and not self.pauses:
            self._guarded(self.state.all_attributes, owner, matters)

    def calls(self, function: Callable[..., Any]) -> None:
        self._guarded(self.state.use, function)

    def unrepeatable(self, what: str) -> None:
        self.refuse(what)

    def reading(self) -> None:
        if self.pauses:
            return
        if self._refuses_reads and not self.refusal:
            self._read_error = UnsupportedError(
                f"{self.state.place}: a value can't be read inside a jitted function, since a "
                "replay runs no Python that could act on it. Return the tensor, and read it there"
            )
            raise self._read_error
        self.refuse("reads a tensor's value")

    def _guarded(self, function: Callable[..., None], *arguments: Any) -> None:
        """Whatever goes wrong in watching, the call itself goes on."""
        self.pauses += 1
        try:
            if not self.refusal:
                function(*arguments)
        except UnrepeatableError as error:
            self.refuse(str(error))
        except Exception as error:
            reraise_if_signalled(error)
            self.refuse(f"uses state that raised {type(error).__name__} when it was looked at")
        finally:
            self.pauses -= 1

    def _on_call(self, frame: types.FrameType, event: str, argument: Any) -> Any:
        if self.pauses or self.refusal:
            return None
        if origin_of(frame.f_globals.get("__name__")) in ("library", "output"):
            return None
        # What the library calls is its own business, unless the program gave it that.
        if self._is_watched(frame.f_back) or self.state.knows_code(frame.f_code):
            self._guarded(self._enter, frame)
            return self._tracer
        return None

    def _is_watched(self, frame: types.FrameType | None) -> bool:
        return frame is not None and frame.f_trace is self._tracer

    def _enter(self, frame: types.FrameType) -> None:
        code = frame.f_code
        if id(code) not in self._paths:
            self._paths[id(code)] = bytecode.paths_by_line(self.state.know(code))
        self.state.enter(code)
        if code.co_flags & _RESUMABLE and frame.f_lineno in self.lines.get(code, ()):
            self._before_line(frame)

    def _on_event(self, frame: types.FrameType, event: str, argument: Any) -> Any:
        if self.refusal:
            frame.f_trace = None
            return None
        if event == "line":
            self._guarded(self._before_line, frame)
        elif event == "return" and self._is_watched(frame.f_back):
            self._guarded(self._before_line, frame.f_back)  # Its paths may lead elsewhere now.
        elif event == "exception" and isinstance(argument[1], AttributeError):
            self._guarded(self._note_absence, argument[1])
        elif event == "exception" and isinstance(argument[1], AssertionError):
            self.refuse("goes on after a failed assertion")
        return self._tracer

    def _note_absence(self, error: AttributeError) -> None:
        if id(error.obj) in self.state.known and error.name:
            self.state.attribute(error.obj, error.name)

    def _before_line(self, frame: types.FrameType) -> None:
        code, line = frame.f_code, frame.f_lineno
        self._lines_left -= 1
        if self._lines_left < 0:
            raise UnrepeatableError(f"runs more than {MAX_LINES:,} lines of Python")
        self.lines.setdefault(code, set()).add(line)
        origin = origin_of(frame.f_globals.get("__name__"))
        if origin == "program":
            self.state.place = Place(code.co_filename, line)
        if paths := self._paths[id(code)].get(line):
            reader = Line(self.state, frame, origin == "layers")
            for path in paths:
                reader.follow(path)
