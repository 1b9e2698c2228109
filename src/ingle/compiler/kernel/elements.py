"""What a custom kernel computes with: single elements, and operands to read them from.

Arithmetic goes through the primitives' own rules, so it means what it means on tensors.
"""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ingle.compiler.kernel.builder import Builder, Register
from ingle.compiler.kernel.elementwise import compute
from ingle.compiler.kernel.halves import from_memory, memory_dtype
from ingle.core import dtypes
from ingle.core.dtypes import DType, DTypeLike, as_dtype
from ingle.core.errors import ExtensionError
from ingle.core.promotion import Defaults, number_converter
from ingle.core.trees import flatten
from ingle.ir import ops
from ingle.ir.op import Op, Spec

_DEFAULTS = Defaults(dtypes.float32, dtypes.int32)
_NUMBERS = (bool, int, float)


class DivergentLoopError(ExtensionError):
    """Neighbouring elements loop for different counts, so they can't share a vector."""


@dataclass
class KernelContext:
    """The custom kernel that this thread is generating."""

    name: str
    builder: Builder
    position: tuple[Element, ...] = ()
    lanes: int = 1
    first: Register | None = None
    """The first lane's position along the last axis."""
    inside: Register | None = None
    """Which lanes are inside that axis."""
    scopes: list[object] = field(default_factory=lambda: [object()])
    """A token for each open loop, to catch an element that is used outside its own."""

    def refuse(self, reason: str) -> ExtensionError:
        return ExtensionError(f"{self.name}: {reason}")


CURRENT_KERNEL: contextvars.ContextVar[KernelContext] = contextvars.ContextVar("writing")


def current_kernel() -> KernelContext:
    try:
        return CURRENT_KERNEL.get()
    except LookupError:
        raise ExtensionError("this works only inside an op's implementation for cube") from None


def _forward(op: Op) -> Callable[..., Element]:
    return lambda *operands: apply(op, *operands)


def _both_ways(op: Op) -> tuple[Callable[..., Element], Callable[..., Element]]:
    return _forward(op), lambda self, other: apply(op, other, self)


class Element:
    """One number inside a kernel. It has a tensor's operators, and promotes as a tensor does."""

    __slots__ = ("_scope", "_value", "dtype")

    def __init__(self, value: Register, dtype: DType) -> None:
        self._value, self.dtype, self._scope = value, dtype, current_kernel().scopes[-1]

    __add__, __radd__ = _both_ways(ops.add)
    __sub__, __rsub__ = _both_ways(ops.subtract)
    __mul__, __rmul__ = _both_ways(ops.multiply)
    __truediv__, __rtruediv__ = _both_ways(ops.divide)
    __floordiv__, __rfloordiv__ = _both_ways(ops.floor_divide)
    __mod__, __rmod__ = _both_ways(ops.remainder)
    __pow__, __rpow__ = _both_ways(ops.pow_)
    __and__, __rand__ = _both_ways(ops.bitwise_and)
    __or__, __ror__ = _both_ways(ops.bitwise_or)
    __xor__, __rxor__ = _both_ways(ops.bitwise_xor)
    __lshift__, __rlshift__ = _both_ways(ops.bitwise_left_shift)
    __rshift__, __rrshift__ = _both_ways(ops.bitwise_right_shift)
    __lt__, __le__ = _forward(ops.less), _forward(ops.less_equal)
    __gt__, __ge__ = _forward(ops.greater), _forward(ops.greater_equal)
    __eq__, __ne__ = _forward(ops.equal), _forward(ops.not_equal)  # type: ignore[assignment]
    __neg__, __abs__ = _forward(ops.negative), _forward(ops.abs_)
    __invert__ = _forward(ops.bitwise_invert)

    def astype(self, dtype: DTypeLike) -> Element:
        return Element(to_register(self, as_dtype(dtype)), as_dtype(dtype))

    def __bool__(self) -> bool:
        raise current_kernel().refuse(
            "`if` can't see an element's value; use kernel.where, & and |"
        )

    def __index__(self) -> int:
        raise current_kernel().refuse("Python can't see an element's value; loop with kernel.fold")


def _kind(x: Any) -> Any:
    if isinstance(x, Element):
        return x.dtype
    if isinstance(x, Operand):
        raise current_kernel().refuse(
            "an operand is a whole tensor; read one element, as in x[...]"
        )
    kind = next((each for each in _NUMBERS if isinstance(x, each)), None)
    if kind is None:
        raise current_kernel().refuse(f"a kernel computes with elements and numbers, not {x!r}")
    return kind


