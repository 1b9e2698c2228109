"""Runs a function on symbols, and notes what it takes from its surroundings."""

from __future__ import annotations

import contextlib
import inspect
import traceback
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, NoReturn

from ingle.core import host_state
from ingle.core.errors import UnsupportedError
from ingle.core.shapes import Shape
from ingle.core.symbolic import Symbolic, Trace, symbolic_sizes
from ingle.core.symbolic.numbers import NUMBER_TYPES
from ingle.core.trees import Structure, flatten
from ingle.ir.graph import Symbol
from ingle.tensor import recording, views
from ingle.tensor.routes import Route
from ingle.tensor.tape import TapeNode
from ingle.tensor.tensor import Tensor, make
from ingle.tensor.views import Stale
from ingle.transforms.jit.arguments import is_opaque
from ingle.transforms.jit.objects import VALUES, is_atom, place_in_program
from ingle.transforms.jit.report import Place, UnrepeatableError
from ingle.transforms.jit.stores import Variable


def _earlier_history(gradient: Tensor) -> NoReturn:
    raise UnrepeatableError("differentiates through history that was made before the call")


def _place() -> Place | None:
    return place_in_program(traceback.walk_stack(inspect.currentframe()))


def _refuse_guard() -> NoReturn:
    raise UnsupportedError("jit: a number that is read afresh can only be an op's operand")


class Input:
    """A real tensor, and the one that the function sees in its place."""

    def __init__(self, real: Tensor, shape: Shape) -> None:
        type_ = real._type.family.of(shape)
        self.real, self.symbol = real, Symbol(type_.spec)
        self.is_captured = False
        has_history = real._node is not None and not real.is_leaf
        node = TapeNode(_earlier_history) if has_history else real._node
        self.stand_in = make(type_, self.symbol, node)

    @property
    def is_updated(self) -> bool:
        return self.stand_in._handle is not self.symbol


class Recorder(host_state.Observer):
    """Implements `tensor.recording.Recorder`. It changes nothing, so a recording can be dropped."""

    def __init__(
        self,
        shapes: Sequence[tuple[Shape, ...]],
        numbers: Sequence[Any],
        variables: Sequence[Variable],
        is_general: bool,
        answers: Sequence[Any],
    ) -> None:
        """It records for the last of some calls' `shapes`, with symbols where they differ.

        The numbers are symbolic if it `is_general`. `answers` are what the sources that are read
        afresh gave in a plain call.
        """
        self.trace, self.afresh_trace = Trace(_place), Trace(_refuse_guard)
        self.shapes = symbolic_sizes(self.trace, shapes)
        self.numbers = [*map(self.trace.input, numbers)] if is_general else numbers
        self._variables = variables
        self._stored = [self.trace.input(each.initial) for each in variables]
        self.parameters = self.shapes, self.numbers if is_general else [], self._stored.copy()
        self.inputs: dict[int, Input] = {}
        """By the real tensor's id."""
        self.follows_views = False
        """Whether a view in the state stands in as a view of its base, and not as an input."""
        self.followed: dict[int, tuple[Tensor, Tensor, Tensor]] = {}
        """By id: such a view, its base, and its stand-in."""
        self.undos: list[Callable[[], None]] = []
        self.afterwards: dict[object, Callable[[], None]] = {}
        self.kept: list[Symbol] = []
        self.routes: dict[tuple[Any, ...], Route] = {}
        self.sources: list[Callable[[], Any]] = []
        self.afresh_numbers: list[Any] = []
        """What each source gives, as symbolic numbers."""
        self.stores: list[list[tuple[Callable[[Any], None], Any]]] = []
        """What was stored before each source was read, and then at the end."""
        self._answers = answers

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            for variable in self._variables:
                undo.callback(variable.write, variable.read())
            for variable, number in zip(self._variables, self._stored, strict=True):
                variable.write(number)
            with recording.recording(self), host_state.observing(self):
                yield
            self._note_stores()
        if len(self.sources) != len(self._answers):
            raise UnrepeatableError("takes other steps when it is recorded")

    def _note_stores(self) -> None:
        before, self._stored = self._stored, [each.read() for each in self._variables]
        if not all(type(x) is Symbolic or type(x) in NUMBER_TYPES for x in self._stored):
            raise UnrepeatableError("changes Python state when it is recorded")
        changes = zip(self._variables, before, self._stored, strict=True)
        self.stores.append([(each.write, new) for each, old, new in changes if new is not old])

    def stand_in(self, tensor: Tensor) -> Tensor:
        if isinstance(tensor._handle, Symbol) or tensor._type.spec.scalar:
            return tensor
        if id(tensor) not in self.inputs:
            if self.follows_views and (view := self._as_view(tensor)) is not None:
                return view
            self.inputs[id(tensor)] = Input(tensor, tensor.shape)
        self.inputs[id(tensor)].is_captured = True
        return self.inputs[id(tensor)].stand_in

    def _as_view(self, x: Tensor) -> Tensor | None:
        if id(x) not in self.followed:
            base = views.base_of(x)
            is_alike = base.requires_grad == x.requires_grad and not base.is_quantized
            if base is x or base._views is not x._views or not is_alike:
                return None
            self.followed[id(x)] = x, base, views.view_at(self.stand_in(base), views.window_of(x))
        return self.followed[id(x)][2]

    def argument(self, tensor: Tensor, shape: Shape) -> Tensor:
        self.inputs[id(tensor)] = Input(tensor, shape)
        return self.inputs[id(tensor)].stand_in

    def afresh(self, source: Callable[[], Any], advances: tuple[object, str] | None) -> Any:
        if len(self.sources) == len(self._answers):
            raise UnrepeatableError("takes other steps when it is recorded")
        if advances and advances[0] in self.afterwards:
            raise UnrepeatableError("steps an optimizer again after a step that may be skipped")
        answer, symbolic = self._answers[len(self.sources)], self.afresh_trace.input
        self._note_stores()
        self.sources.append(source)
        if answer is not None:
            answer = tuple(map(symbolic, answer)) if isinstance(answer, tuple) else symbolic(answer)
        self.afresh_numbers.append(answer)
        return answer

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
        return [self.stand_in(x) if type(x) in (Tensor, Stale) else x for x in leaves], structure


def _is_a_value(value: Any) -> bool:
    kind = type(value)
    return kind in (Tensor, Stale, Symbolic) or is_atom(value) or issubclass(kind, (type, *VALUES))
