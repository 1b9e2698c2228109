"""The queued ops as a DAG, which scheduling rewrites."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, TypeAlias

from ingle.compiler.layout import Layout
from ingle.core.dtypes import DType, Number, index_dtype
from ingle.core.shapes import Shape, broadcast, reduced_shape, with_size
from ingle.core.symbolic import is_symbolic, surely_equal

VIEWS = frozenset(("reshape", "permute", "broadcast_to", "slice", "unfold"))
UPDATES = frozenset(("write_slice", "scatter"))
_NEVER_SHARED = UPDATES | {"input", "scalar", "empty", "copy", "routine", "result"}

Pattern: TypeAlias = tuple[tuple[int, bool], ...]
"""Axes as (size, is reduced or broadcast), outermost first. Neighbours of one kind are merged."""


class DagNode:
    """One value. Besides the elementwise primitives and `VIEWS`, `op` is:

    | op | attr | value |
    |---|---|---|
    | input, scalar | slot | memory with `layout`, or a number, that each run of the plan is given |
    | empty | | it has no elements |
    | copy | | its input, broadcast |
    | iota | | each element's position |
    | gather | axis | as the primitive |
    | checked_index | size | as the primitive |
    | overlay | starts, steps | `set_slice` as a select between its two inputs, so that it fuses |
    | write_slice | steps | `set_slice` in place; a third input is the first element's position |
    | scatter | axis, combine, in order | in place |
    | reduce, scan | combine, pattern | |
    | routine, result | `Routine`; position | a library's call, and one of its results |

    A write_slice or a scatter with a fourth input writes only if that is true. `order` is the
    node's place in the program; a node that is inserted later gets a fraction.
    """

    __slots__ = ("attr", "depends_on", "dtype", "inputs", "layout", "op", "order", "shape", "size")

    def __init__(
        self,
        op: str,
        inputs: Sequence[DagNode],
        shape: Shape,
        dtype: DType,
        attr: Any,
        order: float,
    ) -> None:
        self.op, self.inputs, self.attr, self.order = op, tuple(inputs), attr, order
        self.shape, self.dtype, self.size = shape, dtype, math.prod(shape)
        self.layout: Layout | None = None
        self.depends_on = 0
        """A bit for each input slot, and each of `Commits`' index checks, that it depends on."""
        for node in inputs:
            self.depends_on |= node.depends_on


def pattern_of(shape: Shape, smaller: Shape) -> Pattern:
    """How `shape` reduces to `smaller`, or `smaller` broadcasts to it."""
    padded = (1,) * (len(shape) - len(smaller)) + smaller
    runs: list[tuple[int, bool]] = []
    for size, other in zip(shape, padded, strict=True):
        if size != 1:
            same_kind = runs and runs[-1][1] == (other == 1)
            runs.append((size * runs.pop()[0] if same_kind else size, other == 1))
    return tuple(runs)


def needed_by(outputs: Iterable[DagNode]) -> list[DagNode]:
    """The outputs and all that they depend on, in program order."""
    found = set(outputs)
    pending = list(found)
    while pending:
        for node in pending.pop().inputs:
            if node not in found:
                found.add(node)
                pending.append(node)
    return sorted(found, key=lambda node: node.order)


