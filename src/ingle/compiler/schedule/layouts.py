"""Layout propagation: sinks transposes below elementwise ops, slices and reductions.

`op(permute(x))` becomes `permute(op(x))`, so the op runs in its operands' physical order. Kernels
then read and write neighbouring elements, and a channels-last network stays channels-last.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

from ingle.compiler.layout import Layout, layout_of
from ingle.compiler.schedule.dag import Dag, DagNode, is_constant
from ingle.core.shapes import inverse_permutation
from ingle.core.symbolic import surely_equal
from ingle.ir import ops
from ingle.ir.op import Call, Spec

T = TypeVar("T")
Order: TypeAlias = tuple[int, ...]
"""Axes, from the outermost in memory to the innermost."""

_REDUCTIONS = (ops.sum_, ops.prod, ops.max_, ops.min_)


def permuted(items: Sequence[T], order: Order) -> tuple[T, ...]:
    return tuple(items[axis] for axis in order)


def _moves_the_innermost(shape: Sequence[int], order: Order) -> bool:
    real = [axis for axis in order if shape[axis] > 1]
    return bool(real) and real[-1] != max(real)


def input_node(dag: Dag, slot: int, layout: Layout) -> DagNode:
    """A transposed input, as the transpose of a dense one."""
    if not layout.is_contiguous:
        order = tuple(sorted(range(len(layout.shape)), key=lambda axis: -layout.strides[axis]))
        shape, strides = permuted(layout.shape, order), permuted(layout.strides, order)
        physical = layout_of(shape, strides, layout.dtype, layout.aligned, layout.is_view)
        if physical.is_contiguous:
            return dag.permute(dag.input(slot, physical), inverse_permutation(order))
    return dag.input(slot, layout)


def _physical_order(node: DagNode) -> Order | None:
    if node.op != "permute":
        return None
    source = node.inputs[0]
    if source.op == "result" and source.inputs[0].attr[1].op is ops.matmul:
        return None  # `Translator.transpose_products` will remove this transpose.
    order = inverse_permutation(node.attr["axes"])
    return order if _moves_the_innermost(node.shape, order) else None


def shared_order(call: Call, inputs: Sequence[DagNode]) -> Order | None:
    """The physical order that a primitive's full-size operands share, unless it is row-major."""
    if call.op.elementwise:
        shape = call.output.shape
        big = [x for x in inputs if surely_equal(x.shape, shape) and not is_constant(x)]
    elif call.op is ops.set_slice:
        big = [x for x in inputs if not is_constant(x)]
    else:
        big = list(inputs) if call.op is ops.slice_ or call.op in _REDUCTIONS else []
    orders = set(map(_physical_order, big))
    return orders.pop() if len(orders) == 1 else None


def reordered(
    dag: Dag, call: Call, inputs: Sequence[DagNode], order: Order
) -> tuple[Call, list[DagNode]]:
    """The same call on operands permuted to `order`. A reduction gets `keepdims`."""

    def operand(x: DagNode) -> DagNode:
        if not x.shape:
            return x
        shape = (1,) * (len(order) - len(x.shape)) + x.shape
        if is_constant(x):
            return dag.full(x.inputs[0], permuted(shape, order), x.dtype)
        return dag.permute(dag.reshape(x, shape), order)

    attrs: dict[str, Any] = {
        name: permuted(value, order) if name in ("starts", "sizes", "steps") else value
        for name, value in call.attr_items
    }
    if call.op in _REDUCTIONS:
        attrs = {"axes": tuple(sorted(map(order.index, attrs["axes"]))), "keepdims": True}
    operands = [operand(x) for x in inputs]
    specs = (Spec(x.shape, x.dtype, s.scalar) for x, s in zip(operands, call.inputs, strict=True))
    return call.op.call(*specs, **attrs), operands
