"""Gradients where finite differences have nothing to say, and through complex numbers."""

import math

import numpy as np
import pytest

import ingle


def gradient(function, values, device):
    x = ingle.asarray(values, dtype=ingle.float32, device=device.autodiff()).require_grad()
    return x.grad(function(x).sum().backward()).numpy()


@pytest.mark.parametrize(
    ("function", "values", "expected"),
    [
        (ingle.max, [3, 1, 3], [0.5, 0, 0.5]),
        (lambda x: ingle.maximum(x, 1), [0, 1, 2], [0, 0.5, 1]),
        (lambda x: ingle.clip(x, 0, 1), [-1, 0, 1, 2], [0, 1, 1, 0]),
        (ingle.abs, [-2, 0], [-1, 0]),
        (lambda x: ingle.hypot(x, 0), [0, -3], [0, -1]),
        (lambda x: ingle.logaddexp(x, 0), [-math.inf, 0, math.inf], [0, 0.5, 1]),
        (lambda x: 0**x, [2], [0]),
        (ingle.cumulative_max, [1, 3, 2, 0], [1, 3, 0, 0]),
        (lambda x: ingle.topk(x, 1).values, [5, 5], [1, 0]),
    ],
)
def test_at_ties_and_kinks(device, function, values, expected):
    np.testing.assert_allclose(gradient(function, values, device), expected, rtol=1e-6)


@pytest.mark.parametrize("half", [ingle.float16, ingle.bfloat16], ids=str)
def test_a_half_leaf_gets_a_half_gradient_summed_wide(device, half):
    if not device.supports_dtype(half):
        pytest.skip(f"{device} has no {half}")
    x = ingle.ones(1, dtype=half, device=device.autodiff()).require_grad()
    g = x.grad((x + ingle.zeros(4096, dtype=half, device=device)).backward())
    assert (g.dtype, g.tolist()) == (half, [4096])
