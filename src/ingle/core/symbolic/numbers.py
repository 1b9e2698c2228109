"""`Symbolic`, which acts as a number, and the `Trace` that notes what is done with it."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from ingle.core.symbolic import polynomials
from ingle.core.symbolic.polynomials import UNBOUNDED, Interval, Terms
from ingle.core.trees import flatten

NUMBER_TYPES = frozenset(
    {int, float, *(np.dtype(code).type for code in np.typecodes["AllInteger"] + "efd")}
)
_OPERANDS = (int, float, complex, np.number, np.bool_)


class Operation(NamedTuple):
    """A call whose result is no polynomial of its operands, and so is a new variable."""

    variable: int
    function: Callable[..., Any]
    operands: tuple[Any, ...]
    check: Literal["type", "value"] | None
    """What must stay as it is in `result`."""
    result: Any
    place: Any


class Comparison(NamedTuple):
    """A guard: `terms`, `relation` and `limit` read as a Python expression that must be true."""

    terms: Terms
    relation: Literal[">=", "<=", "==", "!="]
    limit: int
    place: Any


class Trace:
    """`locate` is called at each guard, and gives its `place`. It may raise, to forbid guards."""

    def __init__(self, locate: Callable[[], Any] = lambda: None) -> None:
        self.steps: list[Operation | Comparison] = []
        self.variables: list[Symbolic] = []
        self._locate = locate
        self._integers: dict[Terms, Symbolic] = {}
        self._bounds: dict[Terms, Interval] = {}
        """What the guards so far imply, by primitive part."""
        self._results: dict[Hashable, Any] = {}

    def variable(self, value: Any, bounds: Interval = UNBOUNDED) -> Symbolic:
        terms = polynomials.variable(len(self.variables))
        self.variables.append(new := Symbolic(self, value, terms))
        if type(value) is int:
            self._integers[terms], self._bounds[terms] = new, bounds
        return new

    def input(self, value: Any, least: int | None = None) -> Any:
        """A number that the compiled function is given. An integer may have a guarded `least`."""
        new = self.variable(value)
        if least is not None:
            self.is_at_least(new, least)
        return new

    def integer(self, terms: Terms, value: int) -> Any:
        if not terms or not terms[0][0]:
            return value
        if terms not in self._integers:
            self._integers[terms] = Symbolic(self, value, terms)
        return self._integers[terms]

    def remembered(self, key: Hashable, compute: Callable[..., Any], *arguments: Any) -> Any:
        if key not in self._results:
            self._results[key] = compute(*arguments)
        return self._results[key]

    def call(
        self,
        function: Callable[..., Any],
        operands: tuple[Any, ...],
        result: Any,
        check: Literal["type", "value"] | None = None,
        bounds: Interval = UNBOUNDED,
    ) -> Any:
        """Note that `function` gave `result`. A checked value is returned as it is."""
        place = self._locate() if check == "value" else None
        self.steps.append(Operation(len(self.variables), function, operands, check, result, place))
        new = self.variable(result, bounds)
        return result if check == "value" else new

    def bounds(self, x: Any) -> Interval:
        """The range that the guards so far confine an integer to."""
        if type(x) is int:
            return x, x
        part, scale, offset = x.primitive_part()
        return polynomials.scaled(self._bounds_of_part(part), scale, offset)

    def _bounds_of_part(self, part: Terms) -> Interval:
        low, high = self._bounds.get(part, UNBOUNDED)
        least, most = polynomials.bounds(part, lambda i: self._bounds[polynomials.variable(i)])
        return max(low, least), min(high, most)

    def is_at_least(self, x: Any, limit: int) -> bool:
        low, high = self.bounds(x)
        if low >= limit or high < limit:
            return low >= limit
        part, scale, offset = x.primitive_part()
        # The first value of the part at which the answer changes.
        edge = -((offset - limit) // scale) if scale > 0 else (limit - offset) // scale + 1
        if (x.value - offset) // scale >= edge:
            self._guard(part, ">=", edge)
        else:
            self._guard(part, "<=", edge - 1)
        return bool(x.value >= limit)

    def is_equal(self, x: Any, limit: int) -> bool:
        low, high = self.bounds(x)
        if low == high or not low <= limit <= high:
            return low == high == limit
        part, scale, offset = x.primitive_part()
        if (limit - offset) % scale == 0:
            guard = part, "==" if x.value == limit else "!=", (limit - offset) // scale
            self.remembered(guard, self._guard, *guard)
        return bool(x.value == limit)

    def _guard(self, part: Terms, relation: Any, limit: int) -> None:
        self.steps.append(Comparison(part, relation, limit, self._locate()))
        low, high = self._bounds_of_part(part)
        if relation == "!=":
            self._bounds[part] = low + (low == limit), high - (high == limit)
        else:
            self._bounds[part] = (
                (low if relation == "<=" else limit),
                (high if relation == ">=" else limit),
            )

    def floor_divide(self, a: Any, b: Any) -> Any:
        quotient, rest, carry = self._divided(a, b)
        if carry is None:
            (low, high), (least, most) = self.bounds(rest), self.bounds(b)
            bottom = _floor(low, most if low >= 0 else least)
            bounds = bottom, _floor(high, least if high >= 0 else most)
            carry = self._opaque(operator.floordiv, rest, b, bounds)
        return quotient + carry

    def modulo(self, a: Any, b: Any) -> Any:
        _, rest, carry = self._divided(a, b)
        if carry is None:
            return self._opaque(operator.mod, rest, b, (0, self.bounds(b)[1] - 1))
        return rest - carry * b

    def _opaque(self, function: Callable[..., Any], a: Any, b: Any, bounds: Interval) -> Any:
        result = function(value_of(a), value_of(b))
        return self.remembered(
            (function, "opaque", _key(a), _key(b)),
            self.call,
            function,
            (a, b),
            result,
            None,
            bounds,
        )

    def _divided(self, a: Any, b: Any) -> tuple[Any, Any, int | None]:
        """`a` as `quotient * b + rest` for a positive `b`, and `rest // b` if that can't vary."""
        parts = polynomials.divide(terms_of(a), terms_of(b))
        quotient, rest = (self.integer(terms, self._evaluated(terms)) for terms in parts)
        carry = value_of(rest) // value_of(b)
        left = rest - carry * b
        is_fixed = self.bounds(left)[0] >= 0 and self.bounds(b - left)[0] > 0
        return quotient, rest, carry if is_fixed else None

    def _evaluated(self, terms: Terms) -> int:
        return sum(c * math.prod(self.variables[i].value for i in factors) for factors, c in terms)


