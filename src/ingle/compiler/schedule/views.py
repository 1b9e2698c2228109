"""A node as strides over another node's memory."""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from ingle.compiler.layout import Layout, dense, layout_of, view_of
from ingle.compiler.schedule.dag import VIEWS, DagNode
from ingle.core.shapes import contiguous_strides


class View(NamedTuple):
    base: DagNode
    layout: Layout
    offset: int = 0
    """In bytes."""


def whole(node: DagNode) -> View:
    return View(node, node.layout or dense(node.shape, node.dtype))


def as_view(node: DagNode, stored: Container[DagNode] = ()) -> View:
    """Through as many layout ops as strides can express. The base would have to be in memory."""
    chain = []
    while node.op in VIEWS and node not in stored:
        chain.append(node)
        node = node.inputs[0]
    view = whole(node)
    for step in reversed(chain):
        moved = view_of(view.layout, step.op, step.attr, step.shape)
        view = View(view.base, moved[0], view.offset + moved[1]) if moved else _copied(step)
    return view


def _copied(reshape: DagNode) -> View:
    """Storing the view that is reshaped lets its other reshapes share the one copy."""
    (source,), shape = reshape.inputs, reshape.shape
    if source.op not in VIEWS:
        return whole(reshape)
    return View(source, layout_of(shape, contiguous_strides(shape), reshape.dtype, True, True))
