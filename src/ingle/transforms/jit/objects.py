"""What `jit` takes on trust about code and objects that it can't see into."""

from __future__ import annotations

import functools
import re
import sys
import threading
import types
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from ingle.core.cache import cached
from ingle.core.distribution import Distribution
from ingle.core.dtypes import DType
from ingle.core.quant_scheme import QuantScheme
from ingle.device.device import Device
from ingle.tensor.sharding import Sharding
from ingle.transforms.jit.report import Place, UnrepeatableError

Origin = Literal["library", "layers", "output", "standard", "program"]
"""Whose code it is.

- "library" depends only on its arguments, or says what else through `host_state`.
- "layers" is the rest of Ingle. It is watched, but its globals are taken for constants.
- "output" may be skipped in a replay.
- "standard" is Python's library, which is watched like the "program".
"""

ABSENT: Any = object()
"""Stands for a variable, attribute or item that isn't there."""

_LAYERS = ("nn", "optim", "store", "formats", "testing", "cli")
_LIBRARIES = frozenset({"ingle", "numpy", "ml_dtypes", "lazy_loader", "abc", "typing", "re"})
_IMPORTERS = ("importlib._bootstrap", "_frozen_importlib")
_OUTPUT = frozenset({"logging", "warnings", "_warnings", "pprint", "traceback"})

_PURE_EXTENSIONS = frozenset(
    {"builtins", "math", "cmath", "operator", "_operator", "itertools", "functools", "_functools"}
    | {"collections", "_collections", "_bisect", "_heapq", "_struct", "_json", "_string", "_abc"}
    | {"types", "typing", "_typing", "re", "unicodedata", "weakref", "_weakref", "_contextvars"}
    | {"numpy", "ml_dtypes"}
)
_PURE_NAMES = ("sys.exc_info", "sys.exception")
_IMPURE_NAMES = frozenset(
    {"open", "input", "breakpoint", "eval", "exec", "globals", "locals", "dir", "__import__"}
    | {"attrgetter", "methodcaller", "load", "save", "savez", "savez_compressed", "loadtxt"}
    | {"savetxt", "genfromtxt", "fromfile", "fromregex", "memmap", "open_memmap", "datetime64"}
    | {"getattr", "hasattr", "setattr", "delattr", "vars", "id"}  # Unless a line shows their use.
)
INTROSPECTION = frozenset(
    {"__closure__", "__globals__", "__builtins__", "__self__", "__subclasses__", "__reduce__"}
    | {"__reduce_ex__", "__getstate__", "f_back", "f_globals", "f_locals", "tb_frame", "gi_frame"}
    | {"tofile"}
)
"""Attributes that lead to state by a way that isn't watched."""

_ATOMS = frozenset(
    {bool, int, float, complex, str, bytes, range, re.Pattern}
    | {types.NoneType, types.EllipsisType, types.NotImplementedType}
    | {kind for kind in np.sctypeDict.values() if kind not in (np.void, np.object_)}
)
VALUES = (Device, DType, QuantScheme, Distribution, Sharding, np.dtype)
"""Immutable, like atoms, but richer."""

ONLY_ATTRIBUTES = (object, type, types.SimpleNamespace, threading.local, types.FunctionType)
"""Native classes that keep nothing but attributes."""

CACHED_FUNCTION = type(functools.cache(print))

_C_MEMBERS = (types.WrapperDescriptorType, types.MethodDescriptorType)
_HEAP_TYPE = 1 << 9


def is_atom(value: Any) -> bool:
    return type(value) in _ATOMS


@cached
def origin_of(module: str | None) -> Origin:
    package, _, rest = (module or "").partition(".")
    part = rest.partition(".")[0]
    if package == "ingle" and part in _LAYERS:
        return "layers"
    if package in _LIBRARIES or (module or "").startswith(_IMPORTERS):
        return "library"
    if package in _OUTPUT:
        return "output"
    return "standard" if package in sys.stdlib_module_names else "program"


def place_in_program(frames: Iterable[tuple[types.FrameType, int]]) -> Place | None:
    """The first of some frames and lines that is the program's own."""
    for frame, line in frames:
        if origin_of(frame.f_globals.get("__name__")) == "program":
            return Place(frame.f_code.co_filename, line)
    return None


def check_pure(module: str | None, name: str) -> None:
    """A function or class that won't be watched must act on its arguments alone."""
    package, *rest = (module or "").split(".")
    is_listed = package in _PURE_EXTENSIONS | _LIBRARIES or f"{package}.{name}" in _PURE_NAMES
    is_impure = name in _IMPURE_NAMES or (package == "numpy" and "random" in rest)
    if package != "ingle" and (is_impure or not is_listed):
        prefix = f"{module}." if module and module != "builtins" else ""
        raise UnrepeatableError(f"uses {prefix}{name}, which a replay couldn't repeat")


def is_native(cls: type) -> bool:
    """Whether it is written in C, so that its instances may hold more than their attributes."""
    return not cls.__flags__ & _HEAP_TYPE or any(
        (type(each) in _C_MEMBERS and each.__objclass__ is cls)
        or (type(each) is types.BuiltinFunctionType and each.__self__ is cls)
        for each in vars(cls).values()
    )


def native_bases(cls: type) -> list[type]:
    """Those that give its instances more than attributes."""
    bases = [base for base in cls.__mro__ if base not in ONLY_ATTRIBUTES and is_native(base)]
    return [base for base in bases if base.__qualname__ != "Generic"]


def native_getattribute(cls: type) -> Any:
    found = (vars(base).get("__getattribute__") for base in cls.__mro__)
    return next(each for each in found if type(each) is types.WrapperDescriptorType)


def name_of(value: Any) -> str:
    is_named = isinstance(value, type | types.ModuleType | types.FunctionType)
    return str(value.__name__ if is_named else type(value).__name__)


def inherited(cls: type, name: str, default: Any = ABSENT) -> Any:
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), default)
