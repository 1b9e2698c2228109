"""Runs a backward pass that keeps coming back from a graph, with no walk, rule or dispatch.

The graph queues the ops that the walk would, so the plan and its results stay the same. It pays
on a GPU, where the host takes longer to queue a small step than the device does to run it.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ingle.autodiff.backward import backpropagate
from ingle.core.errors import IngleError, UnsupportedError
from ingle.core.modes import ACTIVE, DETOURS
from ingle.device.backend import Handle
from ingle.ir.graph import Symbol, build_graph
from ingle.tensor.recording import recording
from ingle.tensor.route_tables import GRAPH_ROUTES
from ingle.tensor.routes import Route
from ingle.tensor.tape import Deferred, TapeNode
from ingle.tensor.tensor import Tensor, make
from ingle.tensor.types import TensorType

_PASSES_TO_TRACE = 4
_FREE_MISSES, _LONGEST_WAIT = 16, 64
_NUMBERS = frozenset({bool, int, float, complex})
_serial_of = operator.attrgetter("serial")


class _Tape(NamedTuple):
    nodes: list[TapeNode]
    """The oldest first."""
    key: tuple[Any, ...]
    """All that decides the walk's ops."""
    handles: list[Handle]
    """The tensors' values that the nodes have saved."""


def _surveyed(root: TapeNode) -> _Tape | None:
    """`None` if the walk may do more than apply ops' own rules to values that are at hand."""
    nodes, seen = [root], {root, None}
    for node in nodes:
        for parent in node.parents:
            if parent not in seen:
                seen.add(parent)
                nodes.append(parent)  # type: ignore[arg-type]
    nodes.sort(key=_serial_of)
    position_of = dict(zip(nodes, range(len(nodes)), strict=True)).get
    key: list[Any] = []
    handles: list[Handle] = []
    for node in nodes:
        step, saved = node.step, node.saved
        if node.hooks or saved is None:
            return None
        key += step, *map(position_of, node.parents)  # type: ignore[arg-type]
        if type(step) is Route:
            for each in saved:
                if type(each) is tuple:
                    handles += each
                elif type(each) in _NUMBERS:
                    key.append(repr(each))  # A rule may look at it, and -0.0 isn't 0.0.
                else:
                    handles.append(each)
        elif saved or not (step is None or type(step) is int):
            return None
        key.append(...)
    is_at_hand = not any(issubclass(kind, Deferred) for kind in set(map(type, handles)))
    return _Tape(nodes, tuple(key), handles) if is_at_hand else None


class _Recorder:
    def __init__(self) -> None:
        self.undos: list[Callable[[], None]] = []
        self.afterwards: dict[object, Callable[[], None]] = {}
        self.kept: list[Any] = []
        self.routes: dict[tuple[Any, ...], Route] = {}

    def stand_in(self, tensor: Tensor) -> Tensor:
        if not (isinstance(tensor._handle, Symbol) or tensor._type.spec.scalar):
            raise UnsupportedError("a gradient rule uses a tensor that isn't on the tape")
        return tensor


class _Pass:
    def __init__(self) -> None:
        self.count = 0
        self.run: Callable[[list[Handle]], Any] | None = None
        self._types: list[TensorType] = []
        self._leaves: list[tuple[int, int]] = []
        """Each leaf's position among the nodes, and its gradient's among the results."""

    def trace(self, tape: _Tape, seed: Tensor) -> None:
        """Walk a copy of the tape that has symbols for values."""
        inputs = [Symbol(seed._type.spec)]
        twins: dict[Any, Any] = {None: None}
        for node in tape.nodes:
            saved = _symbols_for(node, inputs) if type(node.step) is Route else ()
            twins[node] = TapeNode(node.step, [twins[each] for each in node.parents], saved)
        with recording(_Recorder()):
            found = backpropagate(twins[tape.nodes[-1]], make(seed._type, inputs[0]))
            results = {id(x): x for x in found.values()}
            outputs = [x._handle for x in results.values()]
        positions = {twins[node]: position for position, node in enumerate(tape.nodes)}
        places = {key: place for place, key in enumerate(results)}
        self._leaves = [(positions[leaf], places[id(x)]) for leaf, x in found.items()]
        self._types = [x._type for x in results.values()]
        self.run = seed._type.family.backend.prepare_steps(build_graph(inputs, outputs))

    def gradients(self, tape: _Tape, handles: Any) -> dict[TapeNode, Tensor]:
        results = [*map(make, self._types, [handles] if len(self._types) == 1 else handles)]
        return {tape.nodes[position]: results[place] for position, place in self._leaves}


def _symbols_for(node: TapeNode, inputs: list[Symbol]) -> Sequence[Any]:
    """What a node has saved, with a new input for each tensor."""
    route: Route = node.step

    def symbol(type_: TensorType, value: Any) -> Any:
        if type(value) in _NUMBERS:
            return value
        inputs.append(Symbol(type_.spec))
        return inputs[-1]

    values: Any = node.saved
    kept = (route.operand_types[position] for position, _ in route.tape.kept)
    saved = [*map(symbol, kept, values)]
    if route.tape.keeps_result and len(route.types) == 1:
        saved.append(symbol(route.type, values[-1]))
    elif route.tape.keeps_result:
        saved.append(tuple(map(symbol, route.types, values[-1])))
    return saved


class _Misses:
    """A survey costs a tenth of a walk, so they get rare while none finds a known pass."""

    count = wait = 0


def backward_pass(root: TapeNode, seed: Tensor, retain: bool) -> dict[TapeNode, Tensor]:
    """`backpropagate`, for gradients that aren't tracked."""
    family = seed._type.family
    _Misses.wait -= 1
    is_plain = family.backend.resizes and not (family.short or family.backend.shared)
    if ACTIVE or DETOURS or not is_plain or _Misses.wait > 0:
        return backpropagate(root, seed, retain=retain)
    tape = _surveyed(root)
    known = tape and _known_pass(tape, seed)
    if not (tape and known and known.run):
        _Misses.count += 1
        _Misses.wait = min(_Misses.count - _FREE_MISSES, _LONGEST_WAIT)
        del tape  # It would keep the values alive to the end of the walk.
        return backpropagate(root, seed, retain=retain)
    _Misses.count = 0
    for node in () if retain else tape.nodes:
        if node.saved:
            node.saved = None
    tape.handles.insert(0, seed._handle)
    return known.gradients(tape, known.run(tape.handles))


def _known_pass(tape: _Tape, seed: Tensor) -> _Pass:
    known: _Pass | None = GRAPH_ROUTES.get(key := (seed._type, tape.key))
    if known is None:
        GRAPH_ROUTES.put(key, known := _Pass(), len(tape.nodes))
    known.count += 1
    if known.count == _PASSES_TO_TRACE:
        with contextlib.suppress(IngleError):  # Such as a rule that reads values.
            known.trace(tape, seed)
    return known
