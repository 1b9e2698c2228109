"""Each library's reads and writes of shared memory take effect in the order of the program."""

import copy
import sys
import weakref

import numpy as np
import pytest

import ingle
import ingle.numpy

SMALL, LARGE = 64, 5 << 18
sizes = pytest.mark.parametrize("size", [SMALL, LARGE], ids=["small", "large"])


def only(values):
    """The one number that a tensor or an array is full of."""
    values = np.asarray(values)
    assert values.min() == values.max()
    return values.min()


def ones(other, size):
    x = ingle.asarray(np.ones(size, "f"), device=other.device)
    other.device.sync()
    return x


def slowly(other, x):
    """`x`, after work that keeps a real GPU busy."""
    if other.device.hardware().name.startswith("NVIDIA"):
        square = ingle.zeros((4096, 4096), device=other.device)
        return x + (square @ square @ square).sum()
    return x


def shared(other, size, how):
    """A tensor of ones, and the other library's array on the same memory."""
    if how == "import":
        theirs = other.full(size, 1)
        return other.give(theirs), theirs
    x = ones(other, size)
    return x, other.take(x)


both_ways = pytest.mark.parametrize("how", ["import", "export"])


def several_launches(x):
    for _ in range(4):
        x = x + (x.max() - x.min())
    return x * 2


def assigned(x):
    y = ingle.zeros_like(x)
    y.assign(x)
    return y


def overwritten(x):
    y = ingle.zeros_like(x)
    y[...] = x
    return y


COPIES = {
    "copy": lambda x: x.copy(),
    "copy module": copy.copy,
    "deep copy": copy.deepcopy,
    "asarray": lambda x: ingle.asarray(x, copy=True),
    "astype": lambda x: x.astype(x.dtype),
    "positive": lambda x: +x,
    "copy of a view": lambda x: x[2:].copy(),
    "assign": assigned,
    "setitem": overwritten,
    "sum of one row": lambda x: x[None].sum(axis=0),
    "concat of one": lambda x: ingle.concat([x]),
}
READS = {
    "op": lambda x: x * 2 / 2,
    "two operands": lambda x: x * x[::-1],
    "strided view": lambda x: x[1::2] + 0,
    "reshaped view": lambda x: x.reshape(8, -1).T.reshape(-1),
    "broadcast": lambda x: (x[::2, None] * ingle.ones(4, device=x.device)).mean(axis=1),
    "split": lambda x: ingle.split(x, 2)[1] + 0,
    "reduction": lambda x: x.max(),
    "jit": lambda x: ingle.jit(lambda x: x * 1)(x),
}


@sizes
@both_ways
def test_a_read_comes_before_a_later_write(other, size, how):
    for name, read in (READS | COPIES).items():
        x, theirs = shared(other, size, how)
        zero = slowly(other, ingle.zeros((), device=other.device)) + x[0] * 0
        result = read(x)
        other.write(theirs, 9)
        assert only(other.read(theirs)()) == 9
        assert (name, only(result), zero.item()) == (name, 1, 0)


@sizes
@both_ways
def test_a_read_comes_after_an_earlier_write(other, size, how):
    x, theirs = shared(other, size, how)
    views = [x, x[:], x[1::2], x.detach(), *ingle.split(x, 2)]
    for value, read in enumerate([lambda x: x, lambda x: x + 0, copy.deepcopy], 2):
        for view in views:
            other.write(theirs, value)
            assert only(read(view)) == value
            other.write(theirs, 0)


@sizes
def test_queued_ops_come_before_an_export(other, size):
    x = ones(other, size)
    doubled, shifted = slowly(other, x * 2), x[1:] + 2
    theirs = other.take(x)
    other.write(theirs, 9)
    assert [only(each) for each in (other.read(theirs)(), doubled, shifted, x)] == [9, 2, 3, 9]


@pytest.mark.parametrize("duplicate", COPIES.values(), ids=COPIES)
def test_an_export_leaves_an_earlier_copy_alone(other, duplicate):
    for is_queued, first, second in [(False, 0, 1), (False, 1, 0), (True, 0, 1), (True, 1, 0)]:
        x = ones(other, SMALL) * 1 if is_queued else ones(other, SMALL)
        pair = x, duplicate(x)
        other.write(other.take(pair[first]), 9)
        assert (only(pair[first]), only(pair[second])) == (9, 1)


