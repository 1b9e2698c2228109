"""Python's operators on tensors. `core/upcalls.pyi` gives them their special names."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ingle.core.boxes import BOX_TYPES, unboxed
from ingle.core.old_pickles import keep_old_names
from ingle.ir import ops
from ingle.ir.op import Op
from ingle.tensor.dispatch import apply, binary_method
from ingle.tensor.tensor import Tensor
from ingle.tensor.updates import replace, update

Method = Callable[[Tensor, Any], Tensor]
Forms = tuple[Method, Method, Method]
"""`x + y`, `y + x` and `x += y`."""


def _arithmetic(op: Op) -> Forms:
    def in_place(self: Tensor, other: Any, /) -> Tensor:
        short = self._type.small
        if not (short and short.update(op, self, other)):
            update(self, op, unboxed(other) if BOX_TYPES else other)
        return self

    return binary_method(op), binary_method(op, reflected=True), in_place


def _derived(name: str) -> tuple[Method, Method]:
    """`y @ x` and `x @= y`, for an operator whose plain form is a function and not one op."""
    special = f"__{name}__"

    def reflected(self: Tensor, other: Any, /) -> Any:
        return getattr(Tensor, special)(other, self)

    def in_place(self: Tensor, other: Any, /) -> Tensor:
        return replace(name, self, getattr(Tensor, special)(self, other))

    return reflected, in_place


def negative(self: Tensor) -> Tensor:
    return apply(ops.negative, self)


def absolute(self: Tensor) -> Tensor:
    return apply(ops.abs_, self)


def invert(self: Tensor) -> Tensor:
    return apply(ops.bitwise_invert, self)


def divmod_(self: Tensor, other: Any, /) -> tuple[Tensor, Tensor]:
    return self // other, self % other


def reflected_divmod(self: Tensor, other: Any, /) -> tuple[Tensor, Tensor]:
    return apply(ops.floor_divide, other, self), apply(ops.remainder, other, self)


# The annotations let mypy read the table before it has checked this module.
add: Forms = _arithmetic(ops.add)
subtract: Forms = _arithmetic(ops.subtract)
multiply: Forms = _arithmetic(ops.multiply)
divide: Forms = _arithmetic(ops.divide)
floor_divide: Forms = _arithmetic(ops.floor_divide)
remainder: Forms = _arithmetic(ops.remainder)
bitwise_and: Forms = _arithmetic(ops.bitwise_and)
bitwise_or: Forms = _arithmetic(ops.bitwise_or)
bitwise_xor: Forms = _arithmetic(ops.bitwise_xor)
left_shift: Forms = _arithmetic(ops.bitwise_left_shift)
right_shift: Forms = _arithmetic(ops.bitwise_right_shift)
pow_: tuple[Method, Method] = _derived("pow")
matmul: tuple[Method, Method] = _derived("matmul")
equal: Method = binary_method(ops.equal)
not_equal: Method = binary_method(ops.not_equal)
less: Method = binary_method(ops.less)
less_equal: Method = binary_method(ops.less_equal)
greater: Method = binary_method(ops.greater)
greater_equal: Method = binary_method(ops.greater_equal)


keep_old_names(globals())
