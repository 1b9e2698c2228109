"""`debug_nans`."""

import math
import re
import sys

import pytest

import ingle
from ingle import Device, NaNError, nn, optim


def leaf(values, device):
    return ingle.asarray(values, device=device.autodiff()).require_grad()


def raises(*parts):
    return pytest.raises(NaNError, match=".*".join(map(re.escape, parts)))


def test_it_names_the_op_and_the_line(device):
    x = ingle.asarray([1.0, -1.0], device=device)
    with ingle.debug_nans():
        with raises("log gave NaN, at ", "test_debugging.py:", "ingle.log(x * 2)"):
            ingle.log(x * 2)
        with raises("divide gave NaN", "(x - x) / 0"):
            (x - x) / 0
    assert math.isnan(ingle.log(x).sum().item())
    assert sys.getprofile() is None


def test_a_gradient_names_its_forward_line(device):
    x = leaf([0.0, 4.0], device)
    with ingle.debug_nans():
        roots = ingle.sqrt(x)
        with raises("in the backward pass, the gradient of sqrt", "roots = ingle.sqrt(x)"):
            (roots * roots).sum().backward()


def test_the_nans_that_a_function_masks_are_let_through():
    x = ingle.asarray([1.0, math.nan, 3.0], device="flex")
    with ingle.debug_nans():
        assert ingle.nanmean(x).item() == ingle.nanmedian(x).item() == 2
        assert ingle.xlogy(x[:1] * 0, x[:1] * 0).item() == 0
        with raises("from an operand that has one", "x.var()"):
            x.var()


def test_an_update_that_gives_nan_is_dropped():
    x = ingle.zeros(2, device="flex")
    x /= 1
    with ingle.debug_nans(), raises("divide gave NaN", "x /= 0"):
        x /= 0
    assert x.tolist() == [0, 0]


def test_a_custom_gradient_is_named():
    @ingle.custom_gradient(lambda g: g * math.nan)
    def broken(x):
        return x * 1

    with ingle.debug_nans(), raises("the gradient of broken", "broken(leaf"):
        broken(leaf(1.0, Device("flex"))).backward()


@pytest.mark.parametrize("order", [(ingle.jit, ingle.debug_nans), (ingle.debug_nans, ingle.jit)])
def test_it_sees_into_jitted_functions(order):
    def root(x):
        return ingle.sqrt(x) + 1

    checked = order[0](order[1](root))
    for _ in range(4):
        assert checked(ingle.asarray(4.0, device="flex")).item() == 3
    with raises("sqrt gave NaN", "return ingle.sqrt(x) + 1"):
        checked(ingle.asarray(-4.0, device="flex"))


def test_a_step_that_gives_nan_changes_nothing():
    model = nn.Linear(1, 1, device=Device("flex").autodiff())
    optimizer, before = optim.Adam(model.parameters()), model.weight.item()
    grads = (model.weight.sum() + model.bias.sum() * math.inf).backward()
    with ingle.debug_nans(), raises("Adam's update of bias gave NaN", "optimizer.step(grads)"):
        optimizer.step(grads)
    assert (model.weight.item(), optimizer.steps) == (before, 0)
