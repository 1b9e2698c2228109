"""`ufunc`: an elementwise function of tensors, behind NumPy's promotion and keywords.

NumPy's ufunc of the same name says which dtypes a call computes in. It also serves calls that have
only host numbers.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ingle.core.dtypes import DType, as_dtype
from ingle.core.errors import ArgumentTypeError
from ingle.core.public import public
from ingle.core.symbolic import Symbolic
from ingle.core.symbolic.numbers import call_on_numbers
from ingle.device.device import Device
from ingle.ir.op import Op
from ingle.numpy import masked, ufunc_methods
from ingle.numpy.arrays import ArrayLike, Result, Scalar, ndarray, result
from ingle.numpy.blocks import on_a_copy
from ingle.numpy.conversion import WEAK, cast, device_of, store, tensor, updating
from ingle.numpy.defaults import PROMOTION_TABLES, narrowed, to_dtype
from ingle.numpy.direct_loops import Loops
from ingle.numpy.direct_ufuncs import binary, declined, stored, unary
from ingle.numpy.errors import checked_by_numpy, translated
from ingle.tensor.dispatch import filled
from ingle.tensor.tensor import Tensor

__all__ = ["ufunc"]

HOST_NUMBERS = frozenset({bool, *WEAK, *(np.dtype(code).type for code in "?bBhHiIlLqQefdFD")})
_PYTHON_TYPE = {"b": bool, "i": int, "u": int, "f": float, "c": complex}

Plan = Callable[..., Any]
"""From operands of certain kinds to a tensor, or a tuple of them."""


def operands_and_kinds(given: Sequence[Any]) -> tuple[list[Any], tuple[Any, ...]]:
    """Tensors and numbers; and each one's dtype, or if it is a number, its type."""
    operands, kinds = [], []
    for each in given:
        kind: Any = type(each)
        if kind is ndarray or kind is Scalar:
            each = each._tensor
            kind = each._type.dtype
        elif kind is Symbolic:
            kind = (type(each.value),)
        elif kind not in HOST_NUMBERS:
            each = tensor(each, None, device_of(given))
            kind = each._type.dtype
        operands.append(each)
        kinds.append(kind)
    return operands, tuple(kinds)


def _numpy_kind(kind: Any) -> Any:
    if isinstance(kind, DType):
        return kind.numpy
    kind = kind[0] if type(kind) is tuple else kind
    return kind if kind in WEAK else np.dtype(kind)


def converter(kind: Any, dtype: DType) -> Callable[[Any], Any] | None:
    if isinstance(kind, DType):
        return None if kind is dtype else functools.partial(cast, dtype=dtype)
    if type(kind) is tuple or kind is bool or kind in WEAK:
        return None
    return _PYTHON_TYPE[np.dtype(kind).kind]


