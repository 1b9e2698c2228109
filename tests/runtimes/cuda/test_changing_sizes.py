"""cuBLAS and cuDNN under generic plans."""

import numpy as np
import pytest

import ingle


@pytest.fixture
def cuda(open_device):
    return open_device("cuda")


def normal(device, dtype, *shape):
    values = np.random.default_rng(shape).standard_normal(shape, np.float32)
    return ingle.asarray(values, device=device).astype(dtype)


def assert_close(found, wanted, tolerance):
    found, wanted = (x.astype("float32").numpy() for x in (found, wanted))
    np.testing.assert_allclose(found, wanted, atol=tolerance * np.abs(wanted).max())


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 1e-2)])
def test_products_of_every_size_on_cuda(cuda, flex, dtype, tolerance):
    def products(device, n):
        x, w, b = (normal(device, dtype, *shape) for shape in ((3, n, 64), (48, 64), (48,)))
        device.flush()
        scores = x @ x.mT
        return ingle.linear(x, w, b), scores, x[0].mT @ x[1], x[:, 1:, 1:] @ w.mT[1:]

    for n in [*range(9, 40), 63, 64, 65, 127, 128, 129, 500, 513]:
        for found, wanted in zip(products(cuda, n), products(flex, n), strict=True):
            assert_close(found, wanted, tolerance)


@pytest.mark.parametrize("causal", [False, True])
def test_attention_and_its_gradients_at_every_length_on_cuda(cuda, flex, causal):
    def results(device, n):
        shapes = (2, 4, n, 32), (2, 2, n, 32), (2, 2, n, 64)
        inputs = [normal(device.autodiff(), "bfloat16", *shape).require_grad() for shape in shapes]
        device.flush()
        out = ingle.attention(*inputs, causal=causal)
        grads = (out.astype("float32") ** 2).sum().backward()
        return [out.detach(), *(x.grad(grads) for x in inputs)]

    for n in (40, 57, 71, 16, 100, 127, 128, 129, 200, 300):
        for found, wanted in zip(results(cuda, n), results(flex, n), strict=True):
            assert_close(found, wanted, 3e-2)


def test_convolutions_of_every_size_on_cuda(cuda, flex):
    def convolved(device, n):
        x, w = normal(device, "float16", 2, 3, n, n + 1), normal(device, "float16", 8, 3, 7, 7)
        device.flush()
        return ingle.conv2d(ingle.conv2d(x, w, stride=2, padding=3)[:, :3], w, padding=3)

    for n in range(12, 24):
        assert_close(convolved(cuda, n), convolved(flex, n), 1e-2)
