"""`vmap`, against a Python loop. The op table covers each op's rule."""

import numpy as np
import pytest

import ingle
from ingle import extension, grad, nn, vmap

pytestmark = pytest.mark.usefixtures("on_few_devices")


def looped(f, *stacks):
    return ingle.stack([f(*rows) for rows in zip(*stacks, strict=True)])


def test_axes_and_nested_arguments(normal, same):
    a, b, c = normal(2, 5), normal(5, 2), normal(2)

    def f(pair, shared, factor, *, offset):
        return {"sum": pair["a"] + pair["b"] * shared * factor + offset, "shared": shared * 2}

    mapped = vmap(f, ({"a": -1, "b": 0}, None, None), {"sum": 1, "shared": None})
    found = mapped({"b": b, "a": a}, c, 3, offset=b)
    same(found, {"sum": a + (b * c * 3 + b).T, "shared": c * 2})


def test_a_repeated_map_follows_its_inputs_and_numbers(normal, same):
    def loss(w, row):
        return (ingle.tanh(w @ row) * factor).sum() ** 2

    hits = ingle.cache_stats()["graph routes"].hits
    for factor in (2.0, 2.0, 2.0, 3.0, 2.0):  # noqa: B007
        w, x = normal(3, 4), normal(5, 4)
        same(vmap(grad(loss), (None, 0))(w, x), ingle.stack([grad(loss)(w, row) for row in x]))
    assert ingle.cache_stats()["graph routes"].hits >= hits + 3


def test_nested_maps_close_over_each_other(normal, same):
    x, y = normal(3, 4), normal(5, 4)
    same(vmap(lambda a: vmap(lambda b: a @ b)(y))(x), x @ y.T)


def test_results_that_ignore_the_example_are_repeated(flex, same):
    x = ingle.ones((3, 2), device=flex)
    same(vmap(lambda row: (row, 2.5, None))(x), (x, np.full(3, 2.5), None))
    same(vmap(lambda: x.sum(), axis_size=2)(), np.full(2, 6.0))


@pytest.mark.parametrize("size", [0, 1])
def test_tiny_batches(normal, same, size):
    x, w = normal(size, 3), normal(3, 3)
    same(vmap(lambda row: ingle.softmax(row @ w)[1:])(x), ingle.softmax(x @ w)[:, 1:])
    found = grad(lambda w: vmap(lambda row: (row @ w).sum())(x).sum())(w)
    same(found, grad(lambda w: (x @ w).sum())(w))


def test_indexing_and_writes(device, normal, same):
    x, at = normal(3, 4), ingle.asarray([2, 0, -1], device=device)

    def f(row, i):
        out = ingle.zeros((2, 4), device=device)
        out[0, i] = row[i]
        out[1, 1:] += row[:-1]
        out[out < 0] = 0
        return out

    same(vmap(f)(x, at), looped(f, x, at))
    with pytest.raises(ingle.IndexingError):
        vmap(f)(x, at + 2).numpy()


def test_updates_reach_the_callers_tensors(flex, same):
    x, calls = ingle.ones((3, 2), device=flex), ingle.zeros((), device=flex)

    def f(row):
        row *= 2
        calls.assign(calls + 1)
        return row.sum() + calls

    same(vmap(f)(x), np.full(3, 5.0))
    same((x, calls), (np.full((3, 2), 2.0), 1.0))
    with pytest.raises(ingle.TracingError, match="all examples share"):
        vmap(lambda row: calls.assign(row.sum()))(x)
    same(calls, 1.0)


def test_only_values_that_all_examples_share_can_be_read(flex, same):
    x, limit = ingle.ones((3, 2), device=flex), ingle.asarray(2.0, device=flex)
    same(vmap(lambda row: row * float(limit * 2))(x), x * 4)
    same(vmap(lambda row: row[ingle.arange(2, device=flex) > 0])(x), x[:, 1:])
    for f in (lambda row: row if row.sum() > 0 else -row, lambda row: row[row > 0]):
        with pytest.raises(ingle.TracingError, match="no one value to read"):
            vmap(f)(x)


def test_a_table_made_on_first_use_stays_usable(device, normal, same):
    x, kept = normal(3, 4), {}

    def f(row):
        if "table" not in kept:
            kept["table"] = ingle.arange(4.0, device=device) * 2
        kept["row"] = row + 1
        return row * kept["table"]

    same(vmap(f)(x), x * kept["table"])
    with pytest.raises(ingle.IngleError, match="has no value"):
        (kept["row"] * 2).numpy()


