"""`debug_nans`: stop at the first NaN, and say which op and line gave it."""

from __future__ import annotations

import linecache
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any, TypeVar, overload

from ingle.core import host_state
from ingle.core.errors import NaNError
from ingle.core.modes import PLAIN, Setting
from ingle.core.trees import flatten
from ingle.ir.graph import Symbol
from ingle.tensor.routes import Route
from ingle.tensor.rules import PartialGradient
from ingle.tensor.tape import TapeNode
from ingle.tensor.tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])

_FUNCTIONS = ("ingle.functions.", "ingle.tensor.")


@overload
def debug_nans() -> Setting: ...
@overload
def debug_nans(function: F, /) -> F: ...
def debug_nans(function: Any = None, /) -> Any:
    """A context or decorator that raises `NaNError` at the first result or gradient with a NaN.

    The error names the op and the program's line, which for a gradient is that of the forward op.
    Every op waits for the device, and jitted functions run plainly.
    """
    return _DEBUGGING if function is None else _DEBUGGING(function)


class _NaNDebugger:
    def after_op(self, route: Route, operands: Sequence[Any], results: Sequence[Tensor]) -> None:
        host_state.unrepeatable("looks for NaNs")
        place = _place()
        for node in filter(None, (each._node for each in results)):
            origin: Any = node.parents[0] if type(node.step) is int else node
            origin.place = place
        if isinstance(sys.getprofile(), _Suspicion) or not _has_nan(results):
            return
        function = _outermost_function()
        name = function.f_code.co_name.strip("_") if function else route.op.name
        is_a_detail = name not in (route.op.name, "apply", "method", "in_place")
        within = f", within {name}," if is_a_detail else ""
        cause = ", from an operand that has one" if _has_nan(operands) else ""
        error = NaNError(f"{route.op}{within} gave NaN{cause}, {place}")
        if function is None or name in ("apply", "method", "in_place"):
            raise error
        sys.setprofile(_Suspicion(function, error))

    def note_place(self, node: TapeNode) -> None:
        node.place = _place()

    def check_gradients(self, node: TapeNode, gradients: Sequence[Any], are_sums: bool) -> None:
        host_state.unrepeatable("looks for NaNs")
        if not _has_nan(gradients):
            return
        origin: Any = node.parents[0] if type(node.step) is int else node
        name = "a leaf" if origin.step is None else getattr(origin.step, "op", "a custom function")
        what = "adding up the gradients" if are_sums else "the gradient"
        place = getattr(origin, "place", None)
        where = f", whose forward op ran {place}" if place else f", {_place()}"
        raise NaNError(f"in the backward pass, {what} of {name} gave NaN{where}")

    def check_results(self, what: str, results: Sequence[Any]) -> None:
        if _has_nan(results):
            raise NaNError(f"{what} gave NaN, {_place()}")


_DEBUGGING = Setting(debugger=_NaNDebugger())


class _Suspicion:
    """A function may make NaNs that it then masks. So this waits for its result, as a profiler."""

    def __init__(self, function: FrameType, error: NaNError) -> None:
        self._function, self._error, self._previous = function, error, sys.getprofile()

    def __call__(self, frame: FrameType, event: str, result: Any) -> None:
        if event == "return" and frame is self._function:
            sys.setprofile(self._previous if callable(self._previous) else None)
            if _has_nan([result]):
                raise self._error


def _frames() -> Iterator[tuple[FrameType, str]]:
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        if (module := frame.f_globals.get("__name__", "")) != __name__:
            yield frame, module


def _outermost_function() -> FrameType | None:
    """The call of Ingle's function or method that the running op is part of."""
    found = None
    for frame, module in _frames():
        if not module.startswith(_FUNCTIONS):
            break
        found = found if frame.f_code.co_name == "autocasting" else frame
    return found


def _place() -> str:
    for frame, module in _frames():
        if module.partition(".")[0] != "ingle":
            path, line = frame.f_code.co_filename, frame.f_lineno
            source = linecache.getline(path, line).strip()
            return f"at {path}:{line}" + (f": {source}" if source else "")
    return "in Ingle's own code"


@host_state.unwatched
def _has_nan(values: Sequence[Any]) -> bool:
    with PLAIN:
        for x in flatten(values, lambda x: type(x) is PartialGradient)[0]:
            x = x.dense() if type(x) is PartialGradient else x
            if isinstance(x, Tensor) and _is_readable(x) and (x != x).any().item():
                return True
    return False


def _is_readable(x: Tensor) -> bool:
    is_recorded = isinstance(x._handle, Symbol) or x.device._selector.name == "capture"
    return x.dtype.is_inexact and not is_recorded and not x._type.spec.scalar
