"""`scan`, `while_loop` and `cond`, against Python's own loops and branches."""

import os
import signal
import threading

import numpy as np
import pytest

import ingle
from ingle import cond, grad, jacfwd, jvp, nn, scan, vmap, while_loop

pytestmark = pytest.mark.usefixtures("on_few_devices")


def python_scan(f, carry, xs, reverse=False):
    order, ys = -1 if reverse else 1, []
    for i in range(len(xs))[::order]:
        carry, y = f(carry, xs[i])
        ys.append(y)
    return carry, ingle.stack(ys[::order])


def recurrent_loss(scanner, reverse=False):
    def loss(weights, h, xs):
        def cell(h, x):
            h = ingle.tanh(
                x @ weights["input"] + ingle.linear(h, weights["state"], weights["bias"])
            )
            return h, ingle.sin(h) @ weights["input"].T

        h, ys = scanner(cell, h, xs, reverse=reverse)
        return (h**2).sum() + (ys**2).mean()

    return loss


@pytest.fixture
def recurrent(normal):
    weights = {"input": normal(3, 4) / 2, "state": normal(4, 4) / 2, "bias": normal(4)}
    return weights, normal(2, 4), normal(5, 2, 3)


@pytest.mark.parametrize("reverse", [False, True])
def test_scan_and_its_gradient(recurrent, same, reverse):
    found, expected = (
        ingle.value_and_grad(recurrent_loss(each, reverse), (0, 1, 2))
        for each in (scan, python_scan)
    )
    compiled = ingle.jit(found)
    for _ in range(4):
        same(compiled(*recurrent), expected(*recurrent))
    assert compiled.report().replayed == 2


TRANSFORMS = {
    "jvp": lambda f: lambda *args: jvp(f, args, args),
    "grad of grad": lambda f: grad(lambda *args: (grad(f)(*args)["state"] ** 2).sum(), (0, 1, 2)),
    "jvp of grad": lambda f: lambda *args: jvp(grad(f, (0, 1)), args, args),
    "grad of jvp": lambda f: grad(lambda *args: jvp(f, args, args)[1], (0, 1, 2)),
    "vmap of grad": lambda f: vmap(grad(f, (0, 1)), (None, 0, 1)),
    "grad of vmap": lambda f: grad(lambda *args: vmap(f, (None, 0, 1))(*args).sum(), (0, 1, 2)),
    "hessian": lambda f: ingle.hessian(f, 1),
}


@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.parametrize("device", ["flex"], indirect=True)
def test_transforms_of_scan(recurrent, same, name):
    same(*(TRANSFORMS[name](recurrent_loss(each))(*recurrent) for each in (scan, python_scan)))


def test_carries_that_swap_pass_through_or_are_written_to(device, normal, same):
    def step(carry, _):
        a, b, constant, table, i = carry
        table[i] = a
        return (b, a + b * constant, constant, table, i + 1), {"a": a, "constant": constant}

    start = normal(2), normal(2), normal(2), ingle.zeros((4, 2), device=device)
    carry, ys = scan(step, (*start, 0), length=4)
    assert not start[3].any()
    expected = (*start[:3], start[3].copy(), 0)
    for _ in range(4):
        expected, _ = step(expected, None)
    same(carry, expected)
    same(ys, {"a": expected[3], "constant": ingle.stack([start[2]] * 4)})


@pytest.mark.parametrize("length", [1, 67, 100])
def test_every_row_is_visited_once(device, same, length):
    xs = ingle.arange(length, dtype="float32", device=device)
    total, sums = scan(lambda total, x: (total + x, total + x), xs[0], xs)
    same((total, sums), (xs.sum(), ingle.cumulative_sum(xs)))


def test_numbers_in_the_carry_take_its_dtype(flex, same):
    xs = ingle.arange(4.0, dtype="float64", device=flex)
    total, running = scan(lambda total, x: (total + x, total), 0, xs)
    assert total.dtype == running.dtype == ingle.float64
    same((total, running), (6, np.array([0, 0, 1, 3])))


def test_no_steps_and_no_carry(normal, same):
    x, xs = normal(2), normal(0, 3)
    same(scan(lambda c, row: (c * 2, row * 2), x, xs), (x, xs))
    same(grad(lambda x: scan(lambda c, row: (c * 2, row), x, xs)[0].sum())(x), np.ones(2))
    same(scan(lambda c, row: (None, ingle.exp(row)), None, x), (None, ingle.exp(x)))
    same(scan(lambda c, row: (c + row.sum(), None), x, normal(3, 0)), (x, None))


