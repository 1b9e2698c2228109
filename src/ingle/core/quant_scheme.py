"""How a tensor is quantized: the format of its codes, and which elements share a scale."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import zip_longest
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
    table: tuple[int, ...] = ()
    """The value of each code from the least, if they aren't evenly spaced."""

    @property
    def low_bits(self) -> int:
        """Those that are packed into bytes. The rest of a 3-, 5- or 6-bit code is kept apart."""
        return 1 << (self.bits.bit_length() - 1)

    @property
    def per_byte(self) -> int:
        return 8 // self.low_bits

    @property
    def is_asymmetric(self) -> bool:
        """Its codes have no sign, and each block has an offset."""
        return self.low == 0


_WIDTHS = (8, 6, 5, 4, 3, 2)
_NONLINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
"""The values of GGUF's IQ4 types, which lie closer together near zero."""
CODE_FORMATS = {
    **{f"q{n}s": CodeFormat(n, 1 - 2 ** (n - 1), 2 ** (n - 1) - 1) for n in _WIDTHS},
    **{f"q{n}f": CodeFormat(n, -(2 ** (n - 1)), 2 ** (n - 1) - 1) for n in _WIDTHS},
    **{f"q{n}a": CodeFormat(n, 0, 2**n - 1) for n in _WIDTHS},
    "q4n": CodeFormat(4, _NONLINEAR[0], _NONLINEAR[-1], table=_NONLINEAR),
    "e4m3": CodeFormat(8, -448, 448, 3),
    "e5m2": CodeFormat(8, -57344, 57344, 2),
    "e2m1": CodeFormat(4, -6, 6, 1),
}
SIGNED_SCALE_FORMATS = ("float32", "float16", "bfloat16")
SCALE_FORMATS = (*SIGNED_SCALE_FORMATS, "e4m3", "e8m0")
CALIBRATIONS = ("minmax", "absmean", "search")


def choice(setting: str, given: object, choices: Collection[str]) -> str:
    if (name := str(given).strip().lower()) not in choices:
        raise ArgumentError(f"quantize: {setting} is one of {', '.join(choices)}, not {given!r}")
    return name


@public("ingle")
@dataclass(frozen=True, init=False)
class QuantScheme:
    """Each element is a code of format `value`, times a scale, plus an offset if it is asymmetric.

    The elements of each `block` share a scale; without one, the whole tensor's do. A block with
    fewer axes than the tensor covers the last ones. With `global_scale`, the blocks' scales are
    stored relative to one more in float32, which keeps narrow ones within their range. With a
    `super_block`, they take a byte each, as multiples of a `scale_dtype` scale that it shares.
    """

    value: str
    block: Shape | None
    scale_dtype: str
    global_scale: bool
    super_block: Shape | None = None

    def __init__(
        self,
        value: str = "q8s",
        block: int | Sequence[int] | None = None,
        scale_dtype: DTypeLike = "float32",
        global_scale: bool = False,
        super_block: int | Sequence[int] | None = None,
    ) -> None:
        scale = scale_dtype if isinstance(scale_dtype, str) else as_dtype(scale_dtype)
        vars(self).update(
            value=choice("the value", value, CODE_FORMATS),
            block=_sizes("block", block),
            scale_dtype=choice("scale_dtype", scale, SCALE_FORMATS),
            global_scale=bool(global_scale),
            super_block=_sizes("super-block", super_block),
        )
        self._check_levels()

    def _check_levels(self) -> None:
        inner, outer = self.block, self.super_block
        is_plain = self.scale_dtype in SIGNED_SCALE_FORMATS and not self.global_scale
        if not is_plain and (outer is not None or CODE_FORMATS[self.value].is_asymmetric):
            raise ArgumentError(
                "QuantScheme: offsets and super-blocks need a scale_dtype of "
                f"{', '.join(SIGNED_SCALE_FORMATS)} and no global_scale, unlike {self}"
            )
        if outer is None:
            return
        axes = zip_longest(reversed(outer), reversed(inner or ()), fillvalue=1)
        if inner is None or any(size % extent for size, extent in axes):
            raise ArgumentError(
                f"QuantScheme: the super-block {outer} must be made of whole blocks, not of {inner}"
            )

    def block_for(self, shape: Shape) -> Shape:
        """The block's size along each axis of a tensor."""
        if self.block is None:
            return tuple(max(size, 1) for size in shape)
        return _fitted("block", self.block, shape)

    def super_block_for(self, shape: Shape) -> Shape | None:
        """The super-block's size along each axis of a tensor."""
        return None if self.super_block is None else _fitted("super-block", self.super_block, shape)


def _sizes(kind: str, given: int | Sequence[int] | None) -> Shape | None:
    sizes = None if given is None else as_integers("QuantScheme", f"the {kind}", given)
    if sizes is not None and min(sizes, default=1) < 1:
        raise ArgumentError(f"QuantScheme: a {kind}'s sizes must be at least 1, not {sizes}")
    return sizes


def _fitted(kind: str, sizes: Shape, shape: Shape) -> Shape:
    block = (1,) * (len(shape) - len(sizes)) + sizes
    if len(block) > len(shape) or any(n % b for n, b in zip(shape, block, strict=True)):
        raise QuantizationError(f"quantize: the {kind} {sizes} doesn't divide {shape}")
    return block


def as_scheme(scheme: QuantScheme | str) -> QuantScheme:
    """A value's name stands for a scheme with one scale."""
    return scheme if isinstance(scheme, QuantScheme) else QuantScheme(scheme)
