"""Runs a function on symbols, and notes what it takes from its surroundings."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from ingle.core import host_state
from ingle.core.promotion import number_converter
from ingle.core.trees import Structure, flatten
from ingle.ir.graph import Symbol
from ingle.tensor import recording
from ingle.tensor.tape import TapeNode
from ingle.tensor.tensor import Tensor, make
from ingle.tensor.types import TensorType
from ingle.transforms.jit.arguments import is_opaque
from ingle.transforms.jit.numbers import Arithmetic, Varying
from ingle.transforms.jit.objects import VALUES, is_atom
from ingle.transforms.jit.report import UnrepeatableError


def _earlier_history(gradient: Tensor) -> NoReturn:
    raise UnrepeatableError("differentiates through history that was made before the call")


class Input:
    """A real tensor, and the one that the function sees in its place."""

    def __init__(self, real: Tensor) -> None:
        self.real, self.symbol = real, Symbol(real._type.spec)
        self.is_captured = False
        has_history = real._node is not None and not real.is_leaf
        node = TapeNode(_earlier_history) if has_history else real._node
        self.stand_in = make(real._type, self.symbol, node)

    @property
    def is_updated(self) -> bool:
        return self.stand_in._handle is not self.symbol


class Recorder(host_state.Observer):
    """Implements `tensor.recording.Recorder`. It changes nothing, so a recording can be dropped."""

    def __init__(self, numbers: Sequence[Any], is_general: bool, answers: Sequence[Any]) -> None:
        """`answers` are what the sources that are read afresh gave in a plain call."""
        self.arithmetic = Arithmetic(numbers if is_general else ())
        self.numbers = self.arithmetic.arguments if is_general else numbers
        self.inputs: dict[int, Input] = {}
        """By the real tensor's id."""
        self.scalars: list[tuple[Symbol, Callable[[list[Any]], Any]]] = []
        """Each scalar input, and what gives it from a replay's numbers."""
        self.undos: list[Callable[[], None]] = []
        self.kept: list[Symbol] = []
        self.sources: list[Callable[[], Any]] = []
        """A replay keeps a list of what they give as the last of its numbers."""
        self._answers = answers
        self._scalar_of: dict[tuple[int, Any], tuple[Varying, Symbol]] = {}

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        with recording.recording(self), host_state.observing(self):
            yield
        if len(self.sources) != len(self._answers):
            raise UnrepeatableError("takes other steps when it is recorded")

    def stand_in(self, tensor: Tensor) -> Tensor:
        if isinstance(tensor._handle, Symbol) or tensor._type.spec.scalar:
            return tensor
        if id(tensor) not in self.inputs:
            self.inputs[id(tensor)] = Input(tensor)
        self.inputs[id(tensor)].is_captured = True
        return self.inputs[id(tensor)].stand_in

    def argument(self, tensor: Tensor) -> Tensor:
        self.inputs[id(tensor)] = Input(tensor)
        return self.inputs[id(tensor)].stand_in

    def is_varying(self, number: Any) -> bool:
        return type(number) is Varying

    def scalar(self, number: Varying, type_: TensorType) -> Tensor:
        key = id(number), type_.dtype
        if key not in self._scalar_of:
            plain = number.item() if isinstance(number.value, np.generic) else number
            convert, read = number_converter(type_.dtype), plain.read
            self._scalar_of[key] = number, Symbol(type_.spec)
            self.scalars.append((self._scalar_of[key][1], lambda values: convert(read(values))))
        return make(type_, self._scalar_of[key][1])

    def afresh(self, source: Callable[[], Any], advances: tuple[object, str] | None) -> Any:
        which = len(self.sources)
        if which == len(self._answers):
            raise UnrepeatableError("takes other steps when it is recorded")
        self.sources.append(source)
        if not isinstance(answer := self._answers[which], tuple):
            return Varying(None, answer, lambda values: values[-1][which])
        return tuple(
            Varying(None, each, lambda values, i=i: values[-1][which][i])  # type: ignore[misc]
            for i, each in enumerate(answer)
        )

    def unrepeatable(self, what: str) -> None:
        raise UnrepeatableError(what)

    def reading(self) -> None:
        raise UnrepeatableError("reads a tensor's value")

    def results(
        self, result: Any, known: Container[int], given: Container[int]
    ) -> tuple[list[Any], Structure]:
        """Its leaves, if each is a tensor's stand-in, a number, or the same in every call.

        `known` has the ids of the program's state, and `given` those of the arguments' containers.
        """
        seen: set[int] = set()

        def is_leaf(value: Any) -> bool:
            if id(value) in known or _is_a_value(value) or is_opaque(value):
                return True
            if id(value) in given or (id(value) in seen and type(value) is not tuple):
                raise UnrepeatableError(
                    f"returns a {type(value).__name__} that something else holds"
                )
            seen.add(id(value))
            return False

        leaves, structure = flatten(result, is_leaf=is_leaf)
        for leaf in leaves:
            if id(leaf) not in known and not _is_a_value(leaf):
                raise UnrepeatableError(
                    f"returns a new {type(leaf).__name__}. A replay can build tensors and numbers, "
                    "and tuples, lists, dicts and dataclasses of them"
                )
        return [self.stand_in(x) if type(x) is Tensor else x for x in leaves], structure


def _is_a_value(value: Any) -> bool:
    kind = type(value)
    return kind in (Tensor, Varying) or is_atom(value) or issubclass(kind, (type, *VALUES))
