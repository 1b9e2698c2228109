"""Resizing. Each axis is resampled in turn, by a small table of positions and weights."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from ingle.core import dtypes
from ingle.core.dtypes import Array
from ingle.core.errors import ArgumentError, ShapeError
from ingle.core.shapes import Shape, ShapeLike
from ingle.functions.arguments import as_choice, as_real, host_tables
from ingle.functions.autocasting import autocasts_to_float32
from ingle.functions.creation import asarray
from ingle.functions.neural.adaptive_pooling import adaptive_avg_pool
from ingle.functions.precision import widened
from ingle.functions.shape.indexing import take
from ingle.functions.shape.windows import per_axis
from ingle.ir.checks import FLOAT, check_kind
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import converted
from ingle.tensor.tensor import Tensor

_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
_MODES = ("nearest", "nearest-exact", *_RANKS, "area")


def cubic_weights(t: Any, sharpness: float = -0.75) -> list[Any]:
    """Keys' weights for the four samples around a point that is `t` past the second."""
    return [
        _cubic_tail(t + 1, sharpness),
        _cubic_peak(t, sharpness),
        _cubic_peak(1 - t, sharpness),
        _cubic_tail(2 - t, sharpness),
    ]


def _cubic_peak(distance: Any, sharpness: float) -> Any:
    return ((sharpness + 2) * distance - (sharpness + 3)) * distance * distance + 1


def _cubic_tail(distance: Any, sharpness: float) -> Any:
    return (distance - 1) * (distance - 2) * (distance - 2) * sharpness


def _nearest(extent: int, size: int, step: float, exact: bool) -> Array:
    # PyTorch picks in single precision, and trained models depend on its choice at a tie.
    centres = np.arange(size, dtype=np.float32) + np.float32(0.5 * exact)
    return np.minimum(centres * np.float32(step), extent - 1).astype(np.int64)


def _neighbours(size: int, step: float, cubic: bool, align_corners: bool) -> tuple[Array, Array]:
    """Positions and weights, with a row for each tap and a column for each result."""
    centres = np.arange(size) * step if align_corners else (np.arange(size) + 0.5) * step - 0.5
    centres = centres if cubic else np.maximum(centres, 0)
    below = np.floor(centres)
    t = centres - below
    weights = np.stack(cubic_weights(t) if cubic else [1 - t, t])
    return below + np.arange(-cubic, 2 + cubic)[:, None], weights


def _filtered(extent: int, size: int, step: float, cubic: bool) -> tuple[Array, Array]:
    """`_neighbours`, with the filter widened to cover every input when shrinking."""
    width = max(step, 1)
    radius = width * (1 + cubic)
    centres = (np.arange(size) + 0.5) * step - 0.5
    places = np.floor(centres - radius) + 1 + np.arange(math.ceil(2 * radius))[:, None]
    distance = np.minimum(np.abs(places - centres) / width, 1 + cubic)
    curved = np.where(distance < 1, _cubic_peak(distance, -0.5), _cubic_tail(distance, -0.5))
    weights = (curved if cubic else 1 - distance) * ((places >= 0) & (places < extent))
    return places, weights / weights.sum(0)


def _taken(x: Tensor, places: Array, axis: int) -> Tensor:
    places = places.clip(0, x.shape[axis] - 1).astype(dtypes.index_dtype(x.shape[axis]).numpy)
    return take(x, asarray(places, device=x.device), axis=axis)


def _without_idle_taps(places: Array, weights: Array) -> tuple[Array, Array]:
    """Point taps of weight 0 at the heaviest tap, and split its weight, to avoid 0 * inf."""
    heaviest, is_idle = weights.argmax(0)[None], weights == 0
    shares = is_idle | (np.arange(len(weights))[:, None] == heaviest)
    return (
        np.where(shares, np.take_along_axis(places, heaviest, 0), places),
        np.where(shares, weights.max(0) / shares.sum(0), weights),
    )


