"""Arrays pass to the rest of Ingle, and come back as arrays."""

import runpy
import sys
from pathlib import Path

import pytest

import ingle
import ingle.numpy as np
from ingle import nn, optim


def diffuse(u, rate):
    u = u.copy()
    for _ in range(3):
        u[1:-1] += rate * (u[2:] - 2 * u[1:-1] + u[:-2])
        u[0] = u[1]
    return u


def test_grad_follows_writes_and_scalars(default):
    def loss(u, rate):
        assert type(u) is np.ndarray
        total = 0.0
        for value in diffuse(u, np.sqrt(rate)):
            total += np.float64(2) * value**2
        return total

    u, rate = np.linspace(0, 1, 5) ** 2, np.array(0.04)
    value, (by_u, by_rate) = ingle.value_and_grad(loss, (0, 1))(u, rate)
    assert type(by_u) is type(by_rate) is np.ndarray
    assert float(value) == pytest.approx(float(loss(u, rate)))
    assert float(by_rate) == pytest.approx(float(loss(u, rate + 1e-7) - value) / 1e-7, rel=1e-4)
    nudged = u + np.eye(5)[2] * 1e-7
    assert float(by_u[2]) == pytest.approx(float(loss(nudged, rate) - value) / 1e-7, rel=1e-4)


def test_a_plain_array_takes_tracked_values(on_flex):
    def f(x):
        out = np.zeros((2, 2))
        out[0] = x
        out[1, 1] = x.dot(x)
        return np.array([out.sum(), x[0]]).prod()

    assert ingle.grad(f)(np.array([1.0, 2.0])).tolist() == [11, 5]


def test_jit_replays_with_arguments_globals_and_updates(default):
    weights, total = np.arange(5.0), np.zeros(())

    def step(u, rate):
        u[...] = diffuse(u, rate * np.sqrt(rate))
        total[...] += u @ weights
        return u.ravel()[::2] * np.float32(2), u.mean()

    jitted, ours, theirs = ingle.jit(step), np.arange(5.0) ** 2, np.arange(5.0) ** 2
    for rate in (0.1, 0.1, 0.1, 0.2, 0.3, 0.4, 0.1):
        before = total.copy()
        (part, mean), middle = jitted(ours, rate), total.copy()
        expected = step(theirs, rate)
        assert type(part) is np.ndarray and np.isscalar(mean)
        assert np.allclose(part, expected[0]) and np.isclose(mean, expected[1])
        assert np.allclose(ours, theirs) and np.isclose(middle - before, total - middle)
    assert jitted.report().replayed >= 3, jitted.report()


def test_jit_with_shapes_as_numbers_and_rows_chosen_by_values(on_flex):
    def bump(a):
        a[a.sum(1).argmin()] += a[a[:, 0].argmax()]
        return a.reshape(np.prod(a.shape)) / np.max([1, 2])

    def overwrite(a):
        a[a.sum(1).argmin()][0] = 1

    jitted = ingle.jit(bump)
    for rows in (2, 2, 2, 3, 4, 5):
        ours, theirs = (np.arange(rows * 2.0).reshape(rows, 2) for _ in range(2))
        assert jitted(ours).tolist() == bump(theirs).tolist()
        assert ours.tolist() == theirs.tolist()
    with pytest.raises(ingle.ArgumentError, match="can't be written"):
        ingle.jit(overwrite)(np.eye(2))


def test_jit_draws_what_a_plain_call_would(on_flex):
    def draws(wrap):
        rng = np.random.default_rng(1)
        kept, fresh = (
            wrap(lambda: rng.normal(size=2)),
            wrap(lambda: np.random.default_rng(2).random(2)),
        )
        single = wrap(lambda: np.ones(2) * rng.random())
        return [f().tolist() for _ in range(5) for f in (kept, fresh, single)]

    assert draws(ingle.jit) == draws(lambda f: f)


