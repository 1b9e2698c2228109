"""Arithmetic on shapes and indices, with no tensor or device."""

from ingle.core import shapes as _shapes
from ingle.core.parsing import parse_shape, parse_slice
from ingle.core.public import publish_all
from ingle.core.shapes import matmul_shape, ravel_index, wrap_index

__all__ = ["broadcast", "matmul_shape", "parse_shape", "parse_slice", "ravel_index", "wrap_index"]


def broadcast(*shapes: _shapes.ShapeLike) -> _shapes.Shape:
    """The shape that all of `shapes` broadcast to."""
    given = [_shapes.as_integers("broadcast", "a shape", shape) for shape in shapes]
    return _shapes.broadcast("broadcast", [_shapes.check_shape("broadcast", s) for s in given])


publish_all(globals())
