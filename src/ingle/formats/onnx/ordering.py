"""Puts a graph's nodes in an order in which they can run. Converters often leave them unsorted."""

from __future__ import annotations

from collections.abc import Sequence

from ingle.core.errors import DataError
from ingle.formats.onnx.model import Node


def in_order(nodes: Sequence[Node], outputs: Sequence[str]) -> tuple[Node, ...]:
    """The nodes that the outputs need, in the given order as far as it works."""
    producers = {name: i for i, node in enumerate(nodes) for name in node.outputs if name}
    sources = [[producers[name] for name in node.uses() if name in producers] for node in nodes]
    needed, pending = set(), [producers[name] for name in outputs if name in producers]
    while pending:
        if (i := pending.pop()) not in needed:
            needed.add(i)
            pending += sources[i]

    # A depth-first search with its own stack, since a chain of nodes can be very long.
    entered: set[int] = set()
    finished: dict[int, Node] = {}
    stack = [(i, False) for i in sorted(needed, reverse=True)]
    while stack:
        i, is_ready = stack.pop()
        if is_ready:
            finished[i] = nodes[i]
        elif i not in entered:
            entered.add(i)
            stack += [(i, True), *((source, False) for source in sources[i])]
        elif i not in finished:
            raise DataError(f"{nodes[i]} depends on its own result")
    return tuple(finished.values())