def _floor(a: float, b: float) -> float:
    return a if math.isinf(a) else -(a < 0) if math.isinf(b) else a // b


def value_of(x: Any) -> Any:
    return x.value if type(x) is Symbolic else x


def terms_of(x: Any) -> Terms:
    return x.terms if type(x) is Symbolic else polynomials.constant(x)


def _key(x: Any) -> Any:
    """Tells apart 1, 1.0 and -0.0 from 0.0, and compares no symbolic number."""
    return x if type(x) is int else (id(x),) if type(x) is Symbolic else (type(x), repr(x))


def _compute(function: Callable[..., Any], operands: Sequence[Any], decides: bool) -> Any:
    """If the result `decides` what Python does next, it is plain, and must stay the same."""
    trace, *others = {each.trace for each in operands if type(each) is Symbolic}
    if others:
        raise TypeError("these symbolic numbers belong to different traces")
    values = [*map(value_of, operands)]
    result = function(*values)
    if function in _EXACT and all(type(each) is int for each in values):
        found = _EXACT[function](trace, *operands, result)
        if found is not None:
            return found
    check = "value" if decides or type(result) not in NUMBER_TYPES else "type"
    return trace.call(function, tuple(operands), result, check)  # type: ignore[arg-type]


def _ring(combine: Callable[[Terms, Terms], Terms]) -> Callable[..., Any]:
    return lambda trace, a, b, result: trace.integer(combine(terms_of(a), terms_of(b)), result)


def _pin(trace: Trace, x: Any, result: Any) -> Any:
    trace.is_equal(x, x.value)
    return result


_EXACT: dict[Any, Callable[..., Any]] = {
    operator.add: _ring(polynomials.add),
    operator.sub: _ring(polynomials.subtract),
    operator.mul: _ring(polynomials.multiply),
    operator.neg: lambda trace, x, result: 0 - x,
    abs: lambda trace, x, result: x if x >= 0 else -x,
    operator.floordiv: lambda trace, a, b, result: trace.floor_divide(a, b) if b > 0 else None,
    operator.mod: lambda trace, a, b, result: trace.modulo(a, b) if b > 0 else None,
    operator.ge: lambda trace, a, b, result: trace.is_at_least(a - b, 0),
    operator.gt: lambda trace, a, b, result: trace.is_at_least(a - b, 1),
    operator.le: lambda trace, a, b, result: trace.is_at_least(b - a, 0),
    operator.lt: lambda trace, a, b, result: trace.is_at_least(b - a, 1),
    operator.eq: lambda trace, a, b, result: trace.is_equal(a - b, 0),
    operator.ne: lambda trace, a, b, result: not trace.is_equal(a - b, 0),
    bool: lambda trace, x, result: not trace.is_equal(x, 0),
    **dict.fromkeys((math.floor, math.ceil, math.trunc), lambda trace, x, result: x),
    operator.index: _pin,
    int: _pin,
}
"""What Python's integers do exactly, and so can be simplified. `None` leaves it to a call."""