def test_an_export_reaches_the_views_of_its_memory(other):
    x = ones(other, SMALL)
    x[...] = np.ones(SMALL, "f")
    x.assign(x * 1)
    tail = x[2:]
    for value, exported in enumerate([x, x.detach(), x[:], x.reshape(8, 8), x[1:]], 2):
        other.write(other.take(exported), value)
        assert (only(tail), x[-1].item()) == (value, value)


@sizes
def test_the_pool_waits_for_a_dropped_export(other, size):
    x = ones(other, size)
    for _ in range(4):
        result = other.read(other.take(x + 1))
        assert only(x * 7) == 7
        assert only(result()) == 2


@sizes
def test_a_late_write_to_a_dropped_export_spoils_nothing(other, size):
    x = ones(other, size)
    for _ in range(3):
        later = other.full(1, 0)
        other.write(other.take(x + 1), 9)
        y = x * 7
        other.device.flush()
        other.read(later)()
        assert only(y) == 7


@sizes
@pytest.mark.parametrize("jitted", [False, True], ids=["eager", "jit"])
def test_an_update_waits_for_a_dropped_export(other, size, jitted):
    x = ones(other, size)

    def step():
        nonlocal x
        x += 1
        x[0] = x[1]
        return several_launches(x[:8])

    step = ingle.jit(step) if jitted else step
    for count in range(1, 7):
        result = other.read(other.take(x))
        step()
        assert (only(x), only(result())) == (count + 1, count)


@sizes
def test_a_freed_import_is_read_before_its_memory_is_reused(other, size):
    slow = slowly(other, ingle.zeros((), device=other.device))
    results = [other.give(other.full(size, value))[1:] * 2 + slow for value in range(4)]
    other.read(other.full(size, 9))()
    assert list(map(only, results)) == [0, 2, 4, 6]


@both_ways
@pytest.mark.parametrize("captured", [False, True], ids=["argument", "captured"])
def test_each_replay_reads_what_is_there_at_the_call(other, how, captured):
    x, theirs = shared(other, SMALL, how)
    function = ingle.jit(lambda y=None: several_launches(x if captured else y))
    results = []
    for value in range(6):
        other.write(theirs, value)
        results.append(function() if captured else function(x))
    other.write(theirs, 9)
    other.read(theirs)()
    assert list(map(only, results)) == [0, 2, 4, 6, 8, 10]


RESULTS = {
    "a constant": lambda x: [ingle.asarray(np.ones(x.shape, "f"), device=x.device)],
    "a copy": lambda x: [x.copy()],
    "passed on": lambda x: [ingle.concat([x])],
    "a result and its copy": lambda x: [(y := x * 1), y.copy()],
    "frozen": lambda x: [(y := several_launches(x) / 2), y.copy(), x.copy()],
}


@pytest.mark.parametrize("function", RESULTS.values(), ids=RESULTS)
def test_a_write_to_a_jitted_result_reaches_nothing_else(other, function):
    x, function, earlier = ones(other, SMALL), ingle.jit(function), []
    for call in range(5):
        written, *rest = function(x)[:: (-1) ** call]
        assert only(written) == 1
        earlier.append(other.take(written))
        other.write(earlier[-1], call + 2)
        assert {only(each) for each in (x, *rest)} == {1}
    assert [only(other.read(each)()) for each in earlier] == [2, 3, 4, 5, 6]


@sizes
@both_ways
def test_a_jitted_copy_of_shared_memory_is_its_own(other, size, how):
    x, theirs = shared(other, size, how)
    function, results = ingle.jit(lambda x: (x.copy(), x * 1)), []
    for value in range(5):
        other.write(theirs, value)
        results += function(x)
    other.write(theirs, 9)
    assert list(map(only, results)) == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]


@pytest.mark.parametrize("checkpointing", [False, True])
def test_the_backward_pass_sees_what_the_forward_pass_saw(other, checkpointing):
    device = other.device.autodiff()
    device = device.gradient_checkpointing() if checkpointing else device
    weight = ingle.ones(SMALL, device=device).require_grad()
    buffer, loss = other.full(SMALL, 0), 0
    for value in (1, 2, 3):
        other.write(buffer, value)
        loss = loss + (other.give(buffer) * weight * weight).sum()
    other.write(buffer, 9)
    assert only(weight.grad(loss.backward())) == 12


