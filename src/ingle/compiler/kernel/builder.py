"""Writes kernel IR with Python's operators."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from ingle.compiler.kernel.ir import Access, Buffer, Instruction, Kernel, SsaValue
from ingle.compiler.kernel.target import Target
from ingle.core import dtypes
from ingle.core.dtypes import DType

Operand: TypeAlias = "Register | bool | int | float"
Mask: TypeAlias = "Register | None"


def _operator(op: str, swapped: bool = False) -> Callable[[Register, Operand], Register]:
    def method(self: Register, other: Operand) -> Register:
        pair = (self, self.like(other))
        dtype = dtypes.bool_ if op in ("lt", "le", "eq", "ne") else self.dtype
        return self.builder.emit(op, dtype, *(pair[::-1] if swapped else pair))

    return method


class Register(SsaValue):
    """An `SsaValue` whose operators emit instructions. `/` and `%` are C's."""

    builder: Builder

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __mod__ = _operator("rem")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    __lt__, __gt__ = _operator("lt"), _operator("lt", True)
    __le__, __ge__ = _operator("le"), _operator("le", True)
    eq, ne = _operator("eq"), _operator("ne")

    def __neg__(self) -> Register:
        return self.builder.emit("neg", self.dtype, self)

    def __invert__(self) -> Register:
        return self.builder.emit("not", self.dtype, self)

    def like(self, other: Operand) -> Register:
        """`other`, with a Python number as a literal of this value's dtype."""
        if not isinstance(other, Register):
            return self.builder.constant(other, self.dtype)
        assert other.dtype is self.dtype, (self.dtype, other.dtype)
        return other

    def select(self, if_true: Operand, if_false: Operand) -> Register:
        model = if_true if isinstance(if_true, Register) else if_false
        assert isinstance(model, Register)
        branches = model.like(if_true), model.like(if_false)
        return self.builder.emit("select", model.dtype, self, *branches)

    def at_most(self, limit: Operand) -> Register:
        return (self > limit).select(limit, self)

    def at_least(self, limit: Operand) -> Register:
        return (self < limit).select(limit, self)

    def to(self, dtype: DType) -> Register:
        if dtype is self.dtype:
            return self
        return self.ne(0) if dtype is dtypes.bool_ else self.builder.emit("convert", dtype, self)

    def bitcast(self, dtype: DType) -> Register:
        return self if dtype is self.dtype else self.builder.emit("bitcast", dtype, self)

    def unsigned(self) -> Register:
        return self.bitcast(dtypes.sized("unsigned", self.dtype.itemsize))

    def fma(self, factor: Operand, addend: Operand) -> Register:
        return self.builder.emit("fma", self.dtype, self, self.like(factor), self.like(addend))

    def pick(self, positions: Iterable[int], following: Register | None = None) -> Register:
        wanted = tuple(positions)
        pair = self, self if following is None else following
        return self.builder.emit("pick", self.dtype, *pair, attr=wanted, lanes=len(wanted))

    def math(self, name: str, *others: Register) -> Register:
        if name in self.builder.inlined:
            return self.builder.inlined[name](self, *others)
        return self.library_math(name, *others)

    def library_math(self, name: str, *others: Register) -> Register:
        return self.builder.emit("math", self.dtype, self, *others, attr=name)

    def any(self) -> Register:
        """Whether some lane is true."""
        half = self.lanes // 2
        return (self.part(0, half) | self.part(half, half)).any() if half else self

    def part(self, start: int, count: int) -> Register:
        return self.builder.emit("lanes", self.dtype, self, attr=(start, count), lanes=count)

    def split(self) -> list[Register]:
        """Each lane."""
        return [self.part(lane, 1) for lane in range(self.lanes)] if self.lanes > 1 else [self]


class Variable:
    """A mutable value, for state that crosses a loop or a branch."""

    def __init__(self, initial: Register, lanes: int) -> None:
        self._builder = initial.builder
        self._place = self._builder.emit("variable", initial.dtype, initial, lanes=lanes)

    def get(self) -> Register:
        return self._builder.emit("get", self._place.dtype, self._place)

    def set(self, value: Register) -> None:
        self._builder.do("set", self._place, self._place.like(value))


