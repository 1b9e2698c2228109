import os
import sys
import unittest.mock

import numpy as np
import pytest

import ingle

torch = pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def timm():
    """timm imports torchvision, which its models never call, and which needn't be installed."""
    pytest.importorskip("transformers").PreTrainedModel  # It must not find the stand-in.  # noqa: B018
    parts = ["", ".datasets", ".ops", ".ops.misc", ".transforms", ".transforms.functional"]
    stub = unittest.mock.MagicMock(FrozenBatchNorm2d=type("FrozenBatchNorm2d", (), {}))
    names = ["torchvision" + part for part in parts if "torchvision" + part not in sys.modules]
    sys.modules.update(dict.fromkeys(names, stub))
    try:
        return pytest.importorskip("timm", reason="needs timm: pip install --no-deps timm")
    finally:
        for name in names:
            del sys.modules[name]


@pytest.fixture(scope="session")
def assert_close():
    """Compares tensors of either library, to a fraction of the largest expected value."""

    def check(found, expected, tolerance=1e-5, name="", floor=0.0):
        found, expected = (ingle.asarray(x, device="flex").numpy() for x in (found, expected))
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype), name
        found, expected = found.astype("float64"), expected.astype("float64")
        scale = np.abs(expected).max(initial=floor)
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale, err_msg=name)

    return check


@pytest.fixture(scope="session")
def assert_same_gradients(assert_close):
    """Compares an imported model's gradients with those that its source has accumulated."""

    def check(model, grads, source, tolerance=1e-4):
        theirs = {name: x.grad for name, x in source.named_parameters()}
        largest = max(x.abs().max().item() for x in theirs.values() if x is not None)
        assert [name for name, _ in model.named_parameters()] == list(theirs)
        for name, x in model.named_parameters():
            if x.grad(grads) is None:
                assert theirs[name] is None or not theirs[name].any(), name
            else:  # A gradient that should be zero is rounding error, in both libraries.
                assert_close(x.grad(grads), theirs[name], tolerance, name, floor=largest / 100)

    return check


def chosen_devices(default):
    return os.environ.get("INGLE_TEST_DEVICES", default).split(",")


@pytest.fixture(params=chosen_devices("flex,cpu,cuda"))
def model_device(request, open_device):
    """For whole models, which are slow: flex, cpu and cuda, unless other devices are named."""
    return open_device(request.param)
