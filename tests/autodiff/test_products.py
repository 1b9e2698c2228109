import numpy as np
import pytest

import ingle


@pytest.mark.parametrize("values", [[2.0, 3, 5], [0.0, 3, 5], [0.0, 0, 5], [0.0, 0, 0]])
def test_the_hessian_of_a_product_is_right_at_zeros(device, values):
    x, slope = ingle.asarray(values, device=device), ingle.grad(ingle.prod)
    rows = [ingle.grad(lambda x, i=i: slope(x)[i])(x).numpy() for i in range(3)]
    a, b, c = values
    np.testing.assert_allclose(rows, [[0, c, b], [c, 0, a], [b, a, 0]], atol=1e-6)


@pytest.mark.parametrize(
    "values", [[2.0, 3, 5], [0.0, 3, 5], [0.0, 0, 5], [0.0, 3, 0], [0.0, 0, 0]]
)
def test_the_hessian_of_running_products_is_right_at_zeros(device, values):
    x = ingle.asarray(values, device=device)
    slope = ingle.grad(lambda x: ingle.cumulative_prod(x).sum())
    rows = [ingle.grad(lambda x, i=i: slope(x)[i])(x).numpy() for i in range(3)]
    a, b, c = values
    np.testing.assert_allclose(rows, [[0, 1 + c, b], [1 + c, 0, a], [b, a, 0]], atol=1e-6)