def method(function: Callable[..., Any], decides: bool = False, swapped: bool = False) -> Any:
    """`function` as a method of `Symbolic`. Any of its operands may be the symbolic one."""

    def compute(self: Symbolic, *others: Any) -> Any:
        if not all(type(each) is Symbolic or isinstance(each, _OPERANDS) for each in others):
            return NotImplemented
        operands = (*others, self) if swapped else (self, *others)
        key = (function, *map(_key, operands))
        return self.trace.remembered(key, _compute, function, operands, decides)

    return compute


def call_on_numbers(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A pure function's result, which is symbolic if it is a number and an argument is."""
    if kwargs or Symbolic not in map(type, args) or not all(isinstance(x, _OPERANDS) for x in args):
        return function(*args, **kwargs)
    return _compute(function, args, decides=False)


def _both_ways(function: Callable[..., Any]) -> tuple[Any, Any]:
    return method(function), method(function, swapped=True)


class Symbolic:
    """Acts as a number of its value's type. It isn't one, since C code would read that unseen.

    Equal polynomials are one object, and one that is constant is a plain `int`.
    """

    __slots__ = ("_primitive_part", "terms", "trace", "value")

    def __init__(self, trace: Trace, value: Any, terms: Terms) -> None:
        self.trace, self.value, self.terms = trace, value, terms
        self._primitive_part: tuple[Terms, int, int] | None = None

    def primitive_part(self) -> tuple[Terms, int, int]:
        self._primitive_part = self._primitive_part or polynomials.primitive_part(self.terms)
        return self._primitive_part

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` goes by."""
        return type(self.value)

    def __hash__(self) -> int:
        """Ingle's own caches go by identity, at worst to miss. A program's dicts need the value."""
        if sys._getframe(1).f_globals.get("__name__", "").startswith("ingle."):
            return object.__hash__(self)
        return hash(self._plain())

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __and__, __rand__ = _both_ways(operator.and_)
    __or__, __ror__ = _both_ways(operator.or_)
    __xor__, __rxor__ = _both_ways(operator.xor)
    __lshift__, __rlshift__ = _both_ways(operator.lshift)
    __rshift__, __rrshift__ = _both_ways(operator.rshift)
    __neg__, __pos__ = method(operator.neg), method(operator.pos)
    __invert__ = method(operator.invert)
    __abs__, __round__ = method(abs), method(round)
    __floor__, __ceil__, __trunc__ = method(math.floor), method(math.ceil), method(math.trunc)
    __lt__, __le__ = method(operator.lt), method(operator.le)
    __gt__, __ge__ = method(operator.gt), method(operator.ge)
    __eq__, __ne__ = method(operator.eq), method(operator.ne)
    __bool__, __complex__ = method(bool), method(complex)
    __str__, __repr__ = method(str), method(repr)
    __int__, __float__ = method(int, decides=True), method(float, decides=True)
    __index__ = method(operator.index, decides=True)

    bit_length = method(lambda value: value.bit_length())
    _unchanged, _item = method(operator.pos, decides=True), method(np.generic.item)

    def _plain(self) -> Any:
        return self.__index__() if type(self.value) is int else self._unchanged()

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self._plain(), dtype)

    def __array_ufunc__(self, ufunc: Any, how: str, *args: Any, **kwargs: Any) -> Any:
        if how == "__call__" and not kwargs and all(isinstance(x, _OPERANDS) for x in args):
            return _compute(ufunc, args, decides=False)
        return self.__array_function__(getattr(ufunc, how), (), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """NumPy gets the number itself, since an array of it would promote in another way."""
        leaves, structure = flatten((args, kwargs))
        args, kwargs = structure.build(x._plain() if type(x) is Symbolic else x for x in leaves)
        return function(*args, **kwargs)

    def __format__(self, spec: str) -> str:
        return format(self._plain(), spec)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._plain().__reduce_ex__(protocol)

    def __getattr__(self, name: str) -> Any:
        getattr(self.value, name)
        return self._item if name == "item" else getattr(self._plain(), name)
