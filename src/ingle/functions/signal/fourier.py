"""Discrete Fourier transforms.

`n` or `s` cuts the signal, or pads it with zeros, to that length. `norm` names the direction that
is divided by the length; "ortho" divides both by its root. Half types compute in float32.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from ingle.core import dtypes
from ingle.core.dtypes import Array, DTypeLike
from ingle.core.errors import ArgumentError
from ingle.core.promotion import complex_of
from ingle.core.shapes import Axes, Shape, as_integer, as_integers, with_size, wrap_axes
from ingle.device.device import DeviceLike
from ingle.functions.arguments import as_choice, as_real, float_result, host_tables
from ingle.functions.creation import asarray
from ingle.functions.elementwise.complex_numbers import conj, imag, real, to_complex
from ingle.functions.elementwise.logic import where
from ingle.functions.precision import inexact_dtype
from ingle.functions.repetition import roll
from ingle.functions.shape.indexing import positions
from ingle.functions.shape.windows import framed
from ingle.ir import library_ops as library
from ingle.ir.checks import REAL, check_kind
from ingle.ir.op import Call
from ingle.tensor.batching import batching, linear, with_leading_axis
from ingle.tensor.composite import composite
from ingle.tensor.dispatch import apply, scalar
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import converted
from ingle.tensor.placement import alias
from ingle.tensor.rules import gradient
from ingle.tensor.tensor import Tensor

Norm: TypeAlias = Literal["backward", "ortho", "forward"]
Sizes: TypeAlias = Sequence[int] | None


def _rfft_gradient(g: Tensor, axes: Shape, call: Call) -> Tensor:
    whole = framed(g, (0,) * g.ndim, call.inputs[0].shape)
    return real(apply(library.fft, whole, axes=axes, inverse=False))


def _irfft_gradient(g: Tensor, axes: Shape, size: int) -> Tensor:
    spectrum = conj(apply(library.rfft, g, axes=axes))
    frequency = positions(size // 2 + 1, g.device, g.ndim - axes[-1] - 1)
    is_its_own_mirror = frequency * 2 % size == 0
    return where(is_its_own_mirror, spectrum, spectrum * 2)


gradient(library.fft, lambda g, axes, inverse: apply(library.fft, g, axes=axes, inverse=inverse))
gradient(library.rfft, _rfft_gradient)
gradient(library.irfft, _irfft_gradient)
batching(with_leading_axis, library.fft, library.rfft, library.irfft)
linear(library.fft, library.rfft, library.irfft)


def _extent(op: str, x: Tensor, s: Sizes, axes: Sizes, halved: bool = False) -> tuple[Shape, Shape]:
    """The axes to transform, and the shape of the signal. With `halved`, `x` is one-sided."""
    sizes = None if s is None else as_integers(op, "the length", s)
    if axes is None and sizes is not None:
        axes = range(-len(sizes), 0)
    chosen, shape = wrap_axes(op, axes, check_tensor(op, x).ndim), x.shape
    if sizes is None and halved and chosen:
        shape = with_size(shape, chosen[-1], 2 * (shape[chosen[-1]] - 1))
    if sizes is not None and len(sizes) != len(chosen):
        raise ArgumentError(f"{op}: the lengths {sizes} and the axes {chosen} differ in number")
    for axis, size in zip(chosen, sizes or (), strict=False):
        shape = shape if size == -1 else with_size(shape, axis, size)
    if any(shape[axis] < 1 for axis in chosen):
        raise ArgumentError(f"{op}: a signal of shape {shape} has no elements along axes {chosen}")
    return chosen, shape


def _fitted(op: str, x: Tensor, shape: Shape, as_complex: bool) -> Tensor:
    dtype = dtypes.accumulator(inexact_dtype(op, x))
    return framed(converted(x, complex_of(dtype) if as_complex else dtype), (0,) * x.ndim, shape)


@composite(elementwise=True)
def _scaled_parts(z: Tensor, factor: Tensor) -> Tensor:
    """A complex product would turn an infinite part into NaN."""
    return to_complex(real(z) * factor, imag(z) * factor)


gradient(_scaled_parts, lambda g, factor: apply(_scaled_parts, g, factor))


def _scaled(op: str, x: Tensor, shape: Shape, axes: Shape, norm: str, inverse: bool) -> Tensor:
    exponents = {"backward": inverse, "ortho": 0.5, "forward": not inverse}
    exponent = exponents[as_choice(op, "norm", norm or "backward", *exponents)]
    if not exponent:
        return x
    factor: float = math.prod(shape[axis] for axis in axes) ** -exponent
    if x.dtype.kind == "float":
        return x * factor
    return apply(_scaled_parts, x, scalar(factor, dtypes.real_part(x.dtype), x.device))


def _complex(op: str, x: Tensor, s: Sizes, axes: Sizes, norm: str, inverse: bool) -> Tensor:
    axes, shape = _extent(op, x, s, axes)
    signal = _fitted(op, x, shape, as_complex=True)
    result = apply(library.fft, signal, axes=axes, inverse=inverse) if axes else alias(signal)
    return _scaled(op, result, shape, axes, norm, inverse)


def _from_real(op: str, x: Tensor, s: Sizes, axes: Sizes, norm: str, inverse: bool) -> Tensor:
    axes, shape = _extent(op, x, s, axes)
    check_kind(op, x.dtype, REAL)
    result = apply(library.rfft, _fitted(op, x, shape, as_complex=False), axes=axes)
    return _scaled(op, conj(result) if inverse else result, shape, axes, norm, inverse)


def _to_real(op: str, x: Tensor, s: Sizes, axes: Sizes, norm: str, inverse: bool) -> Tensor:
    axes, shape = _extent(op, x, s, axes, halved=True)
    if not axes:
        raise ArgumentError(f"{op}: needs at least one axis to transform")
    size = shape[axes[-1]]
    half = _fitted(op, x, with_size(shape, axes[-1], size // 2 + 1), as_complex=True)
    result = apply(library.irfft, half if inverse else conj(half), axes=axes, size=size)
    return _scaled(op, result, shape, axes, norm, inverse)


def _as_sizes(op: str, n: int | None) -> Sizes:
    if n == -1:  # Only in `s` does that mean the whole axis.
        raise ArgumentError(f"{op}: n must be at least 1, not -1")
    return None if n is None else (n,)


def fft(x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The transform along an axis."""
    return _complex("fft", x, _as_sizes("fft", n), (axis,), norm, inverse=False)


