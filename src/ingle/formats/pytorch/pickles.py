"""A pickle as inert data: it is never executed, and nothing that it names is imported.

`pickletools` splits the stream into opcodes. A restricted `pickle.Unpickler` would still let a file
allocate any amount through its memo, or overflow the C stack by hashing nested tuples.
"""

from __future__ import annotations

import pickletools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

from ingle.core.errors import DataError
from ingle.core.files import brief

_MAX_STEPS = 2_000_000


def most_steps(file_bytes: int) -> int:
    """The opcodes, or the values, that a file may have. A tensor takes about 30 opcodes.

    The limit follows the file's size, so that a small one can't take long.
    """
    return min(50_000 + 8 * file_bytes, _MAX_STEPS)


@dataclass(frozen=True, slots=True)
class Global:
    """A class or a function, by its dotted name."""

    name: str


@dataclass(eq=False, repr=False, slots=True)
class Instance:
    """What calling `maker` would give, with all that the pickle then adds to it."""

    maker: str
    arguments: tuple[Any, ...] = ()
    items: list[Any] = field(default_factory=list)
    """Keys and values in turn. Keys are never hashed, as a file can make that slow."""
    state: Any = None


DICT, PERSISTENT = "builtins.dict", "<persistent>"
"""The makers of a dict, and of a reference to data outside the pickle."""

_LITERALS = frozenset(
    """INT BININT BININT1 BININT2 LONG LONG1 LONG4 FLOAT BINFLOAT STRING BINSTRING SHORT_BINSTRING
    UNICODE BINUNICODE SHORT_BINUNICODE BINUNICODE8 BINBYTES SHORT_BINBYTES BINBYTES8 BYTEARRAY8
    NONE""".split()  # noqa: SIM905
)
_CONSTANTS = {"NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_TUPLE_SIZES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


class Parsed(NamedTuple):
    root: Any
    references: list[Instance]
    """Those whose maker is `PERSISTENT`."""


def parse(stream: IO[bytes], check_global: Callable[[str], None], most: int) -> Parsed:
    """The next pickle in `stream`. Sets become lists. `check_global` may refuse a name."""
    machine = _Machine(check_global)
    try:
        for count, (opcode, argument, _) in enumerate(pickletools.genops(stream)):
            if count == most:
                raise DataError(f"its pickle is past the limit of {most:,} opcodes")
            machine.step(opcode.name, argument)
        return Parsed(machine.stack.pop(), machine.references)
    except DataError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, Warning):
        raise DataError("its pickle is cut or damaged") from None


class _Machine:
    """An operand of the wrong type fails with a built-in error, which `parse` translates."""

    def __init__(self, check_global: Callable[[str], None]) -> None:
        self.stack: list[Any] = []
        self.references: list[Instance] = []
        self._outer: list[list[Any]] = []
        self._memo: dict[int, Any] = {}
        self._check_global = check_global

    def step(self, opcode: str, argument: Any) -> None:
        stack = self.stack
        if opcode in _LITERALS:
            stack.append(argument)
        elif opcode in ("BINPUT", "LONG_BINPUT", "PUT", "MEMOIZE"):
            self._memo[len(self._memo) if argument is None else argument % 2**32] = stack[-1]
        elif opcode in ("BINGET", "LONG_BINGET", "GET"):
            stack.append(self._memo[argument])
        elif opcode == "MARK":
            self._outer.append(stack)
            self.stack = []
        elif opcode in _CONSTANTS:
            stack.append(_CONSTANTS[opcode])
        elif opcode not in ("PROTO", "FRAME", "STOP"):
            value = self._built(opcode, argument)
            self.stack.append(value)

    def _built(self, opcode: str, argument: Any) -> Any:
        """The object that an opcode makes, or the one that it takes and changes."""
        match opcode:
            case "TUPLE":
                return tuple(self._marked())
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                return tuple(self._top(_TUPLE_SIZES[opcode]))
            case "EMPTY_LIST" | "EMPTY_SET":
                return []
            case "LIST" | "FROZENSET":
                return self._marked()
            case "APPEND" | "APPENDS" | "ADDITEMS":
                added = self._top(1) if opcode == "APPEND" else self._marked()
                self.stack[-1].extend(added)
            case "EMPTY_DICT":
                return Instance(DICT)
            case "DICT":
                return Instance(DICT, items=self._marked())
            case "SETITEM" | "SETITEMS":
                added = self._top(2) if opcode == "SETITEM" else self._marked()
                self.stack[-1].items.extend(added)
            case "GLOBAL":
                return self._global(*argument.split(" "))
            case "STACK_GLOBAL":
                return self._global(*self._top(2))
            case "REDUCE" | "NEWOBJ":
                maker, arguments = self._top(2)
                if type(arguments) is not tuple:
                    raise TypeError
                return Instance(maker.name, arguments)
            case "BUILD":
                state = self.stack.pop()
                self.stack[-1].state = state
            case "BINPERSID":
                self.references.append(Instance(PERSISTENT, (self.stack.pop(),)))
                return self.references[-1]
            case _:
                raise DataError(f"its pickle has the opcode {brief(opcode)}, which weights don't")
        return self.stack.pop()

    def _marked(self) -> list[Any]:
        items, self.stack = self.stack, self._outer.pop()
        return items

    def _top(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _global(self, module: str, name: str) -> Global:
        # Protocol 2 uses Python 2's name for the module, and NumPy 2 renamed its core.
        path = ".".join((module, name)).replace("__builtin__.", "builtins.")
        path = path.replace("numpy.core.", "numpy._core.")
        self._check_global(path)
        return Global(path)
