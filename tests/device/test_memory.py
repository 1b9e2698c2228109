import gc

import numpy as np
import pytest

import ingle

MIB = 2**20


@pytest.fixture
def in_use(device):
    """A function for the bytes in use beyond those at the start of the test."""
    gc.collect()
    device.sync()
    start = device.memory_usage().bytes_in_use

    def measure():
        device.sync()
        return device.memory_usage().bytes_in_use - start

    return measure


def mebibyte(device):
    return ingle.asarray(np.ones(MIB // 4, np.float32), device=device)


def test_results_of_middling_size_are_counted(device, in_use):
    x = ingle.ones((128, 128), device=device) + 1
    device.sync()
    results = [x * 2, ingle.exp(x), ingle.where(x > 1, x, 0)]
    assert in_use() == 4 * x.nbytes
    del results
    assert in_use() == x.nbytes


def test_usage_follows_the_tensors(device, in_use):
    allocations = device.memory_usage().number_allocs
    x = mebibyte(device)
    y = x * 2
    assert in_use() == 2 * MIB
    usage = device.memory_usage()
    assert usage.number_allocs == allocations + 2
    assert usage.bytes_reserved >= usage.bytes_in_use + usage.bytes_padding
    assert usage.bytes_in_use == sum(pool.bytes_in_use for pool in usage.pools)
    assert f"{usage.bytes_in_use:,}" in str(usage)
    view = y.reshape((512, 512)).T[1:]
    assert in_use() == 2 * MIB
    del x, y
    assert in_use() == MIB
    del view
    assert in_use() == 0


def test_cleanup_releases_spare_memory_and_starts_a_new_peak(device, in_use):
    device.memory_cleanup()
    before = device.memory_usage()
    held = [mebibyte(device) for _ in range(8)]
    assert in_use() == 8 * MIB
    del held
    assert device.memory_usage().bytes_peak >= before.bytes_in_use + 8 * MIB
    device.sync()
    device.memory_cleanup()
    after = device.memory_usage()
    assert after.bytes_peak == after.bytes_in_use
    assert after.bytes_reserved <= before.bytes_reserved


def test_persistent_allocations_have_their_own_pool(device):
    if str(device).startswith("libtorch:"):
        pytest.skip("PyTorch's allocator has no such pool")

    def persistent():
        device.sync()
        return sum(p.bytes_in_use for p in device.memory_usage().pools if p.name == "persistent")

    before = persistent()
    with device.persistent_allocations():
        weights = [mebibyte(device), mebibyte(device) * 2]
    other = weights[0] + weights[1]
    assert persistent() - before == 2 * MIB
    assert other.numpy().max() == 3
    del weights
    assert persistent() == before


def test_an_update_of_a_slice_reuses_the_buffer(device, in_use):
    if device == ingle.Device.ndarray():
        pytest.skip("the reference always copies")
    cache, row = mebibyte(device) + 1, ingle.zeros(4, device=device)
    for start in (0, 0, 0):
        device.sync()
        device.memory_cleanup()
        cache[start : start + 4] = row
        device.sync()
    usage = device.memory_usage()
    assert usage.bytes_peak < usage.bytes_in_use + MIB // 2
    assert cache[:6].tolist() == [0, 0, 0, 0, 2, 2]


def test_out_of_memory_gives_the_sizes(device):
    with pytest.raises(ingle.OutOfMemoryError, match=f"{4 * 2**48:,}"):
        (ingle.ones(2**48, device=device) + 1).numpy()
    assert ingle.ones(2, device=device).sum().item() == 2


def test_shared_memory_is_not_counted(fresh_flex):
    x = ingle.asarray(np.ones(MIB, np.float32), device=fresh_flex, copy=False).reshape((2, -1))
    assert (x.shape[0], fresh_flex.memory_usage().bytes_in_use) == (2, 0)


@pytest.mark.parametrize("shape", [(3, 5), (), (0, 2)])
def test_staging(device, shape):
    source = np.arange(np.prod(shape), dtype=np.float32).reshape(shape).T
    staged = device.staging(source)
    assert not np.shares_memory(staged, source)
    x = ingle.asarray(staged, device=device)
    staged[...] = -1  # It is there to be filled again.
    np.testing.assert_array_equal(x.numpy(), source, strict=True)
    data = ingle.TensorData(source)
    assert (
        device.staging(data) == data == ingle.asarray(device.staging(data), device=device).to_data()
    )
