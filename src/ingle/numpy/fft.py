"""`numpy.fft`: discrete Fourier transforms."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import ingle
from ingle.core import dtypes
from ingle.core.errors import ArgumentError
from ingle.device.device import DeviceLike
from ingle.functions.precision import widened
from ingle.numpy.arrays import ArrayLike, ndarray, wrap
from ingle.numpy.conversion import cast, deliver, tensor
from ingle.numpy.creation import arange
from ingle.numpy.defaults import inexact_for
from ingle.numpy.errors import one_axis, refuse_name, some_axes
from ingle.numpy.tiling import roll
from ingle.tensor.tensor import Tensor

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift",
    "ihfft", "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip


def _signal(op: str, a: ArrayLike) -> Tensor:
    x = tensor(a)
    x = widened(cast(x, inexact_for(x.dtype)))
    takes_reals = op.startswith(("rfft", "ihfft"))
    return (
        x
        if takes_reals
        else cast(x, dtypes.sized("complex", 2 * dtypes.real_part(x.dtype).itemsize))
    )


def _along(op: str, a: ArrayLike, n: int | None, axis: int, norm: Any, out: Any) -> ndarray:
    x = _signal(op, a)
    transform = getattr(ingle.fft, op)
    found = transform(x, n=n, axis=one_axis(op, axis, x.ndim), norm=norm or "backward")
    return deliver(op, found, out)


def _over(op: str, a: ArrayLike, s: Any, axes: Any, norm: Any, out: Any) -> ndarray:
    x = _signal(op, a)
    axes = some_axes(op, range(-len(s), 0) if axes is None and s is not None else axes, x.ndim)
    sizes = None if s is None else tuple(s)
    return deliver(op, getattr(ingle.fft, op)(x, s=sizes, axes=axes, norm=norm or "backward"), out)


def fft(
    a: ArrayLike, n: int | None = None, axis: int = -1, norm: Any = None, out: Any = None
) -> ndarray:
    return _along("fft", a, n, axis, norm, out)


def ifft(
    a: ArrayLike, n: int | None = None, axis: int = -1, norm: Any = None, out: Any = None
) -> ndarray:
    return _along("ifft", a, n, axis, norm, out)


def rfft(
    a: ArrayLike, n: int | None = None, axis: int = -1, norm: Any = None, out: Any = None
) -> ndarray:
    return _along("rfft", a, n, axis, norm, out)


def irfft(
    a: ArrayLike, n: int | None = None, axis: int = -1, norm: Any = None, out: Any = None
) -> ndarray:
    return _along("irfft", a, n, axis, norm, out)


def hfft(
    a: ArrayLike, n: int | None = None, axis: int = -1, norm: Any = None, out: Any = None
) -> ndarray:
    return _along("hfft", a, n, axis, norm, out)


def ihfft(
    a: ArrayLike, n: int | None = None, axis: int = -1, norm: Any = None, out: Any = None
) -> ndarray:
    return _along("ihfft", a, n, axis, norm, out)


def fftn(
    a: ArrayLike, s: Any = None, axes: Any = None, norm: Any = None, out: Any = None
) -> ndarray:
    return _over("fftn", a, s, axes, norm, out)


def fft2(
    a: ArrayLike, s: Any = None, axes: Any = (-2, -1), norm: Any = None, out: Any = None
) -> ndarray:
    return _over("fftn", a, s, axes, norm, out)


def ifftn(
    a: ArrayLike, s: Any = None, axes: Any = None, norm: Any = None, out: Any = None
) -> ndarray:
    return _over("ifftn", a, s, axes, norm, out)


def ifft2(
    a: ArrayLike, s: Any = None, axes: Any = (-2, -1), norm: Any = None, out: Any = None
) -> ndarray:
    return _over("ifftn", a, s, axes, norm, out)


def rfftn(
    a: ArrayLike, s: Any = None, axes: Any = None, norm: Any = None, out: Any = None
) -> ndarray:
    return _over("rfftn", a, s, axes, norm, out)


def rfft2(
    a: ArrayLike, s: Any = None, axes: Any = (-2, -1), norm: Any = None, out: Any = None
) -> ndarray:
    return _over("rfftn", a, s, axes, norm, out)


def irfftn(
    a: ArrayLike, s: Any = None, axes: Any = None, norm: Any = None, out: Any = None
) -> ndarray:
    return _over("irfftn", a, s, axes, norm, out)


def irfft2(
    a: ArrayLike, s: Any = None, axes: Any = (-2, -1), norm: Any = None, out: Any = None
) -> ndarray:
    return _over("irfftn", a, s, axes, norm, out)


def _check_length(op: str, n: Any) -> None:
    if not hasattr(n, "__index__"):
        raise ArgumentError(f"{op}: n is an integer, not {n!r}")


def fftfreq(n: int, d: Any = 1.0, device: DeviceLike | None = None) -> ndarray:
    _check_length("fftfreq", n)
    return ((arange(n, device=device) + n // 2) % max(n, 1) - n // 2) * (1.0 / (n * d))


def rfftfreq(n: int, d: Any = 1.0, device: DeviceLike | None = None) -> ndarray:
    _check_length("rfftfreq", n)
    return arange(n // 2 + 1, device=device) * (1.0 / (n * d))


def _shifted(op: str, a: ArrayLike, axes: Any, direction: int) -> ndarray:
    x = tensor(a)
    axes = some_axes(op, axes, x.ndim)
    return roll(wrap(x), [direction * (x.shape[each] // 2) for each in axes], axes)


def fftshift(x: ArrayLike, axes: Any = None) -> ndarray:
    return _shifted("fftshift", x, axes, 1)


def ifftshift(x: ArrayLike, axes: Any = None) -> ndarray:
    return _shifted("ifftshift", x, axes, -1)


if not TYPE_CHECKING:
    __getattr__ = functools.partial(refuse_name, __name__)
