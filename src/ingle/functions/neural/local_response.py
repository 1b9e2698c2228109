"""Normalisation by the neighbouring channels."""

from __future__ import annotations

from ingle.core import dtypes
from ingle.core.errors import ArgumentError, ShapeError
from ingle.core.shapes import as_integer
from ingle.functions.arguments import as_real
from ingle.functions.elementwise.logic import where
from ingle.functions.precision import widened
from ingle.functions.repetition import pad
from ingle.functions.shape.indexing import unfold
from ingle.ir.checks import FLOAT, check_kind
from ingle.tensor.dispatch import filled
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import converted
from ingle.tensor.tensor import Tensor

_SQUARING_RANGE = {dtypes.float32: (2.0**56, 2.0**-68), dtypes.float64: (2.0**500, 2.0**-524)}
"""The greatest magnitude whose squares are safe to add, and a factor that brings any in range."""


def local_response_norm(
    x: Tensor, /, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """`x / (k + alpha * mean(x**2)) ** beta`, with the mean over `size` channels around each.

    `x` is `(batch, channels, ...)`. Channels beyond the ends count as 0.
    """
    op = "local_response_norm"
    check_kind(op, check_tensor(op, x).dtype, FLOAT)
    if x.ndim < 2:
        raise ShapeError(f"{op}: needs shape (batch, channels, ...), got {x.shape}")
    if (size := as_integer(op, "size", size)) < 1:
        raise ArgumentError(f"{op}: size must be at least 1, not {size}")
    alpha, beta, k = as_real(op, "alpha", alpha), as_real(op, "beta", beta), as_real(op, "k", k)
    if not x.size:
        return x.copy()
    wide = widened(x)
    widths = [(size // 2, (size - 1) // 2) if axis == 1 else (0, 0) for axis in range(x.ndim)]
    windows = unfold(pad(wide, widths), size, axis=1)
    limit, factor = _SQUARING_RANGE[wide.dtype]
    is_huge = abs(windows.detach()).max(-1) > limit
    one = filled((), 1, wide.dtype, x.device)
    scale = where(is_huge, factor, one)
    base = k * scale * scale + ((windows * scale[..., None]) ** 2).mean(-1) * alpha
    restored = where(is_huge, (one * factor) ** (2 * beta - 1), one)
    return converted(wide * scale * base**-beta * restored, x.dtype)
