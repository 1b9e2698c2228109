"""`functional_call`, a module's hooks, and where its members are found."""

import collections
import copy
import functools
import threading

import pytest

import ingle
from ingle import ArgumentError, ArgumentTypeError, Device, ShapeError, nn

FLEX = Device("flex").autodiff()


def number(value, device=FLEX):
    return ingle.asarray(value, device=device.inner())


class Scale(nn.Module):
    def __init__(self, device=FLEX):
        self.weight = nn.parameter(ingle.asarray(2.0, device=device))

    def forward(self, x):
        return x * self.weight


class Caller:
    def __init__(self, layers):
        self.layers = layers

    def __call__(self, x):
        return sum(layer(x) for layer in self.layers)


WAYS_TO_REACH = [
    lambda self: self.layer,
    lambda self: self.layer.forward,
    lambda self: lambda x: self.layer(x),
    lambda self: lambda x, weight=self.layer.weight: x * weight,
    lambda self: functools.partial(ingle.multiply, self.layer.weight),
    lambda self: ingle.jit(self.layer),
    lambda self: ingle.jit(self.layer.forward),
    lambda self: nn.Sequential(self.layer),
    lambda self: ingle.checkpoint(self.layer.forward),
    lambda self: Caller({self.layer}),
]


@pytest.mark.parametrize("way", WAYS_TO_REACH)
def test_the_tensor_is_replaced_however_it_is_reached(way):
    class Outer(nn.Module):
        def __init__(self):
            self.layer = Scale()
            self.run = way(self)

        def forward(self, x):
            self.last = self.run(x)
            return self.last

    model = Outer()
    assert nn.functional_call(model, {"layer.weight": number(5.0)}, number(3.0)).item() == 15
    assert (model.last.item(), model(number(3.0)).item()) == (15, 6)


def test_it_differentiates_and_replays(device):
    model = nn.Sequential(Scale(device.autodiff()), Scale(device.autodiff()))
    model.offset = 0.0
    model.register_forward_hook(lambda module, args, out: out * (1 + module.offset))

    @ingle.jit
    def gradient(weights, x):
        found = ingle.grad(lambda w: nn.functional_call(model, w, (x,)))(weights)
        return found["0.weight"].detach()

    def results():
        inputs = [number(x, device) for x in (1.0, 2.0, 3.0, 4.0)]
        return [gradient({"0.weight": number(7.0, device)}, x).item() for x in inputs]

    assert results() == [2, 4, 6, 8]
    model.offset = 1.0
    assert results() == [4, 8, 12, 16]
    assert gradient.report().replayed == 4


def test_a_given_buffer_gets_the_updates():
    norm = nn.BatchNorm1d(1, device=FLEX)
    buffers = {name: x.copy() for name, x in norm.named_buffers()}
    nn.functional_call(norm, (dict(norm.named_parameters()), buffers), number([[10.0], [30.0]]))
    assert (buffers["running_mean"].tolist(), norm.running_mean.tolist()) == ([2.0], [0.0])


def test_threads_each_see_their_own_tensors():
    barrier, results = threading.Barrier(3, timeout=60), {}

    class Waiting(Scale):
        def forward(self, x):
            barrier.wait()
            result = super().forward(x)
            barrier.wait()
            return result

    def call(weight):
        results[weight] = nn.functional_call(model, {"weight": number(weight)}, number(1.0)).item()

    model = Waiting()
    threads = [threading.Thread(target=call, args=(each,)) for each in (5.0, 7.0)]
    for thread in threads:
        thread.start()
    assert model(number(1.0)).item() == 2
    for thread in threads:
        thread.join()
    assert results == {5.0: 5.0, 7.0: 7.0}


@pytest.mark.parametrize(
    ("tensors", "error", "message"),
    [
        ({"wieght": 1}, ArgumentError, "did you mean 'weight'"),
        ({"weight": 1.0}, ArgumentTypeError, "must be a tensor"),
        ({"weight": number([1.0])}, ShapeError, r"has shape \(\), not \(1,\)"),
        ([("weight", 1)], ArgumentTypeError, "needs a dict"),
    ],
)
def test_bad_tensors_are_refused(tensors, error, message):
    with pytest.raises(error, match=message):
        nn.functional_call(Scale(), tensors, number(1.0))


def test_hooks_run_in_order_and_can_be_removed():
    model, x = Scale(), number(1.0)
    first = model.register_forward_pre_hook(lambda module, args: args[0] + 1)
    model.register_forward_pre_hook(lambda module, args: (args[0] * 10,), prepend=True)
    with model.register_forward_hook(lambda m, args, kwargs, out: out + args[0], with_kwargs=True):
        assert (model(x).item(), copy.deepcopy(model)(x).item()) == (33, 33)
    first.remove()
    first.remove()
    assert (model(x).item(), list(model.state_dict())) == (20, ["weight"])


def test_jit_follows_hooks():
    model, seen = ingle.jit(Scale(FLEX.inner())), []

    def results():
        return {model(number(1.0)).item() for _ in range(4)}

    assert results() == {2}
    with model.register_forward_hook(lambda module, args, out: out + 1):
        assert results() == {3}
    assert model.report().replayed == 4
    with model.register_forward_hook(lambda module, args, out: seen.append(out)):
        assert (results(), len(seen)) == ({2}, 4)


def test_unfreeze_undoes_only_the_last_freeze():
    model = nn.Sequential(Scale(), Scale())

    def trained():
        return [x.requires_grad for x in model.parameters()]

    model[0].freeze()
    for _ in range(2):
        model.freeze().freeze()
        assert trained() == [False, False]
        model.unfreeze()
        assert trained() == [False, True]
    model.unfreeze()
    assert trained() == [True, True]


def test_layers_in_a_deque_are_members():
    model = nn.Module()
    model.layers = collections.deque([Scale(), Scale()])
    model.frames = collections.deque([number(1.0)])
    assert list(model.state_dict()) == ["layers.0.weight", "layers.1.weight"]
    assert len(model.parameters()) == 2


def test_layers_that_only_a_set_holds_are_refused():
    model = nn.Module()
    model.layer = Scale()
    model.chosen = {model.layer, nn.ReLU()}
    assert list(model.state_dict()) == ["layer.weight"]
    model.chosen.add(Scale())
    for listing in (model.parameters, model.state_dict):
        with pytest.raises(ArgumentTypeError, match="chosen is a set that holds a Scale"):
            listing()
