"""New sizes reuse a schedule and its kernels, and only bind new numbers."""

import gc

import numpy as np
import pytest

import ingle
from ingle import nn, optim
from ingle.engine import plan_cache
from ingle.tensor import route_tables
from ingle.tensor.routes import Route


@pytest.fixture
def counted(monkeypatch):
    """A function from an owner and a function's name to a list that grows with each call."""

    def count(owner, name):
        calls, real = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: (calls.append(name), real(*given))[1])
        return calls

    return count


def trainer(device):
    device.seed(0)
    place = {"device": device.autodiff()}
    embed, block = nn.Embedding(50, 16, **place), nn.TransformerBlock(16, 2, 32, **place)
    head = nn.Linear(16, 50, **place)
    optimizer = optim.SGD([*embed.parameters(), *block.parameters(), *head.parameters()], lr=0.1)

    def step(batch, length):
        tokens = np.random.default_rng(length).integers(50, size=(batch, length + 1), dtype="i4")
        x, y = (ingle.asarray(each, device=device) for each in (tokens[:, :-1], tokens[:, 1:]))
        loss = ingle.cross_entropy(head(block(embed(x))), y)
        optimizer.step(loss.backward())
        return loss.item()

    return step


def test_a_transformer_at_new_lengths_plans_and_routes_nothing(cube, flex, counted):
    ours, theirs = trainer(cube), trainer(flex)
    warm_up = [(3, 41), (3, 52), (3, 47), (3, 38), (3, 59)]
    later = [(3, length) for length in (48, 64, 32, 50, 33, 57, 36)]
    found = [ours(*sizes) for sizes in warm_up]
    plans, routes = counted(plan_cache, "make_plan"), counted(Route, "prepare")
    found += [ours(*sizes) for sizes in later]
    assert (plans, routes) == ([], [])
    # A second size that varies, and sizes of 1, take plans of their own.
    others = [(2, 40), (5, 9), (1, 17), (4, 1), (4, 21)]
    found += [ours(*sizes) for sizes in others]
    np.testing.assert_allclose(found, [theirs(*sizes) for sizes in warm_up + later + others], 1e-4)


def test_complex_ops_at_new_sizes_route_nothing(cube, planning_everything, counted):
    def step(z, picks):
        w = z[1:] * z[:-1] + 2j
        w[picks] = w[::-1][picks]
        w += abs(w).reshape(-1, 1)[:, 0]
        return w.imag + (w * w).real

    def check(size):
        z = np.exp(1j * np.arange(size)).astype(np.complex64)
        picks = np.arange(0, size - 1, 3, dtype=np.int32)
        found = step(*(ingle.asarray(each, device=cube) for each in (z, picks)))
        np.testing.assert_allclose(found.numpy(), step(z, picks), 1e-4, 1e-5)

    with planning_everything(cube):
        for size in range(300, 330, 5):
            check(size)
        routes = counted(Route, "prepare")
        for size in (333, 351, 290):
            check(size)
    assert routes == []


def test_on_cpu_a_generic_plan_adds_in_a_concrete_ones_order(cube, monkeypatch):
    """Else a resumed run, which meets its sizes in another order, would drift."""
    if cube._backend.runtime.target.is_gpu:
        pytest.skip("a GPU's plans are tuned for the sizes that came first")
    values = np.random.default_rng(0).standard_normal((3000, 200), np.float32)

    def sums():
        parts = (values[:rows] for rows in (700, 810, 1100, 2999, 512, 90, 1536, 40, 999))
        arrays = [ingle.asarray(part, device=cube) for part in parts]
        return [x.sum(axis).tolist() for x in arrays for axis in (0, 1, None)]

    generic = sums()
    monkeypatch.setattr(plan_cache.PlanCache, "get", plan_cache.PlanCache.exact)
    monkeypatch.setattr(plan_cache.PlanCache, "find", plan_cache.PlanCache.exact)
    assert sums() == generic


