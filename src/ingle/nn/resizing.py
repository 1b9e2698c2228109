"""Layers that change an image's size. Inputs are `(batch, channels, ...)`."""

from __future__ import annotations

from collections.abc import Sequence

from ingle.core.shapes import ShapeLike
from ingle.functions.neural import image_patches, interpolation
from ingle.nn.activations import FunctionLayer


class Upsample(FunctionLayer):
    """`ingle.interpolate`."""

    _function = interpolation.interpolate

    def __init__(
        self,
        size: ShapeLike | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
    ) -> None:
        self._keep(size=size, scale_factor=scale_factor, mode=mode, align_corners=align_corners)


class PixelShuffle(FunctionLayer):
    """`ingle.pixel_shuffle`."""

    _function = image_patches.pixel_shuffle

    def __init__(self, upscale_factor: int) -> None:
        self._keep(upscale_factor=upscale_factor)