class Dag:
    """Builds nodes, and folds away ops that change nothing. The queue fills `given` slots."""

    def __init__(self, given: int) -> None:
        self.given = given
        self.constants: list[Number] = []
        """Scalars that translation adds. They take the slots after the `given` ones."""
        self.count = 0
        self.inputs_seen = 0
        """A bit for each input slot that has a node yet."""
        self._first_with: dict[Hashable, DagNode] = {}
        self._equal: dict[DagNode, Hashable] = {}
        """Value numbering: for a node, what names all that are sure to have its value."""

    def node(
        self, op: str, inputs: Sequence[DagNode], shape: Shape, dtype: DType, attr: Any = None
    ) -> DagNode:
        self.count += 1
        if 0 in shape:
            op, inputs = "empty", ()
        node = DagNode(op, inputs, shape, dtype, attr, self.count)
        if op in _NEVER_SHARED:
            return node
        equal, own = self._equal, tuple(attr.values()) if op in VIEWS else attr
        key = (op, shape, dtype, own, *[equal.get(each, each) for each in inputs])
        equal[node] = first = self._first_with.setdefault(key, node)
        # Each layer repeats the same masks and index checks. Floats are repeated to save memory.
        return node if dtype.kind == "float" else first

    def are_equal(self, a: DagNode, b: DagNode) -> bool:
        return self._equal.get(a, a) is self._equal.get(b, b)

    def input(self, slot: int, layout: Layout) -> DagNode:
        node = self.node("input", (), layout.shape, layout.dtype, slot)
        node.layout, node.depends_on = layout if node.size else None, 1 << slot
        self.inputs_seen |= node.depends_on
        return node

    def scalar(self, slot: int, dtype: DType) -> DagNode:
        return self.node("scalar", (), (), dtype, slot)

    def constant(self, value: Number, dtype: DType) -> DagNode:
        self.constants.append(value)
        node = self.scalar(self.given + len(self.constants) - 1, dtype)
        self._equal[node] = dtype, id(value) if is_symbolic(value) else repr(value)
        return node

    def full(self, value: DagNode | Number, shape: Shape, dtype: DType) -> DagNode:
        number = value if isinstance(value, DagNode) else self.constant(value, dtype)
        return self.node("copy", [number], shape, dtype)

    def copy(self, x: DagNode) -> DagNode:
        return self.node("copy", [x], x.shape, x.dtype)

    def positions(self, shape: Shape, axis: int) -> DagNode:
        """The position along one axis, shaped to broadcast against `shape`."""
        own = with_size((1,) * len(shape), axis, shape[axis])
        return self.node("iota", (), own, index_dtype(shape[axis]))

    def elementwise(self, op: str, *inputs: DagNode) -> DagNode:
        return self.node(op, inputs, broadcast(op, [x.shape for x in inputs]), inputs[-1].dtype)

    def cast(self, x: DagNode, dtype: DType) -> DagNode:
        return x if x.dtype is dtype else self.node("cast", [x], x.shape, dtype)

    def cast_keeping_constant(self, x: DagNode, dtype: DType) -> DagNode:
        """`cast`, after which a constant of a half type is still one. Its number is rounded."""
        if is_constant(x) and x.inputs[0].dtype.is_half:
            return self.full(self.scalar(x.inputs[0].attr, dtype), x.shape, dtype)
        return self.cast(x, dtype)

    def reshape(self, x: DagNode, shape: Shape) -> DagNode:
        x = x.inputs[0] if x.op == "reshape" else x
        if surely_equal(x.shape, shape):
            return x
        return self.node("reshape", [x], shape, x.dtype, {"shape": shape})

    def permute(self, x: DagNode, axes: Sequence[int]) -> DagNode:
        if x.op == "permute":
            x, axes = x.inputs[0], [x.attr["axes"][axis] for axis in axes]
        if list(axes) == sorted(axes):
            return x
        shape = tuple(x.shape[axis] for axis in axes)
        moved = [axis for axis in axes if x.shape[axis] > 1]
        if moved == sorted(moved):
            return self.reshape(x, shape)
        return self.node("permute", [x], shape, x.dtype, {"axes": tuple(axes)})

    def transpose(self, x: DagNode) -> DagNode:
        return self.permute(x, swapped_last(len(x.shape)))

    def broadcast(self, x: DagNode, shape: Shape) -> DagNode:
        if x.size == math.prod(shape):
            return self.reshape(x, shape)
        return self.node("broadcast_to", [x], shape, x.dtype, {"shape": shape})

    def narrow(self, x: DagNode, axis: int, start: int, size: int) -> DagNode:
        if surely_equal(size, x.shape[axis]):
            return x
        rank = len(x.shape)
        attrs = {"starts": with_size((0,) * rank, axis, start), "steps": (1,) * rank}
        return self.node("slice", [x], with_size(x.shape, axis, size), x.dtype, attrs)

    def pad(self, x: DagNode, axis: int, before: int, size: int, value: Number) -> DagNode:
        """`x` from position `before` of an axis that has `size` elements."""
        if surely_equal(size, x.shape[axis]):
            return x
        shape, rank = with_size(x.shape, axis, size), len(x.shape)
        region = with_size((0,) * rank, axis, before), (1,) * rank
        return self.node("overlay", [self.full(value, shape, x.dtype), x], shape, x.dtype, region)

    def gather(self, x: DagNode, indices: DagNode, axis: int) -> DagNode:
        shape = broadcast("gather", (with_size(x.shape, axis, 1), indices.shape))
        return self.node("gather", [x, indices], shape, x.dtype, axis)

    def reduce(self, combine: str, x: DagNode, axes: Sequence[int]) -> DagNode:
        """In one pass, keeping the axes at size 1."""
        shape = reduced_shape(x.shape, axes, True)
        if shape == x.shape:
            return x
        return self.node("reduce", [x], shape, x.dtype, (combine, pattern_of(x.shape, shape)))


def swapped_last(rank: int) -> tuple[int, ...]:
    return (*range(rank - 2), rank - 1, rank - 2)


def is_constant(node: DagNode) -> bool:
    return node.op == "copy" and node.inputs[0].op == "scalar"


def is_transpose(node: DagNode) -> bool:
    return node.op == "permute" and node.attr["axes"] == swapped_last(len(node.shape))
