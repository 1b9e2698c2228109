"""`asarray` of tensors keeps their device and their history."""

import math

import numpy as np
import pytest

import ingle


def rotation(angle):
    c, s = ingle.cos(angle), ingle.sin(angle)
    return ingle.asarray([[1, 0, 0], [0, c, -s], (0, s, c)])


def test_gradients_flow_through_a_list(device):
    angle = ingle.asarray(0.5, device=device)
    found = ingle.grad(lambda angle: rotation(angle)[2, 1] + angle)(angle)
    assert found.item() == pytest.approx(math.cos(0.5) + 1)
    assert (rotation(angle).device, rotation(angle).dtype) == (device, ingle.float32)


def test_a_list_inside_jit(device):
    swap = ingle.jit(lambda y: ingle.asarray([y[1], -y[0]]))
    assert [swap(ingle.asarray([k, 5.0], device=device)).tolist() for k in (1, 2)] == [
        [5, -1],
        [5, -2],
    ]


def test_tensors_beside_lists_and_arrays():
    x = ingle.asarray([1, 2], device="flex")
    assert ingle.asarray([x, [0.5, x[0]], np.int8([3, 4])]).tolist() == [[1, 2], [0.5, 1], [3, 4]]
    moved = ingle.asarray([[3, 4], x], dtype="int8", device="ndarray")
    assert (moved.tolist(), moved.dtype, str(moved.device)) == (
        [[3, 4], [1, 2]],
        ingle.int8,
        "ndarray",
    )
    with pytest.raises(ingle.ShapeError):
        ingle.asarray([x, 1])
    with pytest.raises(ingle.DataError):
        ingle.asarray([x[0], None])


def test_a_plain_tensor_can_become_a_leaf(device):
    plain = ingle.asarray([1.0, 2.0], device=device)
    for data in (plain, list(plain)):
        w = ingle.asarray(data, device=device.autodiff()).require_grad()
        assert w.grad((w * w).backward()).tolist() == [2, 4]


@pytest.mark.parametrize("kind", [bool, int, float, complex])
def test_pythons_types_are_numpys_dtypes(kind):
    assert ingle.ones(1, device="flex").astype(kind).numpy().dtype == np.dtype(kind)


def test_numbers_at_the_edge_of_float32(device):
    one, greatest = ingle.ones(1, device=device), float(np.finfo(np.float32).max)
    scaled = [(one * each).item() for each in (greatest * (1 + 2**-26), -1e39, 10**39)]
    assert scaled == [greatest, -math.inf, math.inf]


def test_a_list_as_an_operand_or_an_assigned_value(device):
    def function(w):
        table = ingle.zeros((2, 2), device=device)
        table[0] = [w[0], 2 * w[1]]
        return (table + [w[1], 1]).sum()  # noqa: RUF005

    assert ingle.grad(function)(ingle.ones(2, device=device)).tolist() == [1, 4]
