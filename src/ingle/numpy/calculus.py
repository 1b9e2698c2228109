"""Differences, integrals, interpolation and convolution of sampled functions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import ingle
from ingle.core import dtypes
from ingle.core.errors import ArgumentError, ArgumentTypeError, ShapeError
from ingle.functions.arguments import as_choice, as_count
from ingle.numpy.arrays import ArrayLike, Result, ndarray, result, wrap
from ingle.numpy.conversion import asarray, cast, common_dtype, is_number, promoted, tensor, tensors
from ingle.numpy.defaults import default_float, inexact_for
from ingle.numpy.direct_calls import on_several
from ingle.numpy.errors import one_axis, some_axes
from ingle.numpy.joining import concatenate
from ingle.numpy.selection import where
from ingle.numpy.shapes import at_least, moveaxis
from ingle.tensor.tensor import Tensor

__all__ = [
    "convolve", "correlate", "diff", "ediff1d", "gradient", "interp", "trapezoid", "trapz",
    "unwrap",
]  # fmt: skip


def diff(
    a: ArrayLike, n: int = 1, axis: int = -1, prepend: ArrayLike = None, append: ArrayLike = None
) -> ndarray:
    if not as_count("diff", "n", n):
        return asarray(a)
    x = at_least("diff", a, 1)
    axis = one_axis("diff", axis, x.ndim)
    if prepend is not None or append is not None:
        edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        parts = tensors(*[each for each in (prepend, x, append) if each is not None])
        x = concatenate(
            [each if each.ndim else each.broadcast_to(edge) for each in parts], axis
        )._tensor
    before = (slice(None),) * axis
    for _ in range(n):
        later, earlier = x[(*before, slice(1, None))], x[(*before, slice(-1))]
        x = later != earlier if x.dtype is dtypes.bool_ else later - earlier
    return wrap(x)


def ediff1d(ary: ArrayLike, to_end: ArrayLike = None, to_begin: ArrayLike = None) -> ndarray:
    x = tensor(ary).flatten()
    parts = [each for each in (to_begin, x[1:] - x[:-1], to_end) if each is not None]
    return concatenate(parts, None, dtype=x.dtype)


def _slopes(f: Any, spacing: Any, edge_order: int) -> ndarray:
    """Along the first axis. `spacing` is one number, or the gaps between the samples."""
    if is_number(spacing) or not spacing.ndim:
        first = second = last = penultimate = spacing
        inside = (f[2:] - f[:-2]) / (2.0 * spacing)
    else:
        gaps = spacing.reshape(-1, *[1] * (f.ndim - 1))
        first, second, penultimate, last = gaps[:1], gaps[1:2], gaps[-2:-1], gaps[-1:]
        left, right = gaps[:-1], gaps[1:]
        inside = (f[2:] - f[1:-1]) * (left / right) + (f[1:-1] - f[:-2]) * (right / left)
        inside = inside / (left + right)
    start, end = (f[1:2] - f[:1]) / first, (f[-1:] - f[-2:-1]) / last
    if edge_order == 2:  # Correct each slope by the parabola through three samples.
        start = start - ((f[2:3] - f[1:2]) / second - start) * first / (first + second)
        end = end + (end - (f[-2:-1] - f[-3:-2]) / penultimate) * last / (last + penultimate)
    return concatenate([start, inside, end], dtype=f.dtype)


def gradient(f: ArrayLike, *varargs: ArrayLike, axis: Any = None, edge_order: int = 1) -> Result:
    x = tensor(f)
    x, axes = cast(x, inexact_for(x.dtype)), some_axes("gradient", axis, x.ndim)
    spacings = [h if is_number(h) else wrap(tensor(h, None, x.device.inner())) for h in varargs]
    if not spacings or (len(spacings) == 1 and not getattr(spacings[0], "ndim", 0)):
        spacings = (spacings or [1.0]) * len(axes)
    if len(spacings) != len(axes):
        raise ArgumentTypeError(f"gradient: {len(axes)} axes need a spacing each, or one")
    if edge_order > 2:
        raise ArgumentError(f"gradient: edge_order is 1 or 2, not {edge_order}")
    found = []
    for each, spacing in zip(axes, spacings, strict=True):
        if x.shape[each] <= edge_order:
            raise ShapeError(f"gradient: needs {edge_order + 1} samples, not {x.shape[each]}")
        if getattr(spacing, "ndim", 0):
            if spacing.shape != (x.shape[each],):
                raise ShapeError(f"gradient: {x.shape[each]} samples need a coordinate each")
            spacing = diff(spacing.astype(inexact_for(spacing._tensor.dtype)))
        found.append(moveaxis(_slopes(moveaxis(x, each, 0), spacing, edge_order), 0, each))
    return found[0] if len(found) == 1 else tuple(found)


def trapezoid(y: ArrayLike, x: ArrayLike = None, dx: Any = 1.0, axis: int = -1) -> Result:
    values = moveaxis(y, axis, -1)
    if x is not None:
        places = wrap(tensor(x, None, values.device.inner()))
        dx = diff(places if places.ndim == 1 else moveaxis(places, axis, -1))
    return (dx * (values[..., 1:] + values[..., :-1]) / 2.0).sum(-1)


trapz = trapezoid


def unwrap(
    p: ArrayLike, discont: float | None = None, axis: int = -1, *, period: float = math.tau
) -> ndarray:
    phases = moveaxis(p, axis, -1)
    steps = diff(phases)
    is_whole = common_dtype(steps._tensor, period).is_integer
    half = period // 2 if is_whole else period / 2
    wrapped = (steps + half) % period - half
    if not is_whole or period % 2 == 0:
        wrapped = where((wrapped == -half) & (steps > 0), half, wrapped)
    jumps = where(abs(steps) < (period / 2 if discont is None else discont), 0, wrapped - steps)
    parts = [phases[..., :1], phases[..., 1:] + jumps.cumsum(-1)]
    return moveaxis(concatenate(parts, -1, dtype=jumps.dtype, casting="unsafe"), -1, axis)


@on_several(np.interp, 3, broadcasts=False)
def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: Any = None,
    right: Any = None,
    period: float | None = None,
) -> Result:
    at, knots, values = tensors(x, xp, fp)
    at, knots = cast(at, default_float()), cast(knots, default_float())
    values = cast(values, common_dtype(values, default_float()))
    if knots.ndim != 1 or knots.shape != values.shape or not knots.size or period == 0:
        raise ArgumentError(
            f"interp: needs two vectors of one length, not shapes {knots.shape} and "
            f"{values.shape}, and a period other than 0"
        )
    if period is not None:
        at, knots, left, right = at % abs(period), knots % abs(period), None, None
        order = ingle.argsort(knots)
        knots, values = knots[order], values[order]
        knots = ingle.concat([knots[-1:] - abs(period), knots, knots[:1] + abs(period)])
        values = ingle.concat([values[-1:], values, values[:1]])
    below = (ingle.searchsorted(knots, at, side="right") - 1).clip(0, max(knots.size - 2, 0))
    above = (below + 1).clip(0, knots.size - 1)
    width = knots[above] - knots[below]
    slope = (values[above] - values[below]) / ingle.where(width == 0, 1, width)
    found = slope * (at - knots[below]) + values[below]
    found = ingle.where(ingle.isfinite(slope) | (at != knots[below]), found, values[below])
    low, high = (
        end if given is None else tensor(given, values.dtype, at.device.inner())
        for given, end in ((left, values[0]), (right, values[-1]))
    )
    found = ingle.where(at == knots[-1], values[-1], found)
    return result(ingle.where(at < knots[0], low, ingle.where(at > knots[-1], high, found)))


def _convolved(op: str, x: Tensor, y: Tensor, mode: Any, is_mirrored: bool) -> ndarray:
    """`is_mirrored` moves an even filter's middle, as NumPy's correlation of a shorter `a` does."""
    if max(x.ndim, y.ndim) > 1 or not x.size or not y.size:
        raise ShapeError(f"{op}: needs two vectors with elements, not {x.shape} and {y.shape}")
    signal, taps = sorted((x.flatten(), y.flatten()), key=len, reverse=True)
    extra = len(taps) - 1
    mode = as_choice(op, "mode", mode, "full", "same", "valid")
    middle = (len(taps) // 2, extra // 2)[:: -1 if is_mirrored else 1]
    widths = {"full": (extra, extra), "same": middle, "valid": (0, 0)}[mode]
    windows = ingle.unfold(ingle.pad(signal, [widths]), len(taps))
    products = windows * taps[::-1]
    return wrap(products.any(-1) if x.dtype is dtypes.bool_ else products.sum(-1, dtype=x.dtype))


def convolve(a: ArrayLike, v: ArrayLike, mode: str = "full") -> ndarray:
    x, y = promoted(a, v)
    return _convolved("convolve", x, y, mode, False)


def correlate(a: ArrayLike, v: ArrayLike, mode: str = "valid") -> ndarray:
    x, y = (at_least("correlate", each, 1) for each in promoted(a, v))
    y = y.conj() if y.dtype.kind == "complex" else y
    return _convolved("correlate", x, y[::-1], mode, x.size < y.size)
