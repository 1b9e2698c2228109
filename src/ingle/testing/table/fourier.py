"""Fourier transforms, against NumPy, and the short-time transform, against PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import ingle
from ingle.core import dtypes
from ingle.core.errors import ArgumentError, AxisError, DTypeError, ShapeError
from ingle.testing.builders import like_numpy, moving
from ingle.testing.inputs import tensor
from ingle.testing.row import COMPLEX, FLOATS, BadCall, Row, Sample, by_torch, call, refuses

_REAL = (dtypes.float32, dtypes.float64)
_SIGNAL, _TAPER = tensor(3, 4, 5), tensor(6, low=0.5)
_FINITE_ONLY = dict.fromkeys(
    ("infinity", "nan"), "Which parts of a spectrum become NaN depends on the order of the sums."
)
_ALONG_ONE = [
    call(_SIGNAL),
    call(_SIGNAL, n=7, axis=1, norm="ortho").optional(),
    call(_SIGNAL.strided(), n=2, axis=0, norm="forward").optional(),
]
_ALONG_SEVERAL = [
    call(_SIGNAL, s=(3, 4), axes=(2, 0)),
    call(_SIGNAL, norm="ortho").optional(),
    call(_SIGNAL, s=(-1, 7), axes=(0, 1), norm="forward").optional(),
]


def _parts(xp: Any, x: Any) -> tuple[Any, Any]:
    """Finite differences need real results."""
    return xp.real(x), xp.imag(x)


def _transform(name: str, samples: Sequence[Sample], *bad_calls: BadCall) -> list[Row]:
    """A row for the values, and one that differentiates by the parts of the input."""
    takes_complex = name not in ("rfft", "rfftn", "ihfft")

    def in_parts(xp: Any, function: Callable[..., Any]) -> Callable[..., Any]:
        def program(x: Any, **options: Any) -> Any:
            return _parts(xp, function(x + x[::-1] * 1j if takes_complex else x, **options))

        return program

    kinds = (*_REAL, *COMPLEX) if takes_complex else _REAL
    row = like_numpy(f"fft.{name}", samples, kinds, *bad_calls, excused=_FINITE_ONLY)
    parts = in_parts(ingle, row.function), in_parts(np, row.reference)
    return [
        replace(row, differentiable=False),
        Row(f"fft.{name} parts", *parts, samples, _REAL[:1], excused=_FINITE_ONLY),
    ]


def _frequencies(name: str) -> Row:
    return like_numpy(
        f"fft.{name}",
        [call(5), call(4, d=0.1)],
        FLOATS,
        refuses(ArgumentError, "at least 1", 0),
        reference=lambda n, dtype, **options: getattr(np.fft, name)(n, **options),
        takes_device=True,
    )


def _window(name: str) -> Row:
    return like_numpy(
        name,
        [call(6), call(7, False), call(1), call(0)],
        FLOATS,
        refuses(ArgumentError, "negative", -1),
        reference=by_torch(
            lambda torch, *args, dtype: getattr(torch, name)(*args, dtype=torch.float64)
        ),
        takes_device=True,
    )


def _istft(xp: Any, real: Any, imag: Any, *args: Any, **options: Any) -> Any:
    return _parts(xp, xp.istft(real + imag * 1j, *args, **options) + 0j)


_HALF_SPECTRA, _SPECTRA = [tensor(2, 5, 4)] * 2, [tensor(6, 4)] * 2

ROWS = [
    *_transform(
        "fft",
        _ALONG_ONE,
        refuses(ArgumentError, "'unit'", _SIGNAL, norm="unit"),
        refuses(ArgumentError, "no elements", _SIGNAL, n=0),
        refuses(ArgumentError, "not -1", _SIGNAL, n=-1),
        refuses(AxisError, "axis 3", _SIGNAL, axis=3),
    ),
    *_transform("ifft", _ALONG_ONE),
    *_transform("rfft", _ALONG_ONE, refuses(DTypeError, "complex64", _SIGNAL.of(dtypes.complex64))),
    *_transform("irfft", _ALONG_ONE, refuses(ArgumentError, "no elements", tensor(1))),
    *_transform("hfft", _ALONG_ONE),
    *_transform("ihfft", _ALONG_ONE),
    *_transform(
        "fftn", _ALONG_SEVERAL, refuses(ArgumentError, "differ", _SIGNAL, s=[2], axes=[0, 1])
    ),
    *_transform("ifftn", _ALONG_SEVERAL),
    *_transform("rfftn", _ALONG_SEVERAL),
    *_transform("irfftn", _ALONG_SEVERAL),
    *(
        like_numpy(
            f"fft.{name}",
            [call(_SIGNAL)],
            _REAL,
            differentiable=False,
            is_derived=True,
            excused=_FINITE_ONLY,
        )
        for name in ("fft2", "ifft2", "rfft2", "irfft2")
    ),
    *(
        moving(f"fft.{name}", [call(tensor(3, 4)), call(_SIGNAL, axes=-1).optional()])
        for name in ("fftshift", "ifftshift")
    ),
    *map(_frequencies, ("fftfreq", "rfftfreq")),
    *map(_window, ("hann_window", "hamming_window", "blackman_window", "bartlett_window")),
    Row(
        "stft",
        lambda *args, **options: _parts(ingle, ingle.stft(*args, **options)),
        by_torch(
            lambda torch, *args, **options: _parts(
                torch, torch.stft(*args, **options, return_complex=True)
            )
        ),
        [
            call(tensor(2, 20), 8, 3, 6, _TAPER),
            call(tensor(20), 6, 4, window=_TAPER, center=False, onesided=False).optional(),
            call(tensor(20), 9, None, 6, _TAPER, pad_mode="constant", normalized=True).optional(),
            call(tensor(2, 9), 6, window=_TAPER, pad_mode="circular").optional(),
        ],
        _REAL,
        bad_calls=[
            refuses(ShapeError, "no frame of 8", tensor(5), 8, center=False),
            refuses(ShapeError, "win_length=8", tensor(20), 8, window=_TAPER),
            refuses(ArgumentError, "hop_length", tensor(20), 8, 0),
            refuses(ArgumentError, "pad_mode", tensor(20), 8, pad_mode="zero"),
        ],
        excused=_FINITE_ONLY,
    ),
    Row(
        "istft",
        lambda *args, **options: _istft(ingle, *args, **options),
        by_torch(_istft),
        [
            call(*_HALF_SPECTRA, 8, 3, 6, _TAPER),
            call(*_HALF_SPECTRA, 9, 2, 6, _TAPER, normalized=True, length=8).optional(),
            call(*_SPECTRA, 6, 4, window=_TAPER, center=False, return_complex=True).optional(),
            call(*_SPECTRA, 6, 2, window=_TAPER, length=9).optional(),
        ],
        _REAL,
        bad_calls=[
            refuses(ShapeError, "3, frames", *_HALF_SPECTRA, 4),
            refuses(ArgumentError, "gaps", *_HALF_SPECTRA, 8, 9),
        ],
        excused=_FINITE_ONLY,
    ),
]
