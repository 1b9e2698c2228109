import numpy as np
import pytest

import ingle
from ingle import Device


def leaf(values, device):
    return ingle.asarray(values, device=device.autodiff()).require_grad()


def test_the_device_methods():
    plain = Device.flex()
    balanced = plain.autodiff().gradient_checkpointing()
    assert (plain.is_autodiff, plain.checkpointing) == (False, "disabled")
    assert plain.autodiff().autodiff().checkpointing == "disabled"
    assert balanced.autodiff().checkpointing == ingle.Checkpointing.BALANCED
    assert not balanced.inner().is_autodiff
    assert balanced.without_autodiff().autodiff().checkpointing == "disabled"
    with pytest.raises(ingle.AutodiffError, match="needs autodiff"):
        plain.gradient_checkpointing()


def test_a_gradient_is_a_plain_tensor(device):
    x, unused = leaf([1.0, 2.0, 3.0], device), leaf([1.0], device)
    grads = (x * x).sum().backward()
    g = x.grad(grads)
    assert g.tolist() == [2, 4, 6]
    assert (g.device, g.device.is_autodiff, g.requires_grad) == (device, False, False)
    assert unused.grad(grads) is None
    g += 1
    assert x.grad(grads).tolist() == [2, 4, 6]


def test_remove_and_replace(device):
    x = leaf([1.0, 2.0], device)
    grads = (x * 3).backward()
    assert x.grad_remove(grads).tolist() == [3, 3]
    assert x.grad(grads) is x.grad_remove(grads) is None
    x.grad_replace(grads, x * 2)
    assert x.grad(grads).tolist() == [2, 4]
    with pytest.raises(ingle.ShapeError):
        x.grad_replace(grads, x[:1])
    with pytest.raises(ingle.AutodiffError, match="only a tracked leaf"):
        (x * 2).grad_replace(grads, x)
    with pytest.raises(TypeError, match="what backward"):
        x.grad({})


def test_detach_and_inner(device):
    x = leaf([3.0], device)
    assert x.grad((x * x.detach() + x.inner()).backward()).item() == 3
    assert (x.detach().device.is_autodiff, x.inner().device.is_autodiff) == (True, False)


def test_assign_keeps_the_leaf_and_the_tape(device):
    x = leaf([3.0], device)
    earlier = x * x
    x.assign(x * 10)
    assert x.is_leaf
    assert x.grad(earlier.backward()).item() == 6
    assert x.grad((x * x).backward()).item() == 60


def test_require_grad_starts_afresh_except_on_a_leaf(device):
    x = leaf([3.0], device)
    same, middle = x.require_grad(), (x * 2).require_grad()
    grads = (middle * middle).backward()
    assert (middle.grad(grads).item(), x.grad(grads)) == (12, None)
    same.assign([5.0])
    assert (x.item(), x.grad((same * same).backward()).item()) == (3, 10)


def test_contexts_merge(device):
    balanced = device.autodiff().gradient_checkpointing()
    x, constant = leaf([2.0], balanced), ingle.asarray([5.0], device=device)
    for product in (x * constant, constant * x):
        assert product.device.checkpointing == "balanced"
        assert x.grad(product.backward()).item() == 5
    with pytest.raises(ingle.AutodiffError, match="different checkpointing strategies"):
        x + ingle.ones(1, device=device.autodiff())


def test_to_device_keeps_the_sources_context(device, fresh_flex):
    balanced = fresh_flex.autodiff().gradient_checkpointing()
    assert ingle.ones(1, device=balanced).to_device(device).device.checkpointing == "balanced"
    assert not ingle.ones(1, device=device).to_device(balanced).device.is_autodiff
    assert not ingle.ones(1, device=device).to_device(device.autodiff()).device.is_autodiff


def test_gradients_cross_backends(device, fresh_flex):
    x, w = leaf([1.0, 2.0], fresh_flex), leaf([3.0, 4.0], device)
    loss = ((x * x).to_device(device) * w).to_device("ndarray").sum()
    grads = loss.backward()
    assert (x.grad(grads).device, x.grad(grads).tolist()) == (fresh_flex, [6, 16])
    assert (w.grad(grads).device, w.grad(grads).tolist()) == (device, [1, 4])


def test_a_second_backward_needs_the_values_kept(device):
    x = leaf([3.0], device)
    loss = x * x
    assert x.grad(loss.backward(retain_graph=True)).item() == x.grad(loss.backward()).item() == 6
    with pytest.raises(ingle.AutodiffError, match="retain_graph=True"):
        loss.backward()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: ingle.ones(1, device=d).require_grad(), r"autodiff\(\)"),
        (lambda d: ingle.arange(2, device=d.autodiff()).require_grad(), "only real floats"),
        (lambda d: ingle.ones(1, device=d.autodiff()).backward(), "no tracked leaf"),
        (lambda d: leaf([1.0], d).__iadd__(1), "assign"),
        (lambda d: (leaf([1.0], d) * 1j).backward(), "real loss"),
        (lambda d: leaf([1.0], d).assign(np.ones(2)), "can't replace"),
    ],
)
def test_misuse(fresh_flex, call, message):
    with pytest.raises(ingle.IngleError, match=message):
        call(fresh_flex)
