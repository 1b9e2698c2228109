"""Fourier transforms of any length stay on the device."""

import numpy as np
import pytest

import ingle
from ingle import fft
from ingle.compiler.kernel.templates.fourier import capacity


def signal(rng, *shape, dtype=np.complex64):
    return (rng.standard_normal(shape) + 1j * rng.standard_normal(shape)).astype(dtype)


@pytest.mark.parametrize("shape", [(3, 1), (300, 2), (7, 360), (5, 17), (2, 67)])
def test_rows_of_small_and_large_primes(agree, rng, shape):
    agree(lambda x: (fft.fft(x), fft.ifft(x)), signal(rng, *shape), tolerance=1e-6)


def test_lengths_round_the_room_in_shared_memory(gpu, agree, rng):
    room = capacity(ingle.float32, gpu._backend.runtime.target)
    for length in (room, 3 * room):
        agree(fft.fft, signal(rng, 2, length), tolerance=1e-6)


@pytest.mark.parametrize("shape", [(3, 6, 10), (5, 67), (1, 9000)])
def test_real_signals(agree, rng, shape):
    agree(fft.rfft2, rng.standard_normal(shape, np.float32), tolerance=1e-6)
    spectrum = signal(rng, *shape[:-1], shape[-1] // 2 + 1)
    agree(lambda x: fft.irfft2(x, s=shape[-2:]), spectrum, tolerance=1e-6)


def test_a_long_first_axis_in_double_precision(agree, rng):
    agree(lambda x: fft.ifft(x, axis=0), signal(rng, 600, 3, dtype=np.complex128), tolerance=2e-15)


def test_a_large_batch(gpu, agree, rng):
    """On cuda too, it takes these kernels."""
    if not str(gpu).startswith("cuda"):
        pytest.skip("other devices have no second way")
    x = rng.standard_normal((33, 128, 256), np.float32)
    agree(lambda x: (fft.rfft2(x), fft.irfft(fft.fft(x), n=250)), x, tolerance=1e-6)
