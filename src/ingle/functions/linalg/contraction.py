"""Sums of products over chosen axes. They run as matrix products."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ingle.core.errors import ArgumentError, ArgumentTypeError, ShapeError
from ingle.core.shapes import ShapeLike, as_integer, wrap_axes, wrap_axis
from ingle.functions.autocasting import autocasts_to_half
from ingle.functions.dtype_info import result_type
from ingle.functions.elementwise.complex_numbers import conj
from ingle.functions.linalg.einsum_notation import cheapest_pair, needed_after, parse
from ingle.functions.precision import widened
from ingle.functions.shape.manipulation import flatten, moveaxis
from ingle.ir.checks import NUMERIC, check_kind
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import converted, permuted, reshaped
from ingle.tensor.placement import alias
from ingle.tensor.tensor import Tensor


@autocasts_to_half
def vecdot(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Tensor:
    """The dot products of vectors along an axis, with `x1` conjugated. Other axes broadcast."""
    a, b = (
        moveaxis(x, wrap_axis("vecdot", axis, check_tensor("vecdot", x).ndim), -1) for x in (x1, x2)
    )
    if a.shape[-1] != b.shape[-1]:
        raise ShapeError(f"vecdot: shapes {x1.shape} and {x2.shape} differ along axis {axis}")
    dtype = result_type(x1, x2)
    check_kind("vecdot", dtype, NUMERIC)
    products = widened(conj(a)) * widened(b)
    return converted(products.sum(-1, dtype=products.dtype), dtype)


def _as_matrices(x: Tensor, *groups: Sequence[int]) -> Tensor:
    """Each group of axes merged into one."""
    shape = tuple(math.prod(x.shape[axis] for axis in group) for group in groups)
    return reshaped(permuted(x, [axis for group in groups for axis in group]), shape)


def tensordot(x1: Tensor, x2: Tensor, /, *, axes: int | Sequence[ShapeLike] = 2) -> Tensor:
    """The sum of products over the last `axes` of `x1` and the first of `x2`, or over two lists."""
    if not isinstance(axes, Sequence):
        if as_integer("tensordot", "axes", axes) < 0:
            raise ArgumentError(f"tensordot: the number of axes can't be negative, got {axes}")
        axes = (range(-axes, 0), range(axes))
    if len(axes) != 2:
        raise ArgumentError(f"tensordot: axes is a number or a pair of lists, not {axes!r}")
    left = wrap_axes("tensordot", axes[0], check_tensor("tensordot", x1).ndim)
    right = wrap_axes("tensordot", axes[1], check_tensor("tensordot", x2).ndim)
    if [x1.shape[axis] for axis in left] != [x2.shape[axis] for axis in right]:
        raise ShapeError(
            f"tensordot: axes {left} of shape {x1.shape} and {right} of {x2.shape} differ in size"
        )
    rows = [axis for axis in range(x1.ndim) if axis not in left]
    columns = [axis for axis in range(x2.ndim) if axis not in right]
    shape = (*(x1.shape[axis] for axis in rows), *(x2.shape[axis] for axis in columns))
    return reshaped(_as_matrices(x1, rows, left) @ _as_matrices(x2, right, columns), shape)


class _Labelled(NamedTuple):
    x: Tensor
    labels: str

    def axes(self, labels: Sequence[str]) -> list[int]:
        return [self.labels.index(label) for label in labels]

    def diagonals(self) -> _Labelled:
        """With one axis for each label."""
        x, labels = self
        for label in dict.fromkeys(labels):
            while labels.count(label) > 1:
                first, second = labels.index(label), labels.rindex(label)
                x = flatten(moveaxis(x, (first, second), (-2, -1)), -2)[..., :: x.shape[first] + 1]
                labels = labels[:first] + labels[first + 1 : second] + labels[second + 1 :] + label
        return _Labelled(x, labels)

    def summed(self, kept: Collection[str]) -> _Labelled:
        """Summed over the labels that aren't kept."""
        gone = [label for label in self.labels if label not in kept]
        x = self.x.sum(self.axes(gone), dtype=self.x.dtype) if gone else self.x
        return _Labelled(x, "".join(label for label in self.labels if label in kept))

    def without_broadcast_axes(self, sizes: dict[str, int]) -> _Labelled:
        pairs = zip(self.labels, self.x.shape, strict=True)
        labels = "".join(label for label, size in pairs if size == sizes[label])
        return _Labelled(reshaped(self.x, tuple(sizes[label] for label in labels)), labels)


def _product(a: _Labelled, b: _Labelled, needed: set[str], sizes: dict[str, int]) -> _Labelled:
    a, b = a.summed(needed | set(b.labels)), b.summed(needed | set(a.labels))
    shared = [label for label in a.labels if label in b.labels]
    batch, inner = [c for c in shared if c in needed], [c for c in shared if c not in needed]
    rows, columns = ([label for label in x.labels if label not in shared] for x in (a, b))
    labels = "".join(batch + rows + columns)
    left = _as_matrices(a.x, a.axes(batch), a.axes(rows), a.axes(inner))
    right = _as_matrices(b.x, b.axes(batch), b.axes(inner), b.axes(columns))
    product = left @ right if inner else left * right
    return _Labelled(reshaped(product, tuple(sizes[label] for label in labels)), labels)


@autocasts_to_half
def einsum(subscripts: str, /, *operands: Tensor) -> Tensor:
    """Einstein summation in NumPy's notation, such as `einsum("bij,bjk->bik", a, b)`.

    Operands are multiplied in pairs, the pair with the smallest product first.
    """
    if not isinstance(subscripts, str):
        raise ArgumentTypeError(f"einsum: the subscripts come first, not a {type(subscripts)}")
    terms, result = parse(subscripts, tuple(check_tensor("einsum", x).shape for x in operands))
    dtype = result_type(*operands)
    check_kind("einsum", dtype, NUMERIC)
    given = [_Labelled(converted(x, dtype), term) for x, term in zip(operands, terms, strict=True)]
    every = [pair for x, term in given for pair in zip(term, x.shape, strict=True)]
    sizes = dict(every) | {label: size for label, size in every if size != 1}
    pending = [each.diagonals().without_broadcast_axes(sizes) for each in given]
    while len(pending) > 1:
        labels = [each.labels for each in pending]
        first, second = pair = cheapest_pair(labels, sizes, result)
        needed = needed_after(pair, labels, result)
        pending[first] = _product(pending[first], pending.pop(second), needed, sizes)
    last = pending[0].summed(result)
    return alias(permuted(last.x, last.axes(result)))
