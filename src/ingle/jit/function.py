"""Picks, or makes, the recording for each call."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from ingle.core.errors import ArgumentTypeError
from ingle.core.trees import Structure, flatten
from ingle.jit.escapes import Escapes
from ingle.jit.recording import Recording
from ingle.jit.variables import watching
from ingle.tensor.tensor import Tensor

MAX_SIGNATURES = 64
MAX_RECORDINGS_PER_SIGNATURE = 8

_one_at_a_time = threading.RLock()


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


class Recordings:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._by_signature: dict[Hashable, list[Recording]] = {}
        self._escapes: dict[Hashable, int] = {}
        self._lock = threading.RLock()

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments = _Arguments(args, kwargs)
        with self._lock:
            chosen, values = self._find(arguments)
            # One escape may be a table made on first use. Two are how the function works.
            if chosen is None and self._escapes.get(arguments.signature, 0) < 2:
                chosen = self._record(arguments)
                values = chosen.first_values(arguments.numbers)
            if chosen and not chosen.is_tracked:
                return chosen.replay(arguments.tensors, values)
            if chosen and chosen.has_escapes:
                chosen.replay(arguments.tensors, values)  # The tensors that escaped need values.
        return self._function(*args, **kwargs)

    def _find(self, arguments: _Arguments) -> tuple[Recording | None, list[Any]]:
        for candidate in self._by_signature.get(arguments.signature, ()):
            values = candidate.values_for(arguments.numbers)
            if values is not None and not candidate.is_aliased_otherwise(arguments.tensors):
                return candidate, values
        return None, []

    def _record(self, arguments: _Arguments) -> Recording:
        def call(tensors: list[Tensor], numbers: list[Any]) -> Any:
            with watching(self._function):
                return arguments.call(self._function, tensors, numbers)

        with _one_at_a_time, Escapes() as escapes:
            made = Recording(call, arguments.tensors, arguments.numbers, escapes)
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
