"""What a quantized tensor stores, and the ops that make, update and read it."""

from __future__ import annotations

from typing import Any, NamedTuple

from ingle.core.dtypes import DType, float16, float32, int8
from ingle.core.quant_scheme import CODE_FORMATS, CodeFormat, QuantScheme
from ingle.core.shapes import Shape
from ingle.functions.elementwise.arithmetic import clip
from ingle.functions.elementwise.logic import where
from ingle.functions.quantized import formats, packing
from ingle.functions.quantized.blocks import Blocks, grid
from ingle.functions.quantized.calibration import calibrated, global_scale_for, ranged
from ingle.functions.quantized.coding import Affine, Coding, Parts
from ingle.ir.op import Spec
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply, apply_many
from ingle.tensor.indexing import converted, permuted, reshaped
from ingle.tensor.tensor import Tensor


class Encoding(NamedTuple):
    """How to read the parts. The scheme and the shape are in the order of the stored axes."""

    scheme: QuantScheme
    calibration: str
    shape: Shape
    dtype: DType
    order: tuple[int, ...]
    """The tensor's axis `i` is the stored axis `order[i]`, so that a transpose moves nothing."""

    @property
    def block(self) -> Shape:
        return self.scheme.block_for(self.shape)

    @property
    def form(self) -> CodeFormat:
        return CODE_FORMATS[self.scheme.value]

    @property
    def coding(self) -> Coding:
        scheme = self.scheme
        super_block = scheme.super_block_for(self.shape)
        return Coding(scheme.value, self.block, scheme.scale_dtype, super_block)

    @property
    def spec(self) -> Spec:
        return Spec(tuple(self.shape[axis] for axis in self.order), self.dtype)

    @property
    def part_specs(self) -> dict[str, Spec]:
        coding, storage = self.coding, formats.SCALE_STORAGE[self.scheme.scale_dtype]
        planes = packing.plane_specs(self.shape, self.form)
        specs = dict(zip(coding.plane_names, planes, strict=True))
        for name, block in coding.grids.items():
            is_multiple = f"super_{name}" in coding.grids
            specs[name] = Spec(grid(self.shape, block), int8 if is_multiple else storage)
        return specs | ({"global_scale": Spec((), float32)} if self.scheme.global_scale else {})


class Packed(NamedTuple):
    encoding: Encoding
    parts: tuple[Tensor, ...]
    """Plain tensors, in the order of the encoding's `part_specs`."""

    def floats(self) -> Tensor:
        encoding = self.encoding
        attributes = encoding.coding.attributes
        stored = apply(
            _dequantize, *self.parts, shape=encoding.shape, dtype=encoding.dtype, **attributes
        )
        return permuted(stored, encoding.order)

    def affine(self) -> Affine:
        coding = self.encoding.coding
        return coding.decoded(coding.named(self.parts))

    def scales(self) -> Tensor:
        """Each block's whole factor, in float32."""
        return self.affine().scales


def packed_from(stored: Tensor, encoding: Encoding) -> Packed:
    """Quantize a plain tensor whose axes are in the stored order."""
    options = {"calibration": encoding.calibration, "two_level": encoding.scheme.global_scale}
    return Packed(encoding, apply_many(_quantize, stored, **options, **encoding.coding.attributes))


def updated(old: Packed, stored: Tensor) -> Packed:
    """`packed_from`, for new values of `old`: those that haven't changed stay where they can."""
    encoding = old.encoding
    if stored.size == 0:
        return old
    attributes = encoding.coding.attributes | {"calibration": encoding.calibration}
    return Packed(encoding, apply_many(_requantize, stored, *old.parts, **attributes))


def _with_scales(x: Tensor, chosen: Parts, coding: Coding) -> tuple[Tensor, ...]:
    """The parts of `x`, for scales and offsets that are already chosen."""
    blocks = Blocks(x.shape, coding.block)
    exact = coding.decoded(chosen).codes(blocks.split(converted(x, float32)), blocks)
    codes = reshaped(formats.encode(exact, coding.form), x.shape)
    others = (chosen[name] for name in (*coding.grids, "global_scale") if name in chosen)
    return *packing.pack(codes, coding.run, coding.form), *others


@composite()
def _quantize(x: Tensor, *, calibration: str, two_level: bool, **fields: Any) -> tuple[Tensor, ...]:
    coding = Coding(**fields)
    exact = ranged(x, coding, calibration)
    shared = global_scale_for(exact, coding.scale_dtype) if two_level else None
    return _with_scales(x, calibrated(x, exact, coding, calibration, shared), coding)


@composite()
def _requantize(x: Tensor, *parts: Tensor, calibration: str, **fields: Any) -> tuple[Tensor, ...]:
    """Quantize `x`, an update of `parts`, without disturbing the unchanged elements.

    Calibrating again on rounded values would shift the scales. So a block with an unchanged element
    keeps its scale, unless a new one gives a smaller error. A super-block's blocks choose together.
    """
    coding = Coding(**fields)
    old, units = coding.named(parts), Blocks(x.shape, coding.super_block or coding.block)
    shared = old.get("global_scale")

    def floats(parts: tuple[Tensor, ...]) -> Tensor:
        return apply(_dequantize, *parts, shape=x.shape, dtype=x.dtype, **fields)

    def errors(chosen: Parts) -> Tensor:
        rounded = floats(_with_scales(x, chosen, coding))
        return units.peaks(converted(rounded, float32) - converted(x, float32))

    exact = ranged(x, coding, calibration)
    new = calibrated(x, exact, coding, calibration, shared)
    has_unchanged = units.peaks(converted(where(floats(parts) == x, x, 0), float32)) > 0
    old_errors = errors(old)
    keeps = has_unchanged & (old_errors <= errors(new))
    for name, block in coding.grids.items():
        mask = Blocks(old[name].shape, grid(units.block, block)).spread(keeps)
        new[name] = where(mask, old[name], new[name])
    kept = _with_scales(x, new, coding)
    if shared is None:
        return kept
    fresh = apply_many(_quantize, x, calibration=calibration, two_level=True, **fields)
    fits = exact.scales / shared <= formats.GREATEST_RELATIVE_SCALE.get(coding.scale_dtype, 1.0)
    serves = has_unchanged.any() & ((old_errors == 0) | fits).all()
    return tuple(where(serves, *pair) for pair in zip(kept, fresh, strict=True))


@composite()
def _dequantize(*parts: Tensor, shape: Shape, dtype: DType, **fields: Any) -> Tensor:
    coding = Coding(**fields)
    codes = packing.unpack(parts[: len(coding.plane_names)], shape, coding.run, coding.form)
    values = coding.values(formats.decode(codes, coding.form), coding.named(parts))
    if dtype is float16:  # Rounding to a code can pass the greatest float16.
        values = where(abs(values) < 2.0**17, clip(values, -65504.0, 65504.0), values)
    return reshaped(converted(values, dtype), shape)
