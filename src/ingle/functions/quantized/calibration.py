"""Choosing each block's scale and offset."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

from ingle.core.dtypes import float32
from ingle.core.quant_scheme import SIGNED_SCALE_FORMATS, CodeFormat
from ingle.functions.elementwise.arithmetic import maximum
from ingle.functions.elementwise.logic import isfinite, where
from ingle.functions.elementwise.transcendental import sqrt
from ingle.functions.quantized import formats
from ingle.functions.quantized.blocks import Blocks
from ingle.functions.quantized.coding import Affine, Coding, Parts
from ingle.tensor.dispatch import filled
from ingle.tensor.indexing import converted
from ingle.tensor.tensor import Tensor

_STRETCHES = 7
"""How many scales are tried for each way of lining a block up with the codes."""


def ranged(x: Tensor, coding: Coding, calibration: str) -> Affine:
    """The exact map that fits the codes' range to each block's. A search starts from "minmax"."""
    form, blocks = coding.form, Blocks(x.shape, coding.block)
    split, half = blocks.split(converted(x, float32)), (form.high - form.low) / 2
    if not form.is_asymmetric:
        reach = form.high if form.table else half
        method = "mean" if calibration == "absmean" else "max"
        return Affine(blocks.reduced(method, abs(split)) / reach)
    if calibration == "absmean":
        centre = blocks.reduced("mean", split)
        radius = blocks.reduced("mean", abs(split - blocks.beside(centre)))
        return Affine(radius / half, centre - radius)
    least = blocks.reduced("min", split)
    return Affine(blocks.reduced("max", split) / form.high - least / form.high, least)


def global_scale_for(exact: Affine, scale_dtype: str) -> Tensor:
    scales, greatest = exact.scales, formats.GREATEST_RELATIVE_SCALE.get(scale_dtype, 1.0)
    peak = scales.max() if scales.size else filled((), 1, float32, scales.device)
    return maximum(peak / greatest, formats.LEAST_SCALE)


def calibrated(
    x: Tensor, exact: Affine, coding: Coding, calibration: str, global_scale: Tensor | None
) -> Parts:
    """All the parts but the codes, from the map that `ranged` gave."""
    covering = coding.covering(exact, global_scale)
    if calibration != "search" or x.size == 0:
        return covering

    def storable(affine: Affine) -> Affine:
        # A super-block's unit isn't known until all of its blocks have chosen.
        is_direct = coding.super_block is None
        return coding.decoded(coding.closest(affine, global_scale)) if is_direct else affine

    search = _Search(converted(x, float32), coding, storable)
    has_signs = coding.scale_dtype in SIGNED_SCALE_FORMATS and global_scale is None
    first = exact if coding.super_block is not None else coding.decoded(covering)
    return coding.closest(search.best(first, has_signs), global_scale)


class _Search:
    """Rounds each block with several scales, refits each by least squares, and keeps the best.

    An error counts for more at a greater magnitude, as in llama.cpp. Errors are taken relative to
    the block's peak, so that their squares stay within float32.
    """

    def __init__(self, x: Tensor, coding: Coding, storable: Callable[[Affine], Affine]) -> None:
        self._form, self._storable = coding.form, storable
        self._blocks = blocks = Blocks(x.shape, coding.block)
        self._x = blocks.split(x)
        self._least, self._greatest = (blocks.reduced(each, self._x) for each in ("min", "max"))
        self._peak = maximum(maximum(self._greatest, -self._least), formats.LEAST_SCALE)
        sizes = abs(self._x) / blocks.beside(self._peak)
        typical = sqrt(blocks.reduced("mean", sizes * sizes))
        self._weights = sizes + blocks.beside(typical)
        self._total = self._sum(self._weights)

    def _sum(self, terms: Tensor) -> Tensor:
        return self._blocks.reduced("sum", terms)

    def best(self, first: Affine, has_signs: bool) -> Affine:
        """A block that isn't finite, or whose scale can't be stored, keeps `first`."""
        starts = (self._storable(each) for each in self._starts(has_signs))
        found = functools.reduce(_better, map(self._refitted, starts), self._refitted(first))
        best = _better(found, self._refitted(found[0]))[0]
        return _chosen(isfinite(found[1]), best, first)

    def _starts(self, has_signs: bool) -> Iterator[Affine]:
        form, least, greatest = self._form, self._least, self._greatest
        if form.is_asymmetric:
            for below, above in _overhangs():
                scales = (greatest - least) / (form.high + below + above)
                yield Affine(scales, least + below * scales)
            return
        extreme = where(greatest >= -least, greatest, least)
        for stretch in _stretches(form):
            if has_signs and form.low != -form.high:  # A negative scale mirrors the codes.
                yield Affine(extreme / (form.low * stretch))
                yield Affine(extreme / (form.high * stretch))
            else:
                yield Affine(maximum(greatest / form.high, least / form.low) / stretch)

    def _refitted(self, start: Affine) -> tuple[Affine, Tensor]:
        """The best map for the codes that `start` gives, and its error with them."""
        blocks, peak = self._blocks, self._peak
        codes = formats.nearest(start.codes(self._x, blocks), self._form)
        residuals = (self._x - start.values(codes, blocks)) / blocks.beside(peak)
        weighted = self._weights * codes
        qq, qr = self._sum(weighted * codes), self._sum(weighted * residuals)
        rr = self._sum(self._weights * residuals * residuals)
        if start.offsets is None:
            new = self._storable(Affine(start.scales + where(qq > 0, qr / qq, 0) * peak))
            step = (new.scales - start.scales) / peak
            return _better((start, rr), (new, rr + step * (step * qq - 2 * qr)))
        q, r, total = self._sum(weighted), self._sum(self._weights * residuals), self._total
        spread = total * qq - q * q
        step = where(spread > 1e-4 * total * qq, (total * qr - q * r) / spread, 0)
        shift = (r - step * q) / total
        new = self._storable(Affine(start.scales + step * peak, start.offsets + shift * peak))
        assert new.offsets is not None
        step, shift = (new.scales - start.scales) / peak, (new.offsets - start.offsets) / peak
        change = step * (step * qq + 2 * (shift * q - qr)) + shift * (shift * total - 2 * r)
        return _better((start, rr), (new, rr + change))


def _stretches(form: CodeFormat) -> list[float]:
    """Where a block's extreme may land, as multiples of the last code: about a step either way."""
    reach = 0.15 if form.table or form.mantissa_bits else min(1 / form.high, 0.4)
    return [1 + reach * (2 * place / (_STRETCHES - 1) - 1) for place in range(_STRETCHES)]


def _overhangs() -> list[tuple[float, float]]:
    """How many steps a block's least and greatest may lie beyond the codes."""
    steps = (-0.4, -0.1, 0.2, 0.5)
    return [(below, above) for below in steps for above in steps]


def _chosen(condition: Tensor, x: Affine, y: Affine) -> Affine:
    pairs = zip(x, y, strict=True)
    return Affine(*(where(condition, a, b) for a, b in pairs if a is not None and b is not None))


def _better(old: tuple[Affine, Tensor], new: tuple[Affine, Tensor]) -> tuple[Affine, Tensor]:
    wins = new[1] < old[1]
    return _chosen(wins, new[0], old[0]), where(wins, new[1], old[1])
