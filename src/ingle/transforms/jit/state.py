"""The Python state that a call has reached, with a guard on each part that it may have used.

An object is *known* once a guarded place has given it, so any other is the call's own. It is *used*
once the code has it in hand. From then on C code may read it unseen, so a container's items are
all guarded. An attribute is guarded by name: on the one object if the bytecode shows which, and
else on every used object, as a *loose* name.
"""

from __future__ import annotations

import collections
import functools
import inspect
import itertools
import operator
import sys
import types
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from ingle.autodiff.gradients import Gradients
from ingle.core.boxes import Box
from ingle.core.tensor_data import TensorData
from ingle.tensor.tensor import Tensor
from ingle.transforms.jit.bytecode import REFLECTIVE_METHODS
from ingle.transforms.jit.contents import contents
from ingle.transforms.jit.guards import Guard, Guards, Test
from ingle.transforms.jit.objects import (
    ABSENT,
    CACHED_FUNCTION,
    INTROSPECTION,
    ONLY_ATTRIBUTES,
    VALUES,
    check_pure,
    inherited,
    is_atom,
    is_native,
    name_of,
    native_bases,
    native_getattribute,
    origin_of,
)
from ingle.transforms.jit.report import Place, UnrepeatableError

UNKNOWN: Any = object()
"""Stands for a value that only running code would give."""

MAX_GUARDS = 100_000

_METHODS = (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)
_C_DESCRIPTORS = (
    types.MemberDescriptorType,
    types.GetSetDescriptorType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    types.ClassMethodDescriptorType,
    type(collections.namedtuple("Row", "field").field),  # type: ignore[attr-defined]
)
_SLOT_WRAPPERS = (types.WrapperDescriptorType, types.MethodWrapperType)
_PLAIN_DESCRIPTORS = (*_C_DESCRIPTORS, types.FunctionType, staticmethod, classmethod)
_GET = types.MappingProxyType.get
_IMMUTABLE_TYPE = 1 << 8


