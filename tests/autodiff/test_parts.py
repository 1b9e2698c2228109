"""The gradients of many parts of one tensor are added in place."""

import numpy as np
import pytest

import ingle

PICKS = {
    "rows": lambda x, i: x[i],
    "overlapping": lambda x, i: x[i // 2 : i // 2 + 3, ::-2],
    "gathered": lambda x, i: x[ingle.asarray([i, 0, i], device=x.device)],
}


@pytest.mark.parametrize("wrap", [lambda f: f, ingle.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("name", PICKS)
def test_a_loop_over_parts_has_the_right_gradient(device, name, wrap):
    values, pick = np.arange(48, dtype=np.float32).reshape(12, 4), PICKS[name]

    def total(x):
        y = x + 0  # Its gradient is the one that `x * y` also gives `x`, and mustn't be changed.
        return sum((pick(y, i) ** 2).sum() for i in range(12)) + (x + y).sum()

    counts = np.zeros(48)
    for i in range(12):
        np.add.at(counts, pick(ingle.arange(48, device="flex").reshape(12, 4), i).numpy(), 1)
    gradient = wrap(ingle.grad(total))
    for _ in range(3):
        found = gradient(ingle.asarray(values, device=device)).numpy()
        np.testing.assert_array_equal(found, 2 * values * counts.reshape(12, 4) + 2)


def test_the_second_derivative_of_such_a_loop(flex):
    def total(x):
        return sum(x[i] ** 3 for i in range(8))

    second = ingle.grad(lambda x: ingle.grad(total)(x).sum())
    assert second(ingle.arange(8.0, device=flex)).tolist() == [6.0 * i for i in range(8)]


def test_each_rows_gradient_costs_the_row(flex, monkeypatch):
    x = ingle.ones((200, 50), device=flex.autodiff()).require_grad()
    loss, wholes, full = sum(x[i].sum() for i in range(200)), [], np.full
    monkeypatch.setattr(
        np, "full", lambda shape, *rest: (wholes.append(shape), full(shape, *rest))[1]
    )
    assert x.grad(loss.backward()).min().item() == 1
    assert wholes.count(x.shape) <= 4
