"""What programs allocate, and when an update is in place."""

import gc

import numpy as np
import pytest

import ingle
from ingle import nn, optim
from ingle.engine import memory_planner
from ingle.engine.plan import Output, Step

MEGABYTE = 1 << 20


def megabyte(device):
    return ingle.asarray(np.zeros((1024, 256), np.float32), device=device)


def extra_peak(device, function):
    """The most bytes in use while `function` and its kernels run, above those in use before."""
    gc.collect()
    device.memory_cleanup()
    before = device.memory_usage().bytes_in_use
    result = function()
    device.sync()
    del result
    return device.memory_usage().bytes_peak - before


def by_slice(cache, position, row):
    cache[position] = row


def by_index(cache, position, row):
    cache[ingle.asarray([position], device=cache.device)] = row


def by_adding(cache, position, row):
    cache[position] += row


def from_itself(cache, position, row):
    cache[position] = cache[0] + row


UPDATES = [by_slice, by_index, by_adding, from_itself]


@pytest.mark.parametrize("update", UPDATES)
def test_a_cache_update_costs_the_slice(cube, update):
    cache, row = megabyte(cube), ingle.ones(256, device=cube)

    def fill():
        for position in range(1, 6):
            update(cache, position, row * position)
            cube.flush()

    assert extra_peak(cube, fill) < MEGABYTE // 100
    assert cache[:7, 9].tolist() == [0, 1, 2, 3, 4, 5, 0]


def test_a_jitted_cache_update_costs_the_slice(cube):
    cache = megabyte(cube)

    @ingle.jit
    def write(position, value):
        cache[position] = ingle.ones(256, device=cube) * value
        return cache[:8, 0].sum()

    def fill(positions):
        return [write(ingle.asarray([i], device=cube), float(i)).item() for i in positions]

    assert fill([1, 2, 3]) == [1, 3, 6]
    assert extra_peak(cube, lambda: fill([4, 5, 6])) < MEGABYTE // 100
    assert cache[:8, 9].tolist() == [0, 1, 2, 3, 4, 5, 6, 0]


@pytest.mark.parametrize("update", UPDATES)
@pytest.mark.parametrize("hold", [ingle.Tensor.detach, lambda x: x[2:].T.detach(), lambda x: x * 2])
def test_an_update_is_not_seen_by_another_holder(cube, update, hold):
    cache = megabyte(cube)
    earlier = hold(cache)
    update(cache, 3, ingle.ones(256, device=cube))
    assert cache.numpy().sum() == 256
    assert not earlier.numpy().any()


def test_a_fused_chain_stores_only_its_result(cube):
    x = megabyte(cube)
    assert extra_peak(cube, lambda: ingle.tanh(x * 2 + 1) * x - 3) == MEGABYTE


def test_a_reduced_broadcast_is_never_stored(cube):
    x = megabyte(cube)
    assert extra_peak(cube, lambda: ((x[:, None] - x[None, :16]) ** 2).sum(axis=-1)) < MEGABYTE


def test_intermediates_are_freed_within_a_flush(cube):
    x = megabyte(cube)

    def chain():
        y = x
        for _ in range(10):
            y = ingle.cumulative_max(y, axis=0)
        return y

    assert extra_peak(cube, chain) <= 3 * MEGABYTE


def test_many_sizes_keep_little_spare_memory(cube):
    gc.collect()
    cube.memory_cleanup()
    before = cube.memory_usage()
    for batch in range(1, 201):
        held = ingle.ones((batch, 1 << 14), device=cube)
        cube.flush()
    del held
    after = cube.memory_usage()
    assert after.bytes_in_use == before.bytes_in_use
    assert after.bytes_reserved - before.bytes_reserved < 96 * MEGABYTE + before.bytes_in_use
    cube.memory_cleanup()
    assert cube.memory_usage().bytes_reserved <= before.bytes_reserved


def test_memory_from_a_reference_cycle_can_be_used_again(cube):
    cycle = [megabyte(cube)]
    cycle.append(cycle)
    del cycle
    gc.collect()
    assert megabyte(cube).sum().item() == 0


def test_a_jitted_step_of_many_batch_sizes_needs_the_memory_of_one(cube):
    def train(wrap):
        cube.seed(0)
        layers = (nn.Linear(128, 128, device=cube.autodiff()) for _ in range(3))
        model = nn.Sequential(*layers)
        optimizer = optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

        @wrap
        def step(x):
            loss = (model(x) ** 2).mean()
            optimizer.step(loss.backward())
            return loss

        losses, held = [], []
        for sizes in ([64], [*range(40, 52), 70, 64, 48, 41]):
            for size in sorted(sizes * 3, key=sizes.index) + sizes:
                losses.append(step(ingle.ones((size, 128), device=cube) * 0.5).item())
            held.append(cube.memory_usage().bytes_in_use)
        return losses, held

    gc.collect()
    before = cube.memory_usage().bytes_in_use
    losses, (one, many) = train(ingle.jit)
    assert many - before < 1.5 * (one - before)
    np.testing.assert_allclose(losses, train(lambda step: step)[0], 1e-3, 1e-7)


def test_a_step_with_many_sizes_of_temporaries_stops_allocating(cube, monkeypatch):
    def step():
        x = ingle.ones((1 << 20, 8), device=cube)
        for _ in range(12):
            x = ingle.cumulative_sum(x[: len(x) * 6 // 7], axis=1)
        return x[0].sum().item()

    cube.memory_cleanup()
    results = {step() for _ in range(4)}
    monkeypatch.setattr(cube._backend.runtime, "allocate", lambda n: pytest.fail(f"{n} bytes"))
    assert results == {step()}
    cube.memory_cleanup()


@pytest.mark.parametrize(("last_size", "handed_on"), [(1, []), (1000, [(1, 4)])])
def test_a_block_waits_for_its_next_use_only_below_the_peak(last_size, handed_on):
    steps = [Step("", 0, [i], [(i + 1, size)], ()) for i, size in enumerate([0, 1, 2, 0, 3])]
    numbers, outputs = [100, 200, 300, last_size], [Output(5, 0)]
    memory_planner.analyze_liveness(steps, outputs)
    memory_planner.allow_slack(steps, outputs, numbers)
    memory_planner.hand_on(steps, numbers)
    assert [pair for step in steps for pair in step.hands_on] == handed_on


def test_the_cpus_peak_does_not_add_results_that_never_met(open_device):
    device = open_device("cpu")
    small, large = megabyte(device)[:128].copy(), megabyte(device)

    def one_after_the_other():
        for x, count in (small, 32), (large, 4):
            results = [x + i for i in range(count)]
            device.sync()
            del results

    assert 4 * MEGABYTE <= extra_peak(device, one_after_the_other) < 5 * MEGABYTE
