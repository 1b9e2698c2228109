"""Products of vectors, matrices and tensors."""

from __future__ import annotations

import string
from typing import Any

import numpy as np

import ingle
from ingle.core import dtypes
from ingle.core.errors import ArgumentError, ShapeError
from ingle.functions.linalg import products
from ingle.numpy.arithmetic import conjugate, multiply
from ingle.numpy.arrays import ArrayLike, Result, ndarray, result, wrap
from ingle.numpy.conversion import cast, check_cast, deliver, is_number, promoted, tensor, tensors
from ingle.numpy.defaults import to_dtype
from ingle.numpy.direct import product
from ingle.numpy.direct_calls import on_several
from ingle.numpy.direct_ufuncs import declined
from ingle.numpy.errors import checked_by_numpy, one_axis, some_axes
from ingle.numpy.memory import read_only
from ingle.numpy.ufuncs import elementwise, ufunc
from ingle.tensor.tensor import Tensor

__all__ = [
    "cross", "dot", "einsum", "einsum_path", "inner", "kron", "matmul", "matvec", "outer",
    "tensordot", "vdot", "vecdot", "vecmat",
]  # fmt: skip


def _contracted(contract: Any, *operands: Tensor, **options: Any) -> Tensor:
    """Bools are counted, since a sum of their products is an `any`."""
    if operands[0].dtype is not dtypes.bool_:
        return contract(*operands, **options)
    return contract(*[cast(each, dtypes.int32) for each in operands], **options) != 0


def _matmul(x: Tensor, y: Tensor) -> Tensor:
    if x._type.dtype is dtypes.bool_:
        return _contracted(products.matmul, x, y)
    return products.matmul(x, y)


matmul = ufunc("matmul", _matmul)


def _check_ranks(op: str, x: Tensor, y: Tensor, least: tuple[int, int]) -> None:
    if x.ndim < least[0] or y.ndim < least[1]:
        raise ShapeError(f"{op}: needs at least {least} axes, not shapes {x.shape} and {y.shape}")


@elementwise
def matvec(x: Tensor, y: Tensor) -> Tensor:
    _check_ranks("matvec", x, y, (2, 1))
    return _matmul(x, y[..., None])[..., 0]


@elementwise
def vecmat(x: Tensor, y: Tensor) -> Tensor:
    _check_ranks("vecmat", x, y, (1, 2))
    return _matmul(_conjugated(x)[..., None, :], y)[..., 0, :]


def _conjugated(x: Tensor) -> Tensor:
    return conjugate.on_tensors(x) if x.dtype.kind == "complex" else x


def vecdot(
    x1: ArrayLike, x2: ArrayLike, /, out: Any = None, *, axis: int = -1, keepdims: bool = False
) -> Result:
    x, y = (ingle.moveaxis(a, one_axis("vecdot", axis, a.ndim), -1) for a in promoted(x1, x2))
    found = _contracted(ingle.vecdot, x, y)
    return deliver("vecdot", found.expand_dims(axis) if keepdims else found, out)


_small_dot = product(np.ndarray.dot, 2, declined)


def dot(a: ArrayLike, b: ArrayLike, out: Any = None) -> Result:
    if type(a) is ndarray and out is None:
        if (found := _small_dot(a, b)) is not None:
            return found
        if type(b) is ndarray and a.ndim and 0 < b.ndim <= 2:
            return a @ b
    x, y = promoted(a, b)
    if not x.ndim or not y.ndim:
        return multiply(x, y, out=out)
    found = _contracted(ingle.tensordot, x, y, axes=((x.ndim - 1,), (max(y.ndim - 2, 0),)))
    return deliver("dot", found, out, "no")


def vdot(a: ArrayLike, b: ArrayLike, /) -> Result:
    x, y = promoted(a, b)
    return result(_matmul(_conjugated(x).flatten(), y.flatten()))


def inner(a: ArrayLike, b: ArrayLike, /) -> Result:
    x, y = promoted(a, b)
    if not x.ndim or not y.ndim:
        return multiply(x, y)
    return result(_contracted(ingle.tensordot, x, y, axes=((x.ndim - 1,), (y.ndim - 1,))))


