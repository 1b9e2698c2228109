import copy
import math

import numpy as np
import pytest

import ingle
from ingle import nn, optim, testing

CALLS = 5


def staged(x):
    """Enough launches that a GPU records them."""
    for _ in range(3):
        x = ingle.cumulative_sum(x, -1)
        x = x - ingle.flip(x, axis=-1) * 0.5
    return x


def test_a_call_is_run_then_recorded_then_replayed(device):
    fast = ingle.jit(staged)
    for size in (4, 6) * CALLS:
        x = ingle.random.uniform(size, device=device)
        np.testing.assert_allclose(fast(x).numpy(), staged(x).numpy(), 1e-5, 1e-5)
    report = fast.report()
    assert (report.plain, report.recorded, report.replayed) == (1, 2, 2 * CALLS - 3)


def test_a_later_call_leaves_earlier_results_alone(device):
    fast = ingle.jit(staged)
    inputs = [ingle.full(4, float(i), device=device) for i in range(CALLS)]
    results = [fast(x) for x in inputs]
    assert [y.tolist() for y in results] == [staged(x).tolist() for x in inputs]


def test_a_number_is_never_frozen(device):
    w = ingle.asarray(8.0, device=device)

    def descend(rate):
        nonlocal w
        w -= rate

    fast = ingle.jit(descend)
    for rate in (1.0, 0.5, 0.25):
        fast(rate)
    assert (w.item(), fast.report().replayed) == (6.25, 1)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: staged(x * (1 - 2 * n) + n**2),
        lambda x, n: staged(x) * math.sqrt(n),
        lambda x, n: staged(x) if n % 2 else -x,
        lambda x, n: x[:n].sum() + x[n],
        lambda x, n: ingle.full(6, n, device=x.device) + staged(x),
        lambda x, n: staged(x.astype("float16") * n).astype("int32") + n,
        lambda x, n: x * np.float32(n) * np.sqrt(n),
    ],
)
def test_whatever_python_does_with_a_number(device, function):
    x, fast = ingle.arange(6.0, device=device), ingle.jit(function)
    for n in (1, 2, 3, 4, 1, 3, 2):
        assert fast(x, n).tolist() == function(x, n).tolist()


def test_a_number_that_doesnt_fit_is_refused(device):
    fast, x = ingle.jit(lambda x, n: x + n), ingle.ones(2, dtype="uint8", device=device)
    assert [fast(x, n).tolist() for n in (1, 2)] == [[2, 2], [3, 3]]
    with pytest.raises(OverflowError, match="300"):
        fast(x, 300)


def test_captured_tensors_are_read_afresh(device):
    w = ingle.ones(4, device=device)
    fast = ingle.jit(lambda x: staged(x * w))
    x = ingle.arange(4.0, device=device)
    for call in range(3 * CALLS):
        if call == CALLS:
            w += 1
        if call == 2 * CALLS:
            w = w * 3
        assert fast(x).tolist() == staged(x * w).tolist()


def test_copies_of_state_keep_their_values(device):
    state = ingle.zeros(4, device=device)
    fast = ingle.jit(lambda: state.assign(state + 1 + staged(state) * 0))
    kept = {}
    for call in range(4 * CALLS):
        fast()
        if call % CALLS == 3:
            kept[call + 1] = state[1:].copy() if call % 2 else state.detach()
    assert state.tolist() == [4 * CALLS] * 4
    assert all(set(x.tolist()) == {count} for count, x in kept.items())


def test_state_can_trade_places(device):
    a, b = ingle.zeros(4, device=device), ingle.ones(4, device=device)

    @ingle.jit
    def fibonacci():
        old = a.detach()
        a.assign(b)
        b.assign(old + b + staged(old) * 0)
        return old

    assert [fibonacci()[0].item() for _ in range(8)] == [0, 1, 1, 2, 3, 5, 8, 13]


def test_an_argument_updated_in_place(device):
    @ingle.jit
    def write(cache, position, value):
        cache[position] = staged(value)[0]
        return cache.sum()

    cache, value = ingle.zeros(40, device=device), ingle.ones(1, device=device)
    sums = [write(cache, ingle.asarray(i, device=device), value).item() for i in range(CALLS)]
    assert sums == [0.125 * (i + 1) for i in range(CALLS)]
    assert cache[: CALLS + 1].tolist() == [0.125] * CALLS + [0]


def test_an_argument_that_is_also_captured(device):
    w, other = ingle.ones(2, device=device), ingle.full(2, 10.0, device=device)
    fast = ingle.jit(lambda x: x + w)
    assert [fast(x)[0].item() for x in (w, other) * 3] == [2, 11] * 3


def test_random_ops_draw_as_they_would_unrecorded(device):
    def draw():
        return staged(ingle.random.uniform(8, device=device))

    fast, runs = ingle.jit(draw), []
    for function in (draw, fast):
        device.seed(3)
        runs.append([function().numpy() for _ in range(CALLS)])
    np.testing.assert_allclose(*runs, 1e-5, 1e-5)
    assert not np.allclose(runs[1][-1], runs[1][-2])


