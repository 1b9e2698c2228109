"""`Resize`, an axis at a time. The host works out where to sample, from the sizes alone."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import ingle
from ingle.core.dtypes import Array, index_dtype
from ingle.core.errors import ArgumentError
from ingle.core.shapes import check_shape, wrap_axis
from ingle.functions.arguments import as_choice
from ingle.functions.precision import widened
from ingle.onnx.context import Context
from ingle.onnx.table import op
from ingle.tensor.tensor import Tensor

_CROP = "tf_crop_and_resize"
_TRANSFORMS = (
    *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn"),
    *("align_corners", "asymmetric", _CROP),
)
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda points: np.ceil(points - 0.5),
    "round_prefer_ceil": lambda points: np.floor(points + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


class _Axis(NamedTuple):
    old: int
    new: int
    scale: float
    start: float
    end: float
    """With `start`, the region of interest, from 0 to 1."""

    def points(self, transform: str) -> Array:
        """Where each new element lies among the old ones."""
        old, new, scale, start, end = self
        steps = np.arange(new, dtype=np.float64)
        if transform == _CROP:
            shares = steps / (new - 1) if new > 1 else steps + 0.5
            return np.asarray((start + shares * (end - start)) * (old - 1))
        if transform == "align_corners" or (transform == "pytorch_half_pixel" and new == 1):
            return steps * (old - 1) / max(new - 1, 1)
        if transform == "asymmetric":
            return steps / scale
        shift = {"tf_half_pixel_for_nn": 0.5, "half_pixel_symmetric": (old - new / scale) / 2}
        return (steps + 0.5) / scale - 0.5 + shift.get(transform, 0)


def _filter(distances: Array, mode: str, a: float) -> Array:
    d = np.abs(distances)
    if mode == "linear":
        return np.maximum(1 - d, 0)  # type: ignore[no-any-return]
    inner, outer = ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
    return np.where(d <= 1, inner, np.where(d < 2, outer, 0))


def _take(on: Context, x: Tensor, sources: Array, axis: int) -> Tensor:
    indices = sources.clip(0, x.shape[axis] - 1).astype(index_dtype(x.shape[axis]).numpy)
    return ingle.take(x, ingle.asarray(indices, device=on.device), axis=axis)


def _for_axis(on: Context, values: Array, x: Tensor, axis: int) -> Tensor:
    """A host array, shaped to broadcast against `x` from `axis` on."""
    shaped = values.reshape(values.shape + (1,) * (x.ndim - axis - 1))
    return ingle.asarray(shaped, dtype=None if values.dtype == bool else x.dtype, device=on.device)


def _interpolated(on: Context, x: Tensor, sources: Array, weights: Array, axis: int) -> Tensor:
    """Each new element as a weighted sum. The arrays have a row of taps for each."""
    return (_take(on, x, sources, axis) * _for_axis(on, weights, x, axis)).sum(axis + 1)


def _sizes_and_scales(
    extents: list[int], scales: list[float] | None, sizes: list[int] | None, policy: str
) -> list[tuple[int, float]]:
    if bool(scales) == bool(sizes) or len(scales or sizes or ()) != len(extents):
        raise ArgumentError(
            f"Resize: needs {len(extents)} scales or as many sizes, not {scales} and {sizes}"
        )
    if scales:  # In float32, so that 10 times 0.7 is 7.
        pairs = zip(extents, scales, strict=True)
        return [(math.floor(np.float32(n * scale)), scale) for n, scale in pairs]
    found = [(new, new / old if old else 1) for old, new in zip(extents, sizes or (), strict=True)]
    if (
        as_choice("Resize", "the policy", policy, "stretch", "not_larger", "not_smaller")
        == "stretch"
    ):
        return found
    common = (min if policy == "not_larger" else max)(scale for _, scale in found)
    return [(math.floor(n * common + 0.5), common) for n in extents]


@op("Resize", reads="roi scales sizes")
def resize(
    on: Context,
    x: Tensor,
    roi: list[float] | None = None,
    scales: list[float] | None = None,
    sizes: list[int] | None = None,
    *,
    mode: str,
    version: int,
    coordinate_transformation_mode: str = "asymmetric",
    nearest_mode: str = "floor",
    antialias: int = 0,
    axes: list[int] | None = None,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:
    if version < 11:  # Its second input is the scales.
        roi, scales = None, roi
    as_choice("Resize", "the mode", mode, "nearest", "linear", "cubic")
    transform = as_choice("Resize", "the transform", coordinate_transformation_mode, *_TRANSFORMS)
    rounded = _ROUNDINGS[as_choice("Resize", "nearest_mode", nearest_mode, *_ROUNDINGS)]
    chosen = [wrap_axis("Resize", axis, x.ndim) for axis in axes or range(x.ndim)]
    targets = _sizes_and_scales(
        [x.shape[a] for a in chosen], scales, sizes, keep_aspect_ratio_policy
    )
    check_shape("Resize", tuple(size for size, _ in targets))
    region = roi if roi and transform == _CROP else [0] * len(chosen) + [1] * len(chosen)

    y = x if mode == "nearest" else widened(x) if x.dtype.is_inexact else x.astype(ingle.float32)
    for i, axis in enumerate(chosen):
        line = _Axis(x.shape[axis], *targets[i], region[i], region[i + len(chosen)])
        if line[1:] == (line.old, 1, 0, 1):
            continue
        points = line.points(transform)
        # A point that is on a boundary but for float64's rounding errors lands on it.
        snapped = points.astype(np.float32).astype(np.float64)
        if mode == "nearest":
            y = _take(
                on, y, (np.ceil if version < 11 and line.scale < 1 else rounded)(snapped), axis
            )
        else:
            stretch = min(line.scale, 1) if antialias else 1
            reach = math.ceil((1 if mode == "linear" else 2) / stretch)
            sources = np.floor(points)[:, None] + np.arange(1 - reach, reach + 1)
            weights = _filter((sources - points[:, None]) * stretch, mode, cubic_coeff_a)
            if exclude_outside:
                weights *= (sources >= 0) & (sources < line.old)
            totals = weights.sum(1, keepdims=True)
            y = _interpolated(on, y, sources, weights / np.where(totals, totals, 1), axis)
        if transform == _CROP:
            outside = _for_axis(on, (snapped < 0) | (snapped > line.old - 1), y, axis)
            y = ingle.where(outside, y.dtype.numpy.type(extrapolation_value).item(), y)
    return (y if x.dtype.is_inexact or y.dtype is x.dtype else ingle.round(y)).astype(x.dtype)


@op("Upsample", reads="scales")
def upsample(on: Context, x: Tensor, scales: list[float], *, mode: str) -> Tensor:
    return resize(on, x, scales, mode=mode, version=10)
