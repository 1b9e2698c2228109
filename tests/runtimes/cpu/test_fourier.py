"""Large batches of Fourier transforms on `cpu`, which have a kernel of their own."""

import numpy as np
import pytest

import ingle


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "options"),
    [
        ("fft", (629, 210), np.complex64, {}),
        ("fft", (95, 11 * 127), np.complex64, {}),
        ("ifft", (33, 4096), np.complex64, {"norm": "ortho"}),
        ("rfft2", (99, 30, 45), np.float32, {}),
        ("irfft", (3, 5, 5001), np.complex128, {"n": 9, "axis": 1}),
        ("irfft", (4099, 17), np.complex64, {}),
    ],
)
def test_against_numpy(open_device, name, shape, dtype, options):
    device, draws = open_device("cpu"), np.random.default_rng(0).standard_normal((2, *shape))
    x = (draws[0] + 1j * draws[1] if np.dtype(dtype).kind == "c" else draws[0]).astype(dtype)
    given = ingle.asarray(x, dtype=dtype, device=device)
    found, profile = device.profile(lambda: getattr(ingle.fft, name)(given, **options), flush=True)
    assert "fft" in [each.name for each in profile.kernels]
    wanted = getattr(np.fft, name)(x.astype(np.result_type(x, np.float64)), **options)
    np.testing.assert_allclose(
        found.numpy(), wanted, 0, 8 * np.finfo(dtype).eps * abs(wanted).max()
    )
