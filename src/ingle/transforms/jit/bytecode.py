"""What each line of a function can read or write, found from its bytecode.

A trace function sees a frame's variables but not its stack. So each expression such as
`self.layers[i].scale` becomes a `Path`, which can be followed before the line runs.
"""

from __future__ import annotations

import dis
import re
from collections import defaultdict
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, Literal, NamedTuple, TypeAlias

from ingle.core.cache import cached

Scope: TypeAlias = Literal[
    "local", "free", "global", "constant", "import", "stack", "rebound", "unsupported"
]

REFLECTIVE_FUNCTIONS = frozenset({"getattr", "hasattr", "setattr", "delattr", "vars", "type"})
REFLECTIVE_METHODS = frozenset({"__getattribute__", "__setattr__", "__delattr__"})
_TESTS = frozenset({"isinstance", "issubclass"})
_WITH_ARGUMENTS = REFLECTIVE_FUNCTIONS | REFLECTIVE_METHODS | _TESTS | {"len"}

_IGNORED = frozenset({"CACHE", "EXTENDED_ARG", "NOP", "NOT_TAKEN", "PRECALL", "PUSH_NULL"})
_OPERATORS = ("BINARY_", "BUILD_", "FORMAT_", "CONVERT_VALUE")
"""How the names begin of some instructions that leave one result."""
_UNSUPPORTED = {
    "LOAD_BUILD_CLASS": "defines a class",
    "LOAD_NAME": "runs the code of a module",
    "MATCH_CLASS": "matches a class pattern",
}
_FORMAT_FIELD = re.compile(r"\{[^{}:!]*")


@dataclass(slots=True, eq=False)
class Path:
    """A variable or a constant, and the attributes and items that are taken from it in turn.

    Only running the line would tell where two kinds start: a result on the "stack", and a variable
    that was "rebound" earlier in the line.
    """

    line: int
    scope: Scope
    root: Any = None
    steps: list[str | Path] = field(default_factory=list)
    """Each is an attribute's name or an item's key."""
    use: Literal["value", "store", "length", "class"] = "value"
    """Whether anything may happen to its value, or it is only replaced, measured or tested for."""
    arguments: list[Path | None] | None = None
    """For a call such as `getattr(...)`, those of the arguments that are paths."""

    @property
    def name(self) -> Any:
        """What the expression ends in."""
        return self.steps[-1] if self.steps else self.root if self.scope != "constant" else None


class _Operation(NamedTuple):
    """An instruction that replaces some values on the stack with one."""

    operands: int
    is_call: bool = False


_Token: TypeAlias = Path | _Operation | None
"""`None` is any other instruction, or a place that a jump leads to."""


@cached
def paths_by_line(code: CodeType) -> dict[int, list[Path]]:
    tokens = _Reader(code).tokens
    found = defaultdict(list)
    for position, token in enumerate(tokens):
        if isinstance(token, Path):
            if token.name in _WITH_ARGUMENTS:
                _note_arguments(token, tokens[position + 1 :])
            if token.steps or token.scope not in ("local", "constant"):
                found[token.line].append(token)
    return dict(found)


def _failing_assertions(instructions: list[dis.Instruction]) -> set[int]:
    """The offsets that can only end in an `AssertionError`, which the watch doesn't let pass.

    A message shares its line with the test, and often reads what the function otherwise wouldn't.
    """
    lines = {each.offset: each.positions and each.positions.lineno for each in instructions}
    raising: dict[int | None, int] = {}
    """For each offset that can only lead to one `raise` on its line, the offset of that."""
    assertions, following = set(), None
    for each in reversed(instructions):
        successors = [each.argval] if each.opcode in dis.hasjrel else []
        if not each.opname.startswith(("JUMP_FORWARD", "JUMP_BACKWARD", "RETURN", "RERAISE")):
            successors.append(following)
        ends = {each.offset} if each.opname == "RAISE_VARARGS" else {*map(raising.get, successors)}
        if len(ends) == 1 and (end := ends.pop()) and lines[each.offset] in (lines[end], None):
            raising[each.offset] = end
            if each.opname == "LOAD_ASSERTION_ERROR" or "AssertionError" in each.argrepr:
                assertions.add(end)
        following = each.offset
    return {each.offset for each in instructions if raising.get(each.offset) in assertions}


