"""Python's operators on arrays and scalars. `upcalls.pyi` gives them their special names."""

# The table of methods puts the ufuncs in a cycle with this module, as far as mypy can see.
# mypy: disable-error-code="has-type"
from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import ingle
from ingle.core import dtypes
from ingle.core.errors import ShapeError
from ingle.core.host_state import OBSERVERS
from ingle.core.modes import DETOURS
from ingle.core.symbolic import Symbolic
from ingle.ir import ops
from ingle.ir.op import Op
from ingle.numpy import arithmetic, direct, logic, products
from ingle.numpy.arrays import Result, Scalar, Value, ndarray, result
from ingle.numpy.blocks import NO_BLOCK, on_a_copy
from ingle.numpy.conversion import store
from ingle.numpy.defaults import PROMOTION_TABLES
from ingle.numpy.direct_ufuncs import binary, in_place, unary
from ingle.numpy.memory import read_only
from ingle.numpy.ufuncs import HOST_NUMBERS, Plan, converter, operands_and_kinds, ufunc
from ingle.tensor.route_tables import OPERATOR_ROUTES
from ingle.tensor.tensor import Tensor

Method = Callable[[Any, Any], Any]

_new = object.__new__
_OPERANDS = (
    Value,
    Tensor,
    Symbolic,
    np.ndarray,
    np.number,
    list,
    tuple,
    range,
    int,
    float,
    complex,
)


def _is_operand(other: Any) -> bool:
    """Another library's object, such as a pandas series or a sparse matrix, has its own rules."""
    return type(other) in HOST_NUMBERS or isinstance(other, _OPERANDS)


def _forward(function: ufunc) -> Method:
    plans = function.plans

    def method(self: Any, other: Any, /) -> Result:
        x, kind = self._tensor, type(other)
        if kind is ndarray or kind is Scalar:
            y = other._tensor
            plan = plans.get((x._type.dtype, y._type.dtype))
        else:
            y, plan = other, plans.get((x._type.dtype, kind))
        if plan is None:
            return function(self, other) if _is_operand(other) else NotImplemented
        found = plan(x, y)
        if not found._type.shape:
            return result(found)
        out = _new(ndarray)
        out._tensor = found
        return out

    return method


def _reflected(function: ufunc) -> Method:
    plans = function.plans

    def method(self: Any, other: Any, /) -> Result:
        x = self._tensor
        plan = plans.get((type(other), x._type.dtype))
        if plan is None:
            return function(other, self) if _is_operand(other) else NotImplemented
        return result(plan(other, x))

    return method


def _direct(function: ufunc, usual: Method | None = None, is_reflected: bool = False) -> Method:
    slow = usual or _on_copies(_forward(function))
    return binary(function._loops, slow, is_reflected)


def _on_copies(usual: Method) -> Method:
    return lambda self, other: usual(on_a_copy(self), on_a_copy(other))


def _routed(function: ufunc, op: Op) -> Method:
    """Where neither Ingle nor NumPy would promote, this follows `op`'s route as a tensor does."""
    routes, usual = OPERATOR_ROUTES.setdefault(op, {}), _forward(function)

    def method(self: Any, other: Any, /) -> Result:
        if self._block is not NO_BLOCK or (type_ := (x := self._held)._type).short:
            return usual(on_a_copy(self), on_a_copy(other))
        kind = type(other)
        try:
            if kind is not ndarray:
                route, handle = routes[type_][kind], other
            elif other._block is NO_BLOCK and (y := other._held)._type.dtype is type_.dtype:
                route, handle = routes[type_][y._type], y._handle
            else:
                route = None
        except KeyError:
            route = None
        if route is None or DETOURS or not route.ordinary or route.type.dtype is not type_.dtype:
            return usual(self, other)
        found = _new(Tensor)
        found._handle = route.run(x._handle, handle)
        found._type = route.type
        found._node = found._views = None
        if not route.type.shape:
            return result(found)
        out = _new(ndarray)
        out._held, out._block, out._host = found, NO_BLOCK, None
        return out

    return method


def _both(function: ufunc, op: Op | None = None) -> tuple[Method, Method]:
    reflected = _direct(function, _on_copies(_reflected(function)), is_reflected=True)
    return _direct(function, _routed(function, op) if op else None), reflected


def _squaring(forward: Method, reflected: Method) -> tuple[Method, Method]:
    def method(self: Any, other: Any, /) -> Result:
        if type(other) is int and other == 2 and self.dtype.kind != "b":
            return self * self
        return forward(self, other)

    return method, reflected


