"""A gradient rule that is derived from a composite's decomposition."""

import numpy as np

import ingle


def test_an_operand_that_depends_on_another(device):
    """Below 0 this is `x ** 3`, so a path that was counted twice would show."""

    def function(x):
        return ingle.leaky_relu(x, x * x).sum()

    x = ingle.asarray([-2.0, 3.0], device=device)
    slope = ingle.grad(function)
    np.testing.assert_allclose(slope(x).numpy(), [12, 1])
    np.testing.assert_allclose(ingle.grad(lambda x: slope(x).sum())(x).numpy(), [-12, 0])
    np.testing.assert_allclose(ingle.jvp(function, (x,), (ingle.ones_like(x),))[1].item(), 13)


def test_a_new_parameter_compiles_nothing(cube):
    x = ingle.linspace(-3, 3, 1 << 16, device=cube)

    def step(alpha):
        slopes = ingle.grad(lambda x: ingle.elu(x, alpha).sum())(x).numpy()
        np.testing.assert_allclose(slopes[0], alpha * np.exp(-3), 1e-5)

    for _ in range(3):
        step(1.0)
    before = cube.stats().kernels_compiled
    step(0.25)
    assert cube.stats().kernels_compiled == before