def to_register(x: Any, dtype: DType) -> Register:
    """An element or a Python number, converted to `dtype`."""
    current, _ = current_kernel(), _kind(x)
    if dtype.kind == "complex":
        raise current.refuse(f"a kernel can't compute in {dtype}")
    if not isinstance(x, Element):
        wide = dtypes.accumulator(dtype)
        x = Element(current.builder.constant(number_converter(wide)(x), wide), wide)
    if x._scope not in current.scopes:
        raise current.refuse("an element has left its loop or its kernel; return it from the step")
    return x._value if x.dtype is dtype else compute("cast", [x._value], x.dtype, dtype)


def apply(op: Op, *operands: Any) -> Element:
    """An elementwise primitive."""
    wanted = op.promotion([_kind(x) for x in operands], _DEFAULTS)
    dtype = op.call(*[Spec((), each) for each in wanted]).output.dtype
    args = [to_register(x, each) for x, each in zip(operands, wanted, strict=True)]
    return Element(compute(op.name, args, wanted[0], dtype), dtype)


def _as_element(x: Any) -> Element:
    if isinstance(x, Element):
        return x
    dtype = _DEFAULTS.of(_kind(x))
    return Element(to_register(x, dtype), dtype)


def _integer(x: Any, what: str) -> Element:
    element = _as_element(x)
    if not element.dtype.is_integer:
        raise current_kernel().refuse(f"{what} must be an integer, not {element.dtype}")
    return element


def fold(count: Any, step: Callable[[Any, Element], Any], initial: Any) -> Any:
    current, limit = current_kernel(), _integer(count, "a fold's count")
    stop = to_register(limit, limit.dtype)
    if stop.lanes > 1:
        raise DivergentLoopError
    leaves, structure = flatten(initial)
    starts = [_as_element(x) for x in leaves]
    places = [current.builder.variable(to_register(x, x.dtype), current.lanes) for x in starts]

    def state() -> Any:
        pairs = zip(places, starts, strict=True)
        return structure.build(Element(place.get(), start.dtype) for place, start in pairs)

    with current.builder.loop(0, stop) as counter:
        current.scopes.append(object())
        stepped, form = flatten(step(state(), Element(counter, limit.dtype)))
        if form != structure:
            raise current.refuse(f"a fold's step must return {structure}, not {form}")
        for x, start, place in zip(stepped, starts, places, strict=True):
            if isinstance(x, Element) and x.dtype is not start.dtype:
                raise current.refuse(
                    f"a fold's step gives {x.dtype} for {start.dtype}; convert one with astype"
                )
            place.set(to_register(x, start.dtype))
        current.scopes.pop()
    return state()


class Operand:
    """A tensor inside a kernel. `x[i, j]` reads an element, with each index clamped to its axis.

    `x[...]` reads the one at the result's own position, broadcasting as tensors do. The sizes in
    `shape` are elements, so that a new size compiles nothing.
    """

    __slots__ = ("_buffer", "_last_axis", "dtype", "ndim", "shape")
    shape: Sequence[Element]

    def __init__(self, dtype: DType, ndim: int, last_axis: str) -> None:
        """`last_axis` is "one" for a size of 1, "same" for the result's size, or else ""."""
        self.dtype, self.ndim, self._last_axis = dtype, ndim, last_axis
        self._buffer = current_kernel().builder.buffer(memory_dtype(dtype))

    def __getitem__(self, key: Any) -> Element:
        current = current_kernel()
        own = current.position
        indices = own[max(len(own) - self.ndim, 0) :] if key is ... else key
        indices = indices if isinstance(indices, tuple | list) else (indices,)
        if len(indices) != self.ndim:
            raise current.refuse(f"{len(indices)} indices can't read a tensor of {self.ndim} axes")
        return Element(from_memory(self._load(indices), self.dtype), self.dtype)

    def _load(self, indices: Sequence[Any]) -> Register:
        current = current_kernel()
        builder = current.builder
        if not indices:
            return builder.load(self._buffer, builder.constant(0, dtypes.int32))
        row = self.shape[0]._value.like(0)
        for index, size, after in zip(indices, self.shape, self.shape[1:], strict=False):
            row = (row + _clamped(index, size)) * after._value
        is_own = self._last_axis == "same" and indices[-1] is current.position[-1]
        if is_own and row.lanes == 1 and current.first is not None:  # Neighbours in memory.
            return builder.load(self._buffer, row + current.first, current.inside, current.lanes)
        column = _clamped(indices[-1], self.shape[-1])
        return builder.load(self._buffer, row if self._last_axis == "one" else row + column)

    def __iter__(self) -> Any:
        raise current_kernel().refuse("Python can't see an operand's size; loop with kernel.fold")


def _clamped(index: Any, size: Element) -> Register:
    given = _integer(index, "an index")
    wide = dtypes.sized(given.dtype.kind, max(given.dtype.itemsize, size.dtype.itemsize))
    return to_register(given, wide).at_least(0).at_most((size._value - 1).to(wide)).to(size.dtype)
