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
    """A node as a view of its own memory."""
    return View(node, node.layout or dense(node.shape, node.dtype))


def as_view(node: DagNode, stored: Container[DagNode] = ()) -> View:
    """A node as a view, through all the layout ops that strides can express.

    It stops at a node in `stored`. The caller must see to it that the base is stored.
    """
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
    """The view for a reshape that needs a copy. Storing its source lets other reshapes share it."""
    (source,), shape = reshape.inputs, reshape.shape
    if source.op not in VIEWS:
        return whole(reshape)
    return View(source, layout_of(shape, contiguous_strides(shape), reshape.dtype, True, True))
