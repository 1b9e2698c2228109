"""Python numbers that differ from call to call, and the host arithmetic done on them."""

from __future__ import annotations

import inspect
import math
import operator
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ingle.core.errors import UnsupportedError
from ingle.core.trees import flatten
from ingle.transforms.jit.objects import place_in_program
from ingle.transforms.jit.report import Place

NUMBER_TYPES = frozenset(
    {int, float, *(np.dtype(code).type for code in np.typecodes["AllInteger"] + "efd")}
)
_OPERANDS = (int, float, complex, np.number, np.bool_)


class _Step(NamedTuple):
    function: Callable[..., Any]
    operands: tuple[Callable[[list[Any]], Any], ...]
    """Each gives its operand from the values so far."""
    expected: Any
    """The result's type, or else the very result that the recording went on from."""
    place: Place | None


class Arithmetic:
    """What a recording did with its number arguments, to be done again on others."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        self._steps: list[_Step] = []
        self.arguments = [
            Varying(self, value, operator.itemgetter(i)) for i, value in enumerate(arguments)
        ]

    def compute(self, function: Callable[..., Any], operands: Sequence[Any], decides: bool) -> Any:
        """If the result `decides` what Python does next, it is plain, and must stay the same."""
        if not all(type(each) is Varying or isinstance(each, _OPERANDS) for each in operands):
            return NotImplemented
        result = function(*[each.value if type(each) is Varying else each for each in operands])
        decides = decides or type(result) not in NUMBER_TYPES
        position = len(self.arguments) + len(self._steps)
        place = place_in_program(traceback.walk_stack(inspect.currentframe())) if decides else None
        expected = result if decides else type(result)
        self._steps.append(_Step(function, tuple(map(reader, operands)), expected, place))
        return result if decides else Varying(self, result, operator.itemgetter(position))

    def replay(self, arguments: Sequence[Any]) -> list[Any] | None:
        """Every value for these arguments, or `None` if Python would have gone another way."""
        values = list(arguments)
        return None if self._first_change(values) else values

    def place_of_change(self, arguments: Sequence[Any]) -> Place | None:
        step = self._first_change(list(arguments))
        return step.place if step else None

    def _first_change(self, values: list[Any]) -> _Step | None:
        for step in self._steps:
            function, operands, expected, _ = step
            try:
                values.append(function(*[operand(values) for operand in operands]))
            except (ArithmeticError, ValueError):
                return step  # A plain call raises it from the program's own line.
            if type(values[-1]) is not expected and repr(values[-1]) != repr(expected):
                return step
        return None


def reader(number: Any) -> Callable[[list[Any]], Any]:
    """What gives a number's value in a replay."""
    return number.read if type(number) is Varying else lambda values: number


def _method(function: Callable[..., Any], decides: bool = False, swapped: bool = False) -> Any:
    def method(self: Varying, *others: Any) -> Any:
        if self.arithmetic is None:
            raise UnsupportedError("jit: a number that is read afresh can only be an op's operand")
        operands = (*others, self) if swapped else (self, *others)
        return self.arithmetic.compute(function, operands, decides)

    return method


def _both_ways(function: Callable[..., Any]) -> tuple[Any, Any]:
    return _method(function), _method(function, swapped=True)


class Varying:
    """Acts as a number of its value's type. It isn't one, since C code would read that unseen."""

    __slots__ = ("arithmetic", "read", "value")

    def __init__(
        self, arithmetic: Arithmetic | None, value: Any, read: Callable[[list[Any]], Any]
    ) -> None:
        self.arithmetic, self.value, self.read = arithmetic, value, read

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` goes by."""
        return type(self.value)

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
    __divmod__, __rdivmod__ = _both_ways(divmod)
    __neg__, __pos__ = _method(operator.neg), _method(operator.pos)
    __invert__ = _method(operator.invert)
    __abs__, __round__ = _method(abs), _method(round)
    __floor__, __ceil__ = _method(math.floor), _method(math.ceil)
    __lt__, __le__ = _method(operator.lt), _method(operator.le)
    __gt__, __ge__ = _method(operator.gt), _method(operator.ge)
    __eq__, __ne__ = _method(operator.eq), _method(operator.ne)
    __bool__, __complex__ = _method(bool), _method(complex)
    __str__, __repr__ = _method(str), _method(repr)
    __int__, __float__ = _method(int, decides=True), _method(float, decides=True)
    __index__, __hash__ = _method(operator.index, decides=True), _method(hash, decides=True)

    __trunc__ = _method(math.trunc)
    _plain, _item = _method(lambda value: value, decides=True), _method(np.generic.item)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self._plain(), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        return self.__array_function__(getattr(ufunc, method), (), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """NumPy gets the number itself, since an array of it would promote in another way."""
        leaves, structure = flatten((args, kwargs))
        args, kwargs = structure.build(x._plain() if type(x) is Varying else x for x in leaves)
        return function(*args, **kwargs)

    def __format__(self, spec: str) -> str:
        return format(self._plain(), spec)

    def __getattr__(self, name: str) -> Any:
        getattr(self.value, name)
        return self._item if name == "item" else getattr(self._plain(), name)
