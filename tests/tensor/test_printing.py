import numpy as np
import pytest

import ingle
from ingle import Device

pytestmark = pytest.mark.minimums


def test_a_small_tensor(device):
    x = ingle.asarray([1.0, 2.5], device=device.autodiff()).require_grad()
    expected = f"Tensor([1. , 2.5], shape=(2,), dtype=float32, device={device}, requires_grad=True)"
    assert repr(x) == str(x) == expected
    assert f"{x[1]:.2f}" == "2.50"


@pytest.mark.parametrize("shape", [(2000,), (7, 300), (2, 8, 100), (6, 6, 30)])
@pytest.mark.parametrize("edge", [1, 3])
def test_a_big_tensor_is_summarised_as_numpy_would(device, shape, edge):
    array = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    with np.printoptions(edgeitems=edge):
        expected = np.array2string(array, separator=", ", prefix="Tensor(")
        assert repr(ingle.asarray(array, device=device)).startswith(f"Tensor({expected}, shape")


def test_only_the_corners_are_read(device):
    huge = ingle.broadcast_to(ingle.asarray([7], device=device), (2**24, 2**24))
    assert repr(huge).count("7, 7, 7, ..., 7, 7, 7") == 6


def test_a_tensor_without_values_says_why():
    device = Device.capture()
    with device.capture_scope():
        assert "shape=(2,)" in repr(ingle.ones(2, device=device) + 1)
