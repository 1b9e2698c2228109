"""One call's arguments. Tensors and numbers are inputs, and the rest is its signature."""

from __future__ import annotations

import collections
import dataclasses
import types
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ingle.core.boxes import Box
from ingle.core.errors import ArgumentTypeError
from ingle.core.modes import current_modes
from ingle.core.shapes import Shape
from ingle.core.symbolic.numbers import NUMBER_TYPES
from ingle.core.trees import Structure, flatten
from ingle.device.device import Device
from ingle.tensor.tensor import Tensor
from ingle.tensor.views import Stale
from ingle.transforms.jit.guards import is_same
from ingle.transforms.jit.objects import VALUES, is_atom


def is_opaque(value: Any) -> bool:
    """Whether a copy that is built from its items or fields would lack something."""
    kind = type(value)
    if kind in (tuple, list, dict):
        return False
    if issubclass(kind, (*VALUES, collections.defaultdict)):
        return True
    if issubclass(kind, tuple | list | dict):
        has_own_constructor = any(
            "__init__" in vars(base) or ("__new__" in vars(base) and not hasattr(base, "_fields"))
            for base in kind.__mro__
            if base not in (tuple, list, dict, collections.OrderedDict, object)
        )
        return has_own_constructor or bool(getattr(value, "__dict__", None))
    if dataclasses.is_dataclass(kind):
        fields = {field.name for field in dataclasses.fields(kind)}
        return getattr(value, "__dict__", dict.fromkeys(fields)).keys() != fields
    return False


class Arguments:
    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs = args, kwargs
        self.structure: Structure | None = None
        self.leaves: Sequence[Any] = args
        if kwargs or not _PLAIN.issuperset(map(type, args)):
            self.leaves, self.structure = flatten((args, kwargs), is_leaf=is_opaque)
        self.positions: dict[int, int] = {}
        """Each tensor's among `tensors`, by its id."""
        self.tensors: list[Tensor] = []
        self.numbers: list[Any] = []
        self.objects: list[Any] = []
        """Those that the signature knows by their ids."""
        common = self.structure, current_modes()
        self.signature: tuple[Any, ...] = (common, *map(self._take, self.leaves))

    def _take(self, leaf: Any) -> object:
        kind = type(leaf)
        if kind is Tensor or kind is Stale:
            position = self.positions.setdefault(id(leaf), len(self.tensors))
            if position == len(self.tensors):
                self.tensors.append(leaf)
            node = leaf._node
            return leaf._type, position, node is not None and node.step is None and node.hooks
        if kind in NUMBER_TYPES:
            self.numbers.append(leaf)
            return kind
        if kind is Device:  # Its equality leaves out autodiff.
            return leaf, leaf._context
        if is_atom(leaf) or (kind in (slice, frozenset) and _holds_atoms(leaf)):
            return kind, leaf if kind in (str, bool, bytes) else repr(leaf)
        if issubclass(kind, VALUES):
            return kind, leaf
        if issubclass(kind, np.ndarray):
            raise ArgumentTypeError(
                "jit: an ndarray can't be an argument, since a replay wouldn't read it; use asarray"
            )
        self.objects.append(leaf)
        return (id(leaf.__self__), id(leaf.__func__)) if kind is types.MethodType else id(leaf)

    @property
    def shapes(self) -> tuple[Shape, ...]:
        return tuple([each._type.shape for each in self.tensors])

    @property
    def unsized_signature(self) -> tuple[Any, ...]:
        """The signature, with only the rank of each shape."""
        pairs = zip(self.leaves, self.signature[1:], strict=True)
        parts = [
            (x._type.family, x.ndim, *own[1:]) if id(x) in self.positions else own
            for x, own in pairs
        ]
        return self.signature[0], *parts

    def roots(self) -> Iterator[Any]:
        """What the function can reach through its arguments, other than inputs."""
        yield from self.objects
        pending = [self.structure] if self.structure else []
        while pending:
            container, keys, children = pending.pop()
            yield from (container, *keys)
            pending += children

    def containers(self) -> set[int]:
        """The ids of those that can be changed."""
        found: set[int] = set()

        def note(value: Any) -> bool:
            if not isinstance(value, tuple | Tensor | Box | None) and not is_atom(value):
                found.add(id(value))
            return is_opaque(value)

        flatten((self.args, *self.kwargs.values()), is_leaf=note)
        return found - {*map(id, self.leaves)}

    def are_unchanged(self) -> bool:
        """Whether the containers among them still hold what they did."""
        if self.structure is None:
            return True
        leaves, structure = flatten((self.args, self.kwargs), is_leaf=is_opaque)
        return structure == self.structure and all(map(is_same, leaves, self.leaves))

    def replaced(self, tensors: Sequence[Tensor], numbers: Sequence[Any]) -> Arguments:
        """The same arguments, with stand-ins for the inputs."""
        other, rest = Arguments((), {}), iter(numbers)
        other.leaves = [
            tensors[self.positions[id(leaf)]]
            if id(leaf) in self.positions
            else next(rest)
            if type(leaf) in NUMBER_TYPES
            else leaf
            for leaf in self.leaves
        ]
        other.structure = self.structure
        other.args, other.kwargs = (
            self.structure.build(other.leaves) if self.structure else (tuple(other.leaves), {})
        )
        return other


_PLAIN = frozenset({Tensor, Stale, *NUMBER_TYPES})


def _holds_atoms(value: slice | frozenset[Any]) -> bool:
    items = (value.start, value.stop, value.step) if isinstance(value, slice) else value
    return all(map(is_atom, items))
