"""`jvp`, `vjp` and whole Jacobians. The op table covers each op's forward mode."""

import itertools

import numpy as np
import pytest

import ingle
from ingle import grad, hessian, jacfwd, jacrev, jvp, vjp, vmap

pytestmark = pytest.mark.usefixtures("on_few_devices")


def test_jvp_and_vjp_are_transposes(normal, same):
    def f(weights, x):
        hidden = ingle.tanh(ingle.linear(x, weights["w"], weights["b"]))
        return ingle.softmax(hidden), hidden.sum()

    primals = {"w": normal(3, 4), "b": normal(3)}, normal(2, 4)
    tangents = {"b": normal(3), "w": normal(3, 4)}, normal(2, 4)
    cotangents = normal(2, 3), normal()
    (value, pushed), (again, pullback) = jvp(f, primals, tangents), vjp(f, *primals)
    same((value, again), (f(*primals), f(*primals)))
    for _ in range(2):
        weights, x = pullback(cotangents)
        left = sum((a * b).sum() for a, b in zip(pushed, cotangents, strict=True))
        same(left, sum((weights[k] * tangents[0][k]).sum() for k in "wb") + (x * tangents[1]).sum())
    assert not any(each.requires_grad for each in (*value, *pushed, x))


def test_values_can_be_read(flex, same):
    def f(x):
        while x < 10:
            x = x * x
        return x, "note"

    x = ingle.asarray(2.0, device=flex)
    assert [float(each) for each in jvp(f, (x,), (1.0,), has_aux=True)[:2]] == [16, 32]
    for jacobian in (jacfwd, jacrev):
        found, note = jacobian(f, has_aux=True)(x)
        assert (float(found), note) == (32, "note")


def test_numbers_integers_and_missing_tangents(flex, same):
    same(jvp(ingle.sin, (0.0,), (2,)), (0.0, 2.0))
    x, at = ingle.arange(3.0, device=flex), ingle.asarray(1, device=flex)
    found = jvp(lambda x, y, i, n: (x[i] * y[2] * n, i), (x, x, at, 2), (x, None, None, None))
    same(found, ((4.0, 1), (4.0, 0)))
    assert vjp(lambda x, i: x[i], x, at)[1](1.0)[1] is None


@pytest.mark.parametrize("jacobian", [jacfwd, jacrev])
def test_nested_jacobians(normal, same, jacobian):
    a, x = normal(2, 3), normal(3)
    found = jacobian(lambda a, scale, v: {"y": a @ v["x"] * scale}, (0, 2))(a, 2, {"x": x})
    same(found, {"y": (2 * np.einsum("ij,k->ijk", np.eye(2), x.numpy()), {"x": 2 * a})})


@pytest.mark.parametrize("modes", [*itertools.product([jacfwd, jacrev], repeat=3)])
def test_third_derivatives_in_any_order(flex, same, modes):
    @ingle.custom_gradient(lambda g, out: g * out * 2)
    def twice_as_steep(x):
        return ingle.exp(x)

    def f(x):
        return vmap(twice_as_steep)(x).sum() + twice_as_steep(x[0]) + x[0] * x[1] ** 2

    for mode in modes:
        f = mode(f)
    expected = np.zeros((2, 2, 2))
    expected[0, 0, 0], expected[1, 1, 1] = 16 * np.exp(0.5), 8 * np.exp(-1)
    expected[0, 1, 1] = expected[1, 0, 1] = expected[1, 1, 0] = 2
    same(f(ingle.asarray([0.5, -1.0], device=flex)), expected)


