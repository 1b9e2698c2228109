"""Python's operators on tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ingle.ir import ops
from ingle.ir.op import Op
from ingle.tensor.dispatch import apply, binary_method, replace, update
from ingle.tensor.methods import namespace

if TYPE_CHECKING:
    from ingle.tensor.tensor import Tensor

Method = Callable[[Any, Any], "Tensor"]


def _arithmetic(op: Op) -> tuple[Method, Method, Method]:
    """`x + y`, `y + x` and `x += y`."""

    def in_place(self: Tensor, other: Any, /) -> Tensor:
        update(self, op, other)
        return self

    return binary_method(op), binary_method(op, reflected=True), in_place


class Operators:
    __slots__ = ()

    __add__, __radd__, __iadd__ = _arithmetic(ops.add)
    __sub__, __rsub__, __isub__ = _arithmetic(ops.subtract)
    __mul__, __rmul__, __imul__ = _arithmetic(ops.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic(ops.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic(ops.floor_divide)
    __mod__, __rmod__, __imod__ = _arithmetic(ops.remainder)
    __and__, __rand__, __iand__ = _arithmetic(ops.bitwise_and)
    __or__, __ror__, __ior__ = _arithmetic(ops.bitwise_or)
    __xor__, __rxor__, __ixor__ = _arithmetic(ops.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _arithmetic(ops.bitwise_left_shift)
    __rshift__, __rrshift__, __irshift__ = _arithmetic(ops.bitwise_right_shift)
    __eq__ = binary_method(ops.equal)  # type: ignore[assignment]
    __ne__ = binary_method(ops.not_equal)  # type: ignore[assignment]
    __lt__ = binary_method(ops.less)
    __le__ = binary_method(ops.less_equal)
    __gt__ = binary_method(ops.greater)
    __ge__ = binary_method(ops.greater_equal)
    __hash__ = object.__hash__

    def __neg__(self) -> Tensor:
        return apply(ops.negative, self)

    def __pos__(self: Any) -> Tensor:
        return namespace.positive(self)

    def __abs__(self) -> Tensor:
        return apply(ops.abs_, self)

    def __invert__(self) -> Tensor:
        return apply(ops.bitwise_invert, self)

    def __pow__(self: Any, other: Any, /) -> Tensor:
        return namespace.pow(self, other)

    def __rpow__(self: Any, other: Any, /) -> Tensor:
        return namespace.pow(other, self)

    def __ipow__(self: Any, other: Any, /) -> Tensor:
        return replace("pow", self, self**other)

    def __matmul__(self: Any, other: Any, /) -> Tensor:
        return namespace.matmul(self, other)

    def __rmatmul__(self: Any, other: Any, /) -> Tensor:
        return namespace.matmul(other, self)

    def __imatmul__(self: Any, other: Any, /) -> Tensor:
        return replace("matmul", self, self @ other)