def test_moving_slices_of_a_queued_value_share_a_plan(cube, counted):
    values = np.arange(600, dtype=np.float32).reshape(200, 3)
    x = ingle.asarray(values, device=cube)

    def check(start, stop):
        found = ((x * 2)[start:stop] + 1).sum(1).numpy()
        np.testing.assert_array_equal(found, (values[start:stop] * 2 + 1).sum(1))

    for bounds in [(3, 40), (7, 90), (12, 61), (30, 75), (5, 33)]:
        check(*bounds)
    plans = counted(plan_cache, "make_plan")
    for start in range(40):
        check(start, 50 + 2 * start)
    assert not plans


def test_attentions_scale_is_no_part_of_a_plans_key(cube, flex, counted):
    values = np.random.default_rng(0).standard_normal((2, 9, 4), np.float32)

    def attended(device, scale):
        q = ingle.asarray(values, device=device)
        return ingle.attention(q, q, q, scale=scale).numpy()

    for scale in (0.1, 0.2, 0.3):
        attended(cube, scale)
    plans = counted(plan_cache, "make_plan")
    for scale in (0.45, 1.5, -2.0):
        np.testing.assert_allclose(attended(cube, scale), attended(flex, scale), 1e-4, 1e-5)
    assert not plans


def test_a_new_size_is_still_checked(cube):
    def added(a, b):
        return ingle.ones((a, 3), device=cube) + ingle.ones((b, 3), device=cube)

    assert [added(n, n).shape for n in range(70, 80)] == [(n, 3) for n in range(70, 80)]
    assert added(1, 81).shape == (81, 3)
    with pytest.raises(ingle.ShapeError, match=r"\(82, 3\) and \(83, 3\)"):
        added(82, 83)


def test_a_bad_index_names_the_size_of_its_own_run(cube):
    index = ingle.asarray([30], device=cube)
    for size in range(40, 30, -1):
        assert ingle.arange(size, device=cube)[index].tolist() == [30]
    with pytest.raises(IndexError, match="index 30 is out of range for an axis of size 29"):
        ingle.arange(29, device=cube)[index].tolist()


def test_memory_settles_though_sizes_dont(cube):
    def run(rows):
        x = ingle.ones((rows, 256), device=cube)
        return (ingle.tanh(x @ x.mT) @ x).sum().item()

    cube.memory_cleanup()
    before = cube.memory_usage().bytes_reserved
    for rows in (512, 500, 490):
        run(rows)
    at_most = cube.memory_usage().bytes_reserved - before
    for rows in np.random.default_rng(0).permutation(np.arange(100, 490))[:60].tolist():
        assert run(rows) == pytest.approx(rows * rows * 256, rel=1e-3)
    assert cube.memory_usage().bytes_reserved - before <= 1.5 * at_most


@pytest.mark.slow
def test_a_dataset_doesnt_hold_the_plans_that_read_it(cube):
    def plans():
        gc.collect()
        return sum(type(each) is plan_cache.Plan for each in gc.get_objects())

    batches = [ingle.asarray(np.ones((n, 8), np.float32), device=cube) for n in range(32, 62)]
    before = plans()
    assert [(x * x).sum().item() for x in batches] == [x.size for x in batches]
    assert plans() < before + 10


def test_caches_stay_bounded_over_a_hundred_thousand_shapes(open_device):
    cpu = open_device("cpu")
    x = ingle.asarray(np.ones((500, 400), np.float32), device=cpu)

    def objects_after(shapes):
        for number in shapes:
            rows, columns = 2 + number % 400, 2 + number // 400
            part = x[:rows, :columns]
            assert (part if number % 8 else part * part + 1).shape == (rows, columns)
            assert number % 8 or (part * part + 1).sum().item() == 2 * rows * columns
        gc.collect()
        return len(gc.get_objects())

    early = objects_after(range(70_000))
    assert objects_after(range(70_000, 100_000)) < early + 30_000
    assert len(route_tables.ROUTES) <= route_tables.MAX_ROUTES
