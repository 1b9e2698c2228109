"""Runs a function on symbols, and notes what it takes from its surroundings."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ingle.core.promotion import number_converter
from ingle.ir.graph import Symbol
from ingle.jit.numbers import Arithmetic, Varying
from ingle.tensor.tape import Node
from ingle.tensor.tensor import Tensor
from ingle.tensor.types import TensorType
from ingle.tensor.value import make


class Input:
    """A real tensor, and the one that the function sees in its place."""

    def __init__(self, real: Tensor) -> None:
        self.real, self.type, self.node = real, real._type, real._node
        self.symbol = Symbol(real._type.spec)
        self.is_captured = False
        is_leaf = real._node is None or real._node.step is None
        self.stand_in = make(real._type, self.symbol, real._node if is_leaf else Node(None))

    @property
    def is_updated(self) -> bool:
        return self.stand_in._handle is not self.symbol


class Recorder:
    """Implements `tensor.recording.Recorder`."""

    def __init__(self, numbers: Sequence[int | float]) -> None:
        self.arithmetic = Arithmetic(numbers)
        self.inputs: dict[int, Input] = {}
        """By the real tensor's id."""
        self.scalars: list[tuple[Symbol, Callable[[list[Any]], Any]]] = []
        """Each scalar input, and what gives it from a replay's numbers."""
        self.undos: list[Callable[[], None]] = []
        self.sources: list[Callable[[], Any]] = []
        self.drawn: list[Any] = []
        """What the sources gave. A replay keeps such a list as the last of its numbers."""
        self.observations: list[tuple[Callable[[], Any], Any]] = []
        self._scalar_of: dict[tuple[int, Any], tuple[Varying, Symbol]] = {}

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
            convert, read = number_converter(type_.dtype), number.read
            self._scalar_of[key] = number, Symbol(type_.spec)
            self.scalars.append((self._scalar_of[key][1], lambda values: convert(read(values))))
        return make(type_, self._scalar_of[key][1])

    def afresh(self, source: Callable[[], Any]) -> Any:
        which, drawn = len(self.sources), source()
        self.sources.append(source)
        self.drawn.append(drawn)
        if not isinstance(drawn, tuple):
            return Varying(None, drawn, lambda values: values[-1][which])
        return tuple(
            Varying(None, each, lambda values, i=i: values[-1][which][i])  # type: ignore[misc]
            for i, each in enumerate(drawn)
        )

    def observed(self, source: Callable[[], Any]) -> Any:
        self.observations.append((source, source()))
        return self.observations[-1][1]
