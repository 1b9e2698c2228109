"""A recorded graph, and what it needs besides the caller's inputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ingle.core import dtypes
from ingle.core.dtypes import Array
from ingle.core.errors import DataError
from ingle.ir import codec
from ingle.ir.graph import Graph
from ingle.ir.op import Spec

KEY = (Spec((), dtypes.uint32),) * 2


class RecordedGraph(NamedTuple):
    graph: Graph
    is_random: bool
    """The graph's last inputs are the `KEY` of its draws, which is new in each run."""

    @property
    def inputs(self) -> tuple[Spec, ...]:
        """Those that the caller gives."""
        return self.graph.inputs[: -len(KEY)] if self.is_random else self.graph.inputs

    def encode(self) -> tuple[codec.Plain, list[Array]]:
        record, arrays = codec.encode_graph(self.graph)
        return record | {"random": True} if self.is_random else record, arrays

    @classmethod
    def decode(cls, record: codec.Plain, buffers: Sequence[Array]) -> RecordedGraph:
        graph, is_random = codec.decode_graph(record, buffers), "random" in record
        if is_random and graph.inputs[-len(KEY) :] != KEY:
            raise DataError("the graph draws random numbers, but takes no key")
        return cls(graph, is_random)
