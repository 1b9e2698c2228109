"""Views have NumPy's meaning. tests/fuzz/views.py compares whole programs."""

import copy
import gc
import pickle
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ingle
from ingle import nn, optim

VIEWS = {
    "row": lambda xp, x: x[1],
    "block": lambda xp, x: x[::-2, None, 1:5:3],
    "whole": lambda xp, x: x[...],
    "one element, with an ellipsis": lambda xp, x: x[1, 2, ...],
    "reshape": lambda xp, x: x.reshape(2, 3, 4),
    "run across rows": lambda xp, x: x.reshape(-1)[4:15],
    "no slice of any reshape": lambda xp, x: x.reshape(-1)[1:21].reshape(4, 5)[1:, :3],
    "transpose": lambda xp, x: x.T[1:],
    "split axis of a transpose": lambda xp, x: x.T.reshape(2, 3, 4)[1],
    "flip": lambda xp, x: xp.flip(x),
    "squeeze": lambda xp, x: xp.squeeze(xp.expand_dims(x[:1], axis=2)),
    "split": lambda xp, x: xp.split(x, 3, axis=1)[1],
    "unstack": lambda xp, x: xp.unstack(x, axis=1)[4],
    "iteration": lambda xp, x: list(x)[2],
    "reshape that copies": lambda xp, x: x.T.reshape(-1),
    "flatten": lambda xp, x: x.flatten(),
    "index array": lambda xp, x: x[[0, 2]],
}


def grid(device):
    array = np.arange(24, dtype="float32").reshape(4, 6)
    return ingle.asarray(array, device=device), array


def same(x, array):
    np.testing.assert_array_equal(x.numpy(), array, strict=True)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_writes_go_both_ways(device, view):
    x, array = grid(device)
    ours, theirs = view(ingle, x), view(np, array)
    for _ in range(2):
        for base, part in ((x, ours), (array, theirs)):
            part += 1
            base *= 2
            part[...] = part - 3
            base[1] = 7
        same(ours, theirs)
        same(x, array)


def test_chained_assignment_and_rows(device):
    x = ingle.zeros((2, 2), device=device) + 1
    x[0][1] = 3
    for row in x:
        row /= row.sum()
    assert x.tolist() == [[0.25, 0.75], [0.5, 0.5]]


def test_elements_swap_and_rows_do_not(device):
    x, array = grid(device)
    for each in (x, array):
        each[0, 0], each[1, 1] = each[1, 1], each[0, 0]
        each[2], each[3] = each[3], each[2]
    same(x, array)


def test_a_bound_that_changes_later_does_not_move_the_view(device):
    x, start = ingle.arange(4, device=device), ingle.asarray(1, device=device)
    device.sync()
    tail = x[start:]
    start += 2
    x += 10
    assert tail.tolist() == [11, 12, 13]


def test_parts_of_complex_numbers(device):
    z = ingle.asarray([1 + 2j, 3 + 4j], device=device)
    real = z.real
    z.imag[1] = 9
    real *= 2
    z[0] += 1
    assert (z.tolist(), real.tolist()) == ([3 + 2j, 6 + 9j], [3, 6])


def test_a_broadcast_follows_its_base_and_refuses_writes(device):
    x = ingle.zeros(2, device=device)
    wide = ingle.broadcast_to(x, (3, 2))
    x[1] = 4
    assert wide.tolist() == [[0, 4]] * 3
    for write in (lambda: wide[0].assign(x), lambda: wide.__iadd__(1)):
        with pytest.raises(ValueError, match="broadcast view"):
            write()
    with pytest.raises(ingle.IngleError, match="broadcast view"):
        wide[0, 0] = 1


def test_reshape_with_copy(flex):
    x, array = grid(flex)
    ingle.reshape(x, (-1,), copy=True)[0] = 9
    same(x, array)
    ingle.reshape(x, (-1,), copy=False)[0] = 9
    assert x[0, 0] == 9
    with pytest.raises(ValueError, match="copy=False"):
        ingle.reshape(x.T, (-1,), copy=False)


def test_views_still_share_once_their_base_is_gone(device):
    x = ingle.arange(6.0, device=device) * 1
    left, right, gone = x[:4], x[2:], weakref.ref(x)
    del x
    assert gone() is None
    left += 10
    right[0] = -1
    assert (left.tolist(), right.tolist()) == ([10, 11, -1, 13], [-1, 13, 4, 5])


def test_copies_and_pickles_are_independent(device):
    x, array = grid(device)
    row = x[1]
    x += 1
    copies = [row.copy(), copy.copy(row), copy.deepcopy(row), pickle.loads(pickle.dumps(row))]
    x += 1
    for each in copies:
        same(each, array[1] + 1)
        each[:] = 0
    same(x, array + 2)


def test_nothing_is_left_for_the_collector(flex):
    gc.collect()
    gc.disable()
    try:
        x = ingle.zeros((4, 4), device=flex)
        rows = list(x)
        rows[0] += 1
        held = [weakref.ref(each) for each in (x, *rows)]
        for _ in range(100):
            x[1:]
        assert len(x._views) <= len(rows)
        del x, rows
        assert [each() for each in held] == [None] * 5
    finally:
        gc.enable()


