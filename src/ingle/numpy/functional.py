"""Functions that apply a program's own function to parts of arrays."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ingle.core.errors import ArgumentError, ShapeError
from ingle.core.public import public
from ingle.numpy.arrays import ArrayLike, Result, has_values, ndarray
from ingle.numpy.conversion import array, asarray
from ingle.numpy.creation import zeros, zeros_like
from ingle.numpy.errors import one_axis, some_axes
from ingle.numpy.shapes import broadcast_shapes, broadcast_to, expand_dims, moveaxis

__all__ = ["apply_along_axis", "apply_over_axes", "frompyfunc", "piecewise", "vectorize"]


def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: ArrayLike, *args: Any, **kwargs: Any
) -> ndarray:
    a = asarray(arr)
    axis = one_axis("apply_along_axis", axis, a.ndim)
    vectors = moveaxis(a, axis, -1)
    found = [func1d(vectors[index], *args, **kwargs) for index in np.ndindex(vectors.shape[:-1])]
    if not found:
        raise ShapeError(f"apply_along_axis: shape {a.shape} has no vectors along axis {axis}")
    first = asarray(found[0])
    joined = array(found, first.dtype).reshape(vectors.shape[:-1] + first.shape)
    return moveaxis(joined, range(a.ndim - 1, joined.ndim), range(axis, axis + first.ndim))


def apply_over_axes(func: Callable[..., Any], a: ArrayLike, axes: Any) -> ndarray:
    found = asarray(a)
    rank = found.ndim
    for axis in some_axes("apply_over_axes", axes, rank):
        found = asarray(func(found, axis))
        found = expand_dims(found, axis) if found.ndim == rank - 1 else found
        if found.ndim != rank:
            raise ShapeError(f"apply_over_axes: the function gave shape {found.shape}")
    return found


def piecewise(
    x: ArrayLike, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any
) -> ndarray:
    a, conditions = asarray(x), asarray(condlist, bool)
    masks = list(conditions if conditions.ndim > a.ndim else conditions[None])
    if len(funclist) == len(masks) + 1:
        masks.append(~array(masks).any(0))
    if len(funclist) != len(masks):
        raise ArgumentError(
            f"piecewise: {len(masks)} conditions need as many functions, or one more"
        )
    found = zeros_like(a)
    for mask, piece in zip(masks, funclist, strict=True):
        if not callable(piece):
            found[mask] = piece
        elif (inside := a[mask]).size:
            found[mask] = piece(inside, *args, **kw)
    return found


def _core_axes(signature: str) -> list[list[list[str]]]:
    """The names of the axes of each operand, and of each result."""
    sides = signature.replace(" ", "").split("->")
    if len(sides) != 2 or not all(re.fullmatch(r"\([\w,]*\)(,\([\w,]*\))*", x) for x in sides):
        raise ArgumentError(f"vectorize: {signature!r} is no signature like '(n),(n)->()'")
    return [[re.findall(r"\w+", x) for x in re.findall(r"\(.*?\)", side)] for side in sides]


def _items(a: ndarray, shape: tuple[int, ...], rank: int) -> Any:
    """What the function gets of an array, for each index of `shape`."""
    core = a.shape[a.ndim - rank :]
    items = broadcast_to(a, shape + core).reshape(int(np.prod(shape)), *core)
    return items.tolist() if not rank and has_values(a._tensor) and not a.requires_grad else items


@public("ingle.numpy")
class vectorize:
    """A function of elements, called in a Python loop over arrays."""

    def __init__(
        self,
        pyfunc: Callable[..., Any] | None = None,
        otypes: Any = None,
        doc: str | None = None,
        excluded: Any = None,
        cache: bool = False,
        signature: str | None = None,
    ) -> None:
        self.pyfunc, self.otypes, self.excluded = pyfunc, otypes, set(excluded or ())
        self._axes = None if signature is None else _core_axes(signature)
        if pyfunc is not None:
            functools.update_wrapper(self, pyfunc, updated=())

    def __call__(self, *args: Any, **kwargs: Any) -> Result:
        if self.pyfunc is None:  # It was made with options alone, to decorate a function.
            (self.pyfunc,) = args
            return functools.update_wrapper(self, args[0], updated=())
        given: dict[Any, Any] = dict(enumerate(args)) | kwargs
        arrays = {key: asarray(each) for key, each in given.items() if key not in self.excluded}
        ranks = [len(each) for each in self._axes[0]] if self._axes else [0] * len(arrays)
        pairs = list(zip(arrays.values(), ranks, strict=True))
        shape = broadcast_shapes(*[a.shape[: a.ndim - rank] for a, rank in pairs])
        results = []
        for items in zip(*[_items(a, shape, rank) for a, rank in pairs], strict=True):
            given.update(zip(arrays, items, strict=True))
            positional = [given[position] for position in range(len(args))]
            results.append(self.pyfunc(*positional, **{name: given[name] for name in kwargs}))
        outputs = self._gathered(results, shape)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _gathered(self, results: list[Any], shape: tuple[int, ...]) -> list[ndarray]:
        if not results:
            if self.otypes is None:
                raise ArgumentError("vectorize: arrays of size 0 need otypes")
            return [zeros(shape, each) for each in self.otypes]
        columns = list(zip(*results, strict=True)) if type(results[0]) is tuple else [results]
        kinds = self.otypes or [asarray(each[0]).dtype for each in columns]
        outputs = [array(each, kind) for each, kind in zip(columns, kinds, strict=True)]
        return [each.reshape(shape + each.shape[1:]) for each in outputs]


def frompyfunc(func: Callable[..., Any], /, nin: int, nout: int, *, identity: Any = None) -> Any:
    """`vectorize`. The results are arrays of numbers, where NumPy's hold objects."""
    return vectorize(func)