def test_vmap_and_jacobians(on_flex):
    def norm_and_more(row, shift):
        shift += 1  # One element of a vector is a scalar, so this rebinds.
        return np.linalg.norm(row), np.sort(row)[::-1] * shift

    rows, shifts = np.array([[3.0, 4.0], [12.0, 5.0]]), np.array([0, 1])
    norms, scaled = ingle.vmap(norm_and_more)(rows, shifts)
    assert type(norms) is type(scaled) is np.ndarray and shifts.tolist() == [0, 1]
    assert (norms.tolist(), scaled.tolist()) == ([5, 13], [[4, 3], [24, 10]])
    for jacobian in (ingle.jacfwd, ingle.jacrev):
        assert np.array_equal(jacobian(lambda x: rows @ x)(np.ones(2)), rows)
    assert ingle.hessian(lambda x: x @ rows @ x)(np.ones(2)).tolist() == [[6, 16], [16, 10]]
    assert ingle.jvp(np.cumprod, (rows[0],), (np.ones(2),))[1].round(9).tolist() == [1, 7]
    assert ingle.vjp(np.sum, rows[0])[1](np.array(2.0))[0].tolist() == [2, 2]
    slopes = ingle.vmap(ingle.grad(lambda x: np.square(x).mean()))(rows)
    assert type(slopes) is np.ndarray and np.array_equal(slopes, rows)


def test_control_flow(on_flex):
    x = np.arange(4.0)
    for start in (0.0, x[0], np.zeros(())):
        total, totals = ingle.scan(lambda total, each: (total + each,) * 2, start, x)
        assert float(total) == 6 and totals.tolist() == np.cumsum(x).tolist()
    halved = ingle.while_loop(lambda x: x.max() > 1, lambda x: x / 2, x)
    assert type(halved) is np.ndarray and halved[-1] == 0.75
    chosen = ingle.jit(lambda x: ingle.cond(x.sum() > 0, np.flip, np.negative, x))
    assert [chosen(x - shift).tolist()[0] for shift in (0, 0, 0, 9)] == [3, 3, 3, 9]
    assert ingle.grad(ingle.checkpoint(lambda x: x.dot(x)))(x).tolist() == [0, 2, 4, 6]


def test_functions_and_tensors_take_arrays(on_flex):
    x, t = np.array([-1.0, 2.0]), ingle.ones(2, dtype=ingle.float64)
    for found in (
        ingle.relu(x),
        ingle.concat([x, t]),
        ingle.topk(x, 1)[0],
        t + x,
        t @ np.eye(2)[:, :1],
    ):
        assert np.asarray(found).dtype == "float64"
    assert type(ingle.softmax(x)) is type(ingle.linalg.inv(np.eye(2))) is type(t * x) is np.ndarray
    assert type(ingle.asarray(x)) is ingle.Tensor
    t += x
    t[np.array([0])] = x[1:]
    assert t.tolist() == [2, 3]
    np.asarray(t).fill(7)
    assert t.tolist() == [7, 7]


def test_a_model_trains_on_arrays(on_flex):
    device = ingle.Device.default().autodiff()
    model = nn.Sequential(nn.Linear(2, 4, device=device), nn.Tanh(), nn.Linear(4, 1, device=device))
    optimizer, losses = optim.SGD(model.parameters(), lr=0.05), []
    x = np.random.default_rng(0).normal(size=(16, 2)).astype(np.float32)
    for _ in range(10):
        predicted = model(x)
        assert type(predicted) is np.ndarray
        loss = np.mean((predicted.ravel() - x.sum(1)) ** 2)
        optimizer.step(loss.backward())
        losses.append(float(loss))
    assert losses[-1] < losses[0]


@pytest.mark.slow
def test_the_example_recovers_the_conductivity(on_flex, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["heat_equation.py", "--size", "16", "--rounds", "100"])
    runpy.run_path(Path(__file__).parents[2] / "examples" / "heat_equation.py", run_name="__main__")
    errors = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert errors[-1] < errors[0] / 2
