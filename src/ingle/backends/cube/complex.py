"""A mixin that holds a complex tensor as two real ones, and lowers its ops to real ops."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ingle.core import dtypes
from ingle.core.dtypes import Array, DType
from ingle.core.symbolic import example, surely_equal
from ingle.device.backend import Backend, Handle, Kernel, Resizable
from ingle.device.records import Memory
from ingle.ir import ops
from ingle.ir.graph import Graph
from ingle.ir.op import Call, Sizes, Spec
from ingle.transforms.complex.lowering import can_lower, has_complex, lower, on_parts, part_specs

_DIRECT = (ops.real, ops.imag, ops.to_complex, ops.set_slice, ops.scatter, ops.gather, ops.full)


class Pair(NamedTuple):
    """The handle of a complex value. A Python number has the same two attributes."""

    real: Handle
    imag: Handle

    @property
    def array(self) -> None:
        """Unlike a real value on the cpu, it never has one."""


def _split(values: Sequence[Any], specs: Sequence[Spec]) -> Iterator[Any]:
    for value, spec in zip(values, specs, strict=True):
        yield from (value.real, value.imag) if spec.dtype.kind == "complex" else (value,)


def _joined(parts: Sequence[Any], specs: Sequence[Spec], join: Callable[..., Any]) -> list[Any]:
    rest = iter(parts)
    return [
        join(next(rest), next(rest)) if s.dtype.kind == "complex" else next(rest) for s in specs
    ]


def complex_array(real: Array, imag: Array) -> Array:
    result = real.astype(np.result_type(real, np.complex64))
    result.imag = imag
    return result


def _on_pairs(graph: Graph, kernel: Kernel) -> Kernel:
    """`kernel` runs the graph on the parts of its values."""
    outputs = [graph.specs[number] for number in graph.outputs]
    is_single = len(part_specs(outputs)) == 1

    def run(*handles: Handle) -> Any:
        parts = kernel(*_split(handles, graph.inputs))
        results = _joined([parts] if is_single else parts, outputs, Pair)
        return results[0] if len(results) == 1 else results

    return run


def _goes_part_by_part(call: Call) -> bool:
    """Views and updates stay as they are. Anything longer is queued as one op."""
    return bool(call.op.replaces) or call.op.layout or call.op in _DIRECT


class ComplexPairs(Backend):
    """List it before the real backend: `class Whole(ComplexPairs, RealOnly)`."""

    def supports_dtype(self, dtype: DType) -> bool:
        return super().supports_dtype(dtypes.real_part(dtype))

    def prepare(self, call: Call) -> Kernel | None:
        if has_complex((*call.inputs, *call.outputs)):
            graph = Graph.of_call(call)
            if not can_lower(graph):
                return None
            if _goes_part_by_part(call):
                return self.prepare_graph(graph)
            return _on_pairs(graph, self.kernel_for(on_parts(call)))
        return super().prepare(call)  # type: ignore[safe-super]

    def prepare_in_place(self, call: Call) -> Kernel | None:
        return None if has_complex(call.inputs) else super().prepare_in_place(call)

    def prepare_resizable(self, call: Call, in_place: bool = False) -> Resizable | None:
        if not has_complex((*call.inputs, *call.outputs)):
            return super().prepare_resizable(call, in_place)
        graph = Graph.of_call(call)
        is_special = any(self.implementation(x, example(call)) for x in ("extension", "dispatch"))
        if in_place or is_special or not can_lower(graph):
            return None
        if _goes_part_by_part(call):
            on_reals = self._resizable_steps(lower(graph), call.sizes)
        else:
            on_reals = super().prepare_resizable(on_parts(call))
        return (lambda sizes: _on_pairs(graph, on_reals(sizes))) if on_reals else None

    def _resizable_steps(self, graph: Graph, own: Sizes) -> Resizable | None:
        """For a graph whose ops each have one result, and these sizes or none."""
        steps = []
        for call, operands in graph.nodes:
            is_alike = len(call.outputs) == 1 and (not call.sizes or surely_equal(call.sizes, own))
            if not (is_alike and (found := self.prepare_resizable(call))):
                return None
            steps.append((found, bool(call.sizes), operands))

        def run(sizes: Sizes, *parts: Handle) -> Any:
            values = [*parts]
            for resizable, has_sizes, operands in steps:
                values.append(resizable(sizes if has_sizes else ())(*[values[i] for i in operands]))
            results = [values[number] for number in graph.outputs]
            return results[0] if len(results) == 1 else results

        return None if graph.constants else lambda sizes: functools.partial(run, sizes)

    def prepare_graph(self, graph: Graph) -> Kernel:
        return self._prepare_by(super().prepare_graph, graph)

    def prepare_replay(self, graph: Graph) -> Kernel:
        return self._prepare_by(super().prepare_replay, graph)

    def _prepare_by(self, prepare: Callable[[Graph], Kernel], graph: Graph) -> Kernel:
        if not has_complex(graph.specs):
            return prepare(graph)
        if not can_lower(graph):
            return Backend.prepare_graph(self, graph)
        return _on_pairs(graph, prepare(lower(graph)))

    def upload(self, array: Array) -> Handle:
        upload = super().upload  # type: ignore[safe-super]
        if array.dtype.kind == "c":
            return Pair(upload(array.real.copy()), upload(array.imag.copy()))
        return upload(array)

    def download(self, handle: Handle, spec: Spec) -> Array:
        if type(handle) is Pair:
            return self.download_all([(handle, spec)])[0]
        return super().download(handle, spec)  # type: ignore[safe-super]

    def download_all(self, values: Sequence[tuple[Handle, Spec]]) -> list[Array]:
        if Pair not in [type(handle) for handle, _ in values]:
            return super().download_all(values)
        handles, specs = zip(*values, strict=True)
        parts = list(zip(_split(handles, specs), part_specs(specs), strict=True))
        return _joined(super().download_all(parts), specs, complex_array)

    def download_async(self, values: Sequence[tuple[Handle, Spec]]) -> Awaitable[list[Array]]:
        handles, specs = [handle for handle, _ in values], [spec for _, spec in values]
        started = super().download_async(
            list(zip(_split(handles, specs), part_specs(specs), strict=True))
        )

        async def finish() -> list[Array]:
            return _joined(await started, specs, complex_array)

        return finish()

    def check(self, handles: Sequence[Handle]) -> None:
        super().check([part for h in handles for part in (h if type(h) is Pair else [h])])

    def copy(self, handle: Handle, spec: Spec) -> Handle:
        copy = super().copy
        if spec.dtype.kind == "complex":
            return Pair(*map(copy, (handle.real, handle.imag), part_specs([spec])))
        return copy(handle, spec)

    def copy_lazily(self, handle: Handle, spec: Spec) -> Handle:
        copy = super().copy_lazily
        if spec.dtype.kind == "complex":
            return Pair(*map(copy, (handle.real, handle.imag), part_specs([spec])))
        return copy(handle, spec)

    def receive(self, source: Backend, handle: Handle, spec: Spec) -> Handle:
        if type(handle) is Pair:
            parts = zip(handle, part_specs([spec]), strict=True)
            return Pair(*[self.receive(source, part, own) for part, own in parts])
        if spec.dtype.kind == "complex":
            return self.upload(source.download(handle, spec))
        return super().receive(source, handle, spec)

    # Other libraries interleave the parts, so complex memory can't be shared with them.

    def allocation(self, handle: Handle) -> int | None:
        return None if type(handle) is Pair else super().allocation(handle)

    def share(self, array: Array) -> Handle | None:
        return None if array.dtype.kind == "c" else super().share(array)

    def export_memory(self, handle: Handle, spec: Spec, stream: int | None) -> Memory | None:
        return None if has_complex([spec]) else super().export_memory(handle, spec, stream)

    def import_memory(self, memory: Memory) -> Handle | None:
        return None if has_complex([memory.spec]) else super().import_memory(memory)
