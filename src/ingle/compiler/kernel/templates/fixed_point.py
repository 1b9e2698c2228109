"""Sums of floats as sums of integers, which come out the same in any order.

A sum's terms are scaled by its greatest exponent, its peak, so a small sum beside a large one
keeps its precision. They are cut into limbs, which leave room above for the carries.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ingle.compiler.kernel.builder import Register
from ingle.compiler.kernel.loops import ceil_div
from ingle.core import dtypes
from ingle.core.dtypes import DType, int32

_GUARD_BITS = 10


def _shifted(number: Register, count: Register) -> Register:
    """To the left, or for a negative count to the right."""
    width = number.dtype.bits
    distance = (count < 0).select(-count, count)
    held = (distance & (width - 1)).to(number.dtype)
    return (distance < width).select((count < 0).select(number >> held, number << held), 0)


class FixedPoint(NamedTuple):
    dtype: DType
    limb_dtype: DType
    """Unsigned, as atomics want it. A limb holds a signed number's bits."""
    terms_bits: int
    """A sum has up to 2 to this power of terms."""

    @property
    def _fraction_bits(self) -> int:
        return int(np.finfo(self.dtype.numpy).nmant)

    @property
    def _not_finite(self) -> int:
        return (1 << (self.dtype.bits - 1 - self._fraction_bits)) - 1

    @property
    def _limb_bits(self) -> int:
        return self.limb_dtype.bits - 1 - self.terms_bits

    @property
    def limbs(self) -> int:
        return ceil_div(self._fraction_bits + 1 + _GUARD_BITS, self._limb_bits)

    @property
    def _spare_bits(self) -> int:
        return self.limbs * self._limb_bits - self._fraction_bits - 1

    def _exponent(self, value: Register) -> Register:
        return (value.unsigned() >> self._fraction_bits).to(int32) & self._not_finite

    def peak(self, value: Register) -> Register:
        """The greatest of these is a sum's peak. It is 0 only for -0.0, which changes no sum."""
        is_neutral = value.unsigned().eq(1 << (self.dtype.bits - 1))
        return is_neutral.select(0, self._exponent(value).at_least(1))

    def is_finite(self, value: Register) -> Register:
        return self._exponent(value) < self._not_finite

    def is_exact(self, value: Register, peak: Register) -> Register:
        """Whether a term keeps all its bits under a peak that is finite."""
        return self.is_finite(value) & (self._exponent(value) >= peak - self._spare_bits)

    def _infinities(self, value: Register) -> list[Register]:
        """A sum that isn't finite only counts its positive and negative infinities. NaN is both."""
        is_nan, is_infinite = value.ne(value), self._exponent(value).eq(self._not_finite)
        signs = ((value > 0) | is_nan, (value < 0) | is_nan)
        up, down = ((each & is_infinite).to(self.limb_dtype) for each in signs)
        return [up | down << 32] if self.limbs == 1 else [up, down]

    def split(self, value: Register, peak: Register) -> list[Register]:
        """A term's limbs, from the least."""
        bits, exponent, top = value.unsigned(), self._exponent(value), 1 << self._fraction_bits
        work = dtypes.sized("unsigned", max(self.dtype.itemsize, self.limb_dtype.itemsize))
        digits = (bits & (top - 1) | (exponent > 0).select(bits.like(top), 0)).to(work)
        shift = exponent.at_least(1) - peak + self._spare_bits
        is_negative = bits >= 1 << (self.dtype.bits - 1)
        infinities, limbs = self._infinities(value), []
        for number in range(self.limbs):
            limb = _shifted(digits, shift - number * self._limb_bits).to(self.limb_dtype)
            limb &= (1 << self._limb_bits) - 1
            instead = infinities[number] if number < len(infinities) else limb.like(0)
            limbs.append(peak.eq(self._not_finite).select(instead, is_negative.select(-limb, limb)))
        return limbs

    def join(self, limbs: Sequence[Register], peak: Register) -> Register:
        """The float for the sums of the terms' limbs."""
        signed = [each.bitcast(dtypes.sized("signed", each.dtype.itemsize)) for each in limbs]
        for number in range(self.limbs - 1):  # With the carries done, only the last step rounds.
            signed[number + 1] += signed[number] >> self._limb_bits
            signed[number] &= (1 << self._limb_bits) - 1
        total = signed[-1].to(self.dtype)
        for limb in reversed(signed[:-1]):
            total = total * 2.0**self._limb_bits + limb.to(self.dtype)
        raw = dtypes.sized("unsigned", self.dtype.itemsize)
        scale = (peak.to(raw) << self._fraction_bits).bitcast(self.dtype)
        total = total * 2.0 ** (1 - self.limbs * self._limb_bits) * scale
        up, down = (limbs[0] << 32, limbs[0] >> 32) if self.limbs == 1 else limbs[:2]
        positive = down.eq(0).select(total.like(math.inf), math.nan)
        total = peak.eq(self._not_finite).select(up.eq(0).select(-math.inf, positive), total)
        return peak.eq(0).select(-0.0, total)
