"""Norms of elements whose powers overflow or underflow."""

import math

import numpy as np
import pytest

import ingle
from ingle import linalg, optim

SCALES = [1e20, 5e37, 1e-30]


def tensor(values, device, dtype="float32"):
    if not device.supports_dtype(dtype):
        pytest.skip(f"{device} lacks {dtype}")
    return ingle.asarray(np.asarray(values, float), dtype=dtype, device=device)


@pytest.mark.parametrize("order", [2, 3, 40, 0.5, -2])
def test_vector_norm_and_its_gradient(device, order):
    scales = np.array([1, 1e20, 1e37, 1e-30])[:, None]
    x, unit = tensor([3, -4] * scales, device), np.linalg.norm([3, 4], order)
    found = linalg.vector_norm(x, axis=1, keepdims=True, ord=order).numpy()
    np.testing.assert_allclose(found, unit * scales, rtol=1e-5)
    slopes = ingle.grad(lambda x: linalg.vector_norm(x, axis=1, ord=order).sum())(x).numpy()
    expected = (np.array([3, 4]) / unit) ** (order - 1) * [1, -1]
    np.testing.assert_allclose(slopes, [expected] * 4, rtol=1e-4)


@pytest.mark.parametrize(
    ("dtype", "scale"), [("float64", 1e300), ("float64", 1e-300), ("bfloat16", 2.0**100)]
)
def test_other_dtypes(device, dtype, scale):
    norm = linalg.vector_norm(tensor([3 * scale, 4 * scale], device, dtype))
    assert norm.item() / scale == pytest.approx(5)


@pytest.mark.parametrize("scale", SCALES)
def test_a_long_matrix(device, scale):
    x = tensor(np.full((300, 300), scale / 100), device)
    assert linalg.matrix_norm(x).item() / scale == pytest.approx(3, rel=1e-5)


def test_infinity_nan_and_zero(device):
    x = tensor([[math.inf, 1], [math.nan, 1e30], [0, 0]], device)
    np.testing.assert_array_equal(linalg.vector_norm(x, axis=1).numpy(), [math.inf, math.nan, 0])


@pytest.mark.parametrize("scale", [*SCALES, 8e37])  # At the last, the norm itself overflows.
def test_directions(device, scale):
    x, y = tensor([3 * scale, 4 * scale], device), tensor([4 * scale, 3 * scale], device)
    np.testing.assert_allclose(ingle.normalize(x, eps=0).numpy(), [0.6, 0.8], rtol=1e-5)
    np.testing.assert_allclose(ingle.grad(linalg.vector_norm)(x).numpy(), [0.6, 0.8], rtol=1e-5)
    assert ingle.cosine_similarity(x, y, eps=0).item() == pytest.approx(0.96, rel=1e-5)


@pytest.mark.parametrize("scale", SCALES)
def test_rms_norm_and_layer_norm(device, scale):
    x, eps = tensor([scale, -scale, scale, -scale], device), 1e-5 if scale > 1 else 0
    for norm in (ingle.rms_norm, ingle.layer_norm):
        np.testing.assert_allclose(norm(x, eps=eps).numpy(), [1, -1, 1, -1], rtol=1e-5)


def with_gradients(device, *gradients, dtype="float32"):
    factors = [tensor(each, device, dtype) for each in gradients]
    leaves = [ingle.zeros_like(x, device=device.autodiff()).require_grad() for x in factors]
    return leaves, sum((x * y).sum() for x, y in zip(leaves, factors, strict=True)).backward()


@pytest.mark.parametrize(
    ("dtype", "scale", "limit"),
    [("float32", 1e20, 1), ("float32", 8e37, 1e-6), ("float64", 1e200, 1)],
)
def test_clipping_a_huge_gradient(device, dtype, scale, limit):
    leaves, grads = with_gradients(device, [3 * scale, 0], [4 * scale], [1], dtype=dtype)
    norm = optim.clip_grad_norm(leaves, grads, limit).item()
    assert norm == (math.inf if scale == 8e37 else pytest.approx(5 * scale))
    assert leaves[0].grad(grads).tolist() == pytest.approx([0.6 * limit, 0], rel=1e-5)
    assert leaves[1].grad(grads).tolist() == pytest.approx([0.8 * limit], rel=1e-5)


@pytest.mark.parametrize(("scale", "limit"), [(1e-30, 1), (1e20, math.inf)])
def test_a_gradient_within_the_limit_is_measured_and_left_alone(device, scale, limit):
    leaves, grads = with_gradients(device, [3 * scale], [4 * scale], [1e-37])
    assert optim.clip_grad_norm(leaves, grads, limit).item() / scale == pytest.approx(5)
    assert leaves[2].grad(grads).item() == np.float32(1e-37)


@pytest.mark.parametrize(("kind", "step"), [(optim.Adam, 1), (optim.RMSprop, 10)])
def test_optimizers_survive_a_gradient_whose_square_overflows(device, kind, step):
    (x,), grads = with_gradients(device, [1e20, 1e30])
    optimizer = kind([x], lr=1.0)
    optimizer.step(grads)
    assert x[0].item() == pytest.approx(-step, rel=1e-4)
    optimizer.step(x.sum().backward())
    assert np.isfinite(x.numpy()).all()


def test_centered_rmsprop_under_a_steady_gradient(fresh_flex):
    (x,), grads = with_gradients(fresh_flex, np.linspace(0.1, 1, 50))
    optimizer = optim.RMSprop([x], alpha=0.3, centered=True)
    for _ in range(30):
        optimizer.step(grads)
    assert (x.numpy() < 0).all()
