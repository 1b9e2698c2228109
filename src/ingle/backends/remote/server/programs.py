"""A client's tensors, and the checked programs that make more of them."""

from __future__ import annotations

import contextlib
import copy
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from ingle.backends.remote.messages import Define, Fault
from ingle.backends.remote.server.limits import Charge, Quota
from ingle.core.dtypes import Array, DType
from ingle.core.errors import DataError, DeviceError, DTypeError, UnsupportedError
from ingle.core.ownership import other_holders
from ingle.device.backend import Backend, Handle, Kernel
from ingle.ir import codec, ops
from ingle.ir.commit import commit
from ingle.ir.control import regions_of
from ingle.ir.graph import Graph
from ingle.ir.op import Call, Spec
from ingle.transforms.control import interpreter  # noqa: F401  It registers kernels.


@dataclass(slots=True)
class Resident:
    """A client's tensor on one of the devices."""

    handle: Handle
    spec: Spec
    backend: Backend
    charge: Charge


class PoisonedError(Exception):
    """An operand is the result of an op that failed. That failure has been recorded already."""

    def __init__(self, fault: Fault) -> None:
        self.fault = fault


class Tensors(dict[int, Resident | Fault]):
    """By id. A tensor whose op failed is poisoned: its entry is that op's `Fault`."""

    def held(self, id: int) -> Resident:
        found = self.get(id)
        if isinstance(found, Resident):
            return found
        if found is None:
            raise DeviceError(
                "the server doesn't have this tensor: it was made before the connection was "
                "lost, or before this process was forked (use spawn)"
            )
        raise PoisonedError(found)

    def keep_old_values(
        self,
        source: Tensors,
        replaced: Sequence[tuple[int, int]],
        operands: Sequence[int],
        results: Sequence[int],
    ) -> None:
        """Store, under the id of each result of an update, the old value from `source`."""
        for result, old in replaced:
            is_known = result < len(results) and old < len(operands)
            if is_known and type(found := source.get(operands[old])) is Resident:
                self[results[result]] = copy.copy(found)


def check_spec(backend: Backend, spec: Spec) -> None:
    if not backend.supports_dtype(spec.dtype):
        raise DTypeError(f"{backend.selector} doesn't support {spec.dtype}")


