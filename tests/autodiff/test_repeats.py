"""A backward pass that comes back runs from a graph, and must give what the walk gives."""

import numpy as np
import pytest

import ingle
from ingle import AutodiffError, nn, optim
from ingle.autodiff import backward, repeats
from tests.simulated_gpu import simulated

ROUNDS = repeats._PASSES_TO_TRACE + 2


@pytest.fixture(params=["simulated", "cuda"])
def gpu(request, open_device, monkeypatch):
    monkeypatch.setattr(repeats._Misses, "count", 0)
    monkeypatch.setattr(repeats._Misses, "wait", 0)
    return simulated("") if request.param == "simulated" else open_device("cuda")


def leaves(device, seed):
    rng = np.random.default_rng(seed)
    arrays = (rng.uniform(0.5, 2, shape).astype(np.float32) for shape in ((6, 4), (4,), (4,)))
    return [ingle.asarray(each, device=device.autodiff()).require_grad() for each in arrays]


def loss_of(x, y, z, power):
    rows = sum(x[i] * y for i in range(6))
    normed = ingle.layer_norm(x, y, z)
    return (rows**power).sum() + (normed * normed).mean() + (y + z).sum() + x.max()


def gradients(device, seed, power):
    given = leaves(device, seed)
    found = loss_of(*given, power).backward()
    return np.concatenate([each.grad(found).numpy().ravel() for each in given])


def test_it_follows_new_values_and_numbers(gpu, flex, monkeypatch):
    walks, walk = [], backward._walk
    monkeypatch.setattr(backward, "_walk", lambda *given: walks.append(1) or walk(*given))
    for seed, power in enumerate([2.0] * ROUNDS + [3.0, 2.0]):
        wanted = gradients(flex, seed, power)
        walks.clear()
        np.testing.assert_allclose(gradients(gpu, seed, power), wanted, rtol=1e-4, atol=1e-4)
    assert not walks


def test_it_has_the_walks_bits_and_plan(gpu):
    first = gradients(gpu, 0, 2.5)
    gradients(gpu, 0, 2.5)
    plans = ingle.cache_stats()["schedules"].size
    for _ in range(ROUNDS):
        np.testing.assert_array_equal(gradients(gpu, 0, 2.5), first)
    assert ingle.cache_stats()["schedules"].size == plans


def test_it_frees_the_tape_unless_told_to_retain_it(gpu):
    x = leaves(gpu, 0)[0]
    for _ in range(ROUNDS):
        loss = (x * x).sum()
        kept, last = (x.grad(loss.backward(retain_graph=each)) for each in (True, False))
        np.testing.assert_array_equal(kept.numpy(), last.numpy())
        with pytest.raises(AutodiffError, match="freed"):
            loss.backward()


def test_a_hook_that_comes_later_is_called(gpu):
    x, seen = leaves(gpu, 0)[0], []
    for _ in range(ROUNDS):
        (x * x).sum().backward()
    x.register_hook(seen.append)
    (x * x).sum().backward()
    assert len(seen) == 1


def test_a_bad_label_still_cancels_the_step(gpu):
    layer = nn.Linear(4, 3, device=gpu.autodiff())
    optimizer, x = optim.SGD(layer.parameters(), lr=0.1), ingle.ones((2, 4), device=gpu)

    def step(label):
        loss = ingle.cross_entropy(layer(x), ingle.asarray([0, label], device=gpu))
        optimizer.step(loss.backward())
        gpu.sync()

    for _ in range(ROUNDS):
        step(1)
    before = layer.weight.numpy()
    with pytest.raises(ingle.IndexingError):
        step(3)
    np.testing.assert_array_equal(layer.weight.numpy(), before)
