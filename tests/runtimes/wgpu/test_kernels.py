"""Paths that only a GPU's kernels take, and sizes beyond the op table's."""

import numpy as np
import pytest

import ingle
from ingle import testing

RNG = np.random.default_rng(0)
WITH_VECTORS = "where sum max argmax cumulative_sum concat take softmax layer_norm"


@pytest.mark.parametrize("name", WITH_VECTORS.split())
def test_rows_of_the_table_with_vectors(name, as_a_gpu):
    (row,) = (row for row in testing.rows() if row.name == name)
    testing.check_values(row, as_a_gpu)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "float16", "float32", "int64"])
@pytest.mark.parametrize(("start", "columns"), [(0, 64), (0, 12), (3, 61)])
def test_runs_of_each_width(dtype, start, columns, as_a_gpu):
    if not as_a_gpu.supports_dtype(getattr(ingle, dtype)):
        pytest.skip(f"the adapter has no {dtype}")
    a, b = RNG.integers(-3, 4, (2, 5, 64)).astype(dtype)
    x, y = (ingle.asarray(each, device=as_a_gpu)[:, start : start + columns] for each in (a, b))
    np.testing.assert_array_equal((x * y).numpy(), (a * b)[:, start : start + columns])


def test_a_packed_update_leaves_its_neighbours(wgpu_device):
    whole = ingle.asarray(np.arange(40, dtype="u1"), device=wgpu_device)
    part = whole[3:].detach()
    part[2:5] = 99
    assert part.tolist() == [3, 4, 99, 99, 99, *range(8, 40)]
    assert whole.tolist() == list(range(40))
    assert whole[5:11].tolist() == list(range(5, 11))


@pytest.mark.parametrize("on", ["wgpu_device", "weakest"])
def test_threads_add_to_one_element_at_once(on, request):
    device = request.getfixturevalue(on).autodiff()
    positions = RNG.integers(0, 3, 100_000, np.int32)
    x = ingle.zeros(3, device=device).require_grad()
    gradient = x.grad(x[ingle.asarray(positions, device=device)].sum().backward())
    assert gradient.tolist() == np.bincount(positions).tolist()


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "float32", "float64"])
def test_atomics_of_each_width(dtype, wgpu_device):
    if not wgpu_device.supports_dtype(getattr(ingle, dtype)):
        pytest.skip(f"the adapter has no {dtype}")
    base, values = (RNG.integers(-100, 100, size).astype(dtype) for size in (7, 3000))
    positions = RNG.integers(0, 6, 3000, np.int32)
    operands = (ingle.asarray(each, device=wgpu_device) for each in (base, positions, values))
    result = ingle.scatter(*operands, axis=0, mode="add")
    np.add.at(base, positions, values)
    np.testing.assert_array_equal(result.numpy(), base)


def test_more_workgroups_than_one_dimension_holds(wgpu_device):
    size = 65536 * 256 + 5
    x = ingle.arange(size, device=wgpu_device)
    wgpu_device.flush()
    np.testing.assert_array_equal(x.numpy(), np.arange(size))


PRODUCTS = {
    "aligned tiles": ((68, 36), (36, 132)),
    "ragged tiles": ((67, 35), (35, 70)),
    "big tiles": ((2, 1, 260, 40), (15, 40, 264)),
    "few columns": ((700, 300), (300, 3)),
    "a long inner axis": ((40, 9001), (9001, 40)),
    "small, with a long inner axis": ((3, 70_001), (70_001, 2)),
}


def integers(shape, device, transposed, dtype="f"):
    """Small whole numbers, so that every order of summing gives the same."""
    array = RNG.integers(-3, 4, shape).astype(dtype)
    if transposed:
        return array, ingle.asarray(array.mT.copy(), device=device).mT
    return array, ingle.asarray(array, device=device)


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize("transposed", [False, True])
def test_matmul(name, transposed, wgpu_device):
    (a, x), (b, y) = (integers(shape, wgpu_device, transposed) for shape in PRODUCTS[name])
    np.testing.assert_array_equal((x @ y).numpy(), a @ b)


def test_matmul_reads_nothing_outside_its_operands(weakest):
    array = np.full((80, 80), np.nan, "f")
    array[1:71, 1:20] = RNG.integers(-3, 4, (70, 19))
    a, x = array[70:0:-1, 1:20], ingle.asarray(array, device=weakest)[70:0:-1, 1:20]
    np.testing.assert_array_equal((x @ x.mT).numpy(), a @ a.T)


def test_matmul_in_float64(wgpu_device):
    if not wgpu_device.supports_dtype(ingle.float64):
        pytest.skip("the adapter has no float64")
    a, x = integers((40, 36), wgpu_device, False, "d")
    np.testing.assert_array_equal(((x + 2**30) @ x.mT).numpy(), (a + 2**30) @ a.T)
