"""Faults that users of other tensor libraries report, each with one small input."""

import gc
import math
import os
import subprocess
import sys
import threading
import tracemalloc

import filelock
import numpy as np
import pytest

import ingle
from ingle import bfloat16, float16, float32, float64, int8, int32, uint8


@pytest.fixture
def make(device):
    """`make(values, dtype)` on the device, skipping if it lacks the dtype."""

    def tensor(values, dtype=float32):
        require(device, dtype)
        return ingle.asarray(values, dtype=dtype, device=device)

    return tensor


def require(device, dtype):
    if not device.supports_dtype(dtype):
        pytest.skip(f"{device} has no {dtype}")


def gradient(function, values, device):
    x = ingle.asarray(values, dtype=float32, device=device.autodiff()).require_grad()
    return x.grad(function(x).sum().backward()).tolist()


def host_growth(step, count):
    """The bytes that `count` calls of `step` leave allocated, once it is warm."""
    for _ in range(count):
        step()
    gc.disable()
    tracemalloc.start()
    try:
        for _ in range(count):
            step()
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
        gc.enable()


def test_matmul_epilogue_at_width_one(device, make):
    product = ingle.arange(6.0, device=device).reshape(3, 2) @ make([[1], [2]])
    assert ingle.maximum(product + make([10]), 0).tolist() == [[12], [18], [24]]


@pytest.mark.parametrize(("half", "value"), [(float16, 2048), (bfloat16, 256)])
def test_a_fused_cast_is_kept(device, make, half, value):
    require(device, half)
    assert make([value + 1]).astype(half).astype(float32).tolist() == [value]


def test_multiplying_by_zero_keeps_nan(make):
    np.testing.assert_equal((make([math.inf, math.nan, 2]) * 0).numpy(), [math.nan, math.nan, 0])


def test_products_are_not_contracted(device, make):
    if "wgpu" in repr(device):
        pytest.skip("WGSL allows contraction")
    a, b = make([4097]), make([4097])
    assert (a * a - b * b).tolist() == [0]


def test_a_constant_keeps_its_digits(make):
    assert (make([1]) * (1 / 7)).numpy().view(np.uint32).tolist() == [0x3E124925]


def test_sizes_and_scalars_compile_few_kernels(device):
    before = device.stats().kernels_compiled
    totals = [float((ingle.ones(n, device=device) * n).sum()) for n in range(1000)]
    assert totals == [n * n for n in range(1000)]
    assert device.stats().kernels_compiled - before <= 8


def test_an_unread_chain_stays_small(device):
    x = ingle.zeros(2, device=device)

    def step():
        nonlocal x
        x = x + 1

    assert host_growth(step, 25_000) < 1_000_000
    assert x.tolist() == [50_000, 50_000]


def test_later_changes_to_host_memory_are_not_seen(device):
    host = np.ones(1000, np.float32)
    doubled = ingle.asarray(host, device=device) * 2
    host[0] = 9
    assert float(doubled[0]) == 2


def test_an_impossible_allocation_spoils_nothing_else(device):
    with pytest.raises(MemoryError) as caught:
        (ingle.ones(2**50, device=device) + 1).numpy()
    assert isinstance(caught.value, ingle.IngleError)
    assert float(ingle.ones(2, device=device).sum()) == 2


def test_update_of_a_strided_part(device, make):
    a = ingle.zeros((2, 3), device=device)
    a[:, 1:] += make([[1, 2], [3, 4]])
    assert a.tolist() == [[0, 1, 2], [0, 3, 4]]


@pytest.mark.parametrize("index", [3, -4, 2**31 - 1, -(2**31)])
def test_an_index_out_of_range_is_an_error(device, make, index):
    x = ingle.arange(3, device=device)
    with pytest.raises(IndexError):
        x[make([index], int32)].tolist()
    assert x[make([-1], int32)].tolist() == [2]


def test_an_index_into_a_constant_is_checked_too(device, make):
    with pytest.raises(IndexError):
        ingle.ones(3, device=device)[make([0, 7], int32)].sum().item()


@pytest.fixture
def room_for_2_gib(device, tmp_path_factory):
    """One worker at a time takes that much, and the device's pool doesn't keep it afterwards."""
    with filelock.FileLock(tmp_path_factory.getbasetemp().parent / "2-gib.lock"):
        yield
        device.memory_cleanup()


@pytest.mark.slow
@pytest.mark.usefixtures("room_for_2_gib")
def test_offsets_past_32_bits(device):
    require(device, int8)
    try:
        # Broadcast, so that an eager device holds only the updated tensor and not the zeros too.
        a = ingle.broadcast_to(ingle.zeros(1, dtype=int8, device=device), (2**31 + 4,)).detach()
        a[-1] = 1
        tail = a[-3:].tolist()
    except ingle.OutOfMemoryError as error:
        pytest.skip(str(error))
    assert tail == [0, 0, 1]


