"""Chooses how a GPU adds many values at their indices, so that the sums repeat from run to run.

Atomic additions of floats would round differently in each run. Whole slices, such as an embedding's
rows, are joined in the order of their sorted indices. Single elements are added as fixed-point
integers. Integers need neither, but go through shared memory if that has room for their bins.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from ingle.compiler.kernel.target import Target
from ingle.compiler.kernel.templates.histogram import most_cells
from ingle.compiler.schedule.dag import Dag, DagNode, is_constant
from ingle.compiler.schedule.views import as_view
from ingle.core import dtypes
from ingle.core.shapes import inverse_permutation, with_size
from ingle.core.symbolic import probably_less, surely_equal
from ingle.ir.op import Op, Spec, primitive, private

Library: TypeAlias = Callable[..., Sequence[DagNode]]
"""From an op, its operands and its attributes to the results of its routine."""

_NARROWEST_SLICE = 8
_WIDE_SLICE = 32
_SPARSE = 4
"""With this many times more places than indices, work for each place would dominate."""


def _binned(base: Spec, places: Spec, values: Spec, *, size: int) -> Spec:
    """Rows of `size` bins. Places are in range. The base and the values may be scalars."""
    return Spec((places.shape[0], size), base.dtype)


add_in_shared_bins = private(Op("add_in_shared_bins", _binned))
set_in_shared_bins = private(Op("set_in_shared_bins", _binned))
add_in_global_bins = private(Op("add_in_global_bins", _binned))


@private
@primitive()
def join_segments(
    base: Spec, places: Spec, values: Spec, *, size: int, combine: str, is_sparse: bool
) -> tuple[Spec, Spec]:
    """The base joined with the values along axis 2, and the sorted places.

    If it `is_sparse`, it has a slice for each sorted place. The first of equals has their total.
    """
    return Spec(values.shape if is_sparse else with_size(values.shape, 2, size), base.dtype), places


def _unrepeated(dag: Dag, indices: DagNode, axis: int) -> DagNode:
    """Indices without the axes along which they are only broadcast."""
    for other, stride in enumerate(as_view(indices).layout.strides):
        if other != axis and surely_equal(stride, 0):
            indices = dag.narrow(indices, other, 0, 1)
    return indices


class OrderedScatter:
    """Its operands are seen as `(batch, repeats, along the axis, inner)`.

    Only the batch has indices of its own. If slices would be narrow, every axis is in the batch.
    """

    def __init__(self, dag: Dag, target: Target, library: Library, x: DagNode, axis: int) -> None:
        self._dag, self._target, self._library = dag, target, library
        self._x, self._axis, self._size = x, axis, x.shape[axis]

    def _arrange(self, indices: DagNode) -> DagNode:
        """Settle the order of the axes, and give the indices as checked places for each batch."""
        dag, axis, shape = self._dag, self._axis, self._x.shape
        others = [each for each in range(len(shape)) if each != axis]
        indices = _unrepeated(dag, indices, axis)
        batch = [each for each in others if indices.shape[each] != 1]
        self._width = math.prod(shape[each] for each in others if each not in batch)
        if probably_less(self._width, _NARROWEST_SLICE):
            batch, self._width = others, 1
            indices = dag.broadcast(indices, with_size(shape, axis, indices.shape[axis]))
        before = [each for each in range(axis) if each not in batch]
        after = [each for each in range(axis + 1, len(shape)) if each not in batch]
        self._order = *batch, *before, axis, *after
        self._sizes = [math.prod(shape[each] for each in part) for part in (batch, before, after)]
        rows = dag.reshape(dag.permute(indices, self._order), (self._sizes[0], indices.shape[axis]))
        return dag.gather(dag.positions((1, self._size), 1), rows, 1)

    def _arranged(self, node: DagNode) -> DagNode:
        batch, repeats, inner = self._sizes
        shape = batch, repeats, node.shape[self._axis], inner
        return self._dag.reshape(self._dag.permute(node, self._order), shape)

    def _operand(self, node: DagNode) -> DagNode:
        is_scalar = is_constant(node) and node.inputs[0].dtype is node.dtype
        return node.inputs[0] if is_scalar else self._arranged(node)

    def _restored(self, node: DagNode) -> DagNode:
        shaped = self._dag.reshape(node, tuple(self._x.shape[axis] for axis in self._order))
        return self._dag.permute(shaped, inverse_permutation(self._order))

    def _binning(self, count: int) -> Op | None:
        if self._size <= most_cells(self._x.dtype, self._target):
            return add_in_shared_bins
        is_dense = probably_less(self._size, _SPARSE * count)
        has_atomics = ("add", dtypes.uint64) in self._target.atomics
        return add_in_global_bins if is_dense and has_atomics and count < 2**31 else None

    def result(self, indices: DagNode, values: DagNode, combine: str) -> DagNode | None:
        """`None` where the fused kernel does as well. With no `combine`, the last value wins."""
        if not combine:
            return self._overwritten(indices, values)
        if self._x.dtype.is_integer and combine == "sum":
            return self._counted(indices, values)
        return self._joined(indices, values, combine)

    def _overwritten(self, indices: DagNode, values: DagNode) -> DagNode | None:
        """One group has a whole row and writes all of it, which suits neither extreme of count."""
        count, room = indices.shape[self._axis], most_cells(dtypes.int32, self._target)
        is_sparse = probably_less(_SPARSE * _SPARSE * count, self._size)
        if self._size > room or count > _SPARSE * room or is_sparse:
            return None
        places = self._arrange(indices)
        if not surely_equal(self._width, 1):
            return None
        operands = self._arranged(self._x), places, self._arranged(values)
        return self._restored(self._library(set_in_shared_bins, *operands, size=self._size)[0])

    def _counted(self, indices: DagNode, values: DagNode) -> DagNode | None:
        count, dtype = indices.shape[self._axis], self._x.dtype
        if dtype.itemsize > 4 or probably_less(count, _SPARSE * self._size):
            return None
        places = self._arrange(indices)
        if not surely_equal(self._width, 1) or self._binning(count) is not add_in_shared_bins:
            return None
        operands = self._operand(self._x), places, self._operand(values)
        return self._restored(self._library(add_in_shared_bins, *operands, size=self._size)[0])

    def _joined(self, indices: DagNode, values: DagNode, combine: str) -> DagNode:
        dag, x, size, count = self._dag, self._x, self._size, indices.shape[self._axis]
        places, base = self._arrange(indices), self._operand(x)
        if combine == "sum" and surely_equal(self._width, 1) and (op := self._binning(count)):
            (result,) = self._library(op, base, places, self._operand(values), size=size)
            return self._restored(result)
        # Filling wide slices with a constant takes no longer than writing them with the sums.
        is_filled = base.op == "scalar" and not probably_less(self._width, _WIDE_SLICE)
        can_add = combine == "sum" and ("add", x.dtype) in self._target.atomics
        is_sparse = can_add and not is_filled and probably_less(_SPARSE * count, size)
        options = {"size": size, "combine": combine, "is_sparse": is_sparse}
        # A base that takes several of WebGPU's bindings would leave too few for the rest.
        most = self._target.binding_bytes
        is_apart = bool(most) and base.op != "scalar" and x.size * x.dtype.itemsize > most
        if is_sparse or is_apart:
            base = dag.constant(x.dtype.numpy.type(-0.0 if combine == "sum" else 1).item(), x.dtype)
        result, slots = self._library(
            join_segments, base, places, self._arranged(values), **options
        )
        if is_sparse:  # Each place gets one total, and otherwise -0.0, so the order can't matter.
            start = self._arranged(x)
            inputs = start, dag.reshape(slots, (self._sizes[0], 1, count, 1)), result
            result = dag.node("scatter", inputs, start.shape, x.dtype, (2, "add", False))
        elif is_apart:
            join = "add" if combine == "sum" else "multiply"
            result = dag.elementwise(join, self._arranged(x), result)
        return self._restored(result)
