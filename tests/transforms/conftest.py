import numpy as np
import pytest

import ingle
from ingle.core.trees import flatten
from ingle.testing.cases import is_exhaustive

SAMPLE = {
    "test_indexing_and_writes",
    "test_a_table_made_on_first_use_stays_usable",
    "test_carries_that_swap_pass_through_or_are_written_to",
    "test_a_bad_index_ends_the_loop_and_loses_nothing",
    "test_while_loop",
}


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


@pytest.fixture
def on_few_devices(request):
    """Other devices share flex's way through the transforms, or cpu's, and so run a sample."""
    name = getattr(request.node, "callspec", None) and request.node.callspec.params.get("device")
    is_sampled = request.node.originalname in SAMPLE or is_exhaustive(None)
    if name in ("ndarray", "libtorch", "wgpu") and not is_sampled:
        pytest.skip("the exhaustive run checks it on this device")
