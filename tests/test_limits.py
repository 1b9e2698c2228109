"""Each limit in docs/limits.md refuses clearly, and below them work grows in step with size."""

import functools
import sys

import pytest

import ingle
from ingle import Device, nn, optim
from ingle.core.cache import Cache
from ingle.formats.graph import files
from ingle.tensor import route_tables
from ingle.transforms.jit.function import MAX_SIGNATURES


def nested(depth, item=1.0):
    return functools.reduce(lambda inner, _: [inner], range(depth), item)


def test_axes(device):
    most = ingle.ones((1,) * 31 + (2,), device=device)
    assert (most + most).reshape(2).tolist() == [2, 2]
    for grow in (lambda x: x[None], lambda x: ingle.stack([x]), lambda x: x.reshape(1, *x.shape)):
        with pytest.raises(ingle.ShapeError, match="at most 32 axes, not 33"):
            grow(most)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: ingle.zeros((2**30, 2**30), device=x.device),
        lambda x: ingle.arange(2**57, device=x.device),
        lambda x: ingle.eye(2**29, device=x.device),
        lambda x: ingle.tile(x, (2**57,)),
        lambda x: ingle.repeat(x, 2**57),
        lambda x: ingle.pad(x, 2**57),
    ],
)
def test_elements(device, make):
    with pytest.raises(ingle.ShapeError, match=r"limit of 2\*\*56 elements"):
        make(ingle.ones(1, device=device))


def test_a_random_draw(device):
    with pytest.raises(ingle.ShapeError, match=r"limit of 2\*\*32"):
        ingle.random.normal(2**32 + 1, device=device)


def holding_itself():
    items = []
    items += [items, items]
    return items


def test_nested_lists():
    assert ingle.asarray(nested(32), device="flex").ndim == 32
    for data in (nested(33), nested(2000), holding_itself()):
        with pytest.raises(ingle.ShapeError, match="limit of 32 axes"):
            ingle.asarray(data, device="flex")


@pytest.mark.parametrize(
    "data", [range(2**60), range(2**70), [range(2**60)], [[[[0] * 2**15] * 2**15] * 2**15] * 2**15]
)
def test_elements_of_lists_and_ranges(data):
    with pytest.raises(ingle.ShapeError, match=r"limit of 2\*\*56 elements"):
        ingle.asarray(data, device="flex")


def test_a_range_that_the_host_cannot_hold():
    for use in (ingle.asarray, ingle.ones(2, device="flex").__getitem__):
        with pytest.raises(ingle.OutOfMemoryError, match=r"no room for range\(0, "):
            use(range(2**50))


@pytest.mark.parametrize("transform", [ingle.jit, ingle.grad])
def test_nested_arguments(transform):
    x = ingle.ones((), device="flex")
    function = transform(lambda tree: functools.reduce(lambda a, _: a[0], range(98), tree) * 2)
    assert function(nested(98, x)) is not None
    for tree in (nested(101, x), holding_itself()):
        with pytest.raises(ingle.ArgumentError, match="limit of 100"):
            function(tree)


def test_graph_files(tmp_path, monkeypatch):
    capture, path = Device.capture(), tmp_path / "graph"
    with capture.capture_scope() as scope:
        x = ingle.ones(2, device="flex").to_device(capture)
        graph = scope.complete(inputs=[x], outputs=[x + 1])
    graph.save(path)
    saved = path.read_bytes()
    monkeypatch.setattr(files, "MAX_RECORD_BYTES", 10)
    for use in (graph.save, ingle.CapturedGraph.load):
        with pytest.raises(ingle.DataError, match="past the limit of 10"):
            use(path)
    assert path.read_bytes() == saved


def chain(x, count):
    for _ in range(count):
        x = x * 0.5 + 1
    return x


def many_parts(x, count):
    return ingle.concat([x + part for part in range(count)])


def gradient_of_a_chain(x, count):
    return ingle.grad(lambda x: chain(x, count).sum())(x)


def rows_assigned(x, count):
    table = ingle.zeros((count, 4), device=x.device)
    for row in range(count):
        table[row] = x
    return table


def jitted_chain(x, count):
    return ingle.jit(lambda x: chain(x, count))(x)


def jitted_deep_model(x, count):
    device = x.device.autodiff()
    model = nn.Sequential(*[nn.Linear(4, 4, device=device) for _ in range(count // 10)])
    optimizer = optim.SGD(model.parameters())
    ingle.jit(lambda: optimizer.step(model(x).backward()))()
    return model[0].bias


def lines_run(function):
    """A measure of Python's work that no other process disturbs."""
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        function()
    finally:
        sys.settrace(before)
    return count


@pytest.mark.parametrize(
    "program",
    [
        chain,
        many_parts,
        gradient_of_a_chain,
        rows_assigned,
        jitted_chain,
        jitted_deep_model,
    ],
)
def test_ten_times_the_size_is_about_ten_times_the_work(open_device, program):
    x = ingle.asarray([1.0, 2.0, 3.0, 4.0], device=open_device("cpu"))
    program(x, 110).numpy()  # Compiles the kernels. Each other size is planned anew.
    usual = lines_run(lambda: program(x, 120).numpy())
    assert lines_run(lambda: program(x, 1200).numpy()) < 20 * usual


def test_routes_are_bounded(monkeypatch):
    monkeypatch.setattr(route_tables, "MAX_ROUTES", 20)
    for size in range(1000, 1100):
        assert (ingle.ones(size, device="flex") * 2).sum().item() == 2 * size
    assert len(route_tables.ROUTES) <= 20


def test_jit_forgets_its_oldest_signature():
    double, names = ingle.jit(lambda x, name: x * 2), [*map(str, range(MAX_SIGNATURES + 1))]
    with pytest.warns(ingle.ReplayWarning):
        for name in [*names, names[-1], names[0]]:
            double(ingle.ones(2, device="flex"), name)
    assert (double.report().plain, double.report().recorded) == (len(names) + 1, 1)


def test_a_recent_cache_keeps_what_was_used_last():
    cache = Cache("test", 4)
    cache.put("a", 1, cost=2)
    cache.put("b", 2, cost=2)
    cache.get("a")
    cache.put("c", 3)
    assert [cache.get(key) for key in "abc"] == [1, None, 3]


def test_the_gradient_of_many_rows_is_assembled_once(device):
    x = ingle.ones((40, 64), device=device.autodiff()).require_grad()
    rows = ingle.unstack(x)
    assert len({row._node.parents[0] for row in rows} - {x._node}) == 1
    gradient = x.grad((rows[3] * 2 + rows[39]).backward())
    assert gradient[:, 0].tolist() == [0, 0, 0, 2, *[0] * 35, 1]