class _Reader:
    def __init__(self, code: CodeType) -> None:
        self.tokens: list[_Token] = [None, None]
        self._code, self._line = code, code.co_firstlineno
        self._stored: defaultdict[int, set[str]] = defaultdict(set)
        """The variables and `.attributes` that each line has set so far."""
        instructions = list(dis.get_instructions(code))
        opnames = ["", *(each.opname for each in instructions), ""]
        failing = _failing_assertions(instructions)
        for each, before, after in zip(instructions, opnames, opnames[2:], strict=False):
            self._line = (each.positions and each.positions.lineno) or self._line
            if each.offset in failing:
                self.tokens.append(None)
                continue
            if each.is_jump_target:
                self.tokens.append(None)
            # `a.b += c` copies `a` to read from it, and swaps it back to write the same attribute.
            if each.opname == "STORE_ATTR" and before == "SWAP":
                self._store(f".{each.argval}")
            elif (each.opname, each.arg, after) != ("COPY", 1, "LOAD_ATTR"):
                self._read(each)

    def _read(self, instruction: dis.Instruction) -> None:
        opname, value = instruction.opname, instruction.argval
        if actions := re.findall("(LOAD|STORE|DELETE)_(FAST|DEREF|GLOBAL)", opname):
            names = value if len(actions) > 1 else [value]  # Python 3.13 joins two in one.
            for (action, kind), name in zip(actions, names, strict=True):
                self._variable(name, kind, is_load=action == "LOAD")
        elif opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
            self._constant(value)
        elif opname in ("LOAD_ATTR", "LOAD_METHOD"):
            self._attribute(value)
        elif opname in ("STORE_ATTR", "DELETE_ATTR", "IMPORT_FROM"):
            self._attribute(value).use = "store"  # An import may add the attribute, too.
            self._store(f".{value}")
            if opname == "IMPORT_FROM":
                self.tokens += [Path(self._line, "stack", steps=[value]), None]
        elif opname == "LOAD_SUPER_ATTR":
            self.tokens += [None, Path(self._line, "stack", steps=[value])]
        elif opname == "IMPORT_NAME":
            level = self.tokens[-2].root if isinstance(self.tokens[-2], Path) else 0
            self.tokens += [Path(self._line, "import", "." * level + value), None]
        elif opname in _UNSUPPORTED:
            self.tokens += [Path(self._line, "unsupported", _UNSUPPORTED[opname]), None]
        elif opname == "CALL":
            self.tokens.append(_Operation(value + 1, is_call=True))
        elif opname.startswith(_OPERATORS):
            self._operator(instruction)
        elif opname not in _IGNORED:
            self.tokens.append(None)

    def _store(self, name: str) -> None:
        self._stored[self._line].add(name)
        self.tokens.append(None)

    def _variable(self, name: str, kind: str, is_load: bool) -> None:
        is_free = kind == "DEREF" and name in self._code.co_freevars
        scope: Scope = "global" if kind == "GLOBAL" else "free" if is_free else "local"
        self.tokens.append(Path(self._line, scope, name, use="value" if is_load else "store"))
        if not is_load:
            self._store(name)
        elif name in self._stored[self._line]:
            self.tokens[-1] = Path(self._line, "rebound")

    def _constant(self, value: Any) -> None:
        if isinstance(value, str) and {"format", "format_map"} & {*self._code.co_names}:
            for name in re.findall(r"\.(\w+)", "".join(_FORMAT_FIELD.findall(value))):
                self.tokens += [Path(self._line, "stack", steps=[name]), None]
        self.tokens.append(Path(self._line, "constant", value))

    def _attribute(self, name: str) -> Path:
        path = self.tokens[-1]
        if not isinstance(path, Path):
            path = Path(self._line, "stack")
            self.tokens.append(path)
        elif f".{path.name}" in self._stored[self._line]:
            self.tokens += [None, path := Path(self._line, "stack")]
        path.steps.append(name)
        return path

    def _operator(self, instruction: dis.Instruction) -> None:
        container, key = self.tokens[-2:]
        is_item = instruction.opname == "BINARY_SUBSCR" or instruction.argrepr == "[]"
        if is_item and _is_whole(container) and _is_whole(key):
            container.steps.append(self.tokens.pop())  # type: ignore[union-attr, arg-type]
        else:
            self.tokens.append(
                _Operation(1 - dis.stack_effect(instruction.opcode, instruction.arg))
            )


def _is_whole(token: _Token) -> bool:
    """Whether it is an expression of its own, and takes nothing from the stack."""
    return isinstance(token, Path) and token.scope != "stack"


def _note_arguments(callee: Path, following: list[_Token]) -> None:
    """Run the stack as far as the call of `callee`, unless something hard comes first."""
    stack: list[Path | list[Path]] = []
    for token in following:
        if isinstance(token, Path) and _is_whole(token):
            stack.append(token)
            continue
        operation = _Operation(1) if isinstance(token, Path) else token
        if operation and operation.is_call and operation.operands == len(stack) + 1:
            break
        if operation is None or not 0 < operation.operands <= len(stack):
            return
        parts = [] if operation.is_call else stack[-operation.operands :]
        stack[-operation.operands :] = [[each for each in parts if isinstance(each, Path)]]
    else:
        return
    callee.arguments = [each if isinstance(each, Path) else None for each in stack]
    if callee.scope != "global" or callee.steps or not stack:
        return
    if callee.root == "len" and isinstance(stack[0], Path):
        stack[0].use = "length"
    elif callee.root in _TESTS:
        for path in [stack[-1]] if isinstance(stack[-1], Path) else stack[-1]:
            path.use = "class"
