"""Runs a recording's graph on a backend, at the sizes of each call."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from ingle.core.cache import Cache
from ingle.core.errors import UnsupportedError
from ingle.core.shapes import Shape
from ingle.core.symbolic import mapped
from ingle.device.backend import Backend, Handle, Kernel
from ingle.device.device import Device
from ingle.ir.graph import Constant, Graph
from ingle.ir.op import Call, Sizes, Spec
from ingle.ir.resizing import ResizableGraph
from ingle.tensor.dispatch import apply_many, create
from ingle.tensor.tensor import Tensor, make
from ingle.tensor.types import tensor_type

_RECENT_CALLS = 32
_CALLS_TO_FIX = 8
"""Sizes that so many of the recent calls had get a replay of their own."""
_MOST_FIXED = 8


class Replay(NamedTuple):
    run: Kernel
    run_in_place: Kernel | None = None
    """For when nothing else holds the inputs that are updated."""


def fixed_replay(backend: Backend, graph: Graph, updated: Sequence[int]) -> Replay:
    run = backend.prepare_replay(graph)
    with contextlib.suppress(UnsupportedError):
        return Replay(run, backend.record_replay(run, updated))
    return Replay(run)


class ResizingReplays:
    def __init__(self, device: Device, graph: ResizableGraph, updated: Sequence[int]) -> None:
        self._device, self._graph, self._updated = device, graph, updated
        self._resizable = device._backend.prepare_resizable_replay(graph)
        self._recent: collections.deque[Any] = collections.deque(maxlen=_RECENT_CALLS)
        self._fixed: Cache[Any, Replay] = Cache("replays", _MOST_FIXED)

    def at(self, shapes: tuple[Shape, ...], sizes: Sizes) -> Replay:
        """`shapes` are those of the graph's inputs."""
        key = shapes, sizes
        if found := self._fixed.get(key):
            return found
        self._recent.append(hash(key))
        if self._recent.count(self._recent[-1]) >= _CALLS_TO_FIX:
            found = fixed_replay(self._device._backend, self._graph.resized(*key), self._updated)
            self._fixed.put(key, found)
            return found
        if self._resizable:
            return Replay(self._resizable(sizes))
        return Replay(lambda *handles: self._dispatched(shapes, sizes, handles))

    def _dispatched(self, shapes: Sequence[Shape], sizes: Sizes, handles: Sequence[Handle]) -> Any:
        """Op by op, as the function itself would: preparing the graph would cost more."""
        graph, device, value_of = self._graph.graph, self._device, self._graph.value_of(sizes)
        backend = device._backend

        def tensor(spec: Spec, handle: Handle) -> Tensor:
            return make(tensor_type(spec, device), handle)

        def constant(each: Constant) -> Tensor:
            return tensor(each.spec, each.value if each.spec.scalar else backend.upload(each.value))  # type: ignore[arg-type]

        def apply(call: Call, operands: list[Tensor]) -> Sequence[Tensor]:
            attrs = dict(mapped(call.attr_items, value_of))
            if operands:
                return apply_many(call.op, *operands, **attrs)
            return [create(call.op, device, **attrs)]

        given = zip(graph.inputs, shapes, handles, strict=True)
        inputs = [tensor(spec._replace(shape=shape), handle) for spec, shape, handle in given]
        outputs = graph.evaluate(inputs, constant, apply)
        results = [each._handle for each in outputs]
        for position in graph.borrowed_outputs:
            results[position] = backend.copy(results[position], outputs[position]._type.spec)
        return results[0] if len(results) == 1 else results
