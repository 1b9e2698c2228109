"""Which kernels of a jitted step may run at once."""

import itertools

import ingle
from ingle.runtimes.blocks import RawBlock
from ingle.runtimes.rtc import gpu_target
from tests.dry_runtime import open_dry


def overlapped(name, function, *sizes):
    """For each launch of a replay, whether it may run beside the last."""
    device, _ = open_dry(name, gpu_target(32, 2), lambda kernel, target: "")
    runtime, order = device._backend.runtime, []
    addresses = itertools.count(1 << 30, 1 << 30)
    runtime.allocate = lambda nbytes: RawBlock(next(addresses))
    runtime.can_record = runtime.can_overwrite = True
    runtime.launch_bytes = 1 << 20
    runtime.record = lambda work: lambda: [each() for each in work]
    runtime.launcher = lambda *_: lambda buffers, scalars: order.append(False)
    runtime.overlapping = lambda launch: lambda buffers, scalars: order.append(True)
    tensors = [ingle.zeros(size, device=device) for size in sizes]
    step = ingle.jit(lambda: function(*tensors))
    for _ in range(5):
        order.clear()
        step()
    return order


def test_updates_of_separate_tensors_overlap():
    def update(*tensors):
        for each in tensors:
            each += 1

    assert overlapped("separate", update, *range(3, 15)) == [False] + [True] * 11


def test_a_kernel_waits_for_one_that_writes_what_it_reads():
    def update(*tensors):
        for first, second in itertools.pairwise(tensors):
            second += first.sum()

    assert not any(overlapped("read", update, *range(103, 115)))


def test_a_kernel_waits_for_one_that_reads_what_it_writes():
    def update(*tensors):
        for first, second in itertools.pairwise(tensors):
            first += second[: first.size]

    assert overlapped("written", update, *range(3, 15)) == [False] * 11
