"""Fourier transforms. ONNX keeps a complex number's parts along a last axis."""

from __future__ import annotations

from typing import Any

import numpy as np

import ingle
from ingle.core.dtypes import Array, DType
from ingle.core.errors import ShapeError
from ingle.core.shapes import wrap_axis
from ingle.functions.precision import widened
from ingle.onnx.context import Context
from ingle.onnx.ops.shapes import single
from ingle.onnx.table import op
from ingle.tensor.tensor import Tensor


def _joined(x: Tensor) -> Tensor:
    if x.shape[-1] not in (1, 2):
        raise ShapeError(f"a signal's last axis holds one or two parts, but its shape is {x.shape}")
    x = widened(x)
    return x[..., 0] if x.shape[-1] == 1 else ingle.to_complex(x[..., 0], x[..., 1])


def _parts(z: Tensor, dtype: DType) -> Tensor:
    parts = [z.real, z.imag] if z.dtype.kind == "complex" else [z]
    return ingle.stack(parts, axis=-1).astype(dtype)


def _transformed(z: Tensor, length: int | None, axis: int, inverse: int, onesided: int) -> Tensor:
    if onesided and not inverse:
        return ingle.fft.rfft(z, n=length, axis=axis)
    z = z if z.dtype.kind == "complex" else ingle.to_complex(z, ingle.zeros_like(z))
    transform = ingle.fft.irfft if onesided else ingle.fft.ifft if inverse else ingle.fft.fft
    return transform(z, n=length, axis=axis)


@op("DFT", reads="length axis")
def dft(
    on: Context, x: Tensor, length: Any = None, axis: Any = None, *, inverse: int, onesided: int
) -> Tensor:
    axis = wrap_axis("DFT", -2 if axis is None else single(axis), x.ndim)
    return _parts(_transformed(_joined(x), single(length), axis, inverse, onesided), x.dtype)


@op("STFT", reads="step length", fixed="window")
def stft(
    on: Context,
    x: Tensor,
    step: Any,
    window: Tensor | None = None,
    length: Any = None,
    *,
    onesided: int,
) -> Tensor:
    signal = widened(x) if x.ndim == 2 else _joined(x)  # PyTorch exports no axis for the parts.
    size = single(length) or (x.shape[1] if window is None else len(window))
    frames = ingle.unfold(signal, size, single(step), axis=1)
    frames = frames if window is None else frames * widened(window)
    return _parts(_transformed(frames, None, -1, 0, onesided), x.dtype)


@op("MelWeightMatrix", reads="bands length rate low high")
def mel_weights(
    on: Context, bands: Any, length: Any, rate: Any, low: Any, high: Any, *, output_datatype: int
) -> Array:
    """Triangles between edges that are evenly spaced in mels, and rounded down to whole bins."""
    bands, length, rate, low, high = map(single, (bands, length, rate, low, high))
    mels = np.linspace(np.log1p(low / 700), np.log1p(high / 700), bands + 2, endpoint=False)
    edges = (length + 1) * 700 * np.expm1(mels) // rate
    left, centre, right = edges[:-2], edges[1:-1], edges[2:]
    bins = np.arange(length // 2 + 1)[:, None]
    widths = np.where(bins < centre, centre - left, right - centre).clip(1)
    weights: Array = (1 - abs(bins - centre) / widths).clip(0)
    return weights.astype(on.dtype(output_datatype).numpy)
