"""Loops and branches: the ops that hold graphs, as regions in their attributes.

A region is closed: whatever it reads from outside is an operand of its op.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

from ingle.core import dtypes
from ingle.core.cache import cached
from ingle.core.errors import ArgumentError, ShapeError, UnsupportedError
from ingle.core.symbolic import symbols_in
from ingle.ir import ops
from ingle.ir.graph import Constant, Graph
from ingle.ir.op import Call, Spec, primitive

MAX_DEPTH = 16
"""Of regions within regions."""

MAX_LENGTH = 2**31 - 1
PREDICATE = Spec((), dtypes.bool_)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Region(Graph):
    """A graph that equals any other with the same ops, so that it can be a key in caches."""

    @classmethod
    def of(cls, graph: Graph) -> Region:
        return cls(graph.inputs, graph.constants, graph.nodes, graph.outputs)

    @cached_property
    def results(self) -> tuple[Spec, ...]:
        return tuple(self.specs[number] for number in self.outputs)

    @cached_property
    def depth(self) -> int:
        inner = (region for node in self.nodes for region in regions_of(node.call))
        return 1 + max((region.depth for region in inner), default=0)

    @cached_property
    def has_symbolic_sizes(self) -> bool:
        calls = [node.call for node in self.nodes]
        return next(symbols_in((self.inputs, self.constants, calls)), None) is not None

    @cached_property
    def _key(self) -> tuple[Any, ...]:
        return self.inputs, tuple(map(_constant_key, self.constants)), self.nodes, self.outputs

    @cached_property
    def _hash(self) -> int:
        return hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Region) and self._hash == other._hash and self._key == other._key

    def __repr__(self) -> str:
        return f"<{len(self.nodes)} ops>"


def _constant_key(constant: Constant) -> tuple[Spec, str | bytes]:
    """As text or bytes, since -0.0 isn't 0.0 and NaN is NaN."""
    value: Any = constant.value
    return constant.spec, repr(value) if constant.spec.scalar else value.tobytes()


def regions_of(call: Call) -> list[Region]:
    return [value for _, value in call.attr_items if type(value) is Region]


def calls_within(graph: Graph) -> Iterator[Call]:
    """Each distinct call of a graph and of its regions."""
    for call in dict.fromkeys(node.call for node in graph.nodes):
        yield call
        for region in regions_of(call):
            yield from calls_within(region)


def with_regions(call: Call, change: Callable[[Graph], Graph]) -> Call:
    """The call after a pass, which keeps a graph's inputs and results, has run on its regions."""
    if not regions_of(call):
        return call
    items = [(k, Region.of(change(x)) if type(x) is Region else x) for k, x in call.attr_items]
    return call._replace(attr_items=tuple(items))


def row_of(spec: Spec) -> Spec:
    return Spec(spec.shape[1:], spec.dtype)


def _check_region(op: str, region: Region, inputs: Sequence[Spec], first: Sequence[Spec]) -> None:
    """`first` are the specs that its results must start with."""
    if type(region) is not Region:
        raise ArgumentError(f"{op}: needs a region, not {type(region).__name__}")
    if region.depth > MAX_DEPTH:
        raise ArgumentError(f"{op}: loops and branches nest deeper than the limit of {MAX_DEPTH}")
    if region.has_symbolic_sizes:  # `jit` then records each size by itself.
        raise UnsupportedError(f"{op}: the sizes inside it must be known")
    if not region.outputs or any(spec.scalar for spec in (*region.inputs, *region.results)):
        raise ArgumentError(f"{op}: a region takes tensors, and gives at least one")
    if region.inputs != tuple(inputs) or region.results[: len(first)] != tuple(first):
        raise ShapeError(f"{op}: the region doesn't fit the operands")


@primitive()
def scan_loop(
    *operands: Spec, body: Region, carried: int, sliced: int, length: int, reverse: bool
) -> tuple[Spec, ...]:
    """`body` on each row of some operands, from the first to the last unless in `reverse`.

    The operands are the carry, those that are sliced into rows, and those that stay the same. The
    body gives the next carry and then rows, which are stacked in the results.
    """
    if min(carried, sliced, length) < 0 or carried + sliced > len(operands) or length > MAX_LENGTH:
        raise ArgumentError(f"scan: can't take {length} steps on these {len(operands)} operands")
    carry, stacks = operands[:carried], operands[carried : carried + sliced]
    if any(spec.shape[:1] != (length,) for spec in stacks):
        raise ShapeError(f"scan: an operand doesn't have {length} rows")
    _check_region(
        "scan", body, (*carry, *map(row_of, stacks), *operands[carried + sliced :]), carry
    )
    return *carry, *(Spec((length, *row.shape), row.dtype) for row in body.results[carried:])


@primitive()
def while_loop(predicate: Spec, *operands: Spec, body: Region) -> tuple[Spec, ...]:
    """`body` for as long as the predicate holds. It gives the next predicate and the next carry.

    The operands are the carry, which the results are too, and those that stay the same.
    """
    carry = operands[: len(getattr(body, "outputs", ())) - 1]
    _check_region("while_loop", body, operands, (PREDICATE, *carry))
    if predicate != PREDICATE or not carry or len(body.outputs) != 1 + len(carry):
        raise ShapeError("while_loop: needs one bool and a carry")
    return carry


@primitive()
def cond(predicate: Spec, *operands: Spec, true: Region, false: Region) -> tuple[Spec, ...]:
    """One of two regions, on the same operands."""
    _check_region("cond", true, operands, ())
    _check_region("cond", false, operands, true.results)
    if predicate != PREDICATE or len(true.outputs) != len(false.outputs):
        raise ShapeError("cond: needs one bool, and branches with the same results")
    return true.results


CONTROL_OPS = (scan_loop, while_loop, cond)


@cached
def checks_indices(call: Call) -> bool:
    """Whether it gathers or scatters, in its decomposition and its regions too."""
    if call.op.is_long:
        return False
    graphs = regions_of(call) if call.op.expand is None else [call.op.expand(call)]
    inner = (node.call for graph in graphs for node in graph.nodes)
    return call.op in (ops.gather, ops.scatter) or any(map(checks_indices, inner))


def most_steps(call: Call) -> float:
    """How often its innermost body may run."""
    inner = (most_steps(node.call) for region in regions_of(call) for node in region.nodes)
    own = math.inf if call.op is while_loop else call.attrs.get("length", 1)
    return max(own, 1) * max(inner, default=1) if call.op in CONTROL_OPS else 1