@public("ingle.numpy")
class ufunc:
    """A function of elements, with `reduce`, `accumulate`, `reduceat`, `outer` and `at`.

    `compute` gets tensors of the dtypes that NumPy would compute in. If it `takes_numbers`, all
    but one of them may be Python's numbers. `op` is all that it runs on floats, if there is one.
    """

    __slots__ = (
        "__name__",
        "_compute",
        "_loops",
        "_numpy",
        "_on_first",
        "_on_second",
        "_takes_numbers",
        "nin",
        "nout",
        "plans",
    )

    def __init__(
        self, name: str, compute: Plan, takes_numbers: bool = False, op: Op | None = None
    ) -> None:
        self.__name__, self._compute, self._takes_numbers = name, compute, takes_numbers
        self._numpy: np.ufunc = getattr(np, name, None) or _LATER_UFUNCS[name]
        self.nin, self.nout = self._numpy.nin, self._numpy.nout
        self.plans: dict[tuple[Any, ...], Plan] = {}
        PROMOTION_TABLES.append(self.plans)
        self._loops = loops = Loops(self._numpy, op)
        self._on_first: Any = (unary if self.nin == 1 else binary)(loops, declined)
        self._on_second = binary(loops, declined, is_reflected=True)

    @property
    def nargs(self) -> int:
        return self.nin + self.nout

    @property
    def identity(self) -> Any:
        return self._numpy.identity

    @property
    def signature(self) -> str | None:
        return self._numpy.signature

    def __repr__(self) -> str:
        return f"<ufunc {self.__name__!r}>"

    def __reduce__(self) -> str:
        return self.__name__

    def loop(self, kinds: Sequence[Any], dtype: Any = None, casting: Any = None) -> list[DType]:
        """The dtypes that the operands are converted to, and then those of the results."""
        options: dict[str, Any] = {"casting": casting} if casting else {}
        if dtype is not None:
            options["signature"] = (None,) * self.nin + (to_dtype(dtype).numpy,) * self.nout
        with checked_by_numpy(self.__name__):
            given = (*map(_numpy_kind, kinds), *(None,) * self.nout)
            found = [as_dtype(each) for each in self._numpy.resolve_dtypes(given, **options)]
        return found if dtype is not None else [narrowed(each, kinds) for each in found]

    def plan(self, kinds: tuple[Any, ...], dtype: Any = None, casting: Any = None) -> Plan:
        is_usual = dtype is casting is None
        if is_usual and (known := self.plans.get(kinds)):
            return known
        loop = self.loop(kinds, dtype, casting)[: self.nin]
        are_tensors = [isinstance(kind, DType) for kind in kinds]
        compute = self._compute
        if not any(are_tensors) or not (self._takes_numbers or all(are_tensors)):
            compute = functools.partial(_on_tensors, compute, loop)
        compute = _converting(compute, list(map(converter, kinds, loop)))
        if is_usual:
            self.plans[kinds] = compute
        return compute

    def on_tensors(self, *given: Any, dtype: Any = None) -> Any:
        """The result as a tensor, even if it has no axes."""
        operands, kinds = operands_and_kinds(given)
        return self.plan(kinds, dtype)(*operands)

    def _directly(self, *given: Any) -> Result:
        """The result, if NumPy can compute it on the spot, or else `None`."""
        if type(given[0]) is ndarray:
            return self._on_first(*given)
        return self._on_second(given[1], given[0]) if type(given[-1]) is ndarray else None

    def __call__(self, *given: ArrayLike, **options: Any) -> Result:
        if options or len(given) != self.nin:
            outs = *given[self.nin :], *options.values()
            has_only_out = len(outs) == 1 and len(given) >= self.nin and options.keys() <= {"out"}
            if has_only_out and stored(self._directly(*given[: self.nin]), outs[0]):
                return outs[0]
            return self._call_in_full(*given, **options)
        if type(given[0]) is ndarray:
            if (found := self._on_first(*given)) is not None:
                return found
        elif type(given[-1]) is ndarray and (found := self._directly(*given)) is not None:
            return found
        if HOST_NUMBERS.issuperset(map(type, given)):
            try:
                return self._numpy(*given)
            except (TypeError, ValueError, OverflowError) as error:
                raise translated(self.__name__, error) from None
        if (
            masked.Selection in map(type, given)
            and (found := masked.mapped(self, given)) is not None
        ):
            return found
        operands, kinds = operands_and_kinds([*map(on_a_copy, given)])
        if not any(isinstance(each, Tensor) for each in operands):
            return call_on_numbers(self._numpy, *operands)
        found = (self.plans.get(kinds) or self.plan(kinds))(*operands)
        return result(found) if self.nout == 1 else tuple(map(result, found))

    def _call_in_full(
        self,
        *given: ArrayLike,
        out: Any = None,
        where: ArrayLike = True,
        dtype: Any = None,
        casting: Any = None,
        order: Any = "K",
        subok: bool = True,
    ) -> Result:
        name = self.__name__
        if not self.nin <= len(given) <= self.nargs:
            raise ArgumentTypeError(
                f"{name}: takes from {self.nin} to {self.nargs} arguments, not {len(given)}"
            )
        given, outs = given[: self.nin], given[self.nin :]
        if out is not None:
            if outs:
                raise ArgumentTypeError(f"{name}: out is given both by position and by name")
            outs = out if type(out) is tuple else (out,)
        operands, kinds = operands_and_kinds(given)
        compute = self.plan(kinds, dtype, casting)
        if not any(isinstance(each, Tensor) for each in operands):
            operands[0] = tensor(operands[0], self.loop(kinds, dtype)[0], device_of(outs))
        found = compute(*operands)
        results = []
        for position, x in enumerate([found] if self.nout == 1 else found):
            target = outs[position] if position < len(outs) else None
            if target is not None:
                store(name, x, target, casting or "same_kind", where)
            elif where is not True:
                x = x.broadcast_to(np.broadcast_shapes(x.shape, np.shape(where))).copy()
            results.append(result(x) if target is None else target)
        return results[0] if self.nout == 1 else tuple(results)

    reduce = ufunc_methods.reduce
    accumulate = ufunc_methods.accumulate
    reduceat = ufunc_methods.reduceat
    outer = ufunc_methods.outer
    at = updating(ufunc_methods.at, 1)


_LATER_UFUNCS = {"matvec": np.matmul, "vecmat": np.matmul}
"""NumPy has these from 2.2 on. They promote as `matmul` does."""


def _on_tensors(compute: Plan, loop: Sequence[DType], *operands: Any) -> Any:
    device = device_of(operands) or Device.default()
    pairs = zip(operands, loop, strict=True)
    return compute(
        *[x if isinstance(x, Tensor) else filled((), x, dtype, device) for x, dtype in pairs]
    )


def _converting(compute: Plan, converters: Sequence[Callable[[Any], Any] | None]) -> Plan:
    match converters:
        case [None] | [None, None]:
            return compute
        case [left, None] if left:
            return lambda x, y: compute(left(x), y)
        case [None, right] if right:
            return lambda x, y: compute(x, right(y))
    return lambda *operands: compute(
        *[each(x) if each else x for each, x in zip(converters, operands, strict=True)]
    )


def elementwise(compute: Plan) -> ufunc:
    """Make a ufunc of a function of tensors that has its name."""
    return ufunc(compute.__name__, compute)


def elementwise_with_numbers(compute: Plan) -> ufunc:
    return ufunc(compute.__name__, compute, takes_numbers=True)
