"""Runs a graph on tensors, for one example or, by the ops' batching rules, for many at once."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from ingle.core.modes import ACTIVE, DETOURS, Setting
from ingle.device.backend import Kernel
from ingle.device.device import Device
from ingle.ir import ops
from ingle.ir.control import Region, scan_loop
from ingle.ir.graph import Constant, Graph, Symbol, ancestry, build_graph
from ingle.ir.op import Call, Spec
from ingle.tensor.batching import BATCHING, BILINEAR, LINEAR, SUMMING, Batch, broadcasting
from ingle.tensor.dispatch import apply, apply_many, create, scalar
from ingle.tensor.host import from_array
from ingle.tensor.indexing import broadcasted, converted, reshaped
from ingle.tensor.recording import takes_detour
from ingle.tensor.route_tables import GRAPH_ROUTES
from ingle.tensor.tensor import Tensor, make
from ingle.tensor.tracer import trace
from ingle.tensor.types import tensor_type

AS_RECORDED = Setting(autocast=None, debugger=None)
"""The graph has its casts already, and may make NaNs that it masks."""
_FEWEST_NODES_TO_KEEP = 8


class Value(NamedTuple):
    tensor: Any
    """A Python number, for a scalar constant."""
    is_mapped: bool = False
    """It has a first axis for the examples."""

    def whole(self, size: int) -> Tensor:
        """With that axis in either case."""
        x: Tensor = self.tensor
        return x if self.is_mapped else broadcasted(x, (size, *x.shape))


def computed(
    known: Mapping[Symbol, Value],
    outputs: Sequence[Symbol],
    device: Device,
    size: int = 1,
    summed: Collection[int] = (),
) -> list[Value]:
    """`evaluate`, for the graph from some symbols to others. No result has a history."""
    leaves = [x for x in ancestry(outputs, known)[0] if x in known or x.constant is None]
    values = [leaf_value(known, leaf, device) for leaf in leaves]
    graph = build_graph(leaves, outputs)
    if not _may_be_kept(graph, values):
        return evaluate(graph, values, device, size, summed)
    inputs = tuple([(each.tensor._type, each.is_mapped) for each in values])
    key = Region.of(graph), inputs, size, frozenset(summed)
    if (kept := GRAPH_ROUTES.get(key)) is None:
        found = evaluate(graph, values, device, size, summed)
        GRAPH_ROUTES.put(key, _Batched(graph, found), len(graph.nodes))
        return found
    return kept.run(values, size, summed)  # type: ignore[no-any-return]


def _may_be_kept(graph: Graph, values: Sequence[Value]) -> bool:
    if len(graph.nodes) < _FEWEST_NODES_TO_KEEP or (DETOURS and takes_detour()):
        return False
    if any(spec.scalar for spec in (*graph.inputs, *map(graph.specs.__getitem__, graph.outputs))):
        return False
    are_plain = {type(each.tensor) for each in values} == {Tensor}
    return are_plain and all(each.spec.scalar for each in graph.constants)


class _Batched:
    """A graph that has come before. It runs the same ops again, but with no rule or dispatch."""

    def __init__(self, graph: Graph, results: Sequence[Value]) -> None:
        self._graph, self._results = graph, [(x.tensor._type, x.is_mapped) for x in results]
        self._kernel: Kernel | None = None

    def run(self, values: Sequence[Value], size: int, summed: Collection[int]) -> list[Value]:
        def batched(*tensors: Tensor) -> list[Tensor]:
            given = [x._replace(tensor=own) for x, own in zip(values, tensors, strict=True)]
            return [x.tensor for x in evaluate(self._graph, given, tensors[0].device, size, summed)]

        if self._kernel is None:
            graph = trace(batched, *(each.tensor._type.spec for each in values))
            self._kernel = self._results[0][0].family.backend.prepare_graph(graph)
        found = self._kernel(*[each.tensor._handle for each in values])
        pairs = zip(self._results, found if len(self._results) > 1 else [found], strict=True)
        return [Value(make(type_, handle), is_mapped) for (type_, is_mapped), handle in pairs]


def leaf_value(known: Mapping[Symbol, Value], leaf: Symbol, device: Device) -> Value:
    if leaf in known:
        return Value(known[leaf].tensor.inner(), known[leaf].is_mapped)
    return Value(make(tensor_type(leaf.spec, device), leaf))  # An enclosing trace has made it.


def evaluate(
    graph: Graph,
    inputs: Sequence[Value],
    device: Device,
    size: int = 1,
    summed: Collection[int] = (),
) -> list[Value]:
    """The graph's outputs. Those at the positions in `summed` are added up over the examples."""
    batcher = _Batcher(device, size)
    with AS_RECORDED if ACTIVE else contextlib.nullcontext():
        if summed:
            return batcher.with_sums(graph, inputs, summed)
        return graph.evaluate(inputs, batcher.constant, batcher.results)


def dependence(graph: Graph, mapped: Sequence[bool]) -> list[bool]:
    """For each value, whether it depends on one of the `mapped` inputs."""
    found = [*mapped, *[False] * len(graph.constants)]
    for call, operands in graph.nodes:
        found += [any(found[number] for number in operands)] * len(call.outputs)
    return found


def passes_sums(call: Call, mapped: Sequence[bool]) -> bool:
    """Whether a call is linear in its mapped operands, so that they can be added up instead."""
    pairs = zip(call.inputs, mapped, strict=True)
    if len(call.outputs) > 1 or any(is_mapped and not x.dtype.is_inexact for x, is_mapped in pairs):
        return False
    return call.op in LINEAR or (call.op in BILINEAR and sum(mapped) == 1)