def outer(a: ArrayLike, b: ArrayLike, out: Any = None) -> ndarray:
    if not (type(a) is type(b) is ndarray and a.ndim == b.ndim == 1):
        a, b = (wrap(each.flatten()) for each in tensors(a, b))
    return a[:, None] * b if out is None else multiply(a[:, None], b, out=out)


def tensordot(a: ArrayLike, b: ArrayLike, axes: Any = 2) -> ndarray:
    x, y = promoted(a, b)
    if not is_number(axes):
        axes = some_axes("tensordot", axes[0], x.ndim), some_axes("tensordot", axes[1], y.ndim)
    return wrap(_contracted(ingle.tensordot, x, y, axes=axes))


def kron(a: ArrayLike, b: ArrayLike) -> Result:
    return result(_contracted(ingle.kron, *promoted(a, b)))


@on_several(np.cross, 2)
def cross(
    a: ArrayLike,
    b: ArrayLike,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> ndarray:
    if axis is not None:
        axisa = axisb = axisc = axis
    x, y = (
        ingle.moveaxis(each, one_axis("cross", own, each.ndim), -1)
        for each, own in zip(promoted(a, b), (axisa, axisb), strict=True)
    )
    sizes = x.shape[-1], y.shape[-1]
    if not {2, 3}.issuperset(sizes):
        raise ShapeError(f"cross: needs vectors of 2 or 3 elements, not {sizes}")
    if sizes == (2, 2):
        return wrap(x[..., 0] * y[..., 1] - x[..., 1] * y[..., 0])
    x, y = (ingle.pad(v, [(0, 0)] * (v.ndim - 1) + [(0, 3 - v.shape[-1])]) for v in (x, y))
    found = ingle.linalg.cross(*ingle.broadcast_arrays(x, y))
    return wrap(ingle.moveaxis(found, -1, one_axis("cross", axisc, found.ndim)))


def _subscripts(operands: tuple[Any, ...]) -> tuple[str, tuple[Any, ...]]:
    """The notation and the arrays, also for the form that lists each array's axes after it."""
    if operands and isinstance(operands[0], str):
        return operands[0], operands[1:]
    if len(operands) < 2:
        raise ArgumentError("einsum: needs subscripts and at least one operand")
    letters = string.ascii_uppercase + string.ascii_lowercase

    def spelled(axes: Any) -> str:
        return "".join("..." if each is ... else letters[each] for each in axes)

    output = f"->{spelled(operands[-1])}" if len(operands) % 2 else ""
    return ",".join(map(spelled, operands[1::2])) + output, operands[:-1:2]


def einsum(
    *operands: Any,
    out: Any = None,
    dtype: Any = None,
    order: Any = "K",
    casting: Any = "safe",
    optimize: Any = False,
) -> Result:
    """The order of the contractions is always optimized."""
    notation, arrays = _subscripts(operands)
    given = promoted(*arrays)
    if dtype is not None:
        check_cast("einsum", given[0].dtype, to_dtype(dtype), casting)
        given = [cast(each, to_dtype(dtype)) for each in given]
    found = _contracted(lambda *each: ingle.einsum(notation, *each), *given)
    found = cast(found, given[0].dtype)
    is_a_view_in_numpy = len(given) == 1 and out is None and _sums_nothing(notation)
    if is_a_view_in_numpy and found.ndim:
        return read_only(found)
    return deliver("einsum", found, out, casting)


def _sums_nothing(notation: str) -> bool:
    given, arrow, kept = notation.partition("->")
    letters = [each for each in given if each.isalpha()]
    return set(letters) <= set(kept) if arrow else len(set(letters)) == len(letters)


def einsum_path(*operands: Any, optimize: Any = "greedy") -> tuple[list[Any], str]:
    notation, arrays = _subscripts(operands)
    blanks = [np.broadcast_to(0.0, tensor(each).shape) for each in arrays]
    with checked_by_numpy("einsum_path"):
        return np.einsum_path(notation, *blanks, optimize=optimize)
