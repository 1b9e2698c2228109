import gc
import weakref

import numpy as np
import pytest

import ingle
from ingle import Device
from ingle.tensor.tape import Recipe, TapeNode

STRATEGIES = {
    "disabled": lambda device: device.autodiff(),
    "balanced": lambda device: device.autodiff().gradient_checkpointing(),
}
each_strategy = pytest.mark.parametrize("tracking", STRATEGIES.values(), ids=STRATEGIES)


@pytest.fixture
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@ingle.custom_gradient(lambda g, x, out: g * out * x)
def bell(x):
    return ingle.exp(x * x / 2)


def loss_of(w):
    return (ingle.layer_norm(ingle.tanh(w * w)) + bell(w)).sum()


USES = {
    "unused": lambda w: float(loss_of(w)),
    "backward": lambda w: loss_of(w).backward(),
    "retained": lambda w: loss_of(w).backward(retain_graph=True),
    "second derivative": lambda w: ingle.grad(lambda x: ingle.grad(loss_of)(x).sum())(w),
}


@each_strategy
@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_the_tape_goes_with_its_tensors(fresh_flex, no_collector, tracking, use):
    def alive():
        return sum(type(each) in (TapeNode, Recipe) for each in gc.get_objects())

    w = ingle.linspace(0, 1, 2048, device=tracking(fresh_flex)).require_grad()
    before = alive(), fresh_flex.memory_usage().bytes_in_use
    use(w)
    assert (alive(), fresh_flex.memory_usage().bytes_in_use) == before
    leaf = weakref.ref(w)
    del w
    assert leaf() is None
    assert fresh_flex.memory_usage().bytes_in_use == 0


def test_training_keeps_memory_flat(device, no_collector):
    w = ingle.ones(4096, device=device.autodiff()).require_grad()
    used = []
    for _ in range(6):
        w.assign(w - 0.1 * w.grad(ingle.tanh(w * w).sum().backward()))
        device.sync()
        used.append(device.memory_usage().bytes_in_use)
    assert len(set(used[1:])) == 1


@each_strategy
def test_a_chain_of_100_000_ops(tracking):
    x = y = ingle.asarray(np.ones(1), device=tracking(Device.flex())).require_grad()
    for _ in range(50_000):
        y = y * 1.00001 + 1
    assert x.grad(y.backward()).item() == pytest.approx(1.00001**50_000)
    del y  # Freeing it mustn't recurse either.


def test_a_long_chain_on_each_device(device):
    x = y = ingle.ones(2, device=device.autodiff()).require_grad()
    for _ in range(3000):
        y = y + x
    assert x.grad(y.backward()).tolist() == [3001, 3001]


def deep_stack(device):
    """The gradients of matmuls with a written-out GELU after each, and the peak memory."""
    draw = np.random.default_rng(0)
    arrays = [draw.normal(0, 0.2, (64, 64)).astype(np.float32) for _ in range(12)]
    weights = [ingle.asarray(array, device=device).require_grad() for array in arrays]
    x = ingle.asarray(draw.normal(size=(1024, 64)).astype(np.float32), device=device)
    gc.collect()
    device.sync()
    device.memory_cleanup()
    start = device.memory_usage().bytes_in_use
    for w in weights:
        x = x @ w
        x = 0.5 * x * (1 + ingle.tanh(0.79788456 * (x + 0.044715 * x * x * x)))
    loss = (x * x).mean()
    del x
    grads = loss.backward()
    return ingle.read(*[w.grad(grads) for w in weights]), device.memory_usage().bytes_peak - start


def test_checkpointing_gives_the_same_gradients_in_less_memory(device):
    (kept, kept_peak), (redone, redone_peak) = (deep_stack(f(device)) for f in STRATEGIES.values())
    np.testing.assert_allclose(redone, kept, rtol=1e-5, atol=1e-6 * np.abs(kept).max())
    assert redone_peak <= 0.6 * kept_peak


def test_checkpointing_repeats_no_matmul(fresh_flex):
    w = ingle.ones((4, 4), device=STRATEGIES["balanced"](fresh_flex)).require_grad()
    loss = ingle.sin(ingle.exp(w @ w).T).sum()
    names = [kernel.name for kernel in fresh_flex.profile(loss.backward)[1].kernels]
    assert (names.count("matmul"), names.count("exp")) == (2, 1)


def test_recomputation_ignores_later_updates(device):
    balanced = STRATEGIES["balanced"](device)
    w = ingle.asarray([1.0, 2.0], device=balanced).require_grad()
    factor = ingle.asarray([3.0, 4.0], device=device)
    for _ in range(3):
        hidden = w * factor
        expected = (2 * w * factor * factor).tolist()
        loss = (hidden * hidden).sum()
        hidden += 1
        factor += 1
        w.assign(w * 2)
        assert w.grad(loss.backward()).tolist() == expected
