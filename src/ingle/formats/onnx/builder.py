"""Writes ONNX nodes through ordinary Python expressions."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from onnx import NodeProto, helper

from ingle.core import dtypes
from ingle.core.dtypes import Array, DType, Number
from ingle.core.host_data import convert

_PREDICATES = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"}


def compute_dtype(dtype: DType) -> DType:
    """The dtype that stands for `dtype` inside a model: runtimes have few kernels for the rest.

    A uint64 keeps its bits, so its upper half is negative.
    """
    if dtype.is_integer:
        return dtypes.int32 if dtype.itemsize < 4 or dtype is dtypes.int32 else dtypes.int64
    return dtypes.accumulator(dtype)


def element_type(dtype: DType) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype.numpy)


class Builder:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.initializers: dict[str, Array] = {}
        self._constants: dict[tuple[Any, ...], OnnxValue] = {}
        self._serials = itertools.count()

    def name(self, kind: str) -> str:
        return f"{kind.lower()}_{next(self._serials)}"

    def constant(self, array: Array) -> OnnxValue:
        key = (array.dtype, array.shape, array.tobytes() if array.size <= 64 else id(array))
        if key not in self._constants:
            self._constants[key] = OnnxValue(
                self, self.name("constant"), dtypes.as_dtype(array.dtype)
            )
            self.initializers[self._constants[key].name] = array
        return self._constants[key]

    def integers(self, numbers: Iterable[int]) -> OnnxValue:
        return self.constant(np.array(list(numbers), np.int64))

    def number(self, number: Number, dtype: DType) -> OnnxValue:
        """A number that is rounded to `dtype`, in its compute dtype."""
        wide = {"float": np.float64, "unsigned": np.uint64, "signed": np.int64}.get(
            dtype.kind, bool
        )
        rounded = convert(np.array(number, wide), dtype)
        return self.constant(convert(rounded, compute_dtype(dtype)))

    def emit(self, kind: str, dtype: DType, *operands: OnnxValue, **attrs: Any) -> OnnxValue:
        name = self.name(kind)
        self.nodes.append(helper.make_node(kind, [x.name for x in operands], [name], **attrs))
        return OnnxValue(self, name, dtype)


def _operator(kind: str) -> Callable[[OnnxValue, Operand], OnnxValue]:
    return lambda self, other: self.op(kind, other)


@dataclass(frozen=True, eq=False)
class OnnxValue:
    builder: Builder
    name: str
    dtype: DType

    def like(self, other: Operand) -> OnnxValue:
        if isinstance(other, OnnxValue):
            return other
        return self.builder.constant(np.array(other, self.dtype.numpy))

    def op(self, kind: str, *others: Operand, **attrs: Any) -> OnnxValue:
        dtype = dtypes.bool_ if kind in _PREDICATES else self.dtype
        return self.builder.emit(kind, dtype, self, *map(self.like, others), **attrs)

    def shaped(self, kind: str, *lists: Iterable[int], **attrs: Any) -> OnnxValue:
        """An op whose other operands are lists of integers, such as `Reshape`."""
        return self.op(kind, *map(self.builder.integers, lists), **attrs)

    def cast(self, dtype: DType) -> OnnxValue:
        if dtype is self.dtype:
            return self
        return self.builder.emit("Cast", dtype, self, to=element_type(dtype))

    def rounded(self, dtype: DType) -> OnnxValue:
        """Rounded or wrapped to `dtype`, and back in its compute dtype."""
        return (self if dtype is dtypes.uint64 else self.cast(dtype)).cast(compute_dtype(dtype))

    def unless(self, condition: OnnxValue, other: Operand) -> OnnxValue:
        """`other` where `condition` holds, and this value elsewhere."""
        other = self.like(other)
        if self.dtype is dtypes.bool_:
            return (condition & other) | (~condition & self)
        return self.builder.emit("Where", self.dtype, condition, other, self)

    def __neg__(self) -> OnnxValue:
        return self.op("Neg")

    def __invert__(self) -> OnnxValue:
        return self.op("Not")

    def __abs__(self) -> OnnxValue:
        return self.op("Abs")

    __add__ = _operator("Add")
    __sub__ = _operator("Sub")
    __mul__ = _operator("Mul")
    __truediv__ = _operator("Div")
    __and__ = _operator("And")
    __or__ = _operator("Or")
    __xor__ = _operator("Xor")
    __lt__ = _operator("Less")
    __gt__ = _operator("Greater")
    __ge__ = _operator("GreaterOrEqual")
    equals = _operator("Equal")


Operand: TypeAlias = "OnnxValue | Number"
Translation: TypeAlias = Callable[..., OnnxValue]
"""Takes the `Call` and a `OnnxValue` for each operand. The exporter rounds the result."""


def ordered(x: OnnxValue, dtype: DType) -> OnnxValue:
    """A value that compares as `x` does in `dtype`. Its own inverse, but for a final cast."""
    if dtype is dtypes.uint64:
        return x.op("BitwiseXor", -(2**63))
    return x.cast(dtypes.int32) if dtype is dtypes.bool_ else x


def used(nodes: Sequence[NodeProto], outputs: Iterable[str]) -> tuple[list[NodeProto], set[str]]:
    """The nodes that some values need, and the names that those read, in subgraphs too."""
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            kept.append(node)
            needed.update(node.input)
            for graph in (each.g for each in node.attribute if each.HasField("g")):
                needed |= used(graph.node, (each.name for each in graph.output))[1]
    return kept[::-1], needed