def test_a_position_that_its_dtype_cannot_hold_is_an_error(device):
    if device.settings.int_dtype is not int32:
        pytest.skip("the default integer holds any position")
    long = ingle.broadcast_to(ingle.zeros(1, device=device), (2**31 + 4,))
    with pytest.raises(ingle.RangeError, match="int32 can't hold"):
        long.argmax()


def test_empty_tensors(device):
    def ones(*shape):
        return ingle.ones(shape, device=device)

    assert ones(0, 2).sum(0).tolist() == [0, 0]
    assert (ones(1, 0) @ ones(0, 2)).tolist() == [[0, 0]]
    with pytest.raises(ValueError, match="no elements"):
        ones(0).max()


def test_more_batches_than_workgroups(device):
    a, b = ingle.ones((70_000, 1, 2), device=device), ingle.ones((70_000, 2, 1), device=device)
    assert float((a @ b).sum()) == 140_000


def test_odd_byte_counts(make):
    assert (make([1, 2, 3, 4, 5], uint8)[1:] + 1).tolist() == [3, 4, 5, 6]


def test_an_infinite_scalar(make):
    chosen = ingle.where(make([True, False], ingle.bool), make([1, 2]), -math.inf)
    assert chosen.tolist() == [1, -math.inf]


def test_half_types_accumulate_wide(device):
    require(device, float16)
    ones = ingle.ones((3000, 2), dtype=float16, device=device)
    assert ones.sum(0).tolist() == [3000, 3000]
    assert ones.cumulative_sum(0)[-1].tolist() == [3000, 3000]
    assert (ones.T @ ones).tolist() == [[3000, 3000]] * 2


@pytest.mark.parametrize("axis", [0, None])
def test_long_sums_are_not_sequential(device, axis):
    totals = ingle.full((10**6, 2), 0.1, dtype=float32, device=device).sum(axis).numpy()
    np.testing.assert_allclose(totals, 200_000 / totals.size, rtol=1e-4)


def test_matmul_is_full_precision(device):
    product = ingle.full((64, 64), 4097.0, device=device) @ ingle.eye(64, device=device)
    assert (product.numpy() == 4097).all()


def test_division_has_pythons_signs(make):
    a, b = make([-9, 9], int32), make([4, -4], int32)
    assert ((a // b).tolist(), (a % b).tolist()) == ([-3, -3], [3, -3])


def test_integer_division_does_not_trap(make):
    a, b = make([5, -(2**31)], int32), make([0, -1], int32)
    assert ((a // b).tolist(), (a % b).tolist()) == ([0, -(2**31)], [0, 0])


def test_repeated_indices_add_their_gradients(device):
    assert gradient(lambda x: x[[2, 0, 2, 2]], [1, 1, 1], device) == [1, 0, 3]


def test_no_gradient_multiplies_zero_by_infinity(device):
    assert gradient(ingle.sigmoid, [-200], device) == [0]
    assert gradient(lambda x: x**0, [0], device) == [0]


def test_an_unused_tape_is_freed(device):
    w = ingle.ones(256, device=device.autodiff()).require_grad()
    assert host_growth(lambda: float((w * w).sum()), 1000) < 100_000


def test_recomputation_draws_the_same_numbers(device):
    device = device.autodiff().gradient_checkpointing()
    x = ingle.ones(8, device=device).require_grad()
    y = x * ingle.random.uniform(8, device=device)
    assert x.grad(y.sum().backward()).tolist() == y.tolist()


def test_reading_while_another_thread_rebinds(device):
    x, errors, done = ingle.zeros(2, device=device), [], threading.Event()

    def read():
        try:
            while not done.wait(0.0005):
                first, second = x.tolist()
                assert first == second
        except Exception as error:
            errors.append(error)

    readers = [threading.Thread(target=read) for _ in range(4)]
    for reader in readers:
        reader.start()
    try:
        for _ in range(1000):
            x = x + 1
            done.wait(0.0001)
    finally:
        done.set()
        for reader in readers:
            reader.join()
    assert (x.tolist(), errors) == ([1000, 1000], [])


FORKING = """
import os, signal, sys, ingle
big = ingle.ones(1 << 21, device=sys.argv[1])
assert float((big + 1).sum()) == 1 << 22
if os.fork() == 0:
    signal.alarm(60)
    try:
        print(float(ingle.ones(2, device=sys.argv[1]).sum()), float((big + 1).sum()), flush=True)
    except ingle.IngleError as error:
        print(error, flush=True)
    os._exit(0)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_after_start_up(device):
    command = [sys.executable, "-c", FORKING, str(device)]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert output.split() == ["2.0", "4194304.0"] or "spawn" in output


def test_double_to_half(device, make):
    require(device, float16)
    assert make([0.1, 70000], float64).astype(float16).tolist() == [0.0999755859375, math.inf]