def test_hessians_agree(normal, same):
    w, x, v = normal(4, 4), normal(4), normal(4)

    def f(x):
        return ingle.logsumexp(ingle.layer_norm(ingle.sin(w @ x)) * x)

    by_rows = ingle.stack([grad(lambda x, i=i: grad(f)(x)[i])(x) for i in range(4)])
    compiled = ingle.jit(hessian(f))
    for _ in range(3):
        same(compiled(x), by_rows, 1e-3)
    assert compiled.report().replayed
    same(jvp(grad(f), (x,), (v,))[1], by_rows @ v, 1e-3)
    same(grad(lambda x: jvp(f, (x,), (v,))[1])(x), by_rows @ v, 1e-3)
    same(grad(lambda v: jvp(f, (x,), (v,))[1])(v), grad(f)(x), 1e-3)
    same(vmap(hessian(f))(ingle.stack([x, x]))[1], by_rows, 1e-3)


def test_an_inner_derivative_is_not_confused_with_an_outer(flex):
    one = ingle.ones((), device=flex)

    def derivative(f, x):
        return jvp(f, (x,), (one,))[1]

    assert derivative(lambda x: x * derivative(lambda y: x + y, one), one) == 1
    assert derivative(lambda x: x * derivative(lambda y: x * y, one), one) == 2


def test_a_modules_weights_get_gradients_through_derivatives(device, normal, same):
    layer, x = ingle.nn.Linear(3, 2, device=device.autodiff()), normal(3)
    for jacobian in (jacfwd, jacrev):
        grads = (jacobian(layer)(x) ** 2).sum().backward()
        same(layer.weight.grad(grads), 2 * layer.weight.inner())
    with ingle.no_grad():
        found = jacfwd(layer)(x)
    same(found, layer.weight.inner())
    assert not found.requires_grad


def test_gradient_rules_keep_forward_mode_accurate(flex, same):
    x, ones = ingle.asarray([-200.0, 200.0], device=flex), ingle.ones(2, device=flex)
    same(jvp(ingle.sigmoid, (x,), (ones,))[1], np.zeros(2))
    same(jacfwd(ingle.logsumexp)(x * 1e30), np.array([0, 1]))
    same(jacfwd(ingle.linalg.vector_norm)(x * 1e30), np.array([-1, 1]) / np.sqrt(2))


def test_complex_numbers(flex, same):
    z = ingle.asarray([1 + 2j, -0.5j], device=flex)
    for jacobian in (jacfwd, jacrev):
        same(jacobian(lambda z: z**2, holomorphic=True)(z), np.diag(2 * z.numpy()))
    same(jvp(lambda z: (abs(z) ** 2, z.conj()), (z,), (z,))[1], (2 * abs(z) ** 2, z.conj()))
    same(jacfwd(ingle.fft.rfft)(z.real), np.fft.rfft(np.eye(2), axis=0))


def test_tangents_follow_moves(flex, same):
    x = ingle.ones(2, device=flex)
    value, tangent = jvp(lambda x: (x * 2).to_device("ndarray") ** 2, (x,), (x,))
    assert tangent.device == value.device
    same(tangent, x * 8)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: jvp(abs, x, x), ingle.ArgumentTypeError, "are tuples"),
        (lambda x: jvp(abs, (x,), (x, x)), ingle.ArgumentError, "nested wrongly"),
        (lambda x: jvp(abs, (x,), (x[1:],)), ingle.ShapeError, "tangent has shape"),
        (lambda x: jvp(abs, (x,), (x.astype("float16"),)), ingle.DTypeError, "tangent is float16"),
        (lambda x: jvp(abs, (x > 0,), (x,)), ingle.DTypeError, "only floats"),
        (lambda x: vjp(abs, x)[1](x.sum()), ingle.ShapeError, "cotangent has shape"),
        (lambda x: vjp(abs, x, has_aux=True), ingle.ArgumentTypeError, "needs a pair"),
        (lambda x: jacfwd(abs, 1)(x), ingle.ArgumentError, "jacfwd: argnums has 1"),
        (lambda x: jacrev(lambda x: x > 0)(x), ingle.DTypeError, "floats, not bool"),
        (lambda x: jacrev(lambda x: x * 1j)(x), ingle.DTypeError, "holomorphic"),
    ],
)
def test_errors(flex, call, error, message):
    with pytest.raises(error, match=message):
        call(ingle.ones(3, device=flex))
