"""One recording, from its start to its graph."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Self

from ingle.backends.capture.backend import CaptureBackend, CaptureError, ScopedSymbol
from ingle.backends.capture.graph import CapturedGraph
from ingle.device.device import Device
from ingle.formats.graph.recorded import RecordedGraph
from ingle.ir.graph import ancestry, build_graph
from ingle.tensor.host import check_tensor
from ingle.tensor.tensor import Tensor


class CaptureScope:
    """The span in which a capture device records. It ends at `complete`, or with its `with`."""

    def __init__(self, backend: CaptureBackend) -> None:
        self._backend = backend
        self._identity = object()

    def __enter__(self) -> Self:
        self._identity = object()
        self._backend.begin(self._identity)
        return self

    def __exit__(self, *exception: object) -> None:
        self._backend.end(self._identity)

    def complete(
        self, inputs: Iterable[Tensor] | Tensor, outputs: Iterable[Tensor] | Tensor
    ) -> CapturedGraph:
        """The graph from `inputs` to `outputs`. Any other data that they need is a constant."""
        if self._backend.scope is not self._identity:
            raise CaptureError(
                "complete: this scope isn't active; call it once, inside the scope's `with`"
            )
        inputs, outputs = _listed(inputs), _listed(outputs)
        sources, results = self._handles("input", inputs), self._handles("output", outputs)
        _check_distinct("input", sources)
        _check_distinct("output", map(id, outputs))  # Two gradients can be one value.
        for position, source in enumerate(sources):
            if source.symbol.source is not None:
                raise CaptureError(
                    f"complete: input {position} is computed inside the scope, by "
                    f"{source.symbol.source.call.op}; make an input with to_device or asarray, "
                    "and don't update it in place"
                )
        starts, ends = ([each.symbol for each in side] for side in (sources, results))
        is_random = self._backend.key[0] in ancestry(ends)[0]
        graph = build_graph(starts + self._backend.key if is_random else starts, ends)
        self._backend.end(self._identity)
        return CapturedGraph(RecordedGraph(graph, is_random))

    def _handles(self, role: str, tensors: Sequence[Tensor]) -> list[ScopedSymbol]:
        for position, x in enumerate(tensors):
            unknown = f"complete: {role} {position} is unknown to this scope"
            if x.device._selector != self._backend.selector:
                raise CaptureError(f"{unknown}: it is on {x.device}, not {self._backend.selector}")
            if x._handle.scope not in (None, self._identity):
                raise CaptureError(f"{unknown}: it belongs to an earlier one")
        return [x._handle for x in tensors]


def _listed(tensors: Iterable[Tensor] | Tensor) -> list[Tensor]:
    is_several = isinstance(tensors, Iterable) and not isinstance(tensors, Tensor)
    given: Iterable[Any] = tensors if is_several else [tensors]
    return [check_tensor("complete", each) for each in given]


def _check_distinct(role: str, keys: Iterable[Hashable]) -> None:
    first: dict[Hashable, int] = {}
    for position, key in enumerate(keys):
        if first.setdefault(key, position) != position:
            raise CaptureError(f"complete: {role} {position} is a duplicate of {role} {first[key]}")


def open_scope(device: Device) -> CaptureScope:
    if device._selector.name != "capture":
        raise CaptureError(
            f"capture_scope: {device} is not a capture device; make one with Device.capture()"
        )
    assert isinstance(device._backend, CaptureBackend)
    return CaptureScope(device._backend)
