"""Nested tuples, lists, dicts and dataclasses, as a flat list of leaves and a structure."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from ingle.core import host_state
from ingle.core.boxes import BOX_TYPES, unboxed
from ingle.core.errors import ArgumentError

MAX_DEPTH = 100


class Structure(NamedTuple):
    """A tree without its leaves."""

    container: type | None
    """`None` for a leaf."""
    keys: tuple[Any, ...] = ()
    children: tuple[Structure, ...] = ()

    def build(self, leaves: Iterable[Any]) -> Any:
        """A tree of this structure around other leaves."""
        return self._build(iter(leaves))

    def _build(self, leaves: Iterator[Any]) -> Any:
        cls: Any = self.container
        if cls is None:
            return next(leaves)
        if cls is type(None):
            return None
        items = [child._build(leaves) for child in self.children]
        if cls in BOX_TYPES:
            return (cls._around_result if self.keys[0] else cls._around)(items[0])
        if issubclass(cls, dict):
            tree = cls()
            tree.update(zip(self.keys, items, strict=True))
            return tree
        if issubclass(cls, tuple | list):
            return cls(*items) if hasattr(cls, "_fields") else cls(items)
        tree = object.__new__(cls)  # Skip a dataclass's `__init__`, which may reject new leaves.
        for key, item in zip(self.keys, items, strict=True):
            object.__setattr__(tree, key, item)
        return tree

    def pick(self, tree: Any) -> list[Any]:
        """What another tree has at this structure's leaves. `None` stands for a whole branch.

        Raises `LookupError` if the tree has another form.
        """
        if self.container is None:
            return [unboxed(tree)]
        if tree is None:
            return [leaf for child in self.children for leaf in child.pick(None)]
        if self.container in BOX_TYPES:
            return [unboxed(tree)]
        given = _branches(tree)
        if given is None or given.keys() != set(self.keys):
            raise LookupError(f"expected {self}, got {type(tree).__name__}")
        pairs = zip(self.keys, self.children, strict=True)
        return [leaf for key, child in pairs for leaf in child.pick(given[key])]

    def __str__(self) -> str:
        if self.container is None:
            return "*"
        if self.container is type(None):
            return "None"
        pairs = zip(self.keys, self.children, strict=True)
        ordered = issubclass(self.container, tuple | list)
        items = ", ".join(f"{child}" if ordered else f"{key!r}: {child}" for key, child in pairs)
        return f"{self.container.__name__}({items})"


LEAF = Structure(None)


def _branches(tree: Any) -> dict[Any, Any] | None:
    if isinstance(tree, dict):
        return tree
    if isinstance(tree, tuple | list):
        return dict(enumerate(tree))
    if type(tree) in BOX_TYPES:
        return {bool(tree._tensor._type.shape): tree._tensor}  # The key says whether it has axes.
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        host_state.inspected(tree)
        return {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
    return {} if tree is None else None


def flatten(
    tree: Any, is_leaf: Callable[[Any], bool] | None = None, *, sort_keys: bool = False
) -> tuple[list[Any], Structure]:
    """Whatever is no container is a leaf, and so is what `is_leaf` picks. `None` has no leaves.

    With `sort_keys`, equal dicts give their leaves in the same order.
    """
    leaves: list[Any] = []
    return leaves, _flatten(tree, is_leaf, sort_keys, leaves, 0)


def _flatten(tree: Any, is_leaf: Any, sort_keys: bool, leaves: list[Any], depth: int) -> Structure:
    branches = None if is_leaf and is_leaf(tree) else _branches(tree)
    if branches is None:
        leaves.append(tree)
        return LEAF
    if depth == MAX_DEPTH:
        raise ArgumentError(
            f"containers are nested deeper than the limit of {MAX_DEPTH}; "
            f"a {type(tree).__name__} may hold itself"
        )
    keys = sorted(branches, key=repr) if sort_keys and isinstance(tree, dict) else branches
    children = [_flatten(branches[key], is_leaf, sort_keys, leaves, depth + 1) for key in keys]
    return Structure(type(tree), tuple(keys), tuple(children))