def test_a_refused_op_leaves_the_queue_sound(open_device, run_python):
    """A new process, where no plan is known for a segment that is left empty."""
    open_device("cpu")
    program = """
        import ingle
        device, kept = ingle.Device.cpu(), []
        ingle.vmap(lambda row: kept.append(row + 1) or row)(ingle.ones((3, 4), device=device))
        device.sync()
        try:
            kept[0] * 2
        except ingle.IngleError:
            device.sync()
            print("refused")
    """
    assert run_python(program) == "refused"


def test_python_state_is_read_at_each_call(flex, same):
    x, settings = ingle.ones((2,), device=flex), {"factor": 2}
    for f in (
        vmap(lambda a: a * settings["factor"]),
        ingle.jit(vmap(lambda a: a * settings["factor"])),
    ):
        for settings["factor"] in (2, 2, 2, 3, 3):
            same(f(x), x * settings["factor"])


def test_each_example_draws_its_own_numbers(device, flex):
    def draws(place, wrap=lambda f: f):
        inner = vmap(lambda x: x + ingle.random.normal((8,), device=place))
        f, zeros = wrap(vmap(inner)), ingle.zeros((4, 5), device=place)
        place.seed(1)
        return np.stack([f(zeros).numpy() for _ in range(4)])

    found = draws(device)
    assert len(np.unique(found)) == found.size and abs(found.std() - 1) < 0.1
    np.testing.assert_allclose(found, draws(flex), 1e-4, 1e-4)
    np.testing.assert_allclose(found, draws(device, ingle.jit), 1e-4, 1e-4)


def test_the_gradient_uses_the_forward_passs_numbers(normal, same):
    x = abs(normal(4, 16)) + 1
    f = vmap(lambda row: ingle.dropout(row, 0.5))
    y, pullback = ingle.vjp(f, x)
    same(pullback(x)[0], y)


def test_detach_and_custom_gradients_hold_under_an_outer_gradient(normal, same):
    @ingle.custom_gradient(lambda g, out: g * out * 2)
    def odd(x):
        return ingle.exp(x)

    x, w = normal(3, 4), normal(4)

    def f(w, row):
        with ingle.no_grad():
            constant = w * row
        return (odd(w * row) * w.detach() + constant).sum()

    def first(mapper):
        return grad(lambda w: mapper(lambda row: f(w, row), x).sum())

    def mapped(g, x):
        return vmap(g)(x)

    same(first(mapped)(w), first(looped)(w))
    same(*(grad(lambda w, m=m: (first(m)(w) ** 2).sum())(w) for m in (mapped, looped)))


def test_a_shared_weights_gradient_is_not_made_for_each_example(fresh_flex):
    x, w = ingle.ones((256, 128), device=fresh_flex), ingle.ones((128, 128), device=fresh_flex)
    at = ingle.arange(256, device=fresh_flex) % 128

    def loss(w):
        return vmap(lambda row, i: (ingle.linear(row @ w, w) * w[i]).sum())(x, at).sum()

    fresh_flex.memory_cleanup()
    grad(loss)(w)
    assert fresh_flex.memory_usage().bytes_peak < 256 * w.nbytes / 8


def test_modules(device, normal, same):
    model = nn.Sequential(nn.Linear(4, 8, device=device), nn.LayerNorm(8, device=device), nn.Tanh())
    parameters, x = dict(model.named_parameters()), normal(3, 4)

    def loss(parameters, row):
        return (nn.functional_call(model, parameters, row) ** 3).sum()

    plain = {name: each.inner() for name, each in parameters.items()}
    found = vmap(grad(loss), (None, 0))(plain, x)
    same(found, {name: looped(lambda row, n=name: grad(loss)(plain, row)[n], x) for name in plain})


def test_backward_outside_and_inside(device, normal, same):
    w, x, seen = normal(4).to_device(device), normal(3, 4), []
    w = ingle.asarray(w, device=device.autodiff()).require_grad()
    w.register_hook(seen.append)
    grads = vmap(lambda row: ingle.sin(row @ w))(x).sum().backward()
    per_example = vmap(lambda row: w.grad(ingle.sin(row @ w).backward()))(x)
    same(per_example, ingle.cos(x @ w.inner())[:, None] * x)
    same(w.grad(grads), per_example.sum(0))
    assert len(seen) == 1


def test_an_ensemble_updates_its_own_statistics(flex, same):
    norm, x = nn.BatchNorm1d(2, device=flex), ingle.arange(24.0, device=flex).reshape(3, 4, 2)
    buffers = {name: ingle.stack([each] * 3) for name, each in norm.named_buffers()}
    vmap(lambda own, x: nn.functional_call(norm, own, x))(buffers, x)
    same(buffers["running_mean"], x.mean(1) * 0.1)
    with pytest.raises(ingle.TracingError, match="batch norm"):
        vmap(norm)(x)


