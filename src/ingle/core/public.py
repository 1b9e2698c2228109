"""Gives classes and functions their public path, so that a pickle outlives any move of a file.

`pickle` names them by `__module__`. Each public namespace publishes what it exports. A class whose
instances can be had without naming it, as a tensor can, is marked where it is defined.
"""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any, ForwardRef, TypeVar

from ingle.core.boxes import accepting_boxes

T = TypeVar("T")
C = TypeVar("C", bound=type)


def _is_ours(value: Any) -> bool:
    """Whether its module is below `ingle`. The top level is the best path, so that one stays."""
    return str(value.__module__).startswith("ingle.")


def _pin_annotations(record: Any) -> None:
    """`get_type_hints` looks up the types of a dataclass or named tuple in its `__module__`."""
    for name, hint in record.__annotations__.items():
        if isinstance(text := getattr(hint, "__forward_arg__", hint), str):
            module = getattr(hint, "__forward_module__", None) or record.__module__
            record.__annotations__[name] = ForwardRef(text, module=module)


def publish(namespace: str, value: T) -> T:
    """Set the path of one of Ingle's classes or functions. Any other value is left alone."""
    if isinstance(value, type | FunctionType) and _is_ours(value):
        if hasattr(value, "__match_args__"):
            _pin_annotations(value)
        value.__module__ = namespace
    return value


def publish_all(module: dict[str, Any]) -> None:
    """`publish` the `__all__` of the module that has these globals."""
    for name in module["__all__"]:
        module[name] = publish(module["__name__"], accepting_boxes(module[name]))


def public(namespace: str) -> Callable[[C], C]:
    """A decorator that publishes a class and its methods, with those of its private bases."""

    def decorate(cls: C) -> C:
        for base in cls.__mro__:
            for name, method in vars(base).items():
                is_ours = type(method) is FunctionType and _is_ours(method)
                is_method = is_ours and method.__qualname__ == f"{base.__name__}.{name}"
                if is_method and getattr(cls, name) is method:
                    publish(namespace, method).__qualname__ = f"{cls.__name__}.{name}"
        return publish(namespace, cls)

    return decorate
