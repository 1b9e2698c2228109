"""What cuDNN is asked to compute. Equal problems share a plan, also between processes."""

from __future__ import annotations

from typing import Any, NamedTuple

from ingle.compiler.layout import Strides
from ingle.core.dtypes import DType
from ingle.core.shapes import Shape, contiguous_strides


class Operand(NamedTuple):
    shape: Shape
    strides: Strides
    dtype: DType


class Problem(NamedTuple):
    method: str
    """The method of cuDNN's graph that adds the operation."""
    inputs: tuple[tuple[str, Operand], ...]
    """Each with the name of its parameter, in the order of the launch's buffers."""
    outputs: tuple[Operand, ...]
    options: tuple[tuple[str, Any], ...]
    """The method's other arguments."""
    refused: tuple[str, ...] = ()
    """The numerical notes that rule an algorithm out."""


def strides_in(order: Shape, shape: Shape) -> Strides:
    """Those of dense memory whose axes go from outermost to innermost in this order."""
    strides = contiguous_strides(tuple(shape[axis] for axis in order))
    return tuple(strides[order.index(axis)] for axis in range(len(shape)))