class CheckedProgram:
    """A call or a graph whose record has been checked. It checks its operands at each use."""

    def __init__(
        self, definition: Define, buffers: Sequence[Array], backend: Backend, memory: Quota
    ) -> None:
        self._backend, self._memory = backend, memory
        self._call: Call | None = None
        self._in_place: Kernel | None = None
        self.consumed: Sequence[int] = ()
        record = msgspec.msgpack.decode(definition.record)
        if definition.kind == "graph":
            self._prepare_graph(codec.decode_graph(record, buffers))
        else:
            self._prepare_call(codec.decode_call(record))
        self._tensors = [spec for spec in self._inputs if not spec.scalar]
        self._scalars = [
            (position, _converter(self._number_dtypes[position]))
            for position, spec in enumerate(self._inputs)
            if spec.scalar
        ]
        self._counts = len(self._tensors), len(self._scalars), len(self._outputs)

    @property
    def is_step(self) -> bool:
        """Whether it is an optimizer's update of one parameter."""
        return bool(self._call and self._call.op.replaces and self._call.op is not commit)

    def _prepare_call(self, call: Call) -> None:
        self.name, self._inputs, self._outputs = call.op.name, call.inputs, call.outputs
        # A view shares the charge of its last operand, as a commit does. A reshape may copy.
        self._is_view = (call.op.layout and call.op is not ops.reshape) or call.op is commit
        self._number_dtypes: list[Collection[DType]] = [[spec.dtype] for spec in call.inputs]
        self._admit(_specs_within(call))
        self._kernel = self._backend.kernel_for(call)
        self._call = call

    def _prepare_graph(self, graph: Graph) -> None:
        self.name, self._inputs = "jit", graph.inputs
        self._outputs = tuple(graph.specs[number] for number in graph.outputs)
        self._is_view, uses = False, codec.scalar_uses(graph)
        self._number_dtypes = [uses.get(number, ()) for number in range(len(graph.inputs))]
        self._admit(iter(graph.specs))
        for call in {node.call for node in graph.nodes}:
            self._admit(_specs_within(call))
        size = sum(spec.nbytes for spec, _ in graph.constants)
        self._constants = Charge(self._memory, size, self.name)
        self._kernel = self._backend.prepare_replay(graph)

    def _admit(self, specs: Iterator[Spec]) -> None:
        """No value may pass the limit by itself, even one that is never held."""
        self._sizes = [spec.nbytes for spec in self._outputs]
        for spec in specs:
            check_spec(self._backend, spec)
            if spec.nbytes > self._memory.limit:
                raise self._memory.refusal(spec.nbytes, self.name)

    def as_update(self, consumed: list[int]) -> CheckedProgram:
        """This program, with its first results replacing the operands at `consumed`."""
        leading = list(itertools.takewhile(lambda spec: not spec.scalar, self._inputs))
        replaced = tuple(leading[position] for position in consumed if position < len(leading))
        fits = len(set(consumed)) == len(replaced) == len(consumed) and not self._is_view
        if (
            not fits
            or self.consumed
            or replaced != self._outputs[: len(consumed)]
            or (self._call and consumed != [0])
        ):
            raise DataError(f"{self.name}: its results can't replace the operands {consumed}")
        update = copy.copy(self)
        update.consumed, update._in_place = consumed, None
        update._counts = *self._counts[:2], len(self._outputs) - len(consumed)
        if self._call:
            update._in_place = self._backend.prepare_in_place(self._call)
            if self._backend.defers_errors and len(self._outputs) == 1:
                compute = self._kernel
                replace = self._backend.kernel_for(commit.call(*replaced * 2))
                update._kernel = lambda old, *operands: replace(old, compute(old, *operands))
        else:
            with contextlib.suppress(UnsupportedError):
                update._in_place = self._backend.record_replay(self._kernel, consumed)
        return update

    def run(self, tensors: Tensors, ids: list[int], numbers: list[Any], results: list[int]) -> None:
        if (len(ids), len(numbers), len(results)) != self._counts:
            raise DataError(f"{self.name}: the count of operands or results isn't the program's")
        backend, operands = self._backend, self._operands(tensors, ids, numbers)
        if self.consumed:
            self._update(tensors, ids, operands, results)
        elif len(results) != 1:
            charges = [Charge(self._memory, size, self.name) for size in self._sizes]
            self._store(tensors, results, self._kernel(*operands), charges)
        else:
            if self._is_view:
                charge = tensors.held(ids[-1]).charge
            else:
                charge = Charge(self._memory, self._sizes[0], self.name)
            tensors[results[0]] = Resident(
                self._kernel(*operands), self._outputs[0], backend, charge
            )

    def _update(
        self, tensors: Tensors, ids: list[int], operands: list[Any], results: list[int]
    ) -> None:
        """Run in place. A step updates hundreds of tensors, so each reuses its entry and charge."""
        replaced = [tensors.held(ids[position]) for position in self.consumed]
        kernel = self._in_place or self._kernel
        for held, size in zip(replaced, self._sizes, strict=False):
            if other_holders(held, "charge") or held.charge.size != size:  # A view shares it.
                held.charge = Charge(self._memory, size, self.name)
            if other_holders(held, "handle") > 1:  # One is in `operands`.
                kernel = self._kernel
        count = len(replaced)
        charges = [Charge(self._memory, size, self.name) for size in self._sizes[count:]]
        for held in replaced:
            held.handle = None
        try:
            handles = kernel(*operands) if len(self._outputs) > 1 else [kernel(*operands)]
        except Exception:
            for held, position in zip(replaced, self.consumed, strict=True):
                held.handle = operands[position]
            raise
        for held, handle in zip(replaced, handles, strict=False):
            held.handle = handle
        self._store(tensors, results, handles[count:], charges)

    def _store(
        self, tensors: Tensors, ids: list[int], handles: list[Handle], charges: list[Charge]
    ) -> None:
        """Record the results that don't replace an operand."""
        specs = self._outputs[len(self.consumed) :]
        for id, handle, spec, charge in zip(ids, handles, specs, charges, strict=True):
            tensors[id] = Resident(handle, spec, self._backend, charge)

    def _operands(self, tensors: Tensors, ids: list[int], numbers: list[Any]) -> list[Any]:
        operands, backend = [], self._backend
        for id, wanted in zip(ids, self._tensors):  # noqa: B905
            held = tensors.get(id)
            if type(held) is not Resident or held.spec != wanted or held.backend is not backend:
                held = tensors.held(id)
                raise DataError(
                    f"{self.name}: needs {wanted} on {backend.selector}, but the operand is "
                    f"{held.spec} on {held.backend.selector}"
                )
            operands.append(held.handle)
        if numbers:
            for number, (position, convert) in zip(numbers, self._scalars, strict=True):
                operands.insert(position, convert(number))
        return operands


def _converter(uses: Collection[DType]) -> Callable[[Any], Any]:
    """A graph may use one number in several dtypes, and it must fit them all."""
    all_floats = all(dtype.kind == "float" for dtype in uses)

    def convert(value: Any) -> Any:
        if all_floats and type(value) is not tuple:
            return float(value)
        number = complex(*value) if type(value) is tuple else value
        converted = [codec.check_number(number, dtype) for dtype in uses]
        return converted[0] if len(converted) == 1 else number

    return convert


def _specs_within(call: Call) -> Iterator[Spec]:
    yield from call.outputs
    yield from call.inputs
    for graph in regions_of(call) if call.op.expand is None else [call.op.expand(call)]:
        for inner in {node.call for node in graph.nodes}:
            yield from _specs_within(inner)
