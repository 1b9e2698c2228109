"""Views among a recording's inputs and results. Its graph takes each for a separate value."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ingle.core.shapes import Shape
from ingle.tensor import views
from ingle.tensor.tensor import Tensor
from ingle.tensor.windows import WINDOW, Step, may_overlap
from ingle.transforms.jit.report import UnrepeatableError

views_of = operator.attrgetter("_views")


class Link(NamedTuple):
    """A result that is a view. Positions are among the inputs, and then the new tensors."""

    position: int
    parent: int | None
    """`None` if its base was a temporary."""
    group: int
    shape: Shape
    """The base's."""
    steps: tuple[tuple[int, Step], ...]
    """Each has a number, since results that came through one reshape share any copy it made."""


def links_of(made: Sequence[Tensor], positions: Mapping[int, int]) -> list[Link]:
    """`positions` goes by id."""
    members: defaultdict[int, list[Tensor]] = defaultdict(list)
    for x in made:
        if x._views is not None and x._steps:
            members[id(x._views)].append(x)
    links = []
    for number, found in enumerate(members.values()):
        group = found[0]._views
        parent = positions.get(id(group.base()))
        if parent is None and len(found) == 1 and _is_like_a_base(found[0]):
            continue
        for x in found:
            if parent is not None and x._steps[0].kind == WINDOW:
                raise UnrepeatableError("returns a view that is many steps from its base")
            steps = tuple([(id(step), step) for step in x._steps])
            links.append(Link(positions[id(x)], parent, number, x._views.shape, steps))
    return links


def _is_like_a_base(x: Tensor) -> bool:
    views.settled(x)
    window = views.window_of(x)
    return window.is_contiguous and not window.is_read_only


def restore(links: Sequence[Link], tensors: Sequence[Tensor]) -> None:
    groups: dict[int, views.Views] = {}
    own: dict[int, Step] = {}
    for position, parent, group, shape, numbered in links:
        steps = tuple([own.setdefault(number, Step(*step)) for number, step in numbered])
        if parent is not None:
            base = tensors[parent]
            views.join(tensors[position], views.views_of(base), base._steps + steps)
            continue
        if group not in groups:
            groups[group] = views.without_base(shape)
        views.join(tensors[position], groups[group], steps)


def is_row_major(x: Tensor) -> bool:
    if x._views is None:
        return True
    views.settled(x)
    return views.window_of(x).is_contiguous


def are_separate(updated: Sequence[Tensor], inputs: Sequence[Tensor]) -> bool:
    """Whether each input that is updated can be written, and no other input would see that."""
    groups = {id(views.settled(x)) for x in updated if x._views}
    members: defaultdict[int, list[Tensor]] = defaultdict(list)
    for x in inputs:
        if id(x._views) in groups:
            members[id(x._views)].append(x)
    for x in filter(views_of, updated):
        window, others = views.window_of(x), [y for y in members[id(x._views)] if y is not x]
        if window.is_read_only or (others and not x._steps) or (x._steps and x.requires_grad):
            return False
        if any(may_overlap(x._views.shape, window, views.window_of(y)) for y in others):
            return False
    return True
