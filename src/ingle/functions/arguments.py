"""Checks for the arguments that aren't tensors. `op` is the name that an error reports."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any

from ingle.core.errors import ArgumentError, OutOfMemoryError
from ingle.core.shapes import (
    Axes,
    check_reals,
    wrap_axes,
)
from ingle.tensor.host import check_tensor
from ingle.tensor.tensor import Tensor


def as_real(
    op: str, name: str, value: Any, low: float = -math.inf, high: float = math.inf
) -> float:
    if type(value) is not float:
        check_reals(op, **{name: value})
    if not low <= (number := float(value)) <= high:
        raise ArgumentError(f"{op}: {name} is from {low} to {high}, not {value}")
    return number


def as_operand(
    op: str, name: str, value: Any, low: float = -math.inf, high: float = math.inf
) -> Any:
    """`as_real` for a number that only enters arithmetic, so that a tensor may stand for it."""
    return value if isinstance(value, Tensor) else as_real(op, name, value, low, high)


def as_choice(op: str, name: str, value: Any, *choices: str) -> str:
    """One of some names, in any letter case."""
    if (choice := str(value).strip().lower()) not in choices:
        listed = f"{', '.join(map(repr, choices[:-1]))} or {choices[-1]!r}"
        raise ArgumentError(f"{op}: {name} is {listed}, not {value!r}")
    return choice


def sorted_axes(op: str, x: Tensor, axis: Axes) -> tuple[int, ...]:
    return tuple(sorted(wrap_axes(op, axis, check_tensor(op, x).ndim)))


@contextlib.contextmanager
def host_tables(op: str) -> Iterator[None]:
    """Around NumPy work whose size an argument decides."""
    try:
        yield
    except OutOfMemoryError:
        raise
    except MemoryError as error:
        raise OutOfMemoryError(f"{op}: the host has no room for its tables: {error}") from error
