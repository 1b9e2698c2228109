"""Boxes: objects that hold one tensor and give it other manners, as `ingle.numpy`'s arrays do.

Ingle's own code never sees one. Public functions and modules take the tensor out, and box their
results. To `core/trees.py` a box is a container, so transforms hand boxes on to their functions.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any

BOX_TYPES: set[type] = set()
"""Empty until a kind of box is defined, so that other programs don't look for any."""

_SEQUENCES = (tuple, list)


class Box:
    __slots__ = ("_tensor",)
    _tensor: Any

    def __init_subclass__(cls) -> None:
        BOX_TYPES.add(cls)

    @classmethod
    def _around(cls, value: Any) -> Any:
        """A tensor in a box of this class, as far as its shape allows. Any other value as it is."""
        raise NotImplementedError

    @classmethod
    def _around_result(cls, value: Any) -> Any:
        """`_around`, in the class that suits a function's result."""
        raise NotImplementedError


def unboxed(value: Any) -> Any:
    return value._tensor if type(value) in BOX_TYPES else value


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """A container in which nothing changes stays the same one, since its owner may update it."""
    kind = type(value)
    is_record = isinstance(value, tuple) and hasattr(value, "_fields")
    if not (kind is dict or kind in _SEQUENCES or is_record):
        return function(value)
    before = value.values() if kind is dict else value
    after = [_mapped(function, each) for each in before]
    if all(map(operator.is_, before, after)):
        return value
    if kind is dict:
        return dict(zip(value, after, strict=True))
    return kind(*after) if is_record else kind(after)


def all_unboxed(value: Any) -> Any:
    """Nested tuples, lists and dicts, with tensors in place of their boxes."""
    return _mapped(unboxed, value)


def _first_box(values: Iterable[Any], depth: int = 2) -> Box | None:
    for value in values:
        kind = type(value)
        if kind in BOX_TYPES:
            return value  # type: ignore[no-any-return]
        if depth and (kind in _SEQUENCES or kind is dict):
            found = _first_box(value.values() if kind is dict else value, depth - 1)
            if found is not None:
                return found
    return None


def first_box(args: Iterable[Any], kwargs: dict[str, Any]) -> Box | None:
    box = _first_box(args)
    return _first_box(kwargs.values()) if box is None and kwargs else box


def call_unboxed(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Call a function of tensors. If it was given a box, its results are boxed too."""
    if (box := first_box(args, kwargs)) is None:
        return function(*args, **kwargs)
    return _mapped(box._around_result, function(*all_unboxed(args), **all_unboxed(kwargs)))


def accepting_boxes(value: Any) -> Any:
    """What a public namespace exports for `value`. Only the functions of tensors change."""
    is_function = type(value) is FunctionType
    is_ours = is_function and value.__globals__["__name__"].startswith("ingle.functions.")
    return _with_boxes(value) if is_ours and value.__name__ != "asarray" else value


@functools.cache
def _with_boxes(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def public(*args: Any, **kwargs: Any) -> Any:
        return call_unboxed(function, args, kwargs) if BOX_TYPES else function(*args, **kwargs)

    return public
