"""Convolution, pooling and resampling, against PyTorch."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from ingle.core import dtypes
from ingle.core.errors import ArgumentError, DTypeError, ShapeError
from ingle.testing.builders import functional, like_torch
from ingle.testing.inputs import Input, given, tensor, ties
from ingle.testing.row import call, refuses


def _deform_conv2d(
    torch: Any, x: Any, offset: Any, weight: Any, bias: Any = None, mask: Any = None, **window: int
) -> Any:
    """A sum over the taps of a pointwise convolution of the image, sampled at their offsets."""
    f, (batch, channels, *extents), size = torch.nn.functional, x.shape, weight.shape[2:]
    counts, groups = offset.shape[2:], channels // weight.shape[1]
    offset = offset.reshape(-1, *size, 2, *counts)
    mask = torch.ones_like(offset[:, :, :, 0]) if mask is None else mask.reshape(-1, *size, *counts)
    fields = x.reshape(len(offset), -1, *extents)
    starts = torch.tensor(np.indices(counts)) * window.get("stride", 1) - window.get("padding", 0)
    total = 0 if bias is None else bias[:, None, None]
    for i, j in np.ndindex(*size):
        places = (starts + offset[:, i, j]).movedim(1, -1)
        places = places + torch.tensor([i, j]) * window.get("dilation", 1)
        grid = ((2 * places + 1) / torch.tensor(extents) - 1).flip(-1)
        seen = f.grid_sample(fields, grid, align_corners=False) * mask[:, None, i, j]
        tap = weight[:, :, i, j, None, None]
        total = total + f.conv2d(seen.reshape(batch, channels, *counts), tap, groups=groups)
    return total


def _interpolate(torch: Any, x: Any, *args: Any, **options: Any) -> Any:
    """PyTorch's, except that NaN doesn't pass through a weight of 0."""
    plain, reach = (
        torch.nn.functional.interpolate(each, *args, **options)
        for each in (x.masked_fill(x.isnan(), 0), x.isnan().to(x.dtype))
    )
    return plain.masked_fill(reach.abs() > 1e-12, np.nan)


def _grid_sample(torch: Any, x: Any, grid: Any, *args: Any, **options: Any) -> Any:
    """PyTorch's, except that a NaN coordinate gives NaN in every mode."""
    sampled = torch.nn.functional.grid_sample(x, grid, *args, **options)
    return sampled.masked_fill(grid.isnan().any(-1)[:, None], np.nan)


def _padded(*shape: int) -> Input:
    """An operand that meets the zeros around or between another's elements."""
    reason = "A kernel may skip those zeros, or multiply by them and make NaN."
    return tensor(*shape).spared("infinity", "nan", because=reason)


_LINE, _IMAGE, _VOLUME = tensor(2, 4, 9), tensor(2, 4, 6, 7), tensor(1, 2, 4, 5, 3)
_WEIGHT, _BIAS = _padded(6, 4, 3, 2), tensor(6)
_GRID = tensor(2, 3, 2, 2, low=-1.7, high=1.7)
_REFLECTED = _GRID.spared(
    "offset", "large", "infinity", because="A rounding of so far a point spans the whole image."
)
_CUBIC = _IMAGE.spared("offset", because="A rounding of such pixels outweighs their slopes.")
_OFFSET = tensor(2, 24, 3, 4)