def train(device, wrap):
    device = device.autodiff()
    device.seed(0)
    model = nn.Sequential(
        nn.Embedding(9, 16, device=device), nn.Dropout(0.1), nn.Linear(16, 9, device=device)
    )
    optimizer = optim.AdamW(model.parameters(), lr=lambda step: 0.1 / (1 + step))

    def step(tokens):
        loss = ingle.cross_entropy(model(tokens), tokens)
        optimizer.step(loss.backward())
        return loss

    step = wrap(step)
    return [step(ingle.random.randint(12, 0, 9, device=device)).item() for _ in range(8)]


def test_a_whole_training_step(device):
    np.testing.assert_allclose(train(device, ingle.jit), train(device, lambda f: f), 1e-4)


def test_a_training_step_is_recorded_once(open_device, monkeypatch):
    device, recordings = open_device("cpu"), []
    record = device._backend.runtime.record
    spy = lambda work: recordings.append(work) or record(work)  # noqa: E731
    monkeypatch.setattr(device._backend.runtime, "record", spy)
    train(device, ingle.jit)
    assert len(recordings) == 1


def test_a_replay_sorts_and_multiplies_in_order(device):
    @ingle.jit
    def step(x):
        ranks = ingle.argsort(-ingle.cumulative_sum(x, axis=1), axis=1).astype(x.dtype)
        return ingle.cumulative_sum(ranks @ x, axis=0)

    for seed in range(CALLS):
        x = np.random.default_rng(seed).integers(-4, 5, (6, 6)).astype(np.float32)
        ranks = np.argsort(-x.cumsum(1), axis=1, stable=True)
        assert step(ingle.asarray(x, device=device)).tolist() == (ranks @ x).cumsum(0).tolist()


def test_results_can_be_differentiated(device):
    x = ingle.asarray([1.0, 2.0], device=device.autodiff()).require_grad()
    fast = ingle.jit(lambda x: x * x.detach())
    for _ in range(2):
        assert x.grad(fast(x).sum().backward()).tolist() == [1, 2]


def test_results_can_be_differentiated_beside_state_and_a_table_made_once(device):
    x = ingle.asarray([1.0, 2.0], device=device.autodiff()).require_grad()
    calls, tables = ingle.zeros((), device=device), {}

    @ingle.jit
    def forward(x):
        calls.assign(calls + 1)
        if not tables:
            tables["scale"] = ingle.arange(2.0, device=device) + 3
        return x * tables["scale"]

    for _ in range(3):
        assert x.grad((forward(x) + x).sum().backward()).tolist() == [4, 5]
    assert calls.item() == 3


def test_an_item_of_a_captured_list_is_replaced(device):
    weights = [ingle.ones(2, device=device)]
    fast = ingle.jit(lambda: weights[0] * 2)
    for expected in (2, 4, 6):
        assert fast()[0].item() == expected
        weights[0] = weights[0] + 1


def test_tensors_kept_in_python_state(device):
    w, history = ingle.zeros(2, device=device), []

    @ingle.jit
    def step():
        nonlocal w
        w = w + 1
        history.append(w * 2)

    for _ in range(CALLS):
        step()
    assert [x[0].item() for x in (*history, w)] == [2, 4, 6, 8, 10, 5]


def test_a_bad_index_spoils_only_its_call(device):
    table = ingle.arange(4.0, device=device)
    fast = ingle.jit(lambda index: staged(table[index]))
    good, bad = (ingle.asarray([i], device=device) for i in (2, 7))
    for _ in range(CALLS):
        assert fast(good + 0).tolist() == [0.25]
    with pytest.raises(IndexError, match="7"):
        fast(bad).tolist()
    assert fast(good).tolist() == [0.25]


def test_nested_arguments_results_and_functions(device):
    inner = ingle.jit(lambda x: x + 1)
    fast = ingle.jit(lambda d, *, how: {"y": [inner(d["x"]) * d["k"]], "k": d["k"] + 1, "how": how})
    for k in (2, 3, 4):
        result = fast({"x": ingle.ones(1, device=device), "k": k}, how="fast")
        assert (result["y"][0].item(), result["k"], result["how"]) == (2 * k, k + 1, "fast")


def test_a_capture_in_progress_is_left_alone():
    capture, x = ingle.Device.capture(), ingle.ones(2, device="flex")
    with capture.capture_scope() as scope:
        y = ingle.ones(2, device=capture) * 3
        fast = ingle.jit(lambda x: x + 1)
        assert [fast(x).tolist() for _ in range(3)] == [[2, 2]] * 3
        assert scope.complete(inputs=[], outputs=[y]) is not None


def test_clear_errors(device):
    x = ingle.ones(2, device=device)
    with pytest.raises(ingle.IngleError, match="can't be read inside a jitted function"):
        ingle.jit(lambda x: x * x.sum().item())(x)
    with pytest.raises(TypeError, match="ndarray"):
        ingle.jit(lambda x: x)(np.ones(2))
    assert (x + 1).tolist() == [2, 2]


@pytest.mark.slow
def test_the_op_table():
    reports = []

    def replay(function, tensors):
        fast = ingle.jit(function)
        fast(*map(copy.copy, tensors))
        result = fast(*tensors)
        reports.append(fast.report())
        return result

    harness, device = testing.Harness(run=replay), ingle.Device.flex()
    for row in (row for row in testing.rows() if not row.reads_values):
        for case in testing.cases(row)[:1]:
            testing.check_value(case, device, harness)
        for case in testing.gradient_cases(row)[:1]:
            testing.check_gradient(case, device, harness)
    assert [each for each in reports if not each.recorded] == []
