"""The short-time Fourier transform, and windows for it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from ingle.core import dtypes
from ingle.core.cache import Cache
from ingle.core.dtypes import Array, DType, DTypeLike
from ingle.core.errors import ArgumentError, ShapeError
from ingle.core.shapes import as_integer
from ingle.device.device import DeviceLike
from ingle.functions.arguments import as_choice, as_count
from ingle.functions.elementwise.logic import where
from ingle.functions.precision import inexact_dtype
from ingle.functions.reduce.norms import safe_scale
from ingle.functions.repetition import pad
from ingle.functions.shape.indexing import unfold
from ingle.functions.shape.windows import SlidingWindow, framed, overlap_add
from ingle.functions.signal.fourier import Norm, fft, float_table, ifft, irfft, rfft
from ingle.ir.checks import FLOAT, check_kind
from ingle.tensor.dispatch import filled
from ingle.tensor.host import check_tensor
from ingle.tensor.indexing import broadcasted, converted
from ingle.tensor.tensor import Tensor

_PAD_MODES: dict[str, Any] = {
    "constant": "constant",
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
}
_WINDOWS: Cache[tuple[object, int], Array] = Cache("windows", 1 << 18)
_LEAST_COVERAGE = 1e-11


def _framing(
    op: str, x: Tensor, n_fft: int, hop: int | None, length: int | None, window: Tensor | None
) -> tuple[int, int, Tensor]:
    """The frame's length, the hop, and the window centred in the frame."""
    size = as_integer(op, "n_fft", n_fft)
    hop = size // 4 if hop is None else as_integer(op, "hop_length", hop)
    length = size if length is None else as_integer(op, "win_length", length)
    if hop < 1 or not 0 < length <= size:
        raise ArgumentError(
            f"{op}: needs 0 < win_length <= n_fft and a positive hop_length, "
            f"got {length}, {size} and {hop}"
        )
    dtype: DType = dtypes.real_part(dtypes.accumulator(inexact_dtype(op, x)))
    if window is None:
        window = filled((length,), 1, dtype, x.device)
    check_kind(op, check_tensor(op, window).dtype, FLOAT, "windows")
    if window.shape != (length,):
        raise ShapeError(f"{op}: the window needs win_length={length} elements, not {window.shape}")
    return size, hop, framed(converted(window, dtype), ((size - length) // 2,), (size,))


def stft(
    x: Tensor,
    /,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: Literal["reflect", "constant", "replicate", "circular"] = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
) -> Tensor:
    """The spectrum of each frame of `(..., samples)`, as complex `(..., frequencies, frames)`.

    Frames start `hop_length` apart, by default `n_fft // 4`. `center` pads the signal so that
    they are centred there. A real signal keeps its frequencies from 0 up, unless `onesided=False`.
    """
    size, hop, window = _framing("stft", x, n_fft, hop_length, win_length, window)
    mode = _PAD_MODES[as_choice("stft", "pad_mode", pad_mode, *_PAD_MODES)]
    margin = size // 2 * bool(center)
    if not x.ndim or x.shape[-1] < max(size - 2 * margin, 1):
        raise ShapeError(f"stft: a signal of shape {x.shape} holds no frame of {size}")
    if onesided and x.dtype.kind == "complex":
        raise ArgumentError("stft: a complex signal has no one-sided spectrum")
    if center:
        x = pad(x, [(0, 0)] * (x.ndim - 1) + [(margin, margin)], mode)
    transform = rfft if (x.dtype.kind != "complex" if onesided is None else onesided) else fft
    return transform(unfold(x, size, hop) * window, norm=_norm(normalized)).mT


def _norm(normalized: bool) -> Norm:
    return "ortho" if normalized else "backward"


def istft(
    x: Tensor,
    /,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """The signal whose `stft` is nearest to `x`, cut or padded with zeros to `length`.

    A sample that every window weights by 0 can't be recovered, and is NaN.
    """
    size, hop, window = _framing("istft", x, n_fft, hop_length, win_length, window)
    if onesided is None:
        onesided = x.shape[-2:-1] != (size,)
    frequencies = size // 2 + 1 if onesided else size
    if x.shape[-2:-1] != (frequencies,) or not x.shape[-1]:
        raise ShapeError(f"istft: needs shape (..., {frequencies}, frames), got {x.shape}")
    if hop > (win_length or size):
        raise ArgumentError(f"istft: a hop of {hop} leaves gaps between the windows")
    if onesided and return_complex:
        raise ArgumentError("istft: a one-sided spectrum has no complex signal")
    margin = size // 2 * bool(center)
    covered = (x.shape[-1] - 1) * hop + size - margin
    length = covered - margin if length is None else as_count("istft", "length", length)
    transform = ifft if return_complex else irfft
    frames = transform(x, n=size, axis=-2, norm=_norm(normalized))
    layout, extents = SlidingWindow((size,), (hop,), (margin,), (1,)), (min(length, covered),)
    unit = safe_scale(window, 2, (0,))
    window = window / unit
    squares = broadcasted((window * window)[:, None], frames.shape[-2:])
    coverage = overlap_add(squares, layout, extents)
    signal = overlap_add(frames * window[:, None], layout, extents)
    coverage = where(coverage < _LEAST_COVERAGE, math.nan, coverage) * unit
    return framed(signal / coverage, (0,), (length,))


def _window_values(shape: Callable[[int], Array], length: int) -> Array:
    """Programs make the same window again for each `stft`."""
    if (values := _WINDOWS.get((shape, length))) is None:
        _WINDOWS.put((shape, length), values := shape(length), length)
    return values


def _window(
    op: str,
    shape: Callable[[int], Array],
    length: int,
    periodic: bool,
    dtype: DTypeLike | None,
    device: DeviceLike | None,
) -> Tensor:
    length = as_count(op, "the length", length)
    symmetric = length + (periodic and length > 1)
    return float_table(op, lambda: _window_values(shape, symmetric)[:length], dtype, device)


def hann_window(
    length: int,
    /,
    periodic: bool = True,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """A raised cosine. A periodic window suits `stft`; the other kind is symmetric."""
    return _window("hann_window", np.hanning, length, periodic, dtype, device)


def hamming_window(
    length: int,
    /,
    periodic: bool = True,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Like `hann_window`, from 0.08 up."""
    return _window("hamming_window", np.hamming, length, periodic, dtype, device)


def blackman_window(
    length: int,
    /,
    periodic: bool = True,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Like `hann_window`, with a second cosine that lowers the side lobes."""
    return _window("blackman_window", np.blackman, length, periodic, dtype, device)


def bartlett_window(
    length: int,
    /,
    periodic: bool = True,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Like `hann_window`, but a triangle."""
    return _window("bartlett_window", np.bartlett, length, periodic, dtype, device)
