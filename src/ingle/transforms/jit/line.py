"""Follows the paths of a line that is about to run, and guards the state that they lead to."""

from __future__ import annotations

import builtins
import importlib.util
import sys
import types
from typing import Any

from ingle.tensor.tensor import Tensor
from ingle.transforms.jit import bytecode
from ingle.transforms.jit.bytecode import Path
from ingle.transforms.jit.objects import (
    ABSENT,
    CACHED_FUNCTION,
    INTROSPECTION,
    VALUES,
    is_atom,
    is_native,
)
from ingle.transforms.jit.report import UnrepeatableError
from ingle.transforms.jit.state import UNKNOWN, State

_REFLECTIVE = {id(getattr(builtins, name)): name for name in bytecode.REFLECTIVE_FUNCTIONS}


class Line:
    def __init__(self, state: State, frame: types.FrameType, is_ingles: bool) -> None:
        self._state, self._frame = state, frame
        self._is_ingles, self._locals = is_ingles, frame.f_locals

    def follow(self, path: Path) -> Any:
        state, value = self._state, self._root(path)
        for position, step in enumerate(path.steps, 1):
            if isinstance(step, Path):
                key = self.follow(step)
                value = state.item(value, key) if id(value) in state.known else UNKNOWN
            else:
                is_store = path.use == "store" and position == len(path.steps)
                value = self._attribute(value, step, is_store)
        if path.name in bytecode.REFLECTIVE_METHODS:
            self._reflective_method(path)
        elif id(value) in _REFLECTIVE and path.use == "value":
            self._reflective_function(_REFLECTIVE[id(value)], path)
        elif id(value) in state.known:
            if path.use == "length":
                state.length(value)
            elif path.use == "value" or (path.use == "class" and not _is_class(value)):
                state.use(value)
        return value

    def _root(self, path: Path) -> Any:
        match path.scope:
            case "constant":
                return path.root
            case "local":
                return self._locals.get(path.root, UNKNOWN)
            case "free":
                self._state.free_variable(self._frame.f_code, path.root)
                return self._locals.get(path.root, UNKNOWN)
            case "global":
                return self._global(path)
            case "import":
                self._import(path.root)
            case "unsupported":
                raise UnrepeatableError(path.root)
        return UNKNOWN

    def _global(self, path: Path) -> Any:
        name, frame = path.root, self._frame
        if self._is_ingles:
            value = frame.f_globals.get(name, frame.f_builtins.get(name))
            is_code = callable(value) or isinstance(value, types.ModuleType)
            is_its_own_business = value is id or type(value) is CACHED_FUNCTION
            return self._state.know(value) if is_code and not is_its_own_business else UNKNOWN
        value = self._state.variable(frame.f_globals, name)
        if value is ABSENT:
            return self._state.variable(frame.f_builtins, name)
        if name in ("len", "isinstance", "issubclass") and value is not getattr(builtins, name):
            raise UnrepeatableError(f"has its own {name}")
        return value

    def _import(self, name: str) -> None:
        name = importlib.util.resolve_name(name, self._frame.f_globals.get("__package__"))
        if name not in sys.modules:
            raise UnrepeatableError(f"imports {name} for the first time")
        for each in (name, name.partition(".")[0]):
            self._state.use(self._state.variable(sys.modules, each))

    def _attribute(self, owner: Any, name: str, if_absent: bool) -> Any:
        state, kind = self._state, type(owner)
        if name in INTROSPECTION:
            raise UnrepeatableError(f"reads {name}")
        if name in bytecode.REFLECTIVE_METHODS:  # The call's arguments say what it reaches.
            if id(owner) in state.known:
                state.use(owner)
        elif owner is UNKNOWN or kind is super:
            state.loosen(name, if_absent)
        elif is_atom(owner) or owner is ABSENT or issubclass(kind, (Tensor, *VALUES)):
            if id(owner) in state.known:
                state.use(owner)
            return None  # Nothing that these lead to is the program's state.
        elif id(owner) in state.known:
            return state.attribute(owner, name)
        elif kind is types.MethodType:
            return self._attribute(owner.__func__, name, if_absent)
        elif issubclass(kind, type | types.ModuleType):  # The call makes neither of these.
            return state.attribute(state.know(owner), name)
        elif not is_native(kind):
            state.use(kind)
            state.class_attribute(kind, name)
        return UNKNOWN

    def _arguments(self, path: Path) -> list[Any]:
        found = [UNKNOWN if each is None else self.follow(each) for each in path.arguments or ()]
        return [*found, UNKNOWN, UNKNOWN]

    def _reflective_function(self, function: str, path: Path) -> None:
        owner, name, *_ = self._arguments(path)
        if function == "type":
            if len(path.arguments or ()) == 3:
                raise UnrepeatableError("defines a class")
            is_hidden = owner is UNKNOWN or owner is None
            self._state.sees_types |= (is_hidden or is_atom(owner)) and not self._is_ingles
        else:
            self._reflect(owner, "__dict__" if function == "vars" else name)
            if function == "vars" and path.arguments == []:
                raise UnrepeatableError("uses vars(), which a replay couldn't repeat")

    def _reflective_method(self, path: Path) -> None:
        first, second, *_ = self._arguments(path)
        code = self._frame.f_code
        if path.scope == "stack" and code.co_name == path.name and "super" in code.co_names:
            self._reflect(self._locals.get(code.co_varnames[0], UNKNOWN), first)
        else:
            self._reflect(*((UNKNOWN, first) if type(first) is str else (first, second)))

    def _reflect(self, owner: Any, name: Any) -> None:
        """An attribute is taken or set by a name that is a value."""
        state = self._state
        if type(name) is str:
            if id(value := self._attribute(owner, name, if_absent=True)) in state.known:
                state.use(value)
        elif owner is UNKNOWN:
            raise UnrepeatableError("takes an attribute by a computed name, from a computed object")
        elif id(owner) in state.known or not is_native(type(owner)):
            state.all_attributes(owner if id(owner) in state.known else type(owner))


def _is_class(value: Any) -> bool:
    return isinstance(value, type) or (type(value) is tuple and all(map(_is_class, value)))
