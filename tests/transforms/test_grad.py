from dataclasses import dataclass

import numpy as np
import pytest

import ingle
from ingle import Device, grad, value_and_grad


def tensor(values):
    return ingle.asarray(np.array(values, np.float64), device="flex")


def test_on_a_plain_device(device):
    x = ingle.asarray([1.0, 2.0], device=device)
    value, g = value_and_grad(lambda x: (x * x).sum())(x)
    assert (value.item(), g.tolist()) == (5, [2, 4])
    assert not any(each.device.is_autodiff for each in (x, value, g))


@pytest.mark.parametrize("balanced", [False, True])
def test_higher_derivatives_match_the_analytic_ones(device, balanced):
    on = device.autodiff().gradient_checkpointing() if balanced else device
    x, at = ingle.asarray(0.5, device=on), 0.5

    def f(x):
        return ingle.exp(x) * ingle.sin(x)

    for order in range(1, 5):
        f = grad(f)
        expected = 2 ** (order / 2) * np.exp(at) * np.sin(at + order * np.pi / 4)
        assert f(x).item() == pytest.approx(expected, rel=1e-4)


FUNCTIONS = {
    "matmul": lambda x: ingle.tanh(x @ x.T),
    "softmax": lambda x: ingle.softmax(x) * x,
    "log_softmax": lambda x: ingle.log_softmax(x) ** 2,
    "gelu": lambda x: ingle.gelu(x) * ingle.silu(x),
    "layer_norm": lambda x: ingle.layer_norm(x, x[0], x[1]) ** 3,
    "indexing": lambda x: x[[2, 0, 2]][:, ::-1] ** 3,
    "concat": lambda x: ingle.concat([x, x * x]).mean(0) ** 2,
    "attention": lambda x: ingle.attention(x, x, x, causal=True) ** 2,
    "cross_entropy": lambda x: ingle.cross_entropy(x, ingle.asarray([0, 3, 1], device=x.device)),
    "convolution": lambda x: ingle.conv1d(x[None], x[None, :, :2]) ** 2,
    "to_device": lambda x: (x * x).to_device("ndarray") ** 2,
    "reductions": lambda x: x.prod(0) * x.max(0) * x.var(0),
}


@pytest.mark.parametrize("f", FUNCTIONS.values(), ids=FUNCTIONS)
def test_hessian_products_match_differences(f):
    x, v = map(tensor, np.random.default_rng(0).normal(size=(2, 3, 4)))
    first = grad(lambda x: f(x).sum())
    product = grad(lambda x: (first(x) * v).sum())(x)
    differences = (first(x + 1e-6 * v) - first(x - 1e-6 * v)) / 2e-6
    np.testing.assert_allclose(product.numpy(), differences.numpy(), rtol=1e-5, atol=1e-6)


def test_an_inner_derivative_treats_the_outer_variable_as_a_constant():
    one = tensor(1.0)
    assert grad(lambda x: x * grad(lambda y: x + y)(x))(one).item() == 1
    assert grad(lambda x: x * grad(lambda y: x * y)(one))(one * 3).item() == 6


def test_backward_goes_through_grad(device):
    w = ingle.asarray([2.0], device=device.autodiff()).require_grad()
    value, slope = value_and_grad(lambda x: (w * x * x).sum())(ingle.asarray([3.0], device=device))
    grads = (value + slope * slope).backward()
    assert (w.grad(grads).item(), len(grads)) == (9 + 8 * 2 * 9, 1)


def test_grad_leaves_an_outer_tape_whole():
    w = ingle.asarray(3.0, device=Device.flex().autodiff()).require_grad()
    hidden = w * w
    assert grad(lambda x: x * hidden)(w.inner()).item() == 9
    assert w.grad(hidden.backward()).item() == 6


def test_trees_and_argnums():
    @dataclass(frozen=True)
    class Layer:
        weight: ingle.Tensor
        name: str

    def f(scale, params, x, *, offset):
        return (params["layers"][0].weight * x * scale + offset).sum()

    counts = ingle.arange(2, device="flex")
    params = {"layers": [Layer(tensor([1, 2]), "a")], "unused": tensor([1]), "counts": counts}
    g_x, g_params = grad(f, (-1, 1))(2.0, params, tensor([3, 4]), offset=1)
    assert g_x.tolist() == [2, 4]
    assert g_params["layers"][0].weight.tolist() == [6, 8]
    assert g_params["unused"].tolist() == [0]
    assert g_params["counts"] is g_params["layers"][0].name is None


def test_one_tensor_as_two_arguments():
    x = tensor(3.0)
    assert [g.item() for g in grad(lambda a, b: a * a * b, (0, 1))(x, x)] == [18, 9]


def test_aux():
    g, aux = grad(lambda x: (x * x, {"twice": x * 2, "note": "hi"}), has_aux=True)(tensor(3.0))
    assert (g.item(), aux["twice"].item(), aux["note"]) == (6, 6, "hi")
    assert not aux["twice"].device.is_autodiff


def test_the_identity_and_a_constant():
    assert grad(lambda x: x)(tensor(3.0)).item() == 1
    assert grad(lambda x: tensor(1.0))(tensor([3.0, 4.0])).tolist() == [0, 0]
    assert grad(grad(lambda x: x * 2))(tensor(3.0)).item() == 0


def test_the_function_may_update_its_argument():
    def f(x):
        x *= x
        x[0] = 0.0
        return x.sum()

    x = tensor([3.0, 4.0])
    assert (grad(f)(x).tolist(), x.tolist()) == ([0, 8], [3, 4])


def test_under_jit(device):
    second = ingle.jit(grad(lambda x: grad(lambda x: (x * x * x).sum())(x).sum()))
    for value in (1.0, 2.0, 3.0):
        assert second(ingle.full(2, value, device=device)).tolist() == [6 * value] * 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: grad(lambda x: x * 2)(x), r"one element, not shape \(2,\)"),
        (lambda x: grad(lambda x: 1.0)(x), "must return a tensor, not a float"),
        (lambda x: grad(lambda x: x.argmax())(x), "real float, not int32"),
        (lambda x: grad(lambda x: x.sum(), has_aux=True)(x), "needs a pair"),
        (lambda x: grad(lambda x: x)(2.0), "only float tensors have gradients, not float"),
        (lambda x: grad(lambda x: x, 1)(x), "argnums has 1"),
        (lambda x: grad(lambda x: x, (0, -1))(x), "twice"),
        (lambda x: grad(x), "needs a function"),
    ],
)
def test_misuse(call, message):
    with pytest.raises(ingle.IngleError, match=message):
        call(tensor([1.0, 2.0]))
