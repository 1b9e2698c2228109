"""All that an imported model needs besides its tensors, and its text for files and pickles."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from ingle.core.dtypes import DType, as_dtype
from ingle.core.errors import DataError
from ingle.core.files import brief
from ingle.pytorch.forms import Form
from ingle.pytorch.program import Program, Step

VERSION = 1


class Variant(NamedTuple):
    """What the model computes in one mode.

    The program takes the `tensors`, the `constants` and the arguments' leaves. It gives the new
    values of the inputs that it `updates`, and then the results' leaves.
    """

    program: Program
    tensors: tuple[tuple[int, str], ...]
    """Each is an attribute of a part, which is given by its number."""
    constants: tuple[int, ...]
    updates: tuple[int, ...]
    results: Form


class Signature(NamedTuple):
    arguments: Form
    """A dict, by name."""
    positional: tuple[str, ...]
    defaults: tuple[tuple[str, Any], ...]


class Translation(NamedTuple):
    signature: Signature
    parts: tuple[tuple[int, str], ...]
    """The parent and name of each submodule, under each of its names. Part 0 is the model."""
    variants: tuple[Variant, ...]
    modes: tuple[tuple[tuple[bool, ...], int], ...]
    """Each part's `training`, and the number of the variant that runs then."""
    refusals: tuple[tuple[bool, str], ...]
    """The modes that couldn't be traced, and why."""


_RECORDS = {cls.__name__: cls for cls in (Translation, Signature, Variant, Form, Program, Step)}


def to_text(value: Any) -> str:
    return json.dumps([VERSION, _encoded(value)], separators=(",", ":"))


def from_text(text: str) -> Any:
    version, value = json.loads(text)
    if version != VERSION:
        raise DataError(
            f"this Ingle reads version {VERSION} of imported models, not {brief(version)}"
        )
    return _decoded(value)


def _encoded(value: Any) -> Any:
    if isinstance(value, tuple):
        items = [_encoded(each) for each in value]
        return items if type(value) is tuple else {type(value).__name__: items}
    if isinstance(value, DType):
        return {"DType": value.name}
    return {"complex": [value.real, value.imag]} if isinstance(value, complex) else value


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_decoded, value))
    if not isinstance(value, dict):
        return value
    ((kind, fields),) = value.items()
    if kind == "DType":
        return as_dtype(str(fields))
    return (complex if kind == "complex" else _RECORDS[kind])(*map(_decoded, fields))
