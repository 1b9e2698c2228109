"""The wrapper that picks, or makes, the recording for each call."""

from __future__ import annotations

import contextlib
import dis
import functools
import inspect
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np

from ingle.core.errors import ArgumentTypeError
from ingle.core.trees import Structure, flatten
from ingle.jit.recording import Recording
from ingle.tensor import recording
from ingle.tensor.tensor import Tensor

P = ParamSpec("P")
R = TypeVar("R")

MAX_SIGNATURES = 64
MAX_RECORDINGS_PER_SIGNATURE = 8

_one_at_a_time = threading.RLock()


def jit(function: Callable[P, R], /) -> Callable[P, R]:
    """`function`, recorded once for each signature and then replayed without its Python.

    On cuda a replay is one CUDA graph. It may be a whole training step: tensors that the function
    reads or updates through a closure, a module or an optimizer are read and updated afresh,
    random ops draw anew, and number arguments are never frozen. Reading a value inside it is an
    error.
    """
    if not callable(function):
        raise ArgumentTypeError(f"jit: needs a function, not {type(function).__name__}")
    cache = _Recordings(function)

    @functools.wraps(function, updated=())
    def replayed(*args: P.args, **kwargs: P.kwargs) -> R:
        result: R = function(*args, **kwargs) if recording.current() else cache.call(args, kwargs)
        return result

    return replayed


class _Arguments:
    """One call's arguments: tensors and numbers are inputs, and the rest is its signature."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.structure: Structure | None = None
        self.leaves: Sequence[Any] = args
        if kwargs or not all([type(each) is Tensor for each in args]):  # noqa: C419
            self.leaves, self.structure = flatten((args, kwargs), sort_keys=True)
        self.positions: dict[int, int] = {}
        self.tensors: list[Tensor] = []
        self.numbers: list[int | float] = []
        self.signature: tuple[Any, ...] = (self.structure, *map(self._take, self.leaves))

    def _take(self, leaf: Any) -> Any:
        if type(leaf) in (int, float) or isinstance(leaf, np.integer | np.floating):
            self.numbers.append(leaf.item() if isinstance(leaf, np.generic) else leaf)
            return type(self.numbers[-1])
        if isinstance(leaf, Tensor):
            if id(leaf) not in self.positions:
                self.positions[id(leaf)] = len(self.tensors)
                self.tensors.append(leaf)
            return leaf._type, self.positions[id(leaf)]
        if not isinstance(leaf, Hashable):
            raise ArgumentTypeError(
                f"jit: an argument is a tensor, a number, a hashable value, or a tuple, list, dict "
                f"or dataclass of those, not {type(leaf).__name__}; use asarray for an array"
            )
        return type(leaf), leaf

    def call(self, function: Callable[..., Any], tensors: list[Tensor], numbers: list[Any]) -> Any:
        """The function on stand-ins for the tensors and numbers."""
        rest = iter(numbers)
        leaves = [
            next(rest)
            if part in (int, float)
            else tensors[part[1]]
            if isinstance(leaf, Tensor)
            else leaf
            for leaf, part in zip(self.leaves, self.signature[1:], strict=True)
        ]
        args, kwargs = self.structure.build(leaves) if self.structure else (leaves, {})
        return function(*args, **kwargs)


class _Recordings:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._variables = _outer_variables(function)
        self._by_signature: dict[Hashable, list[Recording]] = {}
        self._escapes: dict[Hashable, int] = {}
        self._lock = threading.RLock()

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments = _Arguments(args, kwargs)
        with self._lock:
            for candidate in self._by_signature.get(arguments.signature, ()):
                values = candidate.values_for(arguments.numbers)
                if values is not None and not candidate.is_aliased_otherwise(arguments.tensors):
                    if candidate.is_tracked:
                        break
                    return candidate.replay(arguments.tensors, values)
            else:
                # Once may be a table made on first use. Twice is how the function works.
                if self._escapes.get(arguments.signature, 0) < 2:
                    made = self._record(arguments)
                    if not made.is_tracked:
                        return made.replay(arguments.tensors, made.first_values(arguments.numbers))
        return self._function(*args, **kwargs)

    def _record(self, arguments: _Arguments) -> Recording:
        def call(tensors: list[Tensor], numbers: list[Any]) -> Any:
            for variable in self._variables:
                recording.observed(variable)
            return arguments.call(self._function, tensors, numbers)

        with _one_at_a_time:
            made = Recording(call, arguments.tensors, arguments.numbers)
        if made.has_escapes:
            _keep_recent(
                self._escapes, arguments.signature, self._escapes.get(arguments.signature, 0) + 1
            )
        else:
            earlier = self._by_signature.get(arguments.signature, [])
            kept = [made, *earlier][:MAX_RECORDINGS_PER_SIGNATURE]
            _keep_recent(self._by_signature, arguments.signature, kept)
        return made


def _keep_recent(table: dict[Hashable, Any], key: Hashable, value: Any) -> None:
    table.pop(key, None)
    table[key] = value
    if len(table) > MAX_SIGNATURES:
        del table[next(iter(table))]


class _Same:
    """A variable's value. Numbers and strings compare by value, and the rest by identity."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __ne__(self, other: Any) -> bool:
        mine, theirs = self.value, other.value
        is_plain = type(mine) is type(theirs) and type(mine) in (int, float, str)
        return mine is not theirs and not (is_plain and mine == theirs)


def _outer_variables(function: Any) -> list[Callable[[], _Same]]:
    """The function's own closure cells and globals. If one is rebound, it is recorded again."""
    function = getattr(function, "__func__", function)
    if not inspect.isfunction(function):
        return []

    def cell(which: Any) -> _Same:
        with contextlib.suppress(ValueError):  # It is still empty.
            return _Same(which.cell_contents)
        return _Same(None)

    def named(name: str) -> _Same:
        return _Same(function.__globals__.get(name))

    return [
        *(functools.partial(cell, each) for each in function.__closure__ or ()),
        *(functools.partial(named, name) for name in _global_names(function.__code__)),
    ]


def _global_names(code: Any) -> set[str]:
    own = {each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"}
    return own.union(*(_global_names(each) for each in code.co_consts if inspect.iscode(each)))