ROWS = [
    like_torch(
        "conv2d",
        [
            call(_IMAGE, _WEIGHT, _BIAS, padding=1),
            call(_IMAGE, _padded(6, 2, 3, 3), None, (2, 3), (1, 2), (2, 1), 2),
            call(_IMAGE, _padded(8, 1, 3, 3), None, 2, 1, groups=4),
            call(_IMAGE, _padded(4, 1, 7, 5), padding="same", groups=4).optional(),
            call(_IMAGE.strided(), tensor(6, 4, 1, 1)).optional(),
            call(_IMAGE, tensor(20, 4, 1, 1), stride=2).optional(),
            call(_IMAGE, tensor(6, 4, 2, 2), stride=2, padding="valid").optional(),
            call(_IMAGE, _WEIGHT, padding=4).optional(),
            call(
                tensor(4, 6, 7), _padded(6, 4, 3, 2), _BIAS, padding="same", dilation=2
            ).optional(),
            call(tensor(0, 4, 6, 7), _WEIGHT, _BIAS).optional(),
        ],
        refuses(ShapeError, r"conv2d.*groups=2", _IMAGE, _WEIGHT, groups=2),
        refuses(ShapeError, "doesn't fit", _IMAGE, _WEIGHT, dilation=3),
        refuses(ShapeError, "one bias each", _IMAGE, _WEIGHT, tensor(4)),
        refuses(ShapeError, "2 spatial axes", _VOLUME, _WEIGHT),
        refuses(ArgumentError, "stride", _IMAGE, _WEIGHT, stride=0),
        refuses(ArgumentError, "padding", _IMAGE, _WEIGHT, padding=(1, 1, 1)),
        refuses(ArgumentError, "'same' needs", _IMAGE, _WEIGHT, stride=2, padding="same"),
    ),
    like_torch(
        "conv1d",
        [
            call(_LINE, _padded(6, 4, 3), _BIAS, 2, 1),
            call(_LINE, _padded(6, 4, 5), padding="same").optional(),
            call(tensor(2, 1, 50), tensor(3, 1, 30), stride=5).optional(),
        ],
    ),
    like_torch("conv3d", [call(_VOLUME, _padded(6, 2, 2, 3, 2), None, (1, 2, 1), 1)]),
    like_torch(
        "conv_transpose2d",
        [
            call(tensor(2, 4, 3, 2), _padded(4, 3, 3, 2), _BIAS, 2, (1, 0), (1, 0), 2),
            call(_IMAGE, _padded(4, 2, 2, 2), stride=2).optional(),
            call(_padded(2, 4, 6, 7), _padded(4, 1, 3, 3), padding=3, groups=4).optional(),
            call(tensor(4, 3, 2), _padded(4, 2, 2, 2), output_padding=2, dilation=3).optional(),
        ],
        refuses(ArgumentError, "output_padding", _IMAGE, tensor(4, 2, 2, 2), output_padding=1),
        refuses(ShapeError, "input channels", _IMAGE, _WEIGHT),
        refuses(ShapeError, "no output", _IMAGE, tensor(4, 2, 2, 2), padding=4),
    ),
    like_torch("conv_transpose1d", [call(tensor(2, 2, 4), _padded(2, 3, 30), stride=7, padding=2)]),
    like_torch("conv_transpose3d", [call(_VOLUME, _padded(2, 3, 2, 1, 2), stride=(1, 2, 2))]),
    like_torch(
        "deform_conv2d",
        [
            call(
                _IMAGE,
                _padded(2, 24, 3, 4),
                tensor(6, 2, 3, 2),
                _BIAS,
                2,
                1,
                mask=_padded(2, 12, 3, 4),
            ),
            call(_IMAGE, _padded(2, 12, 2, 5), _WEIGHT, dilation=2).optional(),
        ],
        refuses(ShapeError, r"\(2, 24, 4, 6\)", _IMAGE, _OFFSET, _WEIGHT),
        reference=lambda torch, x, offset, weight, bias=None, stride=1, padding=0, **others: (
            _deform_conv2d(torch, x, offset, weight, bias, stride=stride, padding=padding, **others)
        ),
    ),
    like_torch(
        "max_pool2d",
        [
            call(_IMAGE, 3, 2, 1),
            call(ties(2, 6, 7), (2, 3), ceil_mode=True, return_indices=True),
            call(_IMAGE, 2, 1, dilation=(2, 3)).optional(),
            call(_IMAGE, 6, 1, 2, return_indices=True).optional(),
            call(given([[[1, np.nan, -np.inf, -np.inf]]]), (1, 2), return_indices=True).optional(),
        ],
        refuses(ArgumentError, "half", _IMAGE, 2, padding=2),
        refuses(ShapeError, "max_pool2d.*doesn't fit", _IMAGE, 7),
    ),
    like_torch("max_pool1d", [call(_LINE, 2)]),
    like_torch("max_pool3d", [call(_VOLUME, 2, (2, 1, 1))]),
    like_torch(
        "avg_pool2d",
        [
            call(_IMAGE, 3, 2, 1, ceil_mode=True, count_include_pad=False),
            call(_IMAGE, 3, 2, 1, ceil_mode=True).optional(),
            call(_IMAGE, (6, 5), 1, divisor_override=7).optional(),
        ],
        refuses(ArgumentError, "divisor_override", _IMAGE, 2, divisor_override=0),
        refuses(DTypeError, "int32", _IMAGE.of(dtypes.int32), 2),
    ),
    like_torch("avg_pool1d", [call(_LINE, 2)]),
    like_torch("avg_pool3d", [call(_VOLUME, 2, 1, 1)]),
    like_torch(
        "adaptive_avg_pool2d",
        [call(_IMAGE, 1), call(_IMAGE, (4, 9)), call(_IMAGE, (3, None)).optional()],
        refuses(ArgumentError, "output_size", _IMAGE, (1, 2, 3)),
        refuses(ShapeError, "no elements", tensor(2, 0, 3), 1),
    ),
    like_torch("adaptive_avg_pool1d", [call(_LINE, 4)]),
    like_torch("adaptive_avg_pool3d", [call(_VOLUME, (2, 1, 3))]),
    like_torch(
        "adaptive_max_pool2d",
        [call(_IMAGE, (4, 3)), call(ties(2, 6, 7), (4, 9), return_indices=True).optional()],
    ),
    like_torch("adaptive_max_pool1d", [call(_LINE, 4)]),
    like_torch("adaptive_max_pool3d", [call(_VOLUME, 2)]),
    like_torch(
        "im2col",
        [call(_IMAGE, (2, 3), 2, 1, (1, 2)), call(tensor(2, 3, 3), 2).optional()],
        reference=functional("unfold"),
        exact=True,
    ),
    like_torch(
        "col2im",
        [
            call(tensor(2, 12, 9), (3, 7), (2, 3), 2, 1, (1, 2)),
            call(tensor(4, 4), 4, 2, stride=2).optional(),
        ],
        refuses(ShapeError, r"channels \* 4, 9", tensor(4, 4), 4, 2),
        reference=functional("fold"),
    ),
    like_torch(
        "pixel_shuffle", [call(_IMAGE, 2)], refuses(ShapeError, "3 by 3", _IMAGE, 3), exact=True
    ),
    like_torch(
        "pixel_unshuffle",
        [call(tensor(2, 4, 6), 2)],
        refuses(ShapeError, "2 by 2", _IMAGE, 2),
        exact=True,
    ),
    like_torch(
        "interpolate",
        [
            call(_IMAGE, (4, 11), mode="bilinear"),
            call(_IMAGE, scale_factor=(2, 0.7)),
            call(_IMAGE, (9, 4), mode="bicubic", align_corners=True).optional(),
            call(_IMAGE, scale_factor=1.7, mode="bicubic").optional(),
            call(_IMAGE, (2, 9), mode="bicubic", antialias=True).optional(),
            call(_IMAGE, scale_factor=0.45, mode="bilinear", antialias=True).optional(),
            call(_IMAGE, (4, 5), mode="nearest-exact").optional(),
            call(_IMAGE, (4, 5), mode="area").optional(),
            call(_LINE, None, 1.7, "linear", recompute_scale_factor=True).optional(),
            call(_VOLUME, (1, 7, 3), mode="trilinear", align_corners=True).optional(),
        ],
        refuses(ArgumentError, "not both", _IMAGE, 3, 2.0),
        refuses(ArgumentError, "'cubic'", _IMAGE, 3, mode="cubic"),
        refuses(ArgumentError, "align_corners", _IMAGE, 3, align_corners=True),
        refuses(ArgumentError, "scale_factor", _IMAGE, scale_factor=0.1),
        refuses(ShapeError, "'bilinear' needs", _LINE, 3, mode="bilinear"),
        reference=_interpolate,
    ),
    like_torch(
        "grid_sample",
        [
            call(_IMAGE, _GRID, align_corners=False),
            *(
                call(
                    _CUBIC if "bicubic" in options else _IMAGE,
                    _REFLECTED if "reflection" in options else _GRID,
                    *options,
                ).optional()
                for options in itertools.product(
                    ("bilinear", "nearest", "bicubic"),
                    ("zeros", "border", "reflection"),
                    (False, True),
                )
            ),
            call(_VOLUME, tensor(1, 2, 3, 2, 3, low=-1.2, high=1.2), align_corners=True).optional(),
        ],
        refuses(ShapeError, r"\(1, 3, 2, 2\)", _IMAGE, tensor(1, 3, 2, 2)),
        refuses(ArgumentError, "padding_mode", _IMAGE, _GRID, padding_mode="wrap"),
        reference=_grid_sample,
    ),
    like_torch(
        "affine_grid",
        [
            call(tensor(2, 2, 3), (2, 1, 3, 4), False),
            call(tensor(1, 3, 4), (1, 1, 2, 3, 2), True).optional(),
        ],
        refuses(ShapeError, "affine_grid", tensor(2, 3, 3), (2, 1, 3, 4)),
    ),
]
