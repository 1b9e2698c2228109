"""The parts that a scheme stores, and how they give each block's scale and offset."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from ingle.core.dtypes import float32, int8
from ingle.core.quant_scheme import CODE_FORMATS, SIGNED_SCALE_FORMATS, CodeFormat
from ingle.core.shapes import Shape
from ingle.functions.elementwise.arithmetic import ceil, clip, minimum
from ingle.functions.elementwise.logic import isfinite, where
from ingle.functions.quantized import formats
from ingle.functions.quantized.blocks import Blocks, grid
from ingle.tensor.indexing import converted
from ingle.tensor.tensor import Tensor

Parts: TypeAlias = dict[str, Tensor]
PLANES = ("codes", "high_bits")
_GREATEST_MULTIPLE = 127


class Affine(NamedTuple):
    """Each block's map from codes to values, as float32 grids."""

    scales: Tensor
    offsets: Tensor | None = None

    def values(self, codes: Tensor, blocks: Blocks) -> Tensor:
        """From the values of codes, which are split into blocks."""
        scaled = codes * blocks.beside(self.scales)
        return scaled if self.offsets is None else scaled + blocks.beside(self.offsets)

    def codes(self, values: Tensor, blocks: Blocks) -> Tensor:
        """The inverse of `values`, before rounding."""
        centred = values if self.offsets is None else values - blocks.beside(self.offsets)
        scales = blocks.beside(self.scales)
        return where(abs(scales) > 0, centred / scales, 0)


class Coding(NamedTuple):
    """A scheme, fitted to a tensor's rank. The fields are the attributes of its ops."""

    value: str
    block: Shape
    scale_dtype: str
    super_block: Shape | None = None

    @property
    def form(self) -> CodeFormat:
        return CODE_FORMATS[self.value]

    @property
    def run(self) -> Shape:
        """The block whose rows are packed as runs. Longer runs fill a vector register."""
        return self.block if self.super_block is None else self.super_block

    @property
    def attributes(self) -> dict[str, Any]:
        return {name: each for name, each in self._asdict().items() if each is not None}

    @property
    def plane_names(self) -> tuple[str, ...]:
        return PLANES[: 1 + (self.form.bits != self.form.low_bits)]

    @property
    def grids(self) -> dict[str, Shape]:
        """The parts that hold a value for each block or super-block, with that block."""
        found = dict.fromkeys(Affine._fields[: 1 + self.form.is_asymmetric], self.block)
        if self.super_block is None:
            return found
        return found | {f"super_{name}": self.super_block for name in found}

    def named(self, parts: tuple[Tensor, ...]) -> Parts:
        return dict(zip((*self.plane_names, *self.grids, "global_scale"), parts, strict=False))

    def super_blocks(self, blocks_grid: Shape) -> Blocks:
        """The grid of blocks, cut into super-blocks."""
        assert self.super_block is not None
        return Blocks(blocks_grid, grid(self.super_block, self.block))

    def decoded(self, parts: Mapping[str, Tensor]) -> Affine:
        return Affine(*(self._decoded(name, parts) for name in Affine._fields if name in parts))

    def _decoded(self, name: str, parts: Mapping[str, Tensor]) -> Tensor:
        if self.super_block is None:
            values = formats.decode_scales(parts[name], self.scale_dtype)
            return values * parts["global_scale"] if "global_scale" in parts else values
        units = formats.decode_scales(parts[f"super_{name}"], self.scale_dtype)
        return converted(parts[name], float32) * self.super_blocks(parts[name].shape).spread(units)

    def values(self, codes: Tensor, parts: Mapping[str, Tensor]) -> Tensor:
        """What the values of codes stand for, in some shape with the same order of elements."""
        blocks = Blocks(codes.shape, self.block)
        if self.super_block is None:
            return self.decoded(parts).values(blocks.split(codes), blocks)
        # Multiply at each element: a fusing device would store the grid of products.
        levels = Blocks(codes.shape, self.super_block), blocks

        def factors(name: str) -> Tensor:
            units, multiples = (converted(parts[n], float32) for n in (f"super_{name}", name))
            return levels[0].spread(units) * levels[1].spread(multiples)

        scaled = codes * factors("scales")
        return scaled + factors("offsets") if "offsets" in parts else scaled

    def covering(self, exact: Affine, global_scale: Tensor | None = None) -> Parts:
        """The parts for a map, rounded so that its codes still reach all that they did."""
        parts, scales = {}, exact.scales
        if exact.offsets is not None:
            parts = self._encoded("offsets", exact.offsets, is_outward=True)
            shortfall = abs(self._decoded("offsets", parts) - exact.offsets)
            scales = scales + shortfall / self.form.high
        if self.super_block is not None:
            return parts | self._encoded("scales", scales, is_outward=True)
        if global_scale is not None:
            greatest = formats.GREATEST_RELATIVE_SCALE.get(self.scale_dtype, 1.0)
            scales, parts = minimum(scales / global_scale, greatest), {"global_scale": global_scale}
        stored = formats.encode_scales(scales, self.scale_dtype)
        if self.form.table:  # It has no code for zero, so a block of zeros needs a scale of zero.
            stored = where(scales == 0, 0, stored)
        return parts | {"scales": stored}

    def closest(self, exact: Affine, global_scale: Tensor | None = None) -> Parts:
        """The parts for a map, rounded to the nearest where the formats have signs."""
        if self.scale_dtype not in SIGNED_SCALE_FORMATS or global_scale is not None:
            return self.covering(exact, global_scale)
        parts = self._encoded("scales", exact.scales, is_outward=False)
        if exact.offsets is None:
            return parts
        # Let the offset make up for the scale's rounding, at the middle code.
        lost = (exact.scales - self._decoded("scales", parts)) * (self.form.high / 2)
        return parts | self._encoded("offsets", exact.offsets + lost, is_outward=False)

    def _encoded(self, name: str, values: Tensor, is_outward: bool) -> Parts:
        """Outward, scales are rounded up and offsets down."""
        sign = -1 if name == "offsets" else 1
        if self.super_block is None:
            if is_outward:
                return {name: formats.encode_upward(values * sign, self.scale_dtype) * sign}
            return {name: converted(values, formats.SCALE_STORAGE[self.scale_dtype])}
        blocks = self.super_blocks(values.shape)
        units = formats.encode_scales(blocks.peaks(values) / _GREATEST_MULTIPLE, self.scale_dtype)
        ratios = values / blocks.spread(formats.decode_scales(units, self.scale_dtype))
        whole = ceil(ratios * sign) * sign if is_outward else ratios.round()
        whole = where(isfinite(whole), clip(whole, -_GREATEST_MULTIPLE, _GREATEST_MULTIPLE), 0)
        return {name: converted(whole, int8), f"super_{name}": units}
