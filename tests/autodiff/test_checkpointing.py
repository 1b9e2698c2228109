"""`checkpoint` gives the same gradients, from less memory."""

import copy
import os
import pickle
import tracemalloc

import numpy as np
import pytest

import ingle
from ingle import Device, nn, optim


def block(device):
    return nn.Sequential(
        nn.Linear(4, 8, device=device),
        nn.BatchNorm1d(8, device=device),
        nn.GELU(),
        nn.Dropout(0.5),
        nn.Linear(8, 4, device=device),
    )


def as_it_is(function):
    return function


class Stack(nn.Module):
    def __init__(self, device, when_made=as_it_is, when_called=as_it_is):
        self.blocks = [when_made(block(device)) for _ in range(2)]
        self.when_called = when_called

    def forward(self, x):
        for each in self.blocks:
            x = x + self.when_called(each)(x)
        return (x * x).mean()


def trained(device, jit=as_it_is, outer=as_it_is, **wrappers):
    device.seed(0)
    model = outer(Stack(device, **wrappers))
    optimizer = optim.SGD(model.parameters(), lr=0.1)

    @jit
    def step():
        optimizer.step(model(ingle.random.normal((6, 4), device=device)).backward())

    for _ in range(4):
        step()
    if jit is not as_it_is:
        assert step.report().replayed == 2, step.report()
    return {name: x.numpy() for name, x in model.state_dict().items()}


def assert_same(found, wanted):
    assert list(found) == list(wanted)
    for name in wanted:
        np.testing.assert_allclose(found[name], wanted[name], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("jit", [as_it_is, ingle.jit])
def test_training_is_the_same_with_dropout_and_batch_norm(device, jit):
    wanted = trained(Device("flex").autodiff())
    assert_same(trained(device.autodiff(), jit, when_made=ingle.checkpoint), wanted)


@pytest.mark.parametrize("jit", [as_it_is, ingle.jit])
@pytest.mark.parametrize(
    "wrappers",
    [
        {"when_called": ingle.checkpoint},
        {"when_called": lambda module: ingle.checkpoint(lambda x: module(x))},
        {"when_made": ingle.checkpoint, "outer": ingle.checkpoint},
        {"when_made": ingle.jit, "outer": ingle.checkpoint},
    ],
)
def test_every_way_to_wrap_gives_the_same(jit, wrappers):
    device = Device("flex").autodiff()
    assert_same(trained(device.gradient_checkpointing(), jit, **wrappers), trained(device))


def test_it_differentiates_twice_and_ignores_later_changes():
    scale = ingle.asarray(2.0, device="flex")
    x = ingle.asarray(3.0, device=Device("flex").autodiff()).require_grad()

    @ingle.checkpoint
    def cube(x):
        y = x * scale
        y *= x
        return y * x

    y = cube(x)
    scale += 1
    first = x.grad(y.backward(create_graph=True))
    assert (first.item(), x.grad(first.backward(retain_graph=True)).item()) == (54, 36)
    assert x.grad(y.backward()).item() == 54


def test_a_module_stays_one():
    device = Device("flex").autodiff()
    original = nn.Linear(2, 1, bias=False, device=device)
    model, x = ingle.checkpoint(original), ingle.ones((1, 2), device=device)
    assert isinstance(model, nn.Linear)
    assert model.parameters()[0] is original.weight
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert (type(other), other(x).item()) == (type(model), model(x).item())
        assert other.weight is not model.weight
    weights = {"weight": ingle.asarray([[1.0, 2.0]], device="flex")}
    found = ingle.grad(lambda w: nn.functional_call(model, w, x).sum() ** 2)(weights)
    assert found["weight"].tolist() == [[6.0, 6.0]]


def chain(x, length):
    for _ in range(length):
        x = ingle.tanh(x)
    return x


def test_a_long_chain_neither_recurses_nor_holds_its_values():
    x = ingle.zeros(2**12, device=Device("flex").autodiff()).require_grad()
    chain(x, 1)
    tracemalloc.start()
    y = ingle.checkpoint(chain)(x, 1500)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1500 * x.nbytes / 10
    assert x.grad(y.backward()).min().item() == 1


@pytest.mark.parametrize("jit", [as_it_is, ingle.jit])
def test_it_saves_memory_where_ops_are_fused(fusing, jit):
    if str(fusing).startswith("wgpu") and not os.environ.get("INGLE_TEST_EXHAUSTIVE"):
        pytest.skip("a software adapter takes a minute")
    device = fusing.autodiff()
    weight = nn.parameter(ingle.eye(16, device=device))
    x = ingle.ones((4096, 16), device=device)

    def layers(x):
        for _ in range(8):
            x = ingle.tanh(x @ weight)
        return x

    def peak(wrap):
        @jit
        def step():
            y = x
            for _ in range(16):
                y = wrap(layers)(y)
            return weight.grad(y.sum().backward())

        device.sync()
        device.memory_cleanup()
        before = device.memory_usage().bytes_in_use
        for _ in range(4):
            step().numpy()
        return device.memory_usage().bytes_peak - before

    assert peak(ingle.checkpoint) < peak(as_it_is) / 3
