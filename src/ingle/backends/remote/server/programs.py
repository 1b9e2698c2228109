"""A client's tensors, and the checked programs that make more of them."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from ingle.backend.base import Backend, Handle
from ingle.backends.remote.messages import Define, Fault
from ingle.backends.remote.server.limits import Charge, Quota
from ingle.core.dtypes import Array, DType
from ingle.core.errors import DataError, DeviceError, DTypeError
from ingle.ir import codec, ops
from ingle.ir.graph import Graph
from ingle.ir.op import Call, Spec


@dataclass(slots=True)
class Held:
    handle: Handle
    spec: Spec
    backend: Backend
    charge: Charge


class SpoiledError(Exception):
    """An operand, or the program itself, failed earlier."""

    def __init__(self, fault: Fault) -> None:
        self.fault = fault


class Tensors(dict[int, Held | Fault]):
    """By id. A tensor whose op failed is that op's fault."""

    def held(self, id: int) -> Held:
        found = self.get(id)
        if isinstance(found, Held):
            return found
        if found is None:
            raise DeviceError(
                "the server doesn't have this tensor: it was made before the connection was "
                "lost, or before this process was forked (use spawn)"
            )
        raise SpoiledError(found)


def check_spec(backend: Backend, spec: Spec) -> None:
    if not backend.supports_dtype(spec.dtype):
        raise DTypeError(f"{backend.selector} doesn't support {spec.dtype}")


class Program:
    """A call or a graph whose record has been checked. It checks its operands at each use."""

    def __init__(
        self, definition: Define, buffers: Sequence[Array], backend: Backend, memory: Quota
    ) -> None:
        self._backend, self._memory = backend, memory
        self._consumes = definition.kind == "in place"
        record = msgspec.msgpack.decode(definition.record)
        if definition.kind == "graph":
            self._prepare_graph(codec.decode_graph(record, buffers))
        else:
            self._prepare_call(codec.decode_call(record))

    def _prepare_call(self, call: Call) -> None:
        self.name, self._inputs, self._outputs = call.op.name, call.inputs, call.outputs
        self._is_view = call.op.layout and call.op is not ops.reshape  # That one may copy.
        self._number_dtypes: list[Collection[DType]] = [[spec.dtype] for spec in call.inputs]
        self._admit(_specs_within(call))
        self._kernel = self._backend.kernel_for(call)
        self._in_place = self._backend.prepare_in_place(call) if self._consumes else None

    def _prepare_graph(self, graph: Graph) -> None:
        self.name, self._inputs = "jit", graph.inputs
        self._outputs = tuple(graph.specs[number] for number in graph.outputs)
        self._is_view, uses = False, codec.scalar_uses(graph)
        self._number_dtypes = [uses.get(number, ()) for number in range(len(graph.inputs))]
        self._admit(iter(graph.specs))
        for call in {node.call for node in graph.nodes}:
            self._admit(_specs_within(call))
        size = sum(spec.nbytes for spec, _ in graph.constants)
        self._constants = self._memory.charge(size, self.name)
        self._kernel, self._in_place = self._backend.prepare_replay(graph), None

    def _admit(self, specs: Iterator[Spec]) -> None:
        """No value may pass the limit by itself, even one that is never held."""
        self._sizes = [spec.nbytes for spec in self._outputs]
        for spec in specs:
            check_spec(self._backend, spec)
            if spec.nbytes > self._memory.limit:
                raise self._memory.refusal(spec.nbytes, self.name)

    def run(self, tensors: Tensors, arguments: list[Any], results: list[int]) -> None:
        if len(arguments) != len(self._inputs) or len(results) != len(self._outputs):
            raise DataError(f"{self.name}: the count of operands or results isn't the program's")
        operands = [
            _number(each, uses) if spec.scalar else self._handle(tensors.held(each), spec)
            for each, spec, uses in zip(arguments, self._inputs, self._number_dtypes, strict=True)
        ]
        kernel = self._kernel
        if self._in_place:
            del tensors[arguments[0]]
            if sys.getrefcount(operands[0]) == 2:  # The list's reference, and the argument's.
                kernel = self._in_place
        if self._is_view and not self._in_place:
            charges = [tensors.held(arguments[0]).charge]
        else:
            charges = [self._memory.charge(size, self.name) for size in self._sizes]
        made = kernel(*operands)
        handles = (made,) if len(results) == 1 else made
        for id, handle, spec, charge in zip(results, handles, self._outputs, charges, strict=True):
            tensors[id] = Held(handle, spec, self._backend, charge)

    def _handle(self, held: Held, wanted: Spec) -> Handle:
        if held.spec != wanted or held.backend is not self._backend:
            raise DataError(
                f"{self.name}: needs {wanted} on {self._backend.selector}, but the operand is "
                f"{held.spec} on {held.backend.selector}"
            )
        return held.handle


def _number(value: Any, uses: Collection[DType]) -> Any:
    """A graph may use one number in several dtypes, and it must fit them all."""
    number = complex(*value) if isinstance(value, tuple) else value
    converted = [codec.check_number(number, dtype) for dtype in uses]
    return converted[0] if len(converted) == 1 else number


def _specs_within(call: Call) -> Iterator[Spec]:
    yield from call.outputs
    yield from call.inputs
    if call.op.expand is not None:
        for inner in {node.call for node in call.op.expand(call).nodes}:
            yield from _specs_within(inner)