def test_a_write_to_one_gradient_leaves_the_others(other):
    a, b = (ingle.ones(SMALL, device=other.device.autodiff()).require_grad() for _ in range(2))
    grads = ((a + b) ** 2).sum().backward()
    other.write(other.take(a.grad(grads)), 9)
    assert only(b.grad(grads)) == 4


def test_an_export_raises_the_error_of_a_failed_update(cube):
    x = ingle.ones(4, device=cube)
    cube.sync()
    x += x[ingle.asarray([9], device=cube)]
    with pytest.raises(IndexError):
        x.__dlpack__()
    assert only(x) == 1


@sizes
@both_ways
def test_a_failed_update_of_shared_memory_keeps_its_value(other, size, how):
    x, _ = shared(other, size, how)
    with pytest.raises(IndexError):
        x += x[ingle.asarray([size], device=other.device)]
        other.device.sync()
    assert only(x) == 1


@both_ways
def test_sharing_runs_no_finalizer_that_could_swallow_ctrl_c(other, how):
    pair, called = list(shared(other, SMALL, how)), set()
    assert only(pair[0] * 2) == 2
    sys.setprofile(lambda frame, *_: called.add(frame.f_globals["__name__"].partition(".")[0]))
    try:
        pair.clear()
    finally:
        sys.setprofile(None)
    assert not called & {"ingle", "weakref"}


@pytest.mark.parametrize("rows", [1, 2], ids=["launched", "broadcast"])
def test_an_unread_loop_over_imports_runs_in_flat_memory(other, rows):
    total, batches, most = ingle.zeros((), device=other.device), [], 0
    other.device.memory_cleanup()
    before = other.device.memory_usage().bytes_in_use
    for _ in range(10):
        batch = other.full(5 << 20, 1)
        batches.append(weakref.ref(batch))
        total = total + (other.give(batch) * ingle.ones((rows, 1), device=other.device)).max()
        most = max(most, sum(each() is not None for each in batches))
    assert total.item() == 10
    assert most <= 5
    assert other.device.memory_usage().bytes_peak - before < 6 * (20 << 20)


@sizes
def test_a_buffer_is_read_when_the_op_is_called(open_device, size):
    buffer = bytearray(b"\1" * size)
    doubled = ingle.asarray(buffer, device=open_device("cpu"), copy=False) * 2
    buffer[0] = 9
    assert only(doubled) == 2


def test_a_group_takes_a_copy_of_shared_memory(open_device):
    array = np.ones(4, "f")
    member = open_device("flex")
    x = ingle.from_dlpack(array, device=member).to_device(ingle.Device.group([member, member]))
    array[:] = 9
    own = ingle.ones(4, device=member)
    y = own.to_device(x.device)
    np.from_dlpack(own)[:] = 9
    assert (only(x), only(y)) == (1, 1)


@pytest.fixture
def cpu(open_device, planning_everything):
    with planning_everything(open_device("cpu")) as device:
        yield device


@sizes
def test_ops_on_an_import_still_fuse(cpu, size):
    x = ingle.from_dlpack(np.ones(size, "f"), device=cpu)
    cpu.sync()
    cpu.memory_cleanup()
    before, used = cpu.stats().kernels_launched, cpu.memory_usage().bytes_in_use
    distances = ((x[:, None] - x[None, :64]) ** 2 + 1).min(axis=1)
    assert only(distances) == 1
    assert cpu.stats().kernels_launched - before == 1
    assert cpu.memory_usage().bytes_peak - used < 3 * 4 * size + 4096


def test_ops_are_lazy_again_once_an_export_is_dropped(open_device):
    cpu = open_device("cpu")
    x = ingle.ones(LARGE, device=cpu)
    np.from_dlpack(x)
    before = cpu.stats().kernels_launched
    result = x * 2
    assert (cpu.stats().kernels_launched, only(result)) == (before, 2)


@pytest.mark.parametrize("is_kept", [False, True])
def test_a_loop_over_elements_sees_the_other_librarys_write(other, is_kept, monkeypatch):
    monkeypatch.setattr("ingle.numpy.mirrors.is_in_host_memory", lambda x: False)
    x = ones(other, SMALL)
    a = ingle.numpy.asarray(x)
    for value in (2, 3):
        assert [float(a[i]) for i in range(SMALL)] == [value - 1] * SMALL
        theirs = other.take(x)
        other.write(theirs, value)
        theirs = theirs if is_kept else None
    assert [float(a[i]) for i in range(SMALL)] == [3] * SMALL
