"""How close a result must be to its reference."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from ingle.core import dtypes
from ingle.core.dtypes import Array
from ingle.core.host_data import convert
from ingle.testing.inputs import widened

_EPSILONS = {2: 2, 4: 16, 8: 16}
"""The tolerance by a float's width. Half types compute in float32, and so round only once."""


def assert_close(
    actual: Array,
    expected: Array,
    *,
    slack: float = 1,
    elementwise: bool = False,
    signed_zeros: bool = False,
) -> None:
    """Check `actual` against a more precise `expected`, to a few roundings of its own dtype.

    A `slack` of 0 allows one rounding only. Errors count against the greatest finite element
    unless `elementwise`. NaN and the infinities must match exactly.
    """
    if actual.shape != expected.shape:
        raise AssertionError(f"the shape is {actual.shape}, not {expected.shape}")
    dtype = dtypes.as_dtype(actual.dtype)
    got, wanted = widened(actual), widened(convert(expected, dtype))
    with np.errstate(all="ignore"):
        good = _same(got.real, wanted.real) & _same(got.imag, wanted.imag)
        if dtype.is_inexact and slack:
            limits = ml_dtypes.finfo(dtypes.real_part(dtype).numpy)
            sizes = np.where(np.isfinite(wanted), np.abs(wanted), 0)
            scale = sizes if elementwise else sizes.max(initial=0)
            relative = slack * _EPSILONS[limits.bits // 8] * float(limits.eps)
            floor = float(limits.tiny) if elementwise or scale else relative
            good |= np.abs(got - wanted) <= relative * scale + floor
        if dtype.kind == "float" and signed_zeros:
            good &= (wanted != 0) | (np.signbit(got) == np.signbit(wanted))
    if not good.all():
        wrong = [tuple(index) for index in np.argwhere(~good)[:5].tolist()]
        listed = "; ".join(f"{got[index]} for {wanted[index]} at {index}" for index in wrong)
        raise AssertionError(f"{(~good).sum()} of {good.size} elements are wrong: {listed}")


def _same(a: Array, b: Array) -> Array:
    return np.asarray((a == b) | ((a != a) & (b != b)))
