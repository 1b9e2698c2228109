"""Views as a jitted function's arguments, state and results."""

import pytest

import ingle

CALLS = 5


def test_a_write_to_an_argument_reaches_its_base_and_views(device):
    u = ingle.zeros((CALLS, 2), device=device)
    column = u[:, 0]
    fast = ingle.jit(lambda row: row.__iadd__(1))
    for row in u:
        assert fast(row) is row
    assert column.tolist() == [1] * CALLS
    assert fast.report().replayed


def test_views_of_state_see_replays(device):
    state = ingle.zeros(4, device=device)
    tail = state[2:]

    @ingle.jit
    def step():
        state[1:][1:] += 1

    for call in range(1, CALLS):
        step()
        assert tail.tolist() == [call] * 2
    assert step.report().replayed


def test_state_that_overlaps_is_replayed(device):
    u = ingle.asarray([8.0, 0, 0, 0], device=device)
    interior, left, right = u[1:-1], u[:-2], u[2:]
    fast = ingle.jit(lambda: interior.assign((left + right) / 2 + u[1:-1] * 0))
    for _ in range(4):
        fast()
    assert (u.tolist(), right.tolist()) == ([8, 5, 2.5, 0], [2.5, 0])
    assert fast.report().replayed


def test_results_are_views_of_arguments_and_of_each_other(device):
    @ingle.jit
    def f(x):
        y = x + 1
        return x[1:], y[:2], y[1:]

    for _ in range(CALLS):
        x = ingle.zeros(3, device=device)
        tail, left, right = f(x)
        tail += 5
        left *= 3
        assert (x.tolist(), right.tolist()) == ([0, 5, 5], [3, 1])
    assert f.report().replayed


def test_a_returned_view_follows_number_arguments_and_sizes(flex):
    fast = ingle.jit(lambda x, i: x[i : i + 2])
    for i in range(8):
        x = ingle.zeros(10 + i, device=flex)
        fast(x, i)[1] = 1
        assert x.tolist() == [n == i + 1 for n in range(10 + i)]
    assert fast.report().replayed


def test_overlapping_arguments_run_plainly_and_separate_ones_replay(device):
    def f(a, b):
        a += 1
        return b * 1

    fast, x = ingle.jit(f), ingle.zeros((2, 4), device=device)
    for _ in range(CALLS):
        fast(x[:, :2], x[:, 2:])
    replayed = fast.report().replayed
    assert replayed
    assert fast(x[:, :2], x[:, 1:3]).tolist() == [[CALLS + 1, 0]] * 2
    assert fast.report().replayed == replayed
    assert "view" in str(fast.report())


def test_a_reshape_is_a_view_only_if_it_would_be_without_jit(device):
    @ingle.jit
    def mark(x):
        x.reshape(-1)[0] += 1

    x = ingle.zeros((2, 2), device=device)
    for _ in range(CALLS):
        mark(x)
    mark(x.T)
    assert x[0, 0] == CALLS


def test_a_replay_refuses_a_broadcast_too(flex):
    fast = ingle.jit(lambda x: x.__iadd__(1))
    for _ in range(CALLS):
        fast(ingle.zeros(2, device=flex))
    with pytest.raises(ValueError, match="broadcast view"):
        fast(ingle.broadcast_to(ingle.zeros(1, device=flex), (2,)))
