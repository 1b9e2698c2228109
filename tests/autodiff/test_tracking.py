"""`no_grad`, `create_graph` and a tensor's hooks."""

import asyncio
import threading

import pytest

import ingle
from ingle import AutodiffError, Device, nn, optim
from ingle.core import modes


def leaf(values, device="flex"):
    device = Device(device) if isinstance(device, str) else device
    return ingle.asarray(values, device=device.autodiff()).require_grad()


@ingle.custom_gradient(lambda g: g)
def straight(x):
    return ingle.round(x)


WAYS = [
    lambda x: x + x,
    lambda x: 2 * x,
    lambda x: x * 2,
    lambda x: x[...],
    lambda x: x[:1],
    lambda x: x.copy(),
    lambda x: x.reshape(2),
    lambda x: x.astype("float32"),
    lambda x: x.to_device("ndarray"),
    lambda x: ingle.softmax(x),
    lambda x: ingle.split(x, 2)[0],
    lambda x: ingle.stack([x, x]),
    lambda x: ingle.asarray([x[0], x[1]]),
    lambda x: ingle.grad(lambda y: (y * y * x).sum())(x),
    straight,
]


@pytest.mark.parametrize("way", WAYS)
def test_no_grad_tracks_nothing(way):
    x = leaf([1.0, 2.0])
    for _ in range(2):  # With and without a tracked route in the cache.
        with ingle.no_grad():
            constant = way(x)
        tracked = way(x)
        assert (constant.requires_grad, tracked.requires_grad) == (False, True)
        assert constant.tolist() == tracked.tolist()
    assert not modes.ACTIVE


def test_updates_under_no_grad_keep_the_history(device):
    x = leaf([1.0, 2.0], device)
    y = x * 3
    with ingle.no_grad():
        x -= 0.5
        x[0] = 7.0
        y += 1
    assert (x.is_leaf, x.tolist(), y.tolist()) == (True, [7.0, 1.5], [4.0, 7.0])
    assert x.grad(y.backward()).tolist() == [3.0, 3.0]


def test_it_nests_and_survives_errors():
    with pytest.raises(KeyError), ingle.no_grad():
        with ingle.enable_grad():
            assert (leaf(1.0) * 2).requires_grad
        assert not ingle.is_grad_enabled()
        raise KeyError
    assert ingle.is_grad_enabled()


def test_it_decorates_functions_and_generators():
    @ingle.no_grad
    def plain():
        return ingle.is_grad_enabled()

    @ingle.no_grad()
    def generate():
        sent = yield ingle.is_grad_enabled()
        with ingle.enable_grad():
            yield sent
            yield ingle.is_grad_enabled()
        yield ingle.is_grad_enabled()

    steps = generate()
    assert (plain(), next(steps), ingle.is_grad_enabled()) == (False, False, True)
    assert (steps.send(5), *steps) == (5, True, False)


def test_other_threads_and_tasks_go_on_tracking():
    seen = []
    with ingle.no_grad():
        thread = threading.Thread(target=lambda: seen.append((leaf(1.0) * 2).requires_grad))
        thread.start()
        thread.join()

    async def look():
        await asyncio.sleep(0)
        return (leaf(1.0) * 2).requires_grad

    @ingle.no_grad()
    async def stream():
        yield await look()

    async def main():
        seen.extend(await asyncio.gather(ingle.no_grad(look)(), look()))
        seen.extend([(each, ingle.is_grad_enabled()) async for each in stream()])

    asyncio.run(main())
    assert seen == [True, False, True, (False, True)]


def test_jit_keeps_the_modes_apart(device):
    model = nn.Linear(2, 2, device=device.autodiff())
    jitted, x = ingle.jit(model), ingle.ones((1, 2), device=device)
    for _ in range(4):
        with ingle.no_grad():
            assert not jitted(x).requires_grad
        assert jitted(x).requires_grad
    assert jitted.report().replayed == 2


def test_a_hand_written_step_is_replayed(device):
    w = leaf([1.0, 2.0], device)

    @ingle.jit
    def step(w):
        grads = (w * w).sum().backward()
        with ingle.no_grad():
            w -= 0.25 * w.grad(grads)

    for _ in range(4):
        step(w)
    assert (w.is_leaf, w.tolist(), step.report().replayed) == (True, [1 / 16, 1 / 8], 2)


def test_create_graph_gives_higher_derivatives(device):
    x = leaf([1.0, 2.0], device)
    first = x.grad((x * x * x).backward(create_graph=True))
    second = x.grad(first.backward(create_graph=True))
    assert (first.tolist(), second.tolist()) == ([3.0, 12.0], [6.0, 12.0])
    third = x.grad(second.backward())
    assert (third.tolist(), third.requires_grad) == ([6.0, 6.0], False)


def test_a_gradient_penalty_trains_under_jit(device):
    w = leaf([3.0, 4.0], device)
    optimizer = optim.SGD([w], lr=0.25)

    @ingle.jit
    def step(x):
        x = x.require_grad()
        slope = x.grad((w * x).sum().backward(create_graph=True))
        optimizer.step((slope * slope).sum().backward(create_graph=True))

    for _ in range(4):
        step(ingle.ones(2, device=device.autodiff()))
    assert (w.tolist(), step.report().replayed) == ([3 / 16, 4 / 16], 2)


def test_hooks_see_the_whole_gradient_and_may_replace_it():
    x, seen = leaf([1.0, 2.0]), []
    y = x * 2
    loss = (y * 3 + y).sum()
    y.register_hook(lambda g: seen.append(g.tolist()))
    y.register_hook(lambda g: -g)
    with x.register_hook(lambda g: g + 1):
        assert x.grad(loss.backward(retain_graph=True)).tolist() == [-7.0, -7.0]
    assert x.grad(loss.backward()).tolist() == [-8.0, -8.0]
    assert seen == [[4.0, 4.0]] * 2


def test_a_weight_keeps_its_hooks_when_it_is_converted():
    layer = nn.Linear(1, 1, device=Device("flex").autodiff())
    with layer.bias.register_hook(lambda g: -g):
        assert layer.astype("float64").bias.grad(layer.bias.backward()).item() == -1
    assert layer.bias.grad(layer.bias.backward()).item() == 1


def test_a_copy_has_its_own_hooks():
    x = leaf(1.0)
    y = x * 1
    reverse = y.copy()
    reverse.register_hook(lambda g: -g)
    assert x.grad((y * 5 + reverse).backward()).item() == 4.0


def test_bad_hooks_are_refused():
    x = leaf([1.0, 2.0])
    with pytest.raises(AutodiffError, match="isn't tracked"):
        x.detach().register_hook(print)
    x.register_hook(lambda g: g.sum())
    with pytest.raises(AutodiffError, match=r"returned float32 \(\)"):
        x.backward()


@pytest.mark.parametrize("as_argument", [False, True])
def test_jit_follows_a_leaf_s_hooks(as_argument):
    w, settings, seen = leaf(1.0), {"factor": 2.0}, []

    @ingle.jit
    def gradient(*given):
        x = given[0] if given else w
        y = x * 1
        y.register_hook(lambda g: g * 10)
        return x.grad(y.backward())

    def results():
        return {gradient(*[w][:as_argument]).item() for _ in range(4)}

    assert results() == {10.0}
    with w.register_hook(lambda g: g * settings["factor"]):
        assert results() == {20.0}
        settings["factor"] = 3.0
        assert results() == {30.0}
    assert gradient.report().replayed == 6
    with w.register_hook(seen.append):
        assert (results(), len(seen)) == ({10.0}, 4)