class Builder:
    def __init__(self, name: str, target: Target) -> None:
        self.kernel = Kernel(name)
        self.target = target
        self._block = self.kernel.body
        self._numbers = itertools.count()
        self.inlined: Mapping[str, Callable[..., Register]] = {}
        """The functions that `math` writes out, and doesn't leave to the renderer."""

    def _value(self, dtype: DType, lanes: int = 1, constant: Any = None) -> Register:
        assert not dtype.is_half
        value = Register(next(self._numbers), dtype, lanes, constant)
        value.builder = self
        return value

    def buffer(self, dtype: DType, writable: bool = False) -> Buffer:
        self.kernel.buffers.append(Buffer(next(self._numbers), dtype, writable))
        return self.kernel.buffers[-1]

    def shared(self, dtype: DType, size: int) -> Buffer:
        self.kernel.shared.append(Buffer(next(self._numbers), dtype, True, shared_size=size))
        return self.kernel.shared[-1]

    def parameter(self, dtype: DType) -> Register:
        value = self._value(dtype)
        self.kernel.parameters.append(value)
        return value

    def constant(self, number: Any, dtype: DType) -> Register:
        kind = {"bool": bool, "float": float}.get(dtype.kind, int)
        return self._value(dtype, 1, kind(number))

    def emit(
        self, op: str, dtype: DType, *args: Register, attr: Any = None, lanes: int = 0
    ) -> Register:
        result = self._value(dtype, lanes or max((arg.lanes for arg in args), default=1))
        self._block.append(Instruction(op, result, args, attr))
        return result

    def do(self, op: str, *args: Register, attr: Any = None) -> None:
        self._block.append(Instruction(op, None, args, attr))

    def place(self, name: str, dtype: DType) -> Register:
        return self.emit("place", dtype, attr=name)

    def global_thread(self, group_size: int, dtype: DType) -> Register:
        """This thread's number in a launch whose groups have `group_size` threads along x."""
        return self.place("group", dtype) * group_size + self.place("x", dtype)

    def ramp(self, dtype: DType, lanes: int) -> Register:
        return self.emit("ramp", dtype, lanes=lanes)

    def variable(self, initial: Register, lanes: int = 1) -> Variable:
        return Variable(initial, lanes)

    def join(self, values: Sequence[Register]) -> Register:
        if len(values) == 1:
            return values[0]
        return self.emit("join", values[0].dtype, *values, lanes=len(values))

    def spread(self, value: Register, lanes: int) -> Register:
        """`value` in each of `lanes` lanes."""
        return value if value.lanes == lanes else Variable(value, lanes).get()

    def load(
        self,
        buffer: Buffer,
        index: Register,
        mask: Mask = None,
        lanes: int = 0,
        is_volatile: bool = False,
    ) -> Register:
        args = (index,) if mask is None else (index, mask)
        access = Access(buffer, bool(mask), is_volatile=is_volatile)
        return self.emit("load", buffer.dtype, *args, attr=access, lanes=lanes)

    def store(
        self,
        buffer: Buffer,
        index: Register,
        value: Register,
        mask: Mask = None,
        combine: str = "",
        is_volatile: bool = False,
    ) -> None:
        """With `combine`, which is "add" or "max", it is an atomic read-modify-write."""
        assert value.dtype is buffer.dtype
        value = self.spread(value, max(index.lanes, value.lanes))
        args = (index, value) if mask is None else (index, value, mask)
        access = Access(buffer, bool(mask), combine, is_volatile)
        self.do("atomic" if combine else "store", *args, attr=access)

    def fetch_add(self, buffer: Buffer, index: Register, value: Register) -> Register:
        """An atomic addition that gives the old value."""
        return self.emit("atomic", buffer.dtype, index, value, attr=Access(buffer, combine="add"))

    def prefetch(self, buffer: Buffer, index: Register) -> None:
        self.do("prefetch", index, attr=Access(buffer))

    @contextlib.contextmanager
    def _nested(
        self, op: str, result: Register | None, *args: Register, attr: Any
    ) -> Iterator[None]:
        outer, self._block = self._block, []
        outer.append(Instruction(op, result, args, attr, self._block))
        yield
        self._block = outer

    @contextlib.contextmanager
    def loop(
        self, start: Operand, stop: Register, step: Operand = 1, unroll: int = 1
    ) -> Iterator[Register]:
        counter = self._value(stop.dtype)
        with self._nested("loop", counter, stop.like(start), stop, stop.like(step), attr=unroll):
            yield counter

    @contextlib.contextmanager
    def repeat(self) -> Iterator[Variable]:
        """A block that runs once, and again if it sets the variable."""
        again = self.variable(self.constant(False, dtypes.bool_))
        with self._nested("repeat", None, again._place, attr=None):
            yield again

    def when(self, condition: Register) -> contextlib.AbstractContextManager[None]:
        assert condition.lanes == 1
        return self._nested("when", None, condition, attr=None)

    def unless(self, is_rare: Register, usual: Register, rare: Callable[[], Register]) -> Register:
        """A select whose `rare` branch is computed only if some lane needs it."""
        result = self.variable(usual, usual.lanes)
        with self.when(is_rare.any()):
            result.set(is_rare.select(rare(), usual))
        return result.get()

    @contextlib.contextmanager
    def inlining(self, functions: Mapping[str, Callable[..., Register]]) -> Iterator[None]:
        """Have `math` write these out, for a CPU: its `/` is IEEE's, and it reorders nothing."""
        self.inlined = {**functions, "opaque": lambda x: x, "div": lambda x, y: x / y}
        yield
        self.inlined = {}
