"""How close a result must be to its reference."""

from __future__ import annotations

import numpy as np

from ingle.core import dtypes
from ingle.core.dtypes import Array, DType
from ingle.core.host_data import convert
from ingle.functions.dtype_info import finfo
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
    keeps_subnormals: bool = True,
    allowance: Array | float = 0.0,
) -> None:
    """Check `actual` against a more precise `expected`, to a few roundings of its own dtype.

    A `slack` of 0 allows one rounding only. Errors count against the greatest finite element
    unless `elementwise`. NaN and the infinities must match exactly. Unless `keeps_subnormals`,
    a subnormal number may have become zero. `allowance` is a further absolute error, unless the
    slack is 0.
    """
    if actual.shape != expected.shape:
        raise AssertionError(f"the shape is {actual.shape}, not {expected.shape}")
    dtype = dtypes.as_dtype(actual.dtype)
    got, wanted = widened(actual), widened(convert(expected, dtype))
    with np.errstate(all="ignore"):
        margin = _margin(wanted, dtype, slack, elementwise) if dtype.is_inexact and slack else None
        margin = None if margin is None else margin + allowance
        good = _close(got.real, wanted.real, margin) & _close(got.imag, wanted.imag, margin)
        if dtype.kind == "float" and not keeps_subnormals:
            good |= (got == 0) & (np.abs(wanted) < finfo(dtype).tiny)
        if dtype.kind == "float" and signed_zeros:
            good &= (wanted != 0) | (np.signbit(got) == np.signbit(wanted))
    if not good.all():
        wrong = [tuple(index) for index in np.argwhere(~good)[:5].tolist()]
        listed = "; ".join(f"{got[index]} for {wanted[index]} at {index}" for index in wrong)
        raise AssertionError(f"{(~good).sum()} of {good.size} elements are wrong: {listed}")


def _margin(wanted: Array, dtype: DType, slack: float, elementwise: bool) -> Array:
    limits = finfo(dtype)
    parts = np.abs([wanted.real, wanted.imag])
    sizes = np.where(np.isfinite(parts), parts, 0).max(0)
    scale = sizes if elementwise else sizes.max(initial=0) or 1
    relative = slack * _EPSILONS[limits.bits // 8] * limits.eps
    return np.asarray(relative * scale + limits.tiny)


def _close(a: Array, b: Array, margin: Array | None) -> Array:
    same = (a == b) | ((a != a) & (b != b))
    return np.asarray(same if margin is None else same | (np.abs(a - b) <= margin))
