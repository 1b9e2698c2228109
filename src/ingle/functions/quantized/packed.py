"""What a quantized tensor stores, and the ops that make, update and read it."""

from __future__ import annotations

from typing import Any, NamedTuple

from ingle.core.dtypes import DType, float16, float32, int8
from ingle.core.quant_scheme import CODE_FORMATS, CodeFormat, QuantScheme
from ingle.core.shapes import Shape
from ingle.functions.elementwise.arithmetic import clip, maximum, minimum
from ingle.functions.elementwise.logic import where
from ingle.functions.quantized import formats, packing
from ingle.ir.op import Spec
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply, apply_many, filled
from ingle.tensor.indexing import converted, permuted, reshaped
from ingle.tensor.tensor import Tensor

PART_NAMES = ("codes", "scales", "global_scale")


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
    def spec(self) -> Spec:
        return Spec(tuple(self.shape[axis] for axis in self.order), self.dtype)

    @property
    def part_specs(self) -> dict[str, Spec]:
        specs = [
            Spec(packing.packed_shape(self.shape, self.form), int8),
            Spec(grid(self.shape, self.block), formats.SCALE_STORAGE[self.scheme.scale_dtype]),
            *[Spec((), float32)] * self.scheme.global_scale,
        ]
        return dict(zip(PART_NAMES, specs, strict=False))

    def op_attributes(self) -> dict[str, Any]:
        scheme = self.scheme
        return {"value": scheme.value, "block": self.block, "scale_dtype": scheme.scale_dtype}


class Packed(NamedTuple):
    encoding: Encoding
    parts: tuple[Tensor, ...]
    """Plain tensors, in the order of `PART_NAMES`."""

    def floats(self) -> Tensor:
        encoding = self.encoding
        attributes = encoding.op_attributes()
        stored = apply(
            _dequantize, *self.parts, shape=encoding.shape, dtype=encoding.dtype, **attributes
        )
        return permuted(stored, encoding.order)

    def scales(self) -> Tensor:
        """Each block's whole factor, in float32."""
        return _factors(self.encoding.scheme.scale_dtype, *self.parts[1:])


def packed_from(stored: Tensor, encoding: Encoding) -> Packed:
    """Quantize a plain tensor whose axes are in the stored order."""
    options = {"calibration": encoding.calibration, "two_level": encoding.scheme.global_scale}
    return Packed(encoding, apply_many(_quantize, stored, **options, **encoding.op_attributes()))


def updated(old: Packed, stored: Tensor) -> Packed:
    """`packed_from`, for new values of `old`: those that haven't changed stay where they can."""
    encoding = old.encoding
    if stored.size == 0:
        return old
    attributes = encoding.op_attributes() | {"calibration": encoding.calibration}
    return Packed(encoding, apply_many(_requantize, stored, *old.parts, **attributes))