def _blended(x: Tensor, places: Array, weights: Array, axis: int) -> Tensor:
    places, weights = _without_idle_taps(places, weights)
    spread = weights.reshape(weights.shape + (1,) * (x.ndim - axis - 1))
    return (_taken(x, places, axis) * asarray(spread, dtype=x.dtype, device=x.device)).sum(axis)


@composite()
def _interpolate(
    x: Tensor,
    *,
    sizes: Shape,
    steps: tuple[float, ...],
    mode: str,
    align_corners: bool,
    antialias: bool,
) -> Tensor:
    """A step is the distance between two results, measured in inputs."""
    blends, cubic = mode in _RANKS, mode == "bicubic"
    result = widened(x) if blends else x
    for axis, (extent, size, step) in enumerate(zip(x.shape[2:], sizes, steps, strict=True), 2):
        if size == extent:
            continue
        if not blends:
            result = _taken(result, _nearest(extent, size, step, mode == "nearest-exact"), axis)
        elif antialias:
            result = _blended(result, *_filtered(extent, size, step, cubic), axis)
        else:
            result = _blended(result, *_neighbours(size, step, cubic, align_corners), axis)
    return converted(result, x.dtype)


def _checked_mode(x: Tensor, mode: str, align_corners: bool | None, antialias: bool) -> str:
    name = as_choice("interpolate", "the mode", mode, *_MODES)
    rank = check_tensor("interpolate", x).ndim - 2
    if rank < 1 or rank != _RANKS.get(name, rank) or 0 in x.shape[2:]:
        raise ShapeError(
            f"interpolate: {name!r} needs a batch, channels and {_RANKS.get(name, 'some')} "
            f"spatial axes that aren't empty, got shape {x.shape}"
        )
    if (align_corners or antialias) and name not in _RANKS:
        raise ArgumentError(f"interpolate: {name!r} has neither align_corners nor antialias")
    if align_corners and antialias:
        raise ArgumentError("interpolate: antialias needs align_corners=False")
    if not name.startswith("nearest"):
        check_kind("interpolate", x.dtype, FLOAT)
    return name


def _factors(given: float | Sequence[float], extents: Shape) -> list[float]:
    listed: Any = given if isinstance(given, list | tuple | np.ndarray) else [given] * len(extents)
    factors = [as_real("interpolate", "scale_factor", each) for each in listed]
    pairs = zip(factors, extents, strict=False)
    if len(factors) != len(extents) or not all(1 <= n * factor < math.inf for factor, n in pairs):
        raise ArgumentError(
            f"interpolate: scale_factor is a number, or one for each of the sizes {extents}, "
            f"that leaves at least one element; got {given!r}"
        )
    return factors


@autocasts_to_float32
def interpolate(
    x: Tensor,
    /,
    size: ShapeLike | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: Literal[
        "nearest", "nearest-exact", "linear", "bilinear", "bicubic", "trilinear", "area"
    ] = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """`(batch, channels, ...)` resized to `size`, or by `scale_factor`.

    `align_corners` matches the centres of the corner elements, and not their outer edges.
    `antialias` averages over every input when shrinking, as Pillow does.
    """
    name, extents = _checked_mode(x, mode, align_corners, antialias), x.shape[2:]
    factors = None
    if size is not None and scale_factor is None:
        sizes = per_axis("interpolate", "size", size, len(extents))
    elif size is None and scale_factor is not None:
        factors = _factors(scale_factor, extents)
        sizes = tuple(int(n * factor) for n, factor in zip(extents, factors, strict=True))
    else:
        raise ArgumentError("interpolate: needs either size or scale_factor, and not both")
    if name == "area":
        return apply(adaptive_avg_pool, x, counts=sizes)
    if align_corners:
        steps = [(n - 1) / (m - 1) if m > 1 else 0.0 for n, m in zip(extents, sizes, strict=True)]
    elif factors is None or recompute_scale_factor:
        steps = [n / m for n, m in zip(extents, sizes, strict=True)]
    else:
        steps = [1 / factor for factor in factors]
    flags = {"align_corners": bool(align_corners), "antialias": bool(antialias)}
    with host_tables("interpolate"):
        return apply(_interpolate, x, sizes=sizes, steps=tuple(steps), mode=name, **flags)
