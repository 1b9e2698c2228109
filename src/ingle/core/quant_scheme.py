"""How a tensor is quantized: the format of its codes, and which elements share a scale."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ingle.core.dtypes import DTypeLike, as_dtype
from ingle.core.errors import ArgumentError, IngleError
from ingle.core.public import public
from ingle.core.shapes import Shape, as_integers


@public("ingle")
class QuantizationError(IngleError, ValueError):
    """A tensor can't be quantized with a scheme."""


class CodeFormat(NamedTuple):
    bits: int
    low: float
    high: float
    mantissa_bits: int | None = None
    """`None` for an integer."""

    @property
    def per_byte(self) -> int:
        return 8 // self.bits


CODE_FORMATS = {
    "q8s": CodeFormat(8, -127, 127),
    "q4s": CodeFormat(4, -7, 7),
    "q2s": CodeFormat(2, -1, 1),
    "q8f": CodeFormat(8, -128, 127),
    "q4f": CodeFormat(4, -8, 7),
    "q2f": CodeFormat(2, -2, 1),
    "e4m3": CodeFormat(8, -448, 448, 3),
    "e5m2": CodeFormat(8, -57344, 57344, 2),
    "e2m1": CodeFormat(4, -6, 6, 1),
}
SCALE_FORMATS = ("float32", "float16", "bfloat16", "e4m3", "e8m0")
CALIBRATIONS = ("minmax", "absmean")


def choice(setting: str, given: object, choices: Collection[str]) -> str:
    if (name := str(given).strip().lower()) not in choices:
        raise ArgumentError(f"quantize: {setting} is one of {', '.join(choices)}, not {given!r}")
    return name


@public("ingle")
@dataclass(frozen=True, init=False)
class QuantScheme:
    """Symmetric quantization: each element is a code of format `value`, times a scale.

    The elements of each `block` share a scale; without one, the whole tensor's do. A block with
    fewer axes than the tensor covers the last ones. With `global_scale`, the blocks' scales are
    stored relative to one more in float32, which keeps narrow ones within their range.
    """

    value: str
    block: Shape | None
    scale_dtype: str
    global_scale: bool

    def __init__(
        self,
        value: str = "q8s",
        block: int | Sequence[int] | None = None,
        scale_dtype: DTypeLike = "float32",
        global_scale: bool = False,
    ) -> None:
        sizes = None if block is None else as_integers("QuantScheme", "the block", block)
        if sizes is not None and min(sizes, default=1) < 1:
            raise ArgumentError(f"QuantScheme: a block's sizes must be at least 1, not {sizes}")
        scale = scale_dtype if isinstance(scale_dtype, str) else as_dtype(scale_dtype)
        vars(self).update(
            value=choice("the value", value, CODE_FORMATS),
            block=sizes,
            scale_dtype=choice("scale_dtype", scale, SCALE_FORMATS),
            global_scale=bool(global_scale),
        )

    def block_for(self, shape: Shape) -> Shape:
        """The block's size along each axis of a tensor."""
        if self.block is None:
            return tuple(max(size, 1) for size in shape)
        block = (1,) * (len(shape) - len(self.block)) + self.block
        if len(block) > len(shape) or any(n % b for n, b in zip(shape, block, strict=True)):
            raise QuantizationError(f"quantize: the block {self.block} doesn't divide {shape}")
        return block


def as_scheme(scheme: QuantScheme | str) -> QuantScheme:
    """A value's name stands for a scheme with one scale."""
    return scheme if isinstance(scheme, QuantScheme) else QuantScheme(scheme)