def test_a_module_in_the_body_trains(device, normal, same):
    def gradients(scanner):
        device.seed(0)
        layer = nn.Linear(4, 4, device=device.autodiff())
        norm = nn.BatchNorm1d(4, device=device.autodiff())
        h, _ = scanner(lambda h, x: (norm(layer(h) + x), h), start, xs)
        grads = (h**3).sum().backward()
        return layer.weight.grad(grads), norm.weight.grad(grads), norm.running_mean

    start, xs = normal(3, 4), normal(4, 3, 4)
    same(gradients(scan), gradients(python_scan), 2e-3)


def test_detach_and_custom_gradients_hold(flex, same):
    clipped = ingle.custom_gradient(lambda g: g.clip(-1.5, 1.5))(lambda x: x * 1)
    xs = ingle.arange(1.0, 4.0, device=flex)

    def f(scanner):
        def step(c, x):
            return clipped(c * x) * 2 + x.detach(), c

        return grad(lambda c, xs: scanner(step, c, xs)[0], (0, 1))(xs[0], xs)

    same(f(scan), f(python_scan))


def test_each_step_draws_its_own_numbers(device, flex, same):
    def draws(place):
        def step(total, _):
            noise = ingle.random.uniform((4,), device=place)
            return total + noise, noise

        zeros = ingle.zeros(4, device=place)
        walk = while_loop(
            lambda c: c[0] < 3, lambda c: (c[0] + 1, *step(c[1], 0)), (0, zeros, zeros)
        )
        return ingle.concat([scan(step, zeros, length=5)[1], (walk[1] / 3)[None], walk[2][None]])

    results = []
    for place, f in (flex, draws), (device, ingle.jit(draws)):
        place.seed(3)
        results.append(np.stack([f(place).numpy() for _ in range(4)]))
    assert len(np.unique(results[0].round(6))) == results[0].size
    np.testing.assert_allclose(*results, 1e-5)


def test_numbers_that_change_under_jit(normal, same):
    def decay(x, rate, steps):
        return scan(lambda c, _: (c * rate + ingle.full_like(c, rate), None), x, length=steps)[0]

    compiled, x = ingle.jit(decay), normal(3)
    for rate, steps in [(0.1, 2), (0.2, 2), (0.3, 2), (0.4, 2), (0.5, 3), (0.5, 3)]:
        same(compiled(x, rate, steps), x * rate**steps + sum(rate ** (i + 1) for i in range(steps)))
    assert compiled.report().replayed >= 2
    for size in (4, 5, 6):
        same(compiled(normal(size) * 0, 0.5, 1), np.full(size, 0.5))


def square_root(a):
    return while_loop(lambda x: abs(x * x - a) > 1e-4 * a, lambda x: (x + a / x) / 2, a)


def test_while_loop(device, same):
    a = ingle.asarray([1.0, 2.0, 900.0], device=device)
    compiled = ingle.jit(square_root)
    for each in (*a, *a):
        same(compiled(each), ingle.sqrt(each))
    assert compiled.report().replayed
    same(vmap(square_root)(a), ingle.sqrt(a))
    same(vmap(jacfwd(square_root))(a[1:]), 0.5 / ingle.sqrt(a[1:]), 1e-3)
    same(jvp(vmap(square_root), (a[1:],), (a[1:],))[1], 0.5 * ingle.sqrt(a[1:]), 1e-3)
    with pytest.raises(ingle.AutodiffError, match="no gradient by reverse mode"):
        grad(square_root)(a[0])


def test_examples_that_have_finished_meet_no_bad_index(device, normal, same):
    x, counts = normal(4), ingle.asarray([4, 0, 2], device=device)

    def prefix_sum(n):
        return while_loop(lambda c: c[0] < n, lambda c: (c[0] + 1, c[1] + x[c[0]]), (n * 0, 0.0))[1]

    same(vmap(prefix_sum)(counts), ingle.stack([x.sum(), x[0] * 0, x[:2].sum()]))
    guarded = vmap(lambda i: cond(i < 4, lambda: x[i], lambda: -1))
    same(guarded(counts), ingle.stack([x[0] * 0 - 1, x[0], x[2]]))
    same(guarded(counts + 4), np.full(3, -1))


def test_a_bad_index_ends_the_loop_and_loses_nothing(device, same):
    x, total = ingle.ones(4, device=device), ingle.zeros((), device=device)

    def search(start):
        found = while_loop(lambda i: x[i] > 0, lambda i: i + 1, start)
        total.assign(total + found)

    def steps(at):
        total.assign(
            scan(lambda c, i: (c + cond(c > 0, lambda: x[i], lambda: 1), None), total, at)[0]
        )

    for f, argument in (search, 0), (steps, [0, 1, 4]):
        with pytest.raises(ingle.IndexingError, match="index 4 "):
            f(ingle.asarray(argument, device=device))
            device.sync()
        same(total, 0)
    compiled = ingle.jit(steps)
    for _ in range(4):
        compiled(ingle.asarray([0, 1, 2], device=device))
    with pytest.raises(ingle.IndexingError, match="index -7 "):
        compiled(ingle.asarray([0, -7, 2], device=device))
        device.sync()
    same(total, 12)