def _in_place(function: ufunc, update: Method | None = None) -> Method:
    """`update` is the tensor's own operator, which serves where the array's dtype is the loop's."""
    plans: dict[tuple[Any, ...], Plan] = {}
    PROMOTION_TABLES.append(plans)

    def through_result(x: Tensor, y: Any) -> None:
        found = function.on_tensors(x, y)
        if found.shape != x.shape:
            raise ShapeError(
                f"{function.__name__}: a result of shape {found.shape} can't update {x.shape}"
            )
        store(function.__name__, found, x, "same_kind")

    def plan_for(kinds: tuple[Any, ...]) -> Plan:
        if update is None or any(each is not kinds[0] for each in function.loop(kinds)):
            return through_result
        convert = converter(kinds[1], kinds[0])
        return (lambda x, y: update(x, convert(y))) if convert else update

    def method(self: Any, other: Any, /) -> Any:
        if (DETOURS or OBSERVERS) and hasattr(self, "_origin"):
            (parent, key), updated = self._origin, method(self.copy(), other)
            parent[key], self._tensor = updated, read_only(updated._tensor)._tensor
            return self
        x, kind = self._tensor, type(other)
        if kind is ndarray or kind is Scalar:
            y = other._tensor
            plan = plans.get((x._type.dtype, y._type.dtype))
        else:
            y, plan = other, plans.get((x._type.dtype, kind))
        if plan is None:
            (x, y), kinds = operands_and_kinds((self, other))
            plan = plans[kinds] = plan_for(kinds)
        plan(x, y)
        return self

    return in_place(function._loops, method)


def _equality(function: ufunc, otherwise: bool) -> Method:
    compare = _direct(function)

    def method(self: Any, other: Any, /) -> Result:
        found = compare(self, other)
        if found is NotImplemented and (other is None or isinstance(other, str | bytes)):
            return result(ingle.full_like(self._tensor, otherwise, dtype=dtypes.bool_))
        return found

    return method


def _unary(function: ufunc) -> Callable[[Any], Result]:
    def method(self: Any) -> Result:
        x = on_a_copy(self)._tensor
        return result(function.plan((x._type.dtype,))(x))

    return unary(function._loops, method)


def _divmod(self: Any, other: Any, /) -> Any:
    return arithmetic.divmod(self, other) if _is_operand(other) else NotImplemented


def _reflected_divmod(self: Any, other: Any, /) -> Any:
    return arithmetic.divmod(other, self) if _is_operand(other) else NotImplemented


# The annotations let mypy read the table before it has checked this module.
Pair = tuple[Method, Method]
add: Pair = _both(arithmetic.add, ops.add)
subtract: Pair = _both(arithmetic.subtract, ops.subtract)
multiply: Pair = _both(arithmetic.multiply, ops.multiply)
divide: Pair = _both(arithmetic.divide, ops.divide)
floor_divide: Pair = _both(arithmetic.floor_divide)
remainder: Pair = _both(arithmetic.remainder)
divmod_: Pair = _divmod, _reflected_divmod
power: Pair = _squaring(*_both(arithmetic.power))
matmul: Pair = (
    direct.product(np.matmul, 3, _forward(products.matmul)),
    _reflected(products.matmul),
)
bitwise_and: Pair = _both(logic.bitwise_and)
bitwise_or: Pair = _both(logic.bitwise_or)
bitwise_xor: Pair = _both(logic.bitwise_xor)
left_shift: Pair = _both(logic.left_shift)
right_shift: Pair = _both(logic.right_shift)

add_in_place: Method = _in_place(arithmetic.add, operator.iadd)
subtract_in_place: Method = _in_place(arithmetic.subtract, operator.isub)
multiply_in_place: Method = _in_place(arithmetic.multiply, operator.imul)
divide_in_place: Method = _in_place(arithmetic.divide, operator.itruediv)
floor_divide_in_place: Method = _in_place(arithmetic.floor_divide)
remainder_in_place: Method = _in_place(arithmetic.remainder, operator.imod)
power_in_place: Method = _in_place(arithmetic.power)
matmul_in_place: Method = _in_place(products.matmul)
bitwise_and_in_place: Method = _in_place(logic.bitwise_and, operator.iand)
bitwise_or_in_place: Method = _in_place(logic.bitwise_or, operator.ior)
bitwise_xor_in_place: Method = _in_place(logic.bitwise_xor, operator.ixor)
left_shift_in_place: Method = _in_place(logic.left_shift, operator.ilshift)
right_shift_in_place: Method = _in_place(logic.right_shift, operator.irshift)

equal: Callable[[Any, object], Any] = _equality(logic.equal, False)
not_equal: Callable[[Any, object], Any] = _equality(logic.not_equal, True)
less: Method = _direct(logic.less)
less_equal: Method = _direct(logic.less_equal)
greater: Method = _direct(logic.greater)
greater_equal: Method = _direct(logic.greater_equal)

negative: Callable[[Any], Result] = _unary(arithmetic.negative)
positive: Callable[[Any], Result] = _unary(arithmetic.positive)
absolute: Callable[[Any], Result] = _unary(arithmetic.absolute)
invert: Callable[[Any], Result] = _unary(logic.invert)
