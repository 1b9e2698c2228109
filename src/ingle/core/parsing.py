"""Shapes and slices from text, as they are typed in a setting or on a command line."""

from __future__ import annotations

import re

from ingle.core.errors import ArgumentTypeError, IndexingError, ShapeError
from ingle.core.shapes import Shape, check_shape

_INTEGER = re.compile(r"[+-]?[0-9]{1,20}")


def _without_brackets(op: str, text: str) -> str:
    if not isinstance(text, str):
        raise ArgumentTypeError(f"{op}: needs a string, not {text!r}")
    text = text.strip()
    return text[1:-1].strip() if text[:1] + text[-1:] in ("[]", "()") else text


def parse_shape(text: str) -> Shape:
    """The shape that "[2, 3]", "(2, 3)", "2,3" or "2x3" stands for. "[]" is a scalar's."""
    inner = _without_brackets("parse_shape", text)
    if not inner and text.strip():
        return ()
    sizes = [size.strip() for size in re.split("[,xX]", inner.removesuffix(","))]
    for size in sizes:
        if not _INTEGER.fullmatch(size):
            raise ShapeError(
                f"parse_shape: {size!r} in {text!r} is not a size; write a shape like '[2, 3]'"
            )
    return check_shape("parse_shape", tuple(map(int, sizes)))


def parse_slice(text: str) -> slice:
    """The slice that "1:5:2", "::-1" or "3:" stands for. A lone index gives a slice of one."""
    parts = [part.strip() for part in _without_brackets("parse_slice", text).split(":")]
    if parts == [""] or len(parts) > 3 or not all(_INTEGER.fullmatch(p) for p in parts if p):
        raise IndexingError(f"parse_slice: {text!r} is not start:stop:step, such as '1:5:2'")
    numbers = [int(part) if part else None for part in parts]
    if len(parts) == 1:
        return slice(numbers[0], int(parts[0]) + 1 or None)
    if numbers[2:] == [0]:
        raise IndexingError(f"parse_slice: the step in {text!r} can't be 0")
    return slice(*numbers)