def test_cond(device, normal, same):
    def f(x):
        return cond(x > 0, lambda x: ingle.sqrt(x) * w, lambda x: x * x * w, x).sum()

    w, x = normal(2), ingle.asarray([4.0, -3.0], device=device)
    slopes = ingle.asarray([0.25, -6.0], device=device) * w.sum()
    compiled = ingle.jit(grad(f))
    for i in (0, 1, 0, 1):
        same(compiled(x[i]), slopes[i])
    assert compiled.report().replayed == 2
    same(grad(lambda x: vmap(f)(x).sum())(x), slopes)
    same(vmap(jacfwd(grad(f)))(x), ingle.asarray([-1 / 32, 2.0], device=device) * w.sum())


def test_only_the_chosen_branch_takes_effect(device, same):
    x, count = ingle.ones(2, device=device), ingle.zeros((), device=device)
    far = ingle.asarray(5, device=device)

    def fails():
        count.assign(count + 1)
        return {"a": x[far], "b": 1}

    same(cond(x[0] < 0, fails, lambda: {"b": 2, "a": 3}), {"a": 3, "b": 2})
    same(count, 0)
    cond(x[0] > 0, lambda: count.assign(count + 2), lambda: None)
    same(count, 2)


def test_nested_loops_and_library_ops(device, normal, same):
    def outer(carry, x):
        def inner(c, y):
            return cond(y > 0, lambda: ingle.sort(c) * y, lambda: c - y), None

        carry = scan(inner, carry, x)[0]
        return while_loop(lambda c: abs(c).max() > 1, lambda c: c / 2, carry), carry

    start, xs = normal(3), normal(3, 4) * 2
    compiled, expected = ingle.jit(lambda c, xs: scan(outer, c, xs)), start.numpy()
    for row in xs.numpy():
        for y in row:
            expected = np.sort(expected) * y if y > 0 else expected - y
        while abs(expected).max() > 1:
            expected = expected / 2
    for _ in range(3):
        same(compiled(start, xs)[0], expected)

    def spectral(c, x):
        return ingle.fft.irfft(ingle.fft.rfft(c + x) * 0.5j), c

    same(scan(spectral, xs[0], xs), python_scan(spectral, xs[0], xs))


def test_a_loop_is_one_launch_and_compiles_once_whatever_its_length(cube):
    def f(xs):
        return scan(lambda c, x: (ingle.sin(c) + x, c), xs[0], xs)[1]

    f(ingle.ones((50, 3), device=cube)).numpy()
    before = cube.stats()
    f(ingle.ones((90, 3), device=cube)).numpy()
    after = cube.stats()
    if cube._backend.runtime.control_flow:
        assert after.kernels_compiled == before.kernels_compiled
        assert after.kernels_launched - before.kernels_launched < 5


def test_a_jitted_loop_on_the_cpu_takes_its_steps_natively(open_device, monkeypatch):
    cpu = open_device("cpu")
    compiled, a = ingle.jit(square_root), ingle.asarray(1e6, device=cpu)
    for _ in range(4):
        compiled(a)
    workers, calls = cpu._backend.runtime.workers, []
    run = workers._run
    monkeypatch.setattr(workers, "_run", lambda *arguments: calls.append(run(*arguments)))
    found = compiled(a)
    assert len(calls) <= 4  # For 14 steps.
    assert round(found.item()) == 1000


def test_ctrl_c_stops_an_endless_loop(open_device):
    cpu = open_device("cpu")

    def count_to(limit):
        return int(while_loop(lambda i: i != limit, lambda i: (i + 1) % 8, limit * 0))

    assert count_to(ingle.asarray(5, device=cpu)) == 5
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        count_to(ingle.asarray(9, device=cpu))
    with pytest.raises(ingle.DeviceError, match="interrupted"):
        cpu.sync()
    assert count_to(ingle.asarray(6, device=cpu)) == 6


def stepping(x):
    layer = nn.Linear(2, 1, device=x.device.autodiff())
    optimizer = ingle.optim.SGD(layer.parameters(), lr=0.1)
    scan(lambda c, row: (c, optimizer.step(layer(row).sum().backward())), None, x)


