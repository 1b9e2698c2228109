"""cuBLASLt, cuFFT and cuSOLVER against NumPy, with nothing left to the host."""

import numpy as np
import pytest

import ingle
from ingle import fft, linalg

TOLERANCES = {np.float32: 2e-5, np.float64: 1e-12}
in_both_precisions = pytest.mark.parametrize("dtype", list(TOLERANCES))


@pytest.fixture
def cuda(open_device):
    return open_device("cuda")


@pytest.fixture
def run(cuda):
    """A function that calls another on the GPU, and checks that its operands are intact."""

    def run(function, *arrays, **options):
        before = cuda.stats().host_fallbacks
        tensors = [ingle.asarray(each, device=cuda) for each in arrays]
        found = function(*tensors, **options)
        results = [x.numpy() for x in found] if isinstance(found, tuple) else found.numpy()
        assert cuda.stats().host_fallbacks == before
        for tensor, array in zip(tensors, arrays, strict=True):
            np.testing.assert_array_equal(tensor.numpy(), array)
        return results

    return run


def normal(dtype, *shape):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def well_conditioned(dtype, *batch, size=131):
    return (normal(dtype, *batch, size, size) / size**0.5 / 4 + np.eye(size)).astype(dtype)


def assert_close(found, expected, dtype):
    assert found.shape == expected.shape and found.real.dtype == dtype
    tolerance = TOLERANCES[dtype] * np.abs(expected).max()
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


@in_both_precisions
@pytest.mark.parametrize(
    ("name", "shape", "options"),
    [
        ("fft", (3, 100), {}),
        ("ifft", (127, 3), {"axis": 0}),
        ("fft", (4, 1), {}),
        ("fftn", (3, 4, 1, 6, 5), {"axes": (4, 0, 1, 2, 3)}),
        ("rfft", (3, 15), {}),
        ("rfft", (3, 1), {}),
        ("rfftn", (3, 4, 6, 5), {"axes": (3, 0, 1, 2)}),
        ("rfftn", (3, 1), {"axes": (0, 1)}),
        ("irfft", (3, 513), {}),
        ("irfft", (8, 3), {"n": 15, "axis": 0}),
        ("irfft", (3, 2), {"n": 1}),
        ("irfftn", (5, 6, 4), {"axes": (2, 1)}),
    ],
)
def test_transforms(run, dtype, name, shape, options):
    x, imaginary = normal(dtype, 2, *shape)
    x = x if name.startswith("r") else x + 1j * imaginary
    assert_close(run(getattr(fft, name), x, **options), getattr(np.fft, name)(x, **options), dtype)


def test_a_transform_of_an_unaligned_view(run):
    x = normal(np.float32, 65)
    assert_close(run(lambda x: fft.rfft(x[1:]), x), np.fft.rfft(x[1:]), np.float32)


@in_both_precisions
def test_cholesky_and_eigh_read_the_lower_triangle(run, dtype):
    root = well_conditioned(dtype, 2)
    whole = root @ root.mT
    x = np.where(np.tri(131, dtype=bool), whole, np.nan)
    assert_close(run(linalg.cholesky, x), np.linalg.cholesky(whole), dtype)
    assert_close(run(linalg.eigvalsh, x), np.linalg.eigvalsh(whole), dtype)
    values, vectors = run(linalg.eigh, x)
    assert_close(values, np.linalg.eigvalsh(whole), dtype)
    assert_close(vectors * values[:, None] @ vectors.mT, whole, dtype)


@in_both_precisions
def test_lu(run, dtype):
    a = well_conditioned(dtype, 3)[:, np.random.default_rng(0).permutation(131)]
    a[1, 0] *= -1
    for b in (normal(dtype, 3, 131, 5), normal(dtype, 131)):
        assert_close(run(linalg.solve, a, b), np.linalg.solve(a, b), dtype)
    assert_close(run(linalg.inv, a[0]), np.linalg.inv(a[0]), dtype)
    assert_close(run(linalg.det, a), np.linalg.det(a), dtype)
    for found, expected in zip(run(linalg.slogdet, 3 * a), np.linalg.slogdet(3 * a), strict=True):
        assert_close(found, expected, dtype)


@in_both_precisions
@pytest.mark.parametrize("complete", [False, True])
@pytest.mark.parametrize("shape", [(2, 171, 129), (129, 171)])
def test_qr_and_svd(run, dtype, complete, shape):
    x, mode = normal(dtype, *shape), "complete" if complete else "reduced"
    q, r = run(linalg.qr, x, mode=mode)
    assert_close(abs(r), abs(np.linalg.qr(x, mode).R), dtype)
    assert_close(q @ r, x, dtype)
    u, s, vh = run(linalg.svd, x, full_matrices=complete)
    assert_close(s, np.linalg.svdvals(x), dtype)
    assert_close(run(linalg.svdvals, x), s, dtype)
    assert_close(u[..., :129] * s[..., None, :] @ vh[..., :129, :], x, dtype)
    for columns in (q, u, vh.mT):
        products = columns.mT @ columns
        assert_close(products, np.eye(products.shape[-1]) + 0 * products, dtype)


def test_failures_are_those_of_other_devices(cuda):
    singular = ingle.ones((128, 128), device=cuda)
    assert linalg.det(singular).item() == 0
    with pytest.raises(linalg.LinAlgError, match="Singular"):
        linalg.inv(singular)
    with pytest.raises(linalg.LinAlgError, match="positive definite"):
        linalg.cholesky(-singular)
    with pytest.raises(linalg.LinAlgError, match="NaN or an infinity"):
        linalg.svd(singular * ingle.nan)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("wrap", [ingle.jit, lambda function: function], ids=["jit", "eager"])
def test_a_half_layer_adds_its_bias_before_rounding(cuda, dtype, wrap):
    @wrap
    def layers(x, weight, bias):
        return [
            ingle.linear(x, weight, bias[:24]),
            ingle.linear(x, weight, bias[8:32]),
            ingle.linear(x.swapaxes(0, 1), weight, bias[1:25]),
            ingle.linear(x[0, :24], x[2, :40, :24].mT, bias[::-2]),
            ingle.linear(x[1, :40].mT, weight, bias[:24]),
        ]

    for seed in range(4):
        rng = np.random.default_rng(seed)
        arrays = [rng.integers(-20, 21, shape) * 1.0 for shape in ((3, 48, 40), (24, 40), (48,))]
        exact = layers(*(ingle.asarray(each, device="ndarray") for each in arrays))
        found = layers(*(ingle.asarray(each, dtype=dtype, device=cuda) for each in arrays))
        assert [x.tolist() for x in found] == [x.astype(dtype).tolist() for x in exact]


def test_jit(cuda):
    def smooth(a, x):
        return linalg.solve(a, fft.irfft(fft.rfft(x)[:20], n=131))

    a, jitted = ingle.asarray(well_conditioned(np.float32), device=cuda), ingle.jit(smooth)
    for each in normal(np.float32, 4, 131):
        x = ingle.asarray(each, device=cuda)
        assert_close(jitted(a, x).numpy(), smooth(a, x).numpy(), np.float32)