def test_an_extension_with_only_a_kernel_is_looped(flex, same):
    @extension.op
    def median_plus(x, offset):
        return extension.Spec((), x.dtype)

    median_plus.implementation("numpy")(lambda x, offset: np.float32(np.median(x) + offset))
    x = ingle.arange(12.0, device=flex).reshape(4, 3)
    same(vmap(lambda row: median_plus(row, 0.5))(x), x[:, 1] + 0.5)


def test_quantized_weights(normal, same):
    w, x = ingle.quantize(normal(32, 32)), normal(3, 32)
    same(vmap(lambda row, w: ingle.linear(row, w), (0, None))(x, w), ingle.linear(x, w))


@pytest.mark.parametrize("order", ["outside", "inside"])
def test_jit(normal, same, order):
    w = normal(4, 4)

    def f(row, factor):
        return ingle.tanh(row @ w) * factor

    mapped = ingle.jit(vmap(f, (0, None))) if order == "outside" else vmap(ingle.jit(f), (0, None))
    for step, rows in enumerate([3, 3, 3, 3, 5, 6, 7]):
        x = normal(rows, 4)
        same(mapped(x, step / 2), f(x, step / 2))
    assert order == "inside" or mapped.report().replayed >= 3


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: vmap(ingle.add)(x, x[1:]), ingle.ShapeError, r"one size, not \[3, 2\]"),
        (lambda x: vmap(abs)(x.sum()), ingle.ShapeError, "0-d tensor has no axis"),
        (lambda x: vmap(abs)(2.0), ingle.ArgumentTypeError, "float has no axis"),
        (lambda x: vmap(abs, 2)(x), ingle.AxisError, "vmap"),
        (lambda x: vmap(abs, 0, 2)(x), ingle.AxisError, "vmap"),
        (lambda x: vmap(abs, (0, 0))(x), ingle.ArgumentError, "in_axes"),
        (lambda x: vmap(abs, None)(x), ingle.ArgumentError, "no argument is mapped"),
        (lambda x: vmap(abs, 0, None)(x), ingle.ShapeError, "differs between examples"),
        (lambda x: vmap(abs, 0.5), ingle.ArgumentTypeError, "in_axes"),
        (lambda x: vmap(x), ingle.ArgumentTypeError, "needs a function"),
        (lambda x: vmap(lambda a: "text")(x), ingle.ArgumentTypeError, "not str"),
        (lambda x: vmap(lambda a: a.to_device("ndarray"))(x), ingle.TracingError, "vmap"),
    ],
)
def test_errors(flex, call, error, message):
    with pytest.raises(error, match=message):
        call(ingle.ones((3, 2), device=flex))


def test_views_from_outside(flex, same):
    def f(x):
        base = x * 2
        first = base[0]
        base += 1  # The view takes its new value inside the map.
        return vmap(lambda row: row + first)(x) + first

    x, compiled = ingle.ones((3, 2), device=flex), ingle.jit(f)
    for each in (f, compiled, compiled, compiled, lambda x: vmap(f)(x[None])[0]):
        same(each(x), x * 7)
    assert compiled.report().replayed
    part, whole = x[1:], x.copy()
    vmap(lambda row: part.assign(part * 5))(whole)
    same(x[:, 0], np.array([1, 5, 5]))
    with pytest.raises(ingle.TracingError, match="another view"):
        vmap(lambda row: (part.assign(part * 5), row + x[1]))(whole)


def test_numpys_single_draws_are_never_shared():
    from ingle import numpy

    rng, zeros = numpy.random.default_rng(0), numpy.zeros(4)
    rng.random()  # The generator now has numbers on the host.
    assert len(set(vmap(lambda x: x + rng.random())(zeros).tolist())) == 4
    assert len(set(vmap(lambda x: x + rng.integers(10**6, size=()))(zeros).tolist())) == 4
    with pytest.raises(ingle.TracingError, match=r"size=\(\)"):
        vmap(lambda x: x + rng.integers(10))(zeros)


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU])
def test_recurrent_layers(device, normal, same, layer):
    model, x = layer(3, 4, device=device), normal(2, 3, 2, 3)
    weights = dict(model.named_parameters())
    gradient = grad(lambda weights, x: (nn.functional_call(model, weights, x)[0] ** 2).sum())
    found = vmap(gradient, (None, 0))(weights, x)
    same({name: each[1] for name, each in found.items()}, gradient(weights, x[1]))