def reading_what_changes(x):
    count = x.sum()
    scan(lambda c, row: (c, count.assign(count + float(count))), None, x)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: scan(lambda c, r: c, x, x), ingle.ArgumentTypeError, "must return a pair"),
        (lambda x: scan(lambda c, r: (r, r), x, x), ingle.ShapeError, r"shape \(3, 2\), but"),
        (lambda x: scan(lambda c, r: (c > 0, r), x, x), ingle.DTypeError, "comes out as bool"),
        (lambda x: scan(lambda c, r: ((c, c), r), x, x), ingle.ArgumentTypeError, "nested as"),
        (lambda x: scan(lambda c, r: (c, r), x, x, 2), ingle.ShapeError, "one number of steps"),
        (lambda x: scan(lambda c, r: (c, r), x, x.sum()), ingle.ShapeError, "no rows"),
        (lambda x: scan(lambda c, r: (c, r), x), ingle.ArgumentError, "xs or a length"),
        (lambda x: scan(lambda c, r: (c, r), x, length=-1), ingle.ArgumentError, "not -1"),
        (lambda x: scan(lambda c, r: (c, float(r[0])), x, x), ingle.TracingError, "scan: this"),
        (stepping, ingle.TracingError, "optimizer"),
        (reading_what_changes, ingle.TracingError, "varies between steps"),
        (lambda x: while_loop(lambda c: c > 0, abs, x), ingle.ShapeError, "one element"),
        (lambda x: while_loop(lambda c: True, abs, ()), ingle.ArgumentError, "no tensor"),
        (lambda x: cond(True, abs, ingle.sum, x), ingle.ShapeError, "result 0 has shapes"),
        (lambda x: cond(True, abs, ingle.isnan, x), ingle.DTypeError, "result 0 has dtypes"),
        (lambda x: cond(True, abs, lambda x: (x,), x), ingle.ArgumentTypeError, "one branch"),
        (lambda x: cond(True, x, abs), ingle.ArgumentTypeError, "needs a function"),
    ],
)
def test_errors(flex, call, error, message):
    with pytest.raises(error, match=message):
        call(ingle.ones((3, 2), device=flex))


def test_a_checkpointed_step_keeps_only_the_carry(fresh_flex, same):
    def cell(h, _):
        return ingle.tanh(ingle.sin(h[:, None] * h)).mean(0) + h / 2, None

    def peak_and_gradient(step):
        fresh_flex.memory_cleanup()
        found = grad(lambda h: scan(step, h, length=20)[0].sum())(h)
        return fresh_flex.memory_usage().bytes_peak, found

    h = ingle.linspace(0, 1, 256, device=fresh_flex)
    (small, found), (large, expected) = map(peak_and_gradient, (ingle.checkpoint(cell), cell))
    same(found, expected)
    assert small < large / 4


def test_tracking_changes_no_draw(flex, same):
    def noisy(w):
        flex.seed(0)
        start = ingle.ones(8, device=flex)
        return scan(lambda c, _: (ingle.dropout(c, 0.2) * w + 1, None), start, length=3)[0].sum()

    w = ingle.ones(8, device=flex)
    same(ingle.value_and_grad(noisy)(w)[0], noisy(w))


def test_autocast_and_debug_nans(flex, same):
    x, w = ingle.ones((3, 2, 4), device=flex), ingle.ones((4, 4), device=flex)
    with ingle.autocast(ingle.bfloat16):
        assert vmap(lambda x: x @ w)(x).dtype == ingle.bfloat16
        found = grad(lambda w: scan(lambda c, x: (c + (x @ w).sum(), None), 0.0, x)[0])(w)
    assert found.dtype == ingle.float32
    same(found, w * 6)
    with ingle.debug_nans():
        vmap(lambda x: cond(x > 0, ingle.log, ingle.exp, x))(-w[0])
        with pytest.raises(ingle.NaNError, match="scan gave NaN"):
            scan(lambda c, x: (c, ingle.log(x)), None, -w)


def test_numbers_go_to_the_device_that_the_function_uses(fresh_flex, same):
    n = ingle.asarray(3, device=fresh_flex)
    found = (
        while_loop(lambda i: i < n, lambda i: i + 1, 0),
        scan(lambda c, _: (c + n, None), 0, length=2)[0],
        cond(False, lambda: n, lambda: 7),
    )
    same(found, (3, 6, 7))
    assert {each.device for each in found} == {fresh_flex}
    with pytest.raises(ingle.DeviceMismatchError):
        while_loop(lambda i: i < n, lambda i: i + 1, ingle.asarray(0, device="ndarray"))


def test_a_copy_from_outside_misses_the_loops_updates(flex, same):
    total = ingle.ones((), device=flex)
    start = total.copy()
    scan(lambda c, _: (c, total.assign(total + start)), total, length=3)
    same((total, start), (4, 1))