class _Batcher:
    def __init__(self, device: Device, size: int) -> None:
        self._device, self._size = device, size

    def constant(self, constant: Constant) -> Value:
        value: Any = constant.value
        return Value(value if constant.spec.scalar else from_array(value, self._device))

    def _operand(self, value: Any, spec: Spec) -> Tensor:
        if not spec.scalar:
            return value  # type: ignore[no-any-return]
        if isinstance(value, Tensor):  # A number takes the dtype of each op that uses it.
            return converted(value, spec.dtype)
        return scalar(value, spec.dtype, self._device)

    def _batch(self, call: Call, values: Sequence[Value]) -> Batch:
        operands = [self._operand(x.tensor, s) for x, s in zip(values, call.inputs, strict=True)]
        return Batch(call, self._size, operands, [each.is_mapped for each in values])

    def results(self, call: Call, values: Sequence[Value]) -> Sequence[Value]:
        if not values:
            return [Value(create(call.op, self._device, **call.attrs))]
        batch = self._batch(call, values)
        if call.op is ops.full and not batch.operands[0]._type.spec.scalar:
            call = ops.broadcast_to.call(call.inputs[0]._replace(scalar=False), **call.attrs)
            batch = batch._replace(call=call)
        if not any(batch.mapped):
            return [*map(Value, batch.apply(*batch.operands))]
        rule = BATCHING.get(call.op, broadcasting if call.op.elementwise else None)
        results = rule(batch) if rule else None
        if results is None and call.op.expand is not None:
            found = call.op.expand(call).evaluate(values, self.constant, self.results)
            results = [each.whole(self._size) for each in found]
        pairs = zip(_one_by_one(batch) if results is None else results, call.outputs, strict=True)
        return [Value(reshaped(x, (self._size, *spec.shape)), True) for x, spec in pairs]

    def with_sums(
        self, graph: Graph, inputs: Sequence[Value], summed: Collection[int]
    ) -> list[Value]:
        """Each sum is moved up past linear ops, and into the product that ends them, if it can."""
        mapped = dependence(graph, [each.is_mapped for each in inputs])
        wanted = {graph.outputs[position] for position in summed}
        needed = {number for i, number in enumerate(graph.outputs) if i not in summed}
        steps, end = [], len(mapped)
        for call, operands in reversed(graph.nodes):
            first = end = end - len(call.outputs)
            own = range(first, first + len(call.outputs))
            is_only_summed = mapped[first] and needed.isdisjoint(own)
            if is_only_summed and passes_sums(call, [mapped[number] for number in operands]):
                steps.append((call, operands, "linear"))
                wanted.update(number for number in operands if mapped[number])
                needed.update(number for number in operands if not mapped[number])
            else:
                steps.append((call, operands, "product" if is_only_summed else "whole"))
                needed.update(operands)

        values = [*inputs, *map(self.constant, graph.constants)]
        sums: dict[int, Tensor] = {}

        def total(number: int) -> Tensor:
            if number not in sums:
                x, is_mapped = values[number]
                if is_mapped:
                    sums[number] = apply(ops.sum_, x, axes=(0,), keepdims=False)
                else:
                    sums[number] = x * self._size
            return sums[number]

        for (call, operands, way), finished in zip(steps[::-1], graph.last_uses, strict=True):
            result = None
            if way == "linear":
                terms = [
                    total(n) if mapped[n] or _is_a_term(call, spec) else values[n].tensor
                    for n, spec in zip(operands, call.inputs, strict=True)
                ]
                result = self.results(call, [*map(Value, terms)])[0].tensor
            elif way == "product" and call.op in SUMMING:
                result = SUMMING[call.op](self._batch(call, [values[n] for n in operands]))
            if result is None:
                values += self.results(call, [values[number] for number in operands])
            else:
                sums[len(values)] = result
                values.append(Value(None))
            for number in finished:
                values[number] = Value(None)
                sums.pop(number, None)
        pairs = enumerate(graph.outputs)
        return [Value(total(number)) if i in summed else values[number] for i, number in pairs]


def _is_a_term(call: Call, spec: Spec) -> bool:
    """Whether an operand that all examples share is added to the result, and so once for each."""
    return call.op in LINEAR and spec.dtype.is_inexact


def _one_by_one(batch: Batch) -> Sequence[Tensor]:
    """A loop over the examples, for an extension's op that has only a kernel."""
    order = sorted(range(len(batch.operands)), key=lambda position: not batch.mapped[position])
    inputs = [spec._replace(scalar=False) for spec in batch.call.inputs]
    numbers = {i: x for i, x in enumerate(batch.operands) if x._type.spec.scalar}
    order = [position for position in order if position not in numbers]

    def body(*rows: Tensor) -> Sequence[Tensor]:
        device = rows[0].device
        given = {i: make(tensor_type(x._type.spec, device), x._handle) for i, x in numbers.items()}
        given |= zip(order, rows, strict=True)
        return batch.apply(*map(given.__getitem__, range(len(inputs))))

    region = Region.of(trace(body, *map(inputs.__getitem__, order)))
    loop = functools.partial(apply_many, scan_loop, carried=0, length=batch.size, reverse=False)
    return loop(*map(batch.operands.__getitem__, order), body=region, sliced=sum(batch.mapped))
