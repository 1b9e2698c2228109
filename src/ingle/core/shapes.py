"""Arithmetic on shapes and axes. `op` is the name that an error reports."""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from ingle.core.cache import cached
from ingle.core.errors import ArgumentTypeError, AxisError, IndexingError, ShapeError

Shape: TypeAlias = tuple[int, ...]
ShapeLike: TypeAlias = int | Sequence[int]
Axes: TypeAlias = int | Sequence[int] | None

MAX_RANK = 32
MAX_ELEMENTS = 2**56
_ONLY_INTEGERS = frozenset([int])


def is_integer(value: Any) -> bool:
    """Whether it is exactly an `int`, or a symbolic one."""
    return value.__class__ is int


def as_integer(op: str, name: str, value: Any) -> int:
    if type(value) is int:
        return value
    if not isinstance(value, bool):
        with contextlib.suppress(TypeError):
            return operator.index(value)
    raise ArgumentTypeError(f"{op}: {name} must be an integer, not {value!r}")


def as_size(op: str, name: str, value: Any) -> int:
    """`as_integer`, for a size or a position. A symbolic one stays so."""
    return value if is_integer(value) else as_integer(op, name, value)


def check_reals(op: str, **values: Any) -> None:
    for name, value in values.items():
        if not hasattr(value, "__float__"):
            raise ArgumentTypeError(f"{op}: {name} must be a real number, not {value!r}")


def as_integers(op: str, name: str, value: Any) -> tuple[int, ...]:
    """One integer or a sequence of them, as a tuple."""
    if type(value) is tuple and _ONLY_INTEGERS.issuperset(map(type, value)):
        return value
    if isinstance(value, tuple | list | range) or getattr(value, "ndim", 0) == 1:
        return tuple([v if type(v) is int else as_size(op, f"each of {name}", v) for v in value])
    return (as_size(op, name, value),)


def check_shape(op: str, shape: Shape) -> Shape:
    if len(shape) > MAX_RANK:
        raise ShapeError(f"{op}: a tensor has at most {MAX_RANK} axes, not {len(shape)}")
    for size in shape:
        if size.__class__ is not int or size < 0:
            raise ShapeError(f"{op}: sizes must be integers of at least 0, got shape {shape}")
    if math.prod(filter(None, shape)) > MAX_ELEMENTS:
        raise ShapeError(f"{op}: shape {shape} is past the limit of 2**56 elements")
    return shape


def wrap_axis(op: str, axis: Any, ndim: int) -> int:
    """`axis` counted from the front."""
    index = axis if type(axis) is int else as_integer(op, "axis", axis)
    if not -ndim <= index < ndim:
        raise AxisError(f"{op}: axis {index} is out of range for a tensor with {ndim} axes")
    return index % ndim


def wrap_axes(op: str, axes: Any, ndim: int) -> tuple[int, ...]:
    """Distinct axes counted from the front, in the given order. `None` means all."""
    if axes is None:
        return tuple(range(ndim))
    if type(axes) is int:
        return (wrap_axis(op, axes, ndim),)
    wrapped = tuple([wrap_axis(op, axis, ndim) for axis in as_integers(op, "axis", axes)])
    if len(set(wrapped)) < len(wrapped):
        raise AxisError(f"{op}: an axis is repeated in {axes}")
    return wrapped


def wrap_index(index: int, size: int) -> int:
    """`index` counted from the front of an axis of `size`."""
    if not -size <= index < size:
        raise out_of_range(index, size)
    return index % size


def ravel_index(indices: Sequence[int], shape: Sequence[int]) -> int:
    """The row-major position of an element. Negative indices count from the end."""
    if len(indices) != len(shape):
        raise IndexingError(f"ravel_index: {indices} needs one index for each axis of {shape}")
    position = 0
    for index, size in zip(indices, shape, strict=True):
        position = position * size + wrap_index(as_size("ravel_index", "an index", index), size)
    return position


def out_of_range(index: object, size: int) -> IndexingError:
    return IndexingError(f"index {index} is out of range for an axis of size {size}")


def broadcast(op: str, shapes: Iterable[Shape]) -> Shape:
    shapes = list(shapes)
    rank = max(map(len, shapes), default=0)
    result = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size not in (1, result[axis]):
                listed = " and ".join(map(str, shapes))
                raise ShapeError(
                    f"{op}: shapes {listed} don't broadcast: axis {axis - rank} has sizes "
                    f"{result[axis]} and {size}, which must be equal or 1"
                )
    return tuple(result)


def check_broadcasts_to(op: str, shape: Shape, target: Shape) -> None:
    fits = len(shape) <= len(target) and all(
        size in (1, wanted) for size, wanted in zip(shape[::-1], target[::-1], strict=False)
    )
    if not fits:
        raise ShapeError(f"{op}: shape {shape} doesn't broadcast to {target}")


@cached
def matmul_shape(a: Shape, b: Shape) -> Shape:
    """The shape of `a @ b`, with NumPy's rules for vectors and batches."""
    if not a or not b:
        raise ShapeError(f"matmul: operands need at least one axis, got shapes {a} and {b}")
    inner = b[-2] if len(b) > 1 else b[0]
    if a[-1] != inner:
        raise ShapeError(
            f"matmul: shapes {a} and {b} don't align: the inner sizes {a[-1]} and {inner} differ"
        )
    try:
        batch = broadcast("batch axes", (a[:-2], b[:-2]))
    except ShapeError as error:
        raise ShapeError(f"matmul of {a} and {b}, {error}") from None
    return (*batch, *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


def reduced_shape(shape: Shape, axes: Sequence[int], keepdims: bool) -> Shape:
    if keepdims:
        return tuple([1 if axis in axes else size for axis, size in enumerate(shape)])
    return tuple([size for axis, size in enumerate(shape) if axis not in axes])


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def inverse_permutation(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def contiguous_strides(shape: Shape) -> tuple[int, ...]:
    """Row-major strides, in elements."""
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


def as_slices(starts: Shape, sizes: Shape, steps: Shape) -> tuple[slice, ...]:
    """Python slices that take `sizes` elements from `starts`."""
    stops = (start + size * step for start, size, step in zip(starts, sizes, steps, strict=True))
    return tuple(
        slice(start, stop if stop >= 0 else None, step)
        for start, stop, step in zip(starts, stops, steps, strict=True)
    )
