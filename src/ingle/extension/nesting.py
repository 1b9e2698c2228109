"""How an op's operands were nested in its arguments, as an attribute that can be stored."""

from __future__ import annotations

import collections
import dataclasses
import sys
from typing import Any

from ingle.core.cache import cached
from ingle.core.errors import ArgumentTypeError, ExtensionError
from ingle.core.trees import LEAF, Structure

_BUILT_IN: dict[str, type] = {"none": type(None), "tuple": tuple, "list": list, "dict": dict}
_KINDS = {cls: kind for kind, cls in _BUILT_IN.items()}
_encoded_classes: dict[str, type] = {}
"""The classes that this process has encoded, by name. Some can't be found from their names."""


class _Fields:
    """Stands in for a dataclass that this process doesn't have."""


def encode(structure: Structure) -> tuple[Any, ...] | None:
    cls, keys, children = structure
    if cls is None:
        return None
    if not all(type(key) in (str, int) for key in keys):
        raise ArgumentTypeError(f"an op takes dicts whose keys are strings or integers, not {keys}")
    kind = _KINDS.get(cls) or _kind_of(cls)
    name = f"{cls.__module__}:{cls.__qualname__}" if kind in ("dataclass", "namedtuple") else ""
    if name:
        _encoded_classes[name] = cls
    keys = cls._fields if kind == "namedtuple" else keys  # type: ignore[attr-defined]
    return kind, name, keys, tuple(map(encode, children))


def _kind_of(cls: type) -> str:
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return "namedtuple"
    return next((kind for kind, base in _BUILT_IN.items() if issubclass(cls, base)), "dataclass")


def build(nesting: Any, operands: tuple[Any, ...]) -> Any:
    """The arguments, rebuilt from `nesting` and the flat operands."""
    try:
        structure = _decode(nesting)
        remaining = iter(operands)
        arguments = structure.build(remaining)
        if structure.container is tuple and not list(remaining):
            return arguments
    except (TypeError, ValueError, KeyError, AttributeError, StopIteration):
        pass
    raise ExtensionError(f"{len(operands)} operands can't be nested as {nesting!r}")


def _decode(nesting: Any) -> Structure:
    if nesting is None:
        return LEAF
    kind, name, keys, children = nesting
    cls = _class_named(kind, name, keys) if name else _BUILT_IN[kind]
    return Structure(cls, keys, tuple(map(_decode, children)))


def _class_named(kind: str, name: str, keys: tuple[str, ...]) -> type:
    """The class, if it is loaded and has these fields, or else a stand-in. Nothing is imported."""
    module, _, path = name.partition(":")
    found: Any = _encoded_classes.get(name) or getattr(sys.modules.get(module), "__dict__", {}).get(
        path
    )
    if kind == "namedtuple":
        fits = isinstance(found, type) and getattr(found, "_fields", None) == keys
        return found if fits else _named_tuple(keys)
    is_dataclass = isinstance(found, type) and dataclasses.is_dataclass(found)
    fits = is_dataclass and tuple(field.name for field in dataclasses.fields(found)) == keys
    return found if fits else _Fields


@cached
def _named_tuple(keys: tuple[str, ...]) -> type:
    return collections.namedtuple("Fields", keys)
