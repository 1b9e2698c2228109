"""Loss scaling, averaged weights, and groups that are added later."""

import math
import pickle

import numpy as np
import pytest

import ingle
from ingle import ArgumentError, AutodiffError, Device, nn, optim, store

FLEX = Device("flex").autodiff()
JIT_OR_NOT = pytest.mark.parametrize("wrap", [lambda f: f, ingle.jit], ids=["plain", "jit"])


def weight(device, values=(1.0, -2.0)):
    return nn.parameter(ingle.asarray(values, device=device.autodiff()))


@JIT_OR_NOT
def test_a_step_that_overflows_is_skipped_and_not_counted(device, wrap):
    w, reference = weight(device), weight(FLEX)
    schedule = optim.schedules.linear(0.1, 10)
    optimizer, plain = optim.Adam([w], lr=schedule), optim.Adam([reference], lr=schedule)
    scaler = optim.LossScaler(init_scale=8, growth_interval=2)

    @wrap
    def step(factor):
        grads = scaler.scale((w * w * factor).sum()).backward()
        scaler.unscale(grads)
        optim.clip_grad_norm([w], grads, 3.0)
        scaler.step(optimizer, grads)
        scaler.update()

    scales = []
    for factor in (math.inf, 1.0, 1.0, 1.0, 1e38, math.nan, 1.0, 1.0):
        step(ingle.asarray(factor, device=device))
        scales.append(scaler.get_scale())
        if factor == 1:
            grads = (reference * reference).sum().backward()
            optim.clip_grad_norm([reference], grads, 3.0)
            plain.step(grads)
        assert optimizer.steps == plain.steps
    assert scales == [4, 4, 8, 8, 4, 2, 2, 4]
    np.testing.assert_allclose(w.numpy(), reference.numpy(), rtol=1e-6)
    assert wrap is not ingle.jit or step.report().replayed >= 4


def test_scaling_keeps_gradients_that_float16_would_lose():
    def gradient(scaler):
        w = weight(FLEX, [[1.0]])
        with ingle.autocast("float16"):
            loss = (w @ ingle.ones((1, 1), device=FLEX)).sum() * 2.0**-30
        scaler.unscale(grads := scaler.scale(loss).backward())
        return w.grad(grads).item()

    assert gradient(optim.LossScaler(enabled=False)) == 0
    assert gradient(optim.LossScaler()) == 2.0**-30


def test_two_skippable_steps_in_one_call_run_plainly():
    w, scaler = weight(FLEX), optim.LossScaler()
    optimizer = optim.Adam([w])

    @ingle.jit
    def steps():
        for factor in (math.inf, 1.0):
            scaler.step(optimizer, scaler.scale(w * factor).backward())
            scaler.update()

    for _ in range(5):
        steps()
    assert (optimizer.steps, steps.report().replayed) == (5, 0)


def test_a_missing_update_is_an_error():
    w, scaler = weight(FLEX), optim.LossScaler()
    optimizer = optim.SGD([w])
    scaler.step(optimizer, scaler.scale(w).backward())
    with pytest.raises(AutodiffError, match="call update"):
        scaler.step(optimizer, scaler.scale(w).backward())


@JIT_OR_NOT
def test_a_failed_step_loses_nothing(device, wrap):
    table = nn.Embedding(3, 2, device=device.autodiff())
    optimizer, scaler = optim.Adam(table.parameters()), optim.LossScaler(growth_interval=1)
    average = optim.EMA(table, 0.5)

    @wrap
    def step(index):
        scaler.step(optimizer, scaler.scale(table(index).sum()).backward())
        scaler.update()
        average.update()

    def state():
        parts = table, optimizer, scaler, average
        return [x.tolist() for part in parts for x in part.state_dict().values()]

    for _ in range(4):
        step(ingle.asarray([1], device=device))
    before = state()
    with pytest.raises(IndexError):
        step(ingle.asarray([7], device=device))
    assert state() == before
    step(ingle.asarray([1], device=device))
    assert (optimizer.steps, average.steps, scaler.get_scale()) == (5, 5, 2.0**21)


@JIT_OR_NOT
def test_the_average_follows_its_formula(device, wrap):
    w = weight(device)
    optimizer = optim.SGD([w], lr=1)
    average = optim.EMA([w], decay=lambda steps: steps / (steps + 1))

    @wrap
    def step():
        optimizer.step(w.backward())
        average.update()

    for _ in range(5):
        step()
    np.testing.assert_allclose(average.weights()["0"].numpy(), [-2, -5], rtol=1e-6)
    assert wrap is not ingle.jit or step.report().replayed == 3


def test_the_average_stands_in_for_the_weights(tmp_path):
    model = nn.Sequential(*[nn.Linear(1, 1, False, device=FLEX) for _ in range(2)])
    model.astype("bfloat16").apply(lambda m: [nn.init.ones_(x) for x in m.parameters()])
    model[0].freeze()
    average, x = optim.EMA(model, 0.999), ingle.ones((1, 1), dtype="bfloat16", device=FLEX)
    nn.init.constant_(model[1].weight, 2)
    for _ in range(288):  # Each of these is too small for bfloat16.
        average.update()
    assert (list(average.weights()), average(x).item()) == (["1.weight"], 1.25)
    with average.applied():
        assert model(x).item() == 1.25
    assert (model(x).item(), model[1].weight.is_leaf) == (2, True)
    scaler = optim.LossScaler(4.0)
    store.save_checkpoint(tmp_path / "run", average=average, scaler=scaler)
    other, scaler = optim.EMA(model), optim.LossScaler()
    store.load_checkpoint(tmp_path / "run", average=other, scaler=scaler)
    other.copy_to()
    assert (model(x).item(), other.steps, scaler.get_scale()) == (1.25, 288, 4)
    assert pickle.loads(pickle.dumps(other))(x).item() == 1.25


def test_a_group_that_is_added_later_trains_under_jit():
    first, second = weight(FLEX), weight(FLEX)
    optimizer = optim.SGD([{"params": first, "lr": 2}], lr=1)
    step = ingle.jit(lambda: optimizer.step((first + second).backward()))
    for _ in range(3):
        step()
    with pytest.raises(ArgumentError, match="more than once"):
        optimizer.add_param_group({"params": [first]})
    with pytest.raises(ArgumentError, match="momentum must be"):
        optimizer.add_param_group({"params": [second], "momentum": -1})
    optimizer.add_param_group({"params": iter([second])})
    for _ in range(3):
        step()
    assert (first.tolist(), second.tolist()) == ([-11, -14], [-2, -5])
