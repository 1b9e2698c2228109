"""Flex writes big results over freed ones, and never over memory that anything can still see."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ingle

SHAPE = (512, 512)


def spare(device):
    usage = device.memory_usage()
    return usage.bytes_reserved - usage.bytes_in_use


def test_freed_memory_is_used_again_until_cleanup(fresh_flex):
    x = ingle.ones(SHAPE, device=fresh_flex)
    x + 1
    assert spare(fresh_flex) == x.nbytes
    y = x * 3
    assert (spare(fresh_flex), y.min().item()) == (0, 3)
    del y
    fresh_flex.memory_cleanup()
    assert spare(fresh_flex) == 0
    assert np.getbufsize() == 8192


@pytest.mark.parametrize(
    "view",
    [ingle.Tensor.copy, lambda y: y.T[1:][::2].detach(), ingle.flatten, np.from_dlpack],
)
@pytest.mark.parametrize("shape", [SHAPE, (-1,)])
def test_what_still_sees_a_result_keeps_its_values(fresh_flex, view, shape):
    x = ingle.ones(SHAPE, device=fresh_flex)
    for _ in range(2):  # An update is only in place once its route is known.
        y = (x + 1).reshape(shape)
        seen = view(y)
        y += 5
        del y
        later = [x * 9 for _ in range(3)]
        assert (np.asarray(seen) == 2).all()
        assert later[-1].min().item() == 9


def test_a_result_with_no_other_holder_is_updated_in_place(fresh_flex):
    y = ingle.ones(SHAPE, device=fresh_flex)
    y += 1
    y = y * 2
    address = np.from_dlpack(y).ctypes.data
    y += 1
    assert (np.from_dlpack(y).ctypes.data, y.max().item()) == (address, 5)


def test_threads_never_share_a_buffer(fresh_flex):
    def count(start):
        x = ingle.full(SHAPE, float(start), device=fresh_flex)
        for _ in range(30):
            x = x + 1
        return x.min().item(), x.max().item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count, range(4))) == [(n, n) for n in range(30, 34)]


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "complex64"])
def test_big_elementwise_ops_match_the_reference(dtype):
    values = np.random.default_rng(0).integers(-9, 9, (1026, 1026)).astype(dtype)

    def results(device):
        x = ingle.asarray(values, device=device)
        return ingle.read(x[1:] - x[::-1][1:], 2 * x.T, x == x[0], abs(x), x * x[0, 0], x / 3)

    for got, wanted in zip(results("flex"), results("ndarray"), strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)
