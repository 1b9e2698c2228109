"""The functions of a custom op's kernel for cube, which runs on all of its runtimes.

A kernel computes one element of the result. It gets an `Operand` for each tensor and an `Element`
for each number, and runs once, to be compiled: Python's own `if` and `for` see attributes only.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from ingle.compiler.kernel import elements
from ingle.compiler.kernel.elements import Element, Operand
from ingle.core.dtypes import DTypeLike, as_dtype
from ingle.ir import ops
from ingle.ir.op import Op

__all__ = [
    "Element",
    "Operand",
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "ceil",
    "constant",
    "cos",
    "cosh",
    "erf",
    "exp",
    "expm1",
    "floor",
    "fold",
    "log",
    "log1p",
    "log2",
    "log10",
    "maximum",
    "minimum",
    "position",
    "round",
    "sin",
    "sinh",
    "sqrt",
    "tan",
    "tanh",
    "trunc",
    "where",
]

State = TypeVar("State")


def position() -> tuple[Element, ...]:
    """Where the element is in the result: an index for each axis."""
    return elements.current_kernel().position


def constant(number: float, dtype: DTypeLike) -> Element:
    """A number in a dtype of your choice. Alone, a float is float32 and an integer is int32."""
    return Element(elements.to_register(number, as_dtype(dtype)), as_dtype(dtype))


def fold(count: Element | int, step: Callable[[State, Element], State], initial: State) -> State:
    """A loop: the state after `state = step(state, k)` for each `k` from 0 up to `count`.

    The state is an element or a number, or tuples of them, and keeps its dtypes.
    """
    result: State = elements.fold(count, step, initial)
    return result


def _primitive(op: Op) -> Callable[..., Element]:
    def function(*operands: Any) -> Element:
        return elements.apply(op, *operands)

    function.__doc__ = f"`ingle.{op.name}`, on elements and numbers."
    return function


where, maximum, minimum = map(_primitive, (ops.where, ops.maximum, ops.minimum))
floor, ceil, trunc, round = map(_primitive, (ops.floor, ops.ceil, ops.trunc, ops.round_))
sqrt, exp, expm1, erf = map(_primitive, (ops.sqrt, ops.exp, ops.expm1, ops.erf))
log, log1p, log2, log10 = map(_primitive, (ops.log, ops.log1p, ops.log2, ops.log10))
sin, cos, tan = map(_primitive, (ops.sin, ops.cos, ops.tan))
asin, acos, atan, atan2 = map(_primitive, (ops.asin, ops.acos, ops.atan, ops.atan2))
sinh, cosh, tanh = map(_primitive, (ops.sinh, ops.cosh, ops.tanh))
asinh, acosh, atanh = map(_primitive, (ops.asinh, ops.acosh, ops.atanh))
