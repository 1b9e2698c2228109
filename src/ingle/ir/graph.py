"""A program as data: what decompositions, `jit`, capture and remote devices share."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from ingle.core.cache import cached
from ingle.core.dtypes import Array, Number
from ingle.core.errors import UnknownNameError
from ingle.ir.op import Call, Spec


class Constant(NamedTuple):
    spec: Spec
    value: Array | Number
    """A Python number if the spec is a scalar's."""


class Node(NamedTuple):
    call: Call
    operands: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Graph:
    """Values are numbered in order: the inputs, the constants, then each node's results."""

    inputs: tuple[Spec, ...]
    constants: tuple[Constant, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]

    @classmethod
    def of_call(cls, call: Call) -> Graph:
        count = len(call.inputs)
        results = tuple(range(count, count + len(call.outputs)))
        return cls(call.inputs, (), (Node(call, tuple(range(count))),), results)

    @cached_property
    def specs(self) -> tuple[Spec, ...]:
        """The spec of each value."""
        results = (spec for node in self.nodes for spec in node.call.outputs)
        return (*self.inputs, *(constant.spec for constant in self.constants), *results)

    @cached_property
    def last_uses(self) -> tuple[tuple[int, ...], ...]:
        """For each node, the values that nothing needs after it."""
        needed = set(self.outputs)
        finished = []
        for node in reversed(self.nodes):
            finished.append(tuple(set(node.operands) - needed))
            needed.update(node.operands)
        return tuple(reversed(finished))

    @cached_property
    def borrowed_outputs(self) -> list[int]:
        """The positions of the outputs that alias an input, a constant or an earlier output."""
        bases = list(range(len(self.inputs) + len(self.constants)))
        taken, borrowed = set(bases), []
        for call, operands in self.nodes:
            own = range(len(bases), len(bases) + len(call.outputs))
            is_view = len(operands) == 1 and only_views(call)
            bases += [bases[operands[0]]] * len(own) if is_view else own
        for position, number in enumerate(self.outputs):
            if bases[number] in taken:
                borrowed.append(position)
            taken.add(bases[number])
        return borrowed

    def evaluate(
        self,
        inputs: Sequence[Any],
        constant: Callable[[Constant], Any],
        apply: Callable[[Call, list[Any]], Sequence[Any]],
    ) -> list[Any]:
        """Walk the graph with any kind of value. `apply` gives a call's results."""
        values = [*inputs, *map(constant, self.constants)]
        for (call, operands), finished in zip(self.nodes, self.last_uses, strict=True):
            values += apply(call, [values[number] for number in operands])
            for number in finished:
                values[number] = None
        return [values[number] for number in self.outputs]


@cached
def only_views(call: Call) -> bool:
    """Whether it is a layout op, or made of those alone, as `split` is."""
    if call.op.layout or call.op.expand is None or call.op.is_long:
        return call.op.layout
    return all(only_views(node.call) for node in call.op.expand(call).nodes)


class Symbol:
    """A value of a graph under construction: an input, a constant, or a result of a call."""

    __slots__ = ("constant", "position", "serial", "source", "spec")
    array = None
    """As a tensor's handle, it has no values in host memory."""

    def __init__(
        self,
        spec: Spec,
        source: _Application | None = None,
        position: int = 0,
        constant: Array | Number | None = None,
    ) -> None:
        self.spec = spec
        self.source = source
        self.position = position
        self.constant = constant
        self.serial = next_serial()

    @classmethod
    def _refuse(cls, *arguments: Any, **options: Any) -> NoReturn:
        """A backend, or its library, has taken a symbol for a handle of its own."""
        raise UnknownNameError(
            "this tensor was made inside jit, vmap, scan or the like, and has no value here. "
            "Return it from the function, and move it to another device afterwards"
        )

    if not TYPE_CHECKING:
        __getattr__ = __array__ = __torch_function__ = _refuse


class _Application(NamedTuple):
    serial: int
    call: Call
    operands: tuple[Symbol, ...]


next_serial = itertools.count().__next__
"""Numbers symbols, their calls and tape nodes in the order that they are made."""


def apply_symbolically(call: Call, operands: Sequence[Symbol | Number]) -> list[Symbol]:
    symbols = tuple(
        operand if isinstance(operand, Symbol) else Symbol(spec, constant=operand)
        for operand, spec in zip(operands, call.inputs, strict=True)
    )
    source = _Application(next_serial(), call, symbols)
    return [Symbol(spec, source, position) for position, spec in enumerate(call.outputs)]


def ancestry(
    outputs: Sequence[Symbol], known: Container[Symbol] = ()
) -> tuple[list[Symbol], list[_Application]]:
    """The inputs and constants that `outputs` depend on, and the calls, in program order.

    The search stops at the `known` symbols, which count as inputs.
    """
    leaves: dict[Symbol, None] = {}
    applications: dict[int, _Application] = {}
    pending = list(outputs)
    while pending:
        symbol = pending.pop()
        if symbol.source is None or symbol in known:
            leaves[symbol] = None
        elif symbol.source.serial not in applications:
            applications[symbol.source.serial] = symbol.source
            pending += symbol.source.operands
    return list(leaves), [applications[serial] for serial in sorted(applications)]


def build_graph(
    inputs: Sequence[Symbol], outputs: Sequence[Symbol], kept: Sequence[Symbol] = ()
) -> Graph:
    """The graph from `inputs` to `outputs` and `kept`. Every other leaf must hold a constant."""
    numbers = {symbol: number for number, symbol in enumerate(inputs)}
    leaves, applications = ancestry([*kept, *outputs], numbers)
    constants = []
    for leaf in leaves:
        if leaf not in numbers:
            assert leaf.constant is not None
            numbers[leaf] = len(numbers)
            constants.append(Constant(leaf.spec, leaf.constant))
    counts = (len(application.call.outputs) for application in applications)
    starts = itertools.accumulate(counts, initial=len(numbers))
    first = {each.serial: start for each, start in zip(applications, starts, strict=False)}

    def number(symbol: Symbol) -> int:
        if symbol.source is None or symbol in numbers:
            return numbers[symbol]
        return first[symbol.source.serial] + symbol.position

    return Graph(
        tuple(symbol.spec for symbol in inputs),
        tuple(constants),
        tuple(Node(each.call, tuple(map(number, each.operands))) for each in applications),
        tuple(map(number, outputs)),
    )