class State:
    def __init__(self, place: Place) -> None:
        self.guards = Guards()
        self.place = place
        """Where the code has got to, for the guards that are made now."""
        self.known: dict[int, Any] = {}
        """By id."""
        self.has_output = False
        self.sees_types = False
        """Whether the code could tell a symbolic number from a real one."""
        self._used: set[int] = set()
        self._owners: list[Any] = []
        self._loose: dict[str, bool] = {}
        """For each name, whether it also matters that an object lacks it."""
        self._on_entry: dict[int, list[Callable[[], Any]]] = {}
        """By the id of a known function's code: the guards to make if it runs."""
        self._cells: dict[tuple[int, str], list[types.CellType]] = {}
        self.items = 0
        """How many the guarded containers hold."""
        self._native_bases: Callable[[type], list[type]] = functools.cache(native_bases)
        self._members_of: Callable[[type], Any] = functools.cache(vars)

    def guard(
        self, test: Test, subject: str, read: Callable[..., Any], owner: Any, *rest: Hashable
    ) -> Any:
        """`read(owner, *rest)`, which must stay as it is."""
        value, key = read(owner, *rest), (read, id(owner), *rest)
        value = tuple(value) if test == "items" else value
        if key not in self.guards:
            if len(self.guards) == MAX_GUARDS:
                raise UnrepeatableError(f"depends on more than {MAX_GUARDS:,} variables")
            self.guards.add(key, Guard(test, read, (owner, *rest), value, subject, self.place))
        return value

    def is_guarded(self, owner: object, name: str) -> bool:
        return (getattr, id(owner), name, ABSENT) in self.guards

    def variable(self, namespace: dict[Any, Any], name: Hashable) -> Any:
        return self.know(self.guard("same", repr(name), dict.get, namespace, name, ABSENT))

    def free_variable(self, code: types.CodeType, name: str) -> None:
        """Guard it in every known function that may be the one running."""
        for cell in self._cells.get((id(code), name), ()):
            if _contents_of(cell) is ABSENT:
                self.guard("same", repr(name), _contents_of, cell)
            else:
                self.know(self.guard("same", repr(name), getattr, cell, "cell_contents"))

    def know(self, value: Any) -> Any:
        if not is_atom(value) and value is not ABSENT:
            self.known[id(value)] = value
        return value

    def knows_code(self, code: types.CodeType) -> bool:
        return id(code) in self._on_entry

    def enter(self, code: types.CodeType) -> None:
        """A function starts. Those that it defines are known through it."""
        if code.co_freevars and not self.knows_code(code):
            raise UnrepeatableError(f"runs {code.co_qualname}, whose closure can't be found")
        pending = self._on_entry.setdefault(id(code), [])
        while pending:
            pending.pop()()
        for inner in filter(inspect.iscode, code.co_consts):
            self._on_entry.setdefault(id(inner), [])

    def attribute(self, owner: Any, name: str) -> Any:
        """`owner.name` or `ABSENT`, for a known owner, or `UNKNOWN` if code would compute it."""
        kind = type(owner)
        if name in INTROSPECTION:
            raise UnrepeatableError(f"reads {name}")
        subject = f"{name_of(owner)}.{name}"
        if issubclass(kind, types.ModuleType):  # It may load the attribute on first use.
            return self.know(self.guard("same", subject, getattr, owner, name, ABSENT))
        if kind is types.MethodType and not hasattr(kind, name):
            return self.attribute(self.know(owner.__func__), name)
        if kind is np.ndarray and name in ("shape", "dtype", "ndim", "size"):
            self.guard("equal", subject, getattr, owner, name)
            return UNKNOWN
        bases = self._native_bases(kind)
        if bases:
            self.use(owner)
        if kind in bases and not kind.__dictoffset__:
            return UNKNOWN
        self._guard_class_of(owner)
        member = inherited(kind, name)
        if issubclass(kind, type) and not inspect.isdatadescriptor(member):
            member = inherited(owner, name, member)
        native = native_getattribute(kind)
        is_computed = hasattr(type(member), "__get__") and type(member) not in _PLAIN_DESCRIPTORS
        if is_computed or native is not inherited(kind, "__getattribute__"):
            return self._computed(owner, name, member)
        try:
            value = native(owner, name)
        except AttributeError:
            if inherited(kind, "__getattr__") is not ABSENT:
                return self._computed(owner, name, member)
            value = ABSENT
        if name == "__dict__" and issubclass(kind, type):
            return self.know(value)  # It is a new view each time.
        test: Test = "equal" if type(value) in _METHODS else "same"
        return self.know(self.guard(test, subject, getattr, owner, name, ABSENT))

    def _computed(self, owner: Any, name: str, member: Any) -> Any:
        """Guard where Python looks first. The code that it then runs is watched."""
        self.use(owner)
        self.class_attribute(type(owner), name)
        if isinstance(owner, type):
            self.class_attribute(owner, name)
        elif type(member) is types.MemberDescriptorType:
            self.use(self.guard("same", f"{name_of(owner)}.{name}", _slot_of, owner, member))
        elif type(owner).__dictoffset__ and not inspect.isdatadescriptor(member):
            self.use(self.variable(self._namespace(owner), name))
        if name == "__dict__" and type(owner).__dictoffset__:
            self.use(self._namespace(owner))
        return UNKNOWN

    def _namespace(self, owner: Any) -> Any:
        read, subject = native_getattribute(type(owner)), f"{name_of(owner)}.__dict__"
        return self.guard("same", subject, read, owner, "__dict__")

    def class_attribute(self, cls: type, name: str) -> None:
        """Guard and use what `cls` has or inherits under that name."""
        for base in cls.__mro__:
            if base.__flags__ & _IMMUTABLE_TYPE:
                if name in vars(base):
                    return
                continue
            found = self.guard(
                "same", f"{base.__name__}.{name}", _GET, self._members_of(base), name, ABSENT
            )
            if found is not ABSENT:
                self.use(found)
                return

    def item(self, container: Any, key: Any) -> Any:
        """`container[key]`, or `UNKNOWN`. One that is used may have been changed unseen."""
        if id(container) not in self._used:
            if type(container) is dict and is_atom(key):
                return self.variable(container, key)
            if type(container) in (list, tuple) and type(key) is int:
                self.length(container)
                is_there = -len(container) <= key < len(container)
                subject = f"item {key} of a {name_of(container)}"
                return is_there and self.know(
                    self.guard("same", subject, operator.getitem, container, key)
                )
        self.use(container)
        return UNKNOWN

    def length(self, value: Any) -> None:
        if type(value) in (list, tuple, dict, set) or (type(value) is np.ndarray and value.ndim):
            self.guard("equal", f"the length of a {name_of(value)}", len, value)
        else:
            self.use(value)

    def loosen(self, name: str, if_absent: bool = False) -> None:
        """The code takes or sets this attribute, on an object that the bytecode doesn't show."""
        if name in INTROSPECTION:
            raise UnrepeatableError(f"reads {name}")
        if name not in self._loose or if_absent > self._loose[name]:
            self._loose[name] = if_absent
            for owner in self._owners.copy():
                self.use(self._loosely(owner, name))

    def _loosely(self, owner: Any, name: str) -> Any:
        kind = type(owner)
        if issubclass(kind, types.ModuleType):
            is_there = name in vars(owner) or ("__getattr__" in vars(owner) and name in dir(owner))
        else:
            is_there = inherited(kind, "__getattr__") is not ABSENT or (
                inspect.getattr_static(owner, name, ABSENT) is not ABSENT
            )
        return self.attribute(owner, name) if is_there or self._loose[name] else None

    def all_attributes(self, owner: Any, matters: Callable[[Any], bool] | None = None) -> None:
        """Of the values that don't matter, only the types are guarded."""
        if isinstance(owner, types.ModuleType):
            raise UnrepeatableError(f"takes an attribute of {owner.__name__} by a computed name")
        self.use(owner)
        if id(owner) in self.known and type(owner).__dictoffset__ and not isinstance(owner, type):
            namespace = self._namespace(owner)
            self.guard("items", f"{name_of(owner)}.__dict__", iter, namespace)
            self.guard("equal", f"{name_of(owner)}.__dict__", len, namespace)
            for name, value in list(namespace.items()):
                if matters is None or matters(value):
                    self.use(self.variable(namespace, name))
                else:
                    self.guard("same", f"{name_of(owner)}.{name}", _type_at, namespace, name)
        for cls in () if matters else (owner if isinstance(owner, type) else type(owner)).__mro__:
            for name, member in list(vars(cls).items()):
                if type(member) is types.MemberDescriptorType and id(owner) in self.known:
                    self.use(self.attribute(owner, name))
                elif not name.startswith("__") and not inspect.isfunction(member):
                    self.class_attribute(cls, name)

    def use(self, value: Any) -> None:
        pending = [value]
        while pending:
            value = pending.pop()
            is_inert = value is ABSENT or value is UNKNOWN or is_atom(value)
            if not is_inert and id(value) not in self._used:
                self._used.add(id(self.know(value)))
                pending += self._parts(value)

    def _parts(self, value: Any) -> Iterator[Any]:
        """Guard what code that holds `value` could read unseen, and yield what it could reach."""
        kind = type(value)
        if issubclass(kind, Tensor):
            self.tensor(value)
        elif kind in _SLOT_WRAPPERS and value.__name__ in REFLECTIVE_METHODS:
            raise UnrepeatableError(f"uses {value.__name__} under another name")
        elif issubclass(kind, (*VALUES, *_C_DESCRIPTORS)) or kind.__name__ == "_abc_data":
            return
        elif origin_of(kind.__module__) == "output" or value is sys.stdout or value is sys.stderr:
            self.has_output = True
        elif kind in _METHODS:
            yield from self._of_method(value)
        elif kind is types.FunctionType:
            yield from self._of_function(value)
        elif issubclass(kind, type):
            yield from self._of_class(value)
        elif issubclass(kind, types.ModuleType):
            yield from self._own(value)
        else:
            for base in self._native_bases(kind)[:1]:
                yield from contents(self, value, base)
            if origin_of(kind.__module__) == "library":
                yield from self._of_library_object(value)
            elif kind.__dictoffset__ or not is_native(kind):
                self._guard_class_of(value)
                yield kind if not is_native(kind) else None
                yield from self._own(value)

    def tensor(self, x: Tensor) -> None:
        """Its value may change, since a replay reads that afresh."""
        self.know(x)
        self.guard("same", "a tensor's type", getattr, x, "_type", ABSENT)
        self.guard("same", "whether a tensor is quantized", type, x)
        if x.is_quantized:
            self.guard("same", "a quantized tensor", getattr, x, "_packed", ABSENT)
        elif x.is_leaf:
            self.guard("same", "a tracked leaf", getattr, x, "_node", ABSENT)
            self.guard("same", "a leaf's list of hooks", getattr, x._node, "hooks", ABSENT)
        elif x.requires_grad:
            self.guard("same", "whether a tensor is a leaf", getattr, x, "is_leaf", ABSENT)

    def _guard_class_of(self, value: Any) -> None:
        if not type(value).__flags__ & _IMMUTABLE_TYPE:
            self.guard("same", f"the class of a {name_of(value)}", type, value)

    def _own(self, owner: Any) -> Iterator[Any]:
        """From now on, loose names apply to it."""
        self._owners.append(owner)
        return (self._loosely(owner, name) for name in list(self._loose))

    def _of_method(self, method: Any) -> Iterator[Any]:
        if type(method) is types.MethodType:
            yield from (method.__self__, method.__func__)
        elif not isinstance(method.__self__, types.ModuleType | None):
            yield method.__self__
        elif method is print or origin_of(method.__module__) == "output":
            self.has_output = True
        else:
            check_pure(method.__module__, method.__name__)

    def _of_function(self, function: types.FunctionType) -> Iterator[Any]:
        module = function.__globals__.get("__name__")
        origin = origin_of(module)
        if origin == "output":
            self.has_output = True
        elif origin == "library" or module == "importlib":
            check_pure(module, function.__name__)
            yield from _callables(map(_contents_of, function.__closure__ or ()))
        else:
            self._register(function)
            yield from self._own(function) if origin != "layers" else ()

    def _register(self, function: types.FunctionType) -> None:
        code = function.__code__
        pending = self._on_entry.setdefault(id(code), [])
        if origin_of(function.__globals__.get("__name__")) != "layers":
            pending.append(functools.partial(self._guard_function, function))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            for each in _sharing(code, name):
                self._cells.setdefault((id(each), name), []).append(cell)

    def _guard_function(self, function: types.FunctionType) -> None:
        subject = f"the definition of {function.__qualname__}"
        self.guard("same", subject, getattr, function, "__code__", ABSENT)
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                self.use(self.guard("same", subject, getattr, function, name, ABSENT))

    def _of_class(self, cls: type) -> Iterator[Any]:
        origin = origin_of(cls.__module__)
        if origin == "output":
            self.has_output = True
        elif origin == "library" or is_native(cls):
            if not issubclass(cls, BaseException) and cls not in ONLY_ATTRIBUTES:
                check_pure(cls.__module__, cls.__name__)
        else:
            yield from (type(cls), *cls.__mro__[1:])
            yield from self._own(cls)
            # Python and the library call special methods and properties with no name in sight.
            for base in itertools.filterfalse(is_native, cls.__mro__):
                for name, member in list(vars(base).items()):
                    self._index(cls, name, member)

    def _index(self, cls: type, name: str, member: Any) -> None:
        function: Any = member.fget if type(member) is property else member
        function = function.__func__ if type(function) in (staticmethod, classmethod) else function
        if type(function) is types.FunctionType:
            if origin_of(function.__globals__.get("__name__")) == "library":
                if name.startswith("__"):
                    self.class_attribute(cls, name)
            elif name.startswith("__") or type(member) is property:
                pending = self._on_entry.setdefault(id(function.__code__), [])
                pending.append(functools.partial(self.class_attribute, cls, name))
        elif name.startswith("__") and callable(member) and not isinstance(member, type):
            self.class_attribute(cls, name)

    def _of_library_object(self, value: Any) -> Iterator[Any]:
        if isinstance(value, Gradients):
            raise UnrepeatableError("uses gradients that were computed outside it")
        if isinstance(value, Box):
            yield self.guard("same", "an array's tensor", getattr, value, "_tensor", ABSENT)
        if isinstance(value, TensorData):
            yield value._array
        if type(value).__dictoffset__ and not self._native_bases(type(value)):
            yield from self._own(value)
            for name, held in list(vars(value).items()):
                if callable(held):
                    yield from _callables([self.attribute(value, name)])


def _sharing(code: types.CodeType, name: str) -> Iterator[types.CodeType]:
    """A function's code, and that of the functions inside it that have the same free variable."""
    if name in code.co_freevars:
        yield code
        for inner in filter(inspect.iscode, code.co_consts):
            yield from _sharing(inner, name)


def _callables(values: Iterable[Any]) -> Iterator[Any]:
    """Of what the library holds, that which may lead to the program's code."""
    for value in values:
        if isinstance(value, tuple):
            yield from _callables(value)
        elif type(value) is CACHED_FUNCTION and origin_of(value.__module__) == "library":
            continue
        elif callable(value) and not isinstance(value, (type, *_METHODS[1:])):
            yield value


def _type_at(namespace: dict[str, Any], name: str) -> type:
    return type(namespace.get(name))


def _contents_of(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def _slot_of(owner: Any, slot: types.MemberDescriptorType) -> Any:
    try:
        return slot.__get__(owner)
    except AttributeError:
        return ABSENT
