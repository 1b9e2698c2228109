import numpy as np
import pytest

import ingle
from ingle.core.trees import flatten


@pytest.fixture
def normal(device):
    """A function from sizes to a tensor of the test's own seeded numbers."""
    rng = np.random.default_rng(0)
    return lambda *shape: ingle.asarray(rng.standard_normal(shape, np.float32), device=device)


@pytest.fixture(scope="session")
def same():
    """A function that asserts that two nests of tensors, arrays or numbers agree."""

    def check(actual, expected, tolerance=2e-4):
        (found, nesting), (wanted, other) = flatten(actual), flatten(expected)
        assert nesting == other
        for x, y in zip(found, wanted, strict=True):
            assert x.shape == np.shape(y)
            np.testing.assert_allclose(x.numpy(), np.asarray(y), tolerance, tolerance)

    return check