def ifft(x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The inverse of `fft`."""
    return _complex("ifft", x, _as_sizes("ifft", n), (axis,), norm, inverse=True)


def rfft(x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The transform of a real signal: its `n // 2 + 1` frequencies from 0 up."""
    return _from_real("rfft", x, _as_sizes("rfft", n), (axis,), norm, inverse=False)


def irfft(x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The inverse of `rfft`. `n` is the result's length, and even by default."""
    return _to_real("irfft", x, _as_sizes("irfft", n), (axis,), norm, inverse=True)


def hfft(x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The real transform of a Hermitian signal, given its first half. `n` is as for `irfft`."""
    return _to_real("hfft", x, _as_sizes("hfft", n), (axis,), norm, inverse=False)


def ihfft(x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The inverse of `hfft`."""
    return _from_real("ihfft", x, _as_sizes("ihfft", n), (axis,), norm, inverse=True)


def fftn(x: Tensor, /, *, s: Sizes = None, axes: Sizes = None, norm: Norm = "backward") -> Tensor:
    """The transform along some axes; by default, all, or the last `len(s)`."""
    return _complex("fftn", x, s, axes, norm, inverse=False)


def ifftn(x: Tensor, /, *, s: Sizes = None, axes: Sizes = None, norm: Norm = "backward") -> Tensor:
    """The inverse of `fftn`."""
    return _complex("ifftn", x, s, axes, norm, inverse=True)


def rfftn(x: Tensor, /, *, s: Sizes = None, axes: Sizes = None, norm: Norm = "backward") -> Tensor:
    """`fftn` of a real signal, with the last of the axes halved as by `rfft`."""
    return _from_real("rfftn", x, s, axes, norm, inverse=False)


def irfftn(x: Tensor, /, *, s: Sizes = None, axes: Sizes = None, norm: Norm = "backward") -> Tensor:
    """The inverse of `rfftn`."""
    return _to_real("irfftn", x, s, axes, norm, inverse=True)


def fft2(
    x: Tensor, /, *, s: Sizes = None, axes: Sizes = (-2, -1), norm: Norm = "backward"
) -> Tensor:
    """`fftn`, by default along the last two axes."""
    return _complex("fft2", x, s, axes, norm, inverse=False)


def ifft2(
    x: Tensor, /, *, s: Sizes = None, axes: Sizes = (-2, -1), norm: Norm = "backward"
) -> Tensor:
    """The inverse of `fft2`."""
    return _complex("ifft2", x, s, axes, norm, inverse=True)


def rfft2(
    x: Tensor, /, *, s: Sizes = None, axes: Sizes = (-2, -1), norm: Norm = "backward"
) -> Tensor:
    """`rfftn`, by default along the last two axes."""
    return _from_real("rfft2", x, s, axes, norm, inverse=False)


def irfft2(
    x: Tensor, /, *, s: Sizes = None, axes: Sizes = (-2, -1), norm: Norm = "backward"
) -> Tensor:
    """The inverse of `rfft2`."""
    return _to_real("irfft2", x, s, axes, norm, inverse=True)


def float_table(
    op: str, make: Callable[[], Array], dtype: DTypeLike | None, device: DeviceLike | None
) -> Tensor:
    """Numbers that are worked out on the host, in a float dtype."""
    dtype, device = float_result(op, dtype, device)
    with host_tables(op):
        return asarray(make(), dtype=dtype, device=device, copy=True)


def _frequencies(op: str, n: int, d: float) -> Any:
    if as_integer(op, "n", n) < 1 or as_real(op, "d", d) == 0:
        raise ArgumentError(f"{op}: needs n of at least 1 and d other than 0, got {n} and {d}")
    return getattr(np.fft, op)(int(n), d)


def fftfreq(
    n: int, /, *, d: float = 1.0, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> Tensor:
    """The frequency of each element of `fft`, for `n` samples that are `d` apart."""
    return float_table("fftfreq", lambda: _frequencies("fftfreq", n, d), dtype, device)


def rfftfreq(
    n: int, /, *, d: float = 1.0, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> Tensor:
    """The frequency of each element of `rfft`, for `n` samples that are `d` apart."""
    return float_table("rfftfreq", lambda: _frequencies("rfftfreq", n, d), dtype, device)


def _shifted(op: str, x: Tensor, axes: Axes, direction: int) -> Tensor:
    chosen = wrap_axes(op, axes, check_tensor(op, x).ndim)
    return roll(x, [x.shape[axis] // 2 * direction for axis in chosen], axis=chosen)


def fftshift(x: Tensor, /, *, axes: Axes = None) -> Tensor:
    """A spectrum with frequency 0 moved to the middle, along some axes; by default, all."""
    return _shifted("fftshift", x, axes, 1)


def ifftshift(x: Tensor, /, *, axes: Axes = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted("ifftshift", x, axes, -1)
