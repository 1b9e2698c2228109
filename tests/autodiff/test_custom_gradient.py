import math

import pytest

import ingle
from ingle import Device, custom_gradient, grad


def leaf(values, device=None):
    return ingle.asarray(values, device=(device or Device.flex()).autodiff()).require_grad()


@custom_gradient(lambda g: g)
def straight_through(x):
    return ingle.round(x)


@custom_gradient(lambda g, out, rate: g * out * rate)
def growth(x, *, rate=1.0):
    return ingle.exp(x * rate)


@custom_gradient(lambda g, x, y: (g * y, g * x))
def product(x, y):
    return x * y


def test_the_rule_replaces_the_ops_own(device):
    x = leaf([0.3, 1.6], device)
    y = straight_through(x)
    assert (y.tolist(), x.grad((y * y).backward()).tolist()) == ([0, 2], [0, 4])
    assert not straight_through(x.inner()).device.is_autodiff


def test_higher_derivatives_go_through_the_rule(device):
    x = ingle.asarray(0.5, device=device)
    third = grad(grad(grad(lambda x: growth(x, rate=2.0))))
    assert third(x).item() == pytest.approx(8 * math.e, rel=1e-5)
    assert grad(grad(lambda x: product(x, y=x * x)))(x).item() == 3


def test_broadcasting_is_undone_and_numbers_pass():
    x, y = leaf([[1.0], [2.0]]), leaf([3.0, 4.0, 5.0])
    grads = (product(x, y) + product(2.0, y)).backward()
    assert (x.grad(grads).tolist(), y.grad(grads).tolist()) == ([[12], [12]], [7, 7, 7])


def test_trees_in_and_out():
    def rule(g, pair):
        assert g["sign"] is None
        return {"b": None, "a": g["sum"] + g["square"] * 2 * pair["a"]}

    @custom_gradient(rule)
    def both(pair):
        return {"sum": pair["a"] + pair["b"], "square": pair["a"] ** 2, "sign": pair["a"] > 0}

    a, b = leaf(3.0), leaf(4.0)
    grads = both({"a": a, "b": b})["square"].backward()
    assert (a.grad(grads).item(), b.grad(grads)) == (6, None)


def test_only_what_the_rule_names_is_kept(fresh_flex):
    y = straight_through(leaf([1.0] * 4096, fresh_flex) + 1).sum()
    assert (y.requires_grad, fresh_flex.memory_usage().bytes_in_use) == (True, 0)


def test_updates_reach_neither_the_rule_nor_the_caller():
    def rule(g, x):
        g *= x
        return g

    @custom_gradient(rule)
    def doubled(x):
        x *= 2
        return x

    x = leaf([3.0])
    loss = doubled(x) + x
    assert x.item() == 3
    x.assign([100.0])
    assert x.grad(loss.backward()).item() == 4


def test_a_rule_asks_only_for_what_exists():
    with pytest.raises(ValueError, match="asks for 'y'; it can ask for out, x"):
        custom_gradient(lambda g, y: g)(lambda x: x)


def test_a_tracked_closure_is_refused():
    w = leaf([1.0])
    with pytest.raises(ingle.AutodiffError, match="isn't an argument"):
        custom_gradient(lambda g: g)(lambda x: x * w)(leaf([2.0]))


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda g: g, "must match its arguments"),
        (lambda g: (g, g, g), "must match its arguments"),
        (lambda g: (g, 1.0), "a tensor or None, not a float"),
        (lambda g: (g, g[:1]), "doesn't broadcast"),
        (lambda g: (g, g.to_device("ndarray")), "is on ndarray"),
    ],
)
def test_a_wrong_gradient_is_refused(rule, message):
    x = leaf([1.0, 2.0])
    with pytest.raises(ingle.IngleError, match=message):
        custom_gradient(rule)(lambda x, y: x + y)(x, x).backward()
