"""Ops that compiled devices run in their own way agree with their plain definitions."""

import numpy as np
import pytest

import ingle

FLEX = ingle.Device.flex()


@pytest.mark.parametrize("longest", [0, 7, 8, 127])
def test_ctc_round_the_edges_of_vectors(cube, longest):
    rng, frames = np.random.default_rng(longest), longest + 9
    logits = rng.standard_normal((frames, 3, 30), np.float32)
    targets = rng.integers(1, 30, (3, longest), np.int32)
    lengths = [frames, frames - 1, 0], [longest, longest // 2, 0]

    def results(device):
        labels = ingle.asarray(targets, device=device)
        loss, slopes = ingle.value_and_grad(
            lambda x: ingle.ctc_loss(ingle.log_softmax(x), labels, *lengths, reduction="sum")
        )(ingle.asarray(logits, device=device))
        return loss.numpy(), slopes.numpy()

    for found, wanted in zip(results(cube), results(FLEX), strict=True):
        np.testing.assert_allclose(found, wanted, 1e-5, 1e-4)


@pytest.mark.parametrize("least", [1, 1e-4, 1e-12, 0])
@pytest.mark.parametrize("scale", [1, 1e-15])
def test_the_determinants_gradient_at_any_condition(cube, least, scale):
    a = np.array([[3, 1, 2], [-1, 2, 5], [0, 0, least]], np.float32) * np.float32(scale)
    rows = a.astype(np.float64)
    wanted = np.cross(np.roll(rows, -1, 0), np.roll(rows, -2, 0))
    found = ingle.grad(ingle.linalg.det)(ingle.asarray(a, device=cube)).numpy()
    np.testing.assert_allclose(found, wanted, 0, 1e-5 * abs(wanted).max())


@pytest.mark.parametrize("size", [9, 65])
def test_complex_products_of_several_rounds(cube, size):
    z = np.exp(1j * np.random.default_rng(size).normal(size=(size, 3))).astype(np.complex64)
    given = ingle.asarray(z, device=cube)
    np.testing.assert_allclose(ingle.prod(given, 0).numpy(), z.prod(0), 1e-4)
    np.testing.assert_allclose(ingle.cumulative_prod(given, axis=0).numpy(), z.cumprod(0), 1e-4)


def test_float32_remainders_are_exact_on_cpu(open_device):
    rng, device = np.random.default_rng(0), open_device("cpu")
    y = np.ldexp(rng.uniform(-1, 1, 1 << 17), rng.integers(-90, 90, 1 << 17)).astype(np.float32)
    multiples = np.trunc(np.ldexp(rng.uniform(-1, 1, y.size), rng.integers(0, 34, y.size)))
    x = (y * multiples).astype(np.float32)
    x[:3], y[3:6] = (np.inf, np.nan, -0.0), (np.inf, np.nan, 0)
    found = ingle.asarray(x, device=device) % ingle.asarray(y, device=device)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(found.numpy(), x % y)