def test_a_long_chain_of_views_stays_short(flex):
    x = tail = ingle.zeros(500, device=flex)
    while len(tail) > 1:
        tail = tail[1:]
    tail += 1
    assert len(tail._steps) < 10
    assert x.tolist() == [0] * 499 + [1]


@pytest.mark.parametrize(
    "write",
    [
        "rows[i] /= rows[i].sum()",
        "x[i] += x[i - 1]",
        "x[i] = x[i - 1]",
        "x.T[i] = 1",
        "flat[i * 500 : i * 500 + 700] *= 2",
        "t = x[i].copy(); x[i] = x[0]; x[0] = t",
        "x[0, i], x[1, i] = x[1, i], x[0, i]",
    ],
)
def test_a_write_through_a_view_never_copies_the_base(device, write):
    if device == ingle.Device.ndarray():
        pytest.skip("the reference never writes in place")
    x = ingle.ones((512, 512), device=device) * 2
    device.sync()
    names = {"x": x, "rows": list(x), "flat": x.reshape(-1)}
    device.memory_cleanup()
    before = device.memory_usage().bytes_in_use
    for names["i"] in range(1, 5):
        exec(write, names)
        device.sync()
    assert device.memory_usage().bytes_peak - before < x.nbytes / 2


def test_threads_write_their_own_parts(device):
    x = ingle.zeros((4, 8), device=device)

    def work(i):
        row = x[i]
        for _ in range(100):
            row += 1
            x[i, 0] -= 1

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert x.tolist() == [[0] + [100] * 7] * 4


def test_a_failed_write_leaves_the_base_as_it_was(device):
    x, array = grid(device)
    row, flat, bad = x[1], x.reshape(-1), ingle.asarray([99], device=device)
    for target in (row, flat):
        with pytest.raises(IndexError):
            target[bad] = 1
            device.sync()
        same(x, array)
        same(row, array[1])


def test_gradients_through_writes_are_pytorchs(device):
    torch = pytest.importorskip("torch")

    def loss(w):
        y = w * 2
        top, column = y[0], y.T[1]
        top *= w[1]
        y[1:, :2] = y[:-1, 1:] + 1
        column += w[2]
        return (y * y).sum() + top.sum()

    values = np.arange(9, dtype="float32").reshape(3, 3)
    theirs = torch.tensor(values, requires_grad=True)
    with torch.autograd.graph.allow_mutation_on_saved_tensors():
        loss(theirs).backward()
    same(ingle.grad(loss)(ingle.asarray(values, device=device)), theirs.grad.numpy())


def test_a_tracked_value_makes_the_base_and_its_views_tracked(device):
    w = ingle.ones(2, device=device.autodiff()).require_grad()
    out = ingle.zeros((2, 2), device=device.autodiff())
    column = out[:, 0]
    out[1][...] = w * 3
    assert column.requires_grad
    assert w.grad(column.sum().backward()).tolist() == [3, 0]


def test_a_saved_value_never_changes(device):
    w = ingle.asarray([1.0, 2.0], device=device.autodiff()).require_grad()
    data = ingle.asarray([[3.0, 4.0]], device=device)
    loss = (w * data[0]).sum()
    data[0][:] = 0
    assert w.grad(loss.backward()).tolist() == [3, 4]


def test_views_of_a_parameter(device):
    layer = nn.Linear(2, 2, bias=False, device=device.autodiff())
    nn.init.constant_(layer.weight, 1.0)
    row = layer.weight[0]
    with pytest.raises(ingle.AutodiffError, match="view of one"):
        row += 1
    nn.init.constant_(row, 2.0)
    with ingle.no_grad():
        untracked = layer.weight[1]
        untracked += 2
    optimizer = optim.SGD(layer.parameters(), lr=1.0)
    for _ in range(2):
        optimizer.step(row.sum().backward())
    assert layer.weight.is_leaf and row.requires_grad and not untracked.requires_grad
    assert (row.tolist(), layer.weight.tolist()) == ([0, 0], [[0, 0], [3, 3]])


def test_a_converted_module_parts_from_its_views(flex):
    layer = nn.Linear(2, 2, device=flex)
    nn.init.constant_(layer.weight, 1.0)
    row, column = layer.weight[0], layer.weight[:, 0]
    layer.weight.assign(layer.weight * 2)
    layer.astype(ingle.float64)
    row += 1
    assert (column.tolist(), layer.weight.tolist()) == ([3, 2], [[2, 2], [2, 2]])


def test_views_of_a_quantized_tensor(device):
    q = ingle.asarray([[127.0, 1], [254, 2]], device=device).quantize(ingle.QuantScheme("q8s", 2))
    row, turned = q[0], q.T
    row *= 2
    q[1][1] = 4
    assert q.is_quantized and turned.is_quantized
    assert (q.tolist(), turned.tolist()) == ([[254, 2], [254, 4]], [[254, 254], [2, 4]])


def test_an_exported_view_shares_with_its_base_and_no_copy(flex):
    x, array = grid(flex)
    kept = x.copy()
    np.from_dlpack(x[1])[0] = -1
    assert x[1, 0] == -1
    same(kept, array)


def test_a_captured_function_writes_through_views(flex, capture):
    def f(x):
        y = x * 2
        y.T[1][1:] += y[:-1, 0]
        return y

    x, array = grid(flex)
    same(capture(f, x).run(x)[0], f(array))