def grid(shape: Shape, block: Shape) -> Shape:
    """The number of blocks along each axis."""
    return tuple(size // extent for size, extent in zip(shape, block, strict=True))


def _split(shape: Shape, block: Shape) -> tuple[Shape, Shape]:
    """The shape with each axis split into (blocks, block size), and the scales' broadcast shape."""
    axes = []
    for count, extent in zip(grid(shape, block), block, strict=True):
        axes += [(count, count)] * (count != 1) + [(extent, 1)] * (extent != 1)
    return tuple(size for size, _ in axes), tuple(size for _, size in axes)


def _factors(scale_dtype: str, scales: Tensor, global_scale: Tensor | None = None) -> Tensor:
    decoded = formats.decode_scales(scales, scale_dtype)
    return decoded if global_scale is None else decoded * global_scale


def _two_levels(scales: Tensor, scale_dtype: str) -> tuple[Tensor, Tensor]:
    greatest = formats.GREATEST_RELATIVE_SCALE.get(scale_dtype, 1.0)
    peak = scales.max() if scales.size else filled((), 1, float32, scales.device)
    shared = maximum(peak / greatest, formats.LEAST_SCALE)
    return formats.encode_scales(minimum(scales / shared, greatest), scale_dtype), shared


def _block_magnitudes(x: Tensor, block: Shape, calibration: str = "minmax") -> Tensor:
    """Each block's greatest or mean magnitude, in float32."""
    split, beside = _split(x.shape, block)
    sizes = abs(reshaped(converted(x, float32), split))
    inside = tuple(axis for axis, size in enumerate(split) if size != beside[axis])
    found = sizes.max(inside) if calibration == "minmax" else sizes.mean(inside)
    return reshaped(found, grid(x.shape, block))


def _exact_scales(x: Tensor, value: str, block: Shape, calibration: str) -> Tensor:
    form = CODE_FORMATS[value]
    return _block_magnitudes(x, block, calibration) / ((form.high - form.low) / 2)


def _with_scales(
    x: Tensor, scales: tuple[Tensor, ...], value: str, block: Shape, scale_dtype: str
) -> tuple[Tensor, ...]:
    """The parts of `x`, for scales that are already chosen."""
    form, (split, beside) = CODE_FORMATS[value], _split(x.shape, block)
    blocks = reshaped(converted(x, float32), split)
    factors = reshaped(_factors(scale_dtype, *scales), beside)
    codes = formats.encode(where(factors > 0, blocks / factors, 0), form)
    return packing.pack(reshaped(codes, x.shape), block, form), *scales


@composite()
def _quantize(
    x: Tensor, *, value: str, block: Shape, scale_dtype: str, calibration: str, two_level: bool
) -> tuple[Tensor, ...]:
    exact = _exact_scales(x, value, block, calibration)
    if two_level:
        scales: tuple[Tensor, ...] = _two_levels(exact, scale_dtype)
    else:
        scales = (formats.encode_scales(exact, scale_dtype),)
    return _with_scales(x, scales, value, block, scale_dtype)


@composite()
def _requantize(
    x: Tensor, *old: Tensor, value: str, block: Shape, scale_dtype: str, calibration: str
) -> tuple[Tensor, ...]:
    """Quantize `x`, an update of the parts `old`, without disturbing the unchanged elements.

    Calibrating again on rounded values would shift the scales. So a block with an unchanged element
    keeps its scale, unless a new one gives a smaller error.
    """
    scheme: dict[str, Any] = {"value": value, "block": block, "scale_dtype": scale_dtype}
    shared = old[2:]

    def floats(parts: tuple[Tensor, ...]) -> Tensor:
        return apply(_dequantize, *parts, shape=x.shape, dtype=x.dtype, **scheme)

    def errors(scales: Tensor) -> Tensor:
        rounded = floats(_with_scales(x, (scales, *shared), **scheme))
        return _block_magnitudes(converted(rounded, float32) - converted(x, float32), block)

    fresh = apply_many(_quantize, x, calibration=calibration, two_level=bool(shared), **scheme)
    scales, greatest = fresh[1], formats.GREATEST_RELATIVE_SCALE.get(scale_dtype, 1.0)
    if shared:
        relative = _exact_scales(x, value, block, calibration) / shared[0]
        scales = formats.encode_scales(minimum(relative, greatest), scale_dtype)
    has_unchanged = _block_magnitudes(where(floats(old) == x, x, 0), block) > 0
    old_errors = errors(old[1])
    keeps = has_unchanged & (old_errors <= errors(scales))
    kept = _with_scales(x, (where(keeps, old[1], scales), *shared), **scheme)
    if not shared:
        return kept
    serves = has_unchanged.any() & ((old_errors == 0) | (relative <= greatest)).all()
    return tuple(where(serves, *pair) for pair in zip(kept, fresh, strict=True))


@composite()
def _dequantize(
    codes: Tensor,
    *scales: Tensor,
    value: str,
    block: Shape,
    scale_dtype: str,
    shape: Shape,
    dtype: DType,
) -> Tensor:
    form, (split, beside) = CODE_FORMATS[value], _split(shape, block)
    unscaled = formats.decode(reshaped(packing.unpack(codes, shape, block, form), split), form)
    factors = reshaped(_factors(scale_dtype, *scales), beside)
    values = unscaled * factors
    if dtype is float16:  # Rounding to a code can pass the greatest float16.
        values = where(abs(values) < 2.0**17, clip(values, -65504.0, 65504.0), values)
    return reshaped(converted(values, dtype), shape)
