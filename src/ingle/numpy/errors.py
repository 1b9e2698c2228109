"""Errors that are both Ingle's and the ones that a NumPy program catches."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from ingle.core import errors
from ingle.core.errors import IngleError
from ingle.core.shapes import as_integer


class AxisError(errors.AxisError, np.exceptions.AxisError):
    """An axis is out of range."""


class ZeroError(IngleError, ZeroDivisionError):
    """A step or a total that must be divided by is zero."""


_OURS: dict[type[Exception], type[IngleError]] = {
    np.exceptions.AxisError: AxisError,
    OverflowError: errors.RangeError,
    IndexError: errors.IndexingError,
    TypeError: errors.DTypeError,
    ValueError: errors.ArgumentError,
    MemoryError: errors.OutOfMemoryError,
}


def translated(op: str, error: Exception) -> Exception:
    """One of NumPy's own errors, as Ingle's of the same built-in class."""
    if isinstance(error, IngleError):
        return error
    ours = next((ours for kind, ours in _OURS.items() if isinstance(error, kind)), None)
    return ours(f"{op}: {error}") if ours else error


@contextlib.contextmanager
def checked_by_numpy(op: str) -> Iterator[None]:
    """For code that has NumPy itself read an argument."""
    try:
        yield
    except tuple(_OURS) as error:
        raise translated(op, error) from None


def one_axis(op: str, axis: Any, ndim: int) -> int:
    if type(axis) is not int:
        axis = as_integer(op, "axis", axis)
    if not -ndim <= axis < ndim:
        raise AxisError(f"{op}: axis {axis} is out of bounds for an array of dimension {ndim}")
    return axis % ndim


def some_axes(op: str, axis: Any, ndim: int) -> tuple[int, ...]:
    """One axis, several, or with `None`, all."""
    if axis is None:
        return tuple(range(ndim))
    if not isinstance(axis, tuple | list | range) and not getattr(axis, "ndim", 0):
        return (one_axis(op, axis, ndim),)
    axes = tuple([one_axis(op, each, ndim) for each in axis])
    if len(set(axes)) < len(axes):
        raise errors.ArgumentError(f"{op}: an axis is repeated in {axis}")
    return axes


def refuse_name(module: str, name: str) -> NoReturn:
    """A module's `__getattr__`."""
    theirs = functools.reduce(getattr, module.split(".")[2:], np)
    is_missing = not name.startswith("_") and name in dir(theirs)
    reason = ": it is one of NumPy's names that Ingle doesn't offer" if is_missing else ""
    raise errors.UnknownNameError(f"module {module!r} has no attribute {name!r}{reason}")
