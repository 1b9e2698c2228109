"""The ops of object detectors."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import ingle
from ingle.core.dtypes import Array
from ingle.functions.arguments import as_choice
from ingle.functions.precision import widened
from ingle.functions.shape.indexing import positions
from ingle.onnx.context import Context
from ingle.onnx.ops.shapes import single
from ingle.onnx.table import op
from ingle.tensor.tensor import Tensor


@op("NonMaxSuppression", arrays="boxes scores", reads="most max_overlap min_score")
def non_max_suppression(
    on: Context,
    boxes: Array,
    scores: Array,
    most: Any = None,
    max_overlap: Any = None,
    min_score: Any = None,
    *,
    center_point_box: int,
) -> Array:
    """On the host, since each choice depends on the last, and their number is a size."""
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    lows, highs = np.minimum(first, second), np.maximum(first, second)
    floor = -math.inf if min_score is None else single(min_score)
    chosen: list[tuple[int, int, int]] = []
    for batch, kind in np.ndindex(scores.shape[:2]):
        order = np.argsort(-scores[batch, kind], kind="stable")
        left = order[scores[batch, kind, order] > floor]
        limit = len(chosen) + (single(most) or 0)
        while left.size and len(chosen) < limit:
            chosen.append((batch, kind, left[0]))
            overlaps = _overlaps_with_first(lows[batch, left], highs[batch, left])
            left = left[1:][overlaps[1:] <= (single(max_overlap) or 0)]
    return np.array(chosen, np.int64).reshape(-1, 3)


def _overlaps_with_first(lows: Array, highs: Array) -> Any:
    """Intersection over union."""
    areas = (highs - lows).prod(-1)
    shared = (np.minimum(highs, highs[0]) - np.maximum(lows, lows[0])).clip(0).prod(-1)
    return shared / np.where(shared > 0, areas + areas[0] - shared, 1)


def _taps(
    start: Tensor, length: Tensor, bins: int, extent: int, ratio: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Along one axis, the two pixels around each sample of each bin of each region.

    These are their indices, their weights and whether the region has that sample, each of shape
    `(regions, bins, taps)`, and then the number of samples in a bin.
    """
    size = (length / bins)[:, None, None]
    counts = ingle.full_like(size, ratio) if ratio > 0 else ingle.ceil(size.detach()).clip(0)
    most = ratio if ratio > 0 else max(int(counts.max()) if counts.size else 0, 1)
    samples = positions(most, start.device)
    shares = positions(bins, start.device, 1) + (samples + 0.5) / counts.clip(1)
    points = start[:, None, None] + shares * size
    is_used = ingle.broadcast_to(samples < counts, points.shape)
    is_inside = is_used & (points >= -1) & (points <= extent)
    points = points.clip(0, extent - 1)
    below = ingle.floor(points.detach())
    sources = ingle.concat([below, (below + 1).clip(max=extent - 1)], axis=-1)
    weights = [ingle.where(is_inside, each, 0) for each in (1 - (points - below), points - below)]
    used = ingle.concat([is_used, is_used], axis=-1)
    return sources.astype(ingle.int32), ingle.concat(weights, axis=-1), used, counts


@op("RoiAlign")
def roi_align(
    on: Context,
    x: Tensor,
    regions: Tensor,
    batch_indices: Tensor,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Tensor:
    choices = "half_pixel", "output_half_pixel"
    transform = as_choice("RoiAlign", "the transform", coordinate_transformation_mode, *choices)
    corners = widened(regions) * spatial_scale - (0.5 if transform == "half_pixel" else 0)
    starts, lengths = corners[:, :2], corners[:, 2:] - corners[:, :2]
    lengths = lengths if transform == "half_pixel" else lengths.clip(1)
    down = _taps(starts[:, 1], lengths[:, 1], output_height, x.shape[2], sampling_ratio)
    across = _taps(starts[:, 0], lengths[:, 0], output_width, x.shape[3], sampling_ratio)
    # The axes are region, channel, row, column, and the taps down and across.
    rows, row_weights, has_row, row_count = (a[:, None, :, None, :, None] for a in down)
    columns, column_weights, has_column, column_count = (a[:, None, None, :, None] for a in across)
    images = batch_indices.reshape((-1, 1, 1, 1, 1, 1))
    pixels = x[images, positions(x.shape[1], on.device, 4), rows, columns]
    terms = widened(pixels) * (row_weights * column_weights)
    count = (row_count * column_count)[..., 0, 0]
    if as_choice("RoiAlign", "the mode", mode, "avg", "max") == "avg":
        return (terms.sum((4, 5)) / count.clip(1)).astype(x.dtype)
    # ONNX takes the greatest weighted pixel, and not the greatest interpolated sample.
    peaks = ingle.where(has_row & has_column, terms, -math.inf).max((4, 5))
    return ingle.where(count > 0, peaks, 0).astype(x.dtype)
