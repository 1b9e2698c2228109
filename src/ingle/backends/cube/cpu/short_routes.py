"""How NumPy runs an op on small operands of certain dtypes, whatever their sizes.

A route at the first sizes checks the call and promotes its operands. At others, NumPy's own errors
show when the shapes are at fault.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ingle.backends.cube.cpu import functions
from ingle.core.errors import IngleError
from ingle.core.promotion import number_converter
from ingle.core.small_work import MOST, is_a_small_product
from ingle.device.eager import Function
from ingle.engine.engine import Engine
from ingle.functions.linalg.products import _linear, reshaping_matmul
from ingle.functions.reduce.statistics import _mean
from ingle.functions.shape.manipulation import _concat
from ingle.ir import ops
from ingle.ir.op import Call, Op, Spec
from ingle.tensor.dispatch import has_mixed_rule
from ingle.tensor.host import number_type
from ingle.tensor.routes import Route
from ingle.tensor.tensor import Tensor

_NUMBERS = (int, float, complex, np.number, np.bool_)
_size_of = operator.attrgetter("size")
_PRODUCTS = (ops.matmul, reshaping_matmul, _linear)
_FOR_ALL_SIZES = (*_PRODUCTS, _concat, _mean, ops.sum_, ops.prod, ops.max_, ops.min_)
"""The decompositions of other ops may check their sizes, or depend on them."""


@dataclass(frozen=True, slots=True)
class ShortRoute:
    function: Function
    """Takes arrays and Python numbers."""
    fits: Callable[..., bool] | None = None
    """Tests the operands' sizes, unless they just broadcast."""
    reorders: bool = False
    """Whether it may add in another order than a kernel would."""
    result: Any = None
    """The short path of the result's dtype."""


def route_of(engine: Engine, call: Call) -> ShortRoute | None:
    """For operands that have been checked and promoted."""
    if not _is_short(call.op) or (function := functions.for_any_size(engine, call)) is None:
        return None
    return ShortRoute(function, _fits(call.op), not (call.op.elementwise or call.op is _concat))


def _is_short(op: Op) -> bool:
    return op.elementwise or op in _FOR_ALL_SIZES


def short_route(op: Op, operands: Sequence[Any], attrs: Mapping[str, Any]) -> ShortRoute | None:
    """`None` holds for all sizes. If these are at fault, it raises."""
    types = [*map(_type_of, operands)]
    if None in types or not _is_short(op):
        return None
    if has_mixed_rule(op, [x if type(x) is Tensor else kind() for x, kind in zip(operands, types)]):  # noqa: B905
        return None
    route = Route(op, types, attrs)
    call, backend = route.call, route.type.family.backend
    if not route.ordinary or route.type.short is None:
        return None
    if backend.implementation("extension", call) or backend.implementation("dispatch", call):
        return None
    if (found := route_of(backend, call)) is None:  # type: ignore[arg-type]
        return None
    converters = [_converter(backend, *pair) for pair in zip(operands, call.inputs, strict=True)]
    return replace(found, function=_converting(found.function, converters), result=route.type.short)


def _type_of(operand: Any) -> Any:
    if type(operand) is Tensor:
        return operand._type if operand._type.short else None
    return number_type(operand) if isinstance(operand, _NUMBERS) else None


def _converter(backend: Any, given: Any, wanted: Spec) -> Function | None:
    dtype = wanted.dtype
    if type(given) is Tensor:
        if given.dtype is dtype:
            return None
        return functions.for_any_size(backend, ops.cast.call(given._type.spec, dtype=dtype))
    convert = number_converter(dtype)
    if not wanted.scalar:
        return lambda number: np.asarray(convert(number), dtype.numpy)
    if dtype.kind == "float":
        return None if type(given) is float else float
    return convert


def _converting(function: Function, converters: Sequence[Function | None]) -> Function:
    match converters:
        case [left, None] if left:
            return lambda x, y: function(left(x), y)
        case [None, right] if right:
            return lambda x, y: function(x, right(y))
    if not any(converters):
        return function
    return lambda *operands: function(
        *[each(x) if each else x for each, x in zip(converters, operands, strict=True)]
    )


def _is_a_small_layer(x: Any, weight: Any, *bias: Any) -> bool:
    return is_a_small_product(x, weight, is_transposed=True)


def _fits(op: Op) -> Callable[..., bool] | None:
    if op in _PRODUCTS:
        return _is_a_small_layer if op is _linear else is_a_small_product
    if op is not _concat:
        return None
    return lambda *parts: sum(map(_size_of, parts)) <= MOST


REFUSALS = (IngleError, IndexError, MemoryError, OverflowError, TypeError, ValueError)
"""What NumPy or a converter raises for a call that the usual way must report."""
