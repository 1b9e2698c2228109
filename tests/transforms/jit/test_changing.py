"""Sizes and numbers that change from call to call are served by one recording."""

import math
import threading
import types
from math import sqrt

import numpy as np
import pytest

import ingle
from ingle import nn, optim
from ingle.tensor import route_tables


def counts(fast):
    report = fast.report()
    return report.plain, report.recorded


def test_seventy_shapes_take_one_recording(device):
    def pooled(x, mask):
        batch, length, width = x.shape
        scores = x.reshape(batch * length, width) @ ingle.ones((width, 2), device=x.device)
        weights = ingle.softmax(scores.reshape(batch, length, 2)[..., 0] / sqrt(length))
        counted = ingle.arange(length, device=x.device) * mask
        return (weights * counted).sum(1) / len(x), x.shape[1] + 1

    fast, rng = ingle.jit(pooled), np.random.default_rng(0)
    for length in rng.permutation(np.arange(10, 80)).tolist():
        x = ingle.asarray(rng.standard_normal((3, length, 4), np.float32), device=device)
        (found, number), wanted = (f(x, x[..., 0] > 0) for f in (fast, pooled))
        np.testing.assert_allclose(found.numpy(), wanted[0].numpy(), 1e-4)
        assert (type(number), number) == (int, length + 1)
    assert counts(fast) == (1, 1)


BRANCHES = {
    "a comparison": lambda x: x * 2 if x.shape[0] > 6 else x - 1,
    "a loop": lambda x: sum(row for row in x),
    "a dict": lambda x: x * {4: 10, 7: 20}.get(x.shape[0], 1),
    "a set": lambda x: x + (x.shape[0] in {5, 8}),
    "text": lambda x: x + len(f"{x.shape[0] * 2}"),
    "NumPy": lambda x: x + ingle.asarray(np.arange(x.shape[0], dtype="f"), device=x.device),
    "a type": lambda x: x + (type(x.shape[0]) is int),
    "a whole shape": lambda x: x + (x.shape == (5,)),
    "parity": lambda x: x[: x.shape[0] // 2] if x.shape[0] % 2 else x[::2],
}


@pytest.mark.filterwarnings("ignore::ingle.ReplayWarning")
@pytest.mark.parametrize("name", BRANCHES)
def test_a_function_that_depends_on_a_size_stays_right(device, name):
    fast = ingle.jit(BRANCHES[name])
    for size in [3, 4, 5, 6, 7, 8, 9, 1, 2] * 3:
        x = ingle.arange(float(size), device=device)
        assert fast(x).tolist() == BRANCHES[name](x).tolist()


def test_the_report_names_the_line_that_a_size_decides():
    def by_rows(x):
        return [x[i] for i in range(x.shape[0])]

    fast = ingle.jit(by_rows)
    for size in (3, 4, 5):
        fast(ingle.ones(size, device="flex"))
    line = by_rows.__code__.co_firstlineno + 1
    assert f":{line}: a size that decides what it does has changed" in fast.report()


def set_by_property(optimizer, rate):
    optimizer.lr = rate


def set_in_groups(optimizer, rate):
    for group in optimizer.param_groups:
        group["lr"] = rate


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("set_rate", [set_by_property, set_in_groups])
def test_a_number_sets_the_rate_and_picks_the_batch(device, set_rate, when):
    data = ingle.asarray(np.random.default_rng(0).standard_normal((80, 3), "f"), device=device)

    def train(wrap):
        device.seed(0)
        layer = nn.Linear(3, 1, device=device.autodiff())
        optimizer = optim.SGD(layer.parameters(), lr=0.5)

        @wrap
        def step(i):
            rate = 0.05 * (1 + math.cos(i / 7))
            if when == "before":
                set_rate(optimizer, rate)
            loss = (layer(data[i * 4 : (i + 1) * 4]) ** 2).mean()
            optimizer.step(loss.backward())
            if when == "after":
                set_rate(optimizer, rate)
            return loss

        return step, [(step(i).item(), optimizer.lr) for i in range(20)]

    (fast, found), (_, wanted) = train(ingle.jit), train(lambda step: step)
    np.testing.assert_allclose(found, wanted, 1e-4)
    assert counts(fast) == (1, 1) and math.cos.__module__ == "math" and "len" not in globals()


def test_a_counter_is_kept_by_replays():
    state = types.SimpleNamespace(calls=0, total=0.0)

    @ingle.jit
    def warmed_up(x, amount):
        state.calls += 1
        state.total = state.total * 0.5 + amount
        return x * (state.calls / 10 if state.calls < 10 else 1)

    x = ingle.ones((), device="flex")
    found = [warmed_up(x, 2.0).item() for _ in range(20)]
    assert found == pytest.approx([min(n / 10, 1) for n in range(1, 21)])
    assert (state.calls, state.total) == (20, 4 - 2.0**-18) and type(state.calls) is int
    assert warmed_up.report().replayed > 14
    state.calls = 4
    assert (warmed_up(x, 0.0).item(), state.calls) == (0.5, 5)


def test_a_class_attribute_isnt_mistaken_for_the_objects_own():
    class Counted:
        calls = 0

        def __call__(self, x):
            Counted.calls += 1
            return x + self.calls

    fast = ingle.jit(counted := Counted())
    assert [fast(ingle.zeros((), device="flex")).item() for _ in range(5)] == [1, 2, 3, 4, 5]
    assert (Counted.calls, vars(counted)) == (5, {})


@pytest.mark.filterwarnings("ignore::ingle.ReplayWarning")
def test_numbers_that_rule_out_replays_are_seldom_watched(monkeypatch):
    from ingle.transforms.jit.watch import Watch

    watches, run = [], Watch.run
    monkeypatch.setattr(Watch, "run", lambda *given: (watches.append(1), run(*given))[1])
    fast, x = ingle.jit(lambda x, i: x + float(i)), ingle.zeros((), device="flex")
    assert [fast(x, i).item() for i in range(500)] == list(range(500))
    assert len(watches) <= 3


def test_a_recording_leaves_other_threads_their_routes():
    x, found = ingle.ones(3, device="flex"), []
    x + x

    def elsewhere():
        found.append((bool(route_tables.ROUTES), (x + x).tolist()))

    @ingle.core.host_state.unwatched
    def meanwhile():
        (thread := threading.Thread(target=elsewhere)).start()
        thread.join()

    fast = ingle.jit(lambda y: (meanwhile(), x + x + y)[1])
    assert [fast(x * 2).tolist() for _ in range(3)] == [[4, 4, 4]] * 3
    assert fast.report().recorded and found == [(True, [2, 2, 2])] * 2
