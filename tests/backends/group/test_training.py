"""Whole models: what they exchange, what each member holds, and that the losses don't change."""

import functools

import numpy as np
import pytest
from gpt import Block, Config
from parallel_train import batches, new_model, step, tensor_parallel
from safetensors.numpy import load_file

import ingle
from ingle import Device, Sharding, nn, optim

SMALL = Config(vocabulary=256, context=8, layers=2, heads=4, width=24)
MODES = ["data", "tensor", "sharded"]


def train(device, mode, steps=20, wrap=lambda function: function):
    model = new_model(device, mode, SMALL)
    optimizer = optim.AdamW(model.parameters(), lr=1e-2)
    take_step = wrap(lambda batch: step(model, optimizer, batch, mode))
    tensors = (ingle.asarray(batch, device=device) for batch in batches(steps, 4, SMALL.context))
    return model, optimizer, [take_step(batch).item() for batch in tensors]


@functools.cache
def one_devices_losses():
    losses = train(Device.flex(), "single")[2]
    assert losses[-1] < losses[0] - 1
    return losses


def bytes_by_member(tensors):
    """A view counts as all the memory that it keeps alive."""

    def held(array):
        return array.nbytes if array.base is None else held(array.base)

    return np.sum([[held(part) for part in x._handle.state.parts] for x in tensors], axis=0)


def test_a_column_then_row_split_mlp_costs_one_collective_each_way(device, traffic):
    group = Device.group([device] * 2).autodiff()
    up, down = nn.Linear(6, 10, device=group), nn.Linear(10, 6, device=group)
    for parameter, axis in [(up.weight, 0), (up.bias, 0), (down.weight, 1)]:
        parameter.assign(parameter.with_sharding(Sharding.split(axis)))
    x = ingle.ones((4, 6), device=group).require_grad()

    y = down(ingle.gelu(up(x)))
    y.numpy()
    assert traffic(group) == {"all_reduces": 1}
    grads = y.sum().backward()
    ingle.read(*[each.grad(grads) for each in (x, *up.parameters(), *down.parameters())])
    assert traffic(group) == {"all_reduces": 1}
    assert [each.weight.grad(grads).sharding.axis for each in (up, down)] == [0, 1]


@pytest.mark.parametrize(("members", "heads"), [(2, 4), (3, 6)])
def test_a_transformer_block_costs_two_collectives_each_way(traffic, members, heads):
    group = Device.group([Device.flex()] * members).autodiff()
    block = Block(Config(heads=heads, width=24), device=group)
    for name, parameter in block.named_parameters():
        parameter.assign(parameter.with_sharding(tensor_parallel(name)))
    x = ingle.random.normal((2, 5, 24), device=group).require_grad()

    y = block(x, None, None, None)
    y.numpy()
    assert traffic(group) == {"all_reduces": 2}
    grads = (y * y).backward()
    ingle.read(*[each.grad(grads) for each in (x, *block.parameters())])
    assert traffic(group) == {"all_reduces": 2}


@pytest.mark.parametrize("mode", MODES)
def test_losses_equal_one_devices(member, mode):
    group = Device.group([member] * 2)
    np.testing.assert_allclose(train(group, mode)[2], one_devices_losses(), rtol=0, atol=1e-4)
    assert not group.stats().gathered_ops
    assert mode == "sharded" or group.stats().collectives == group.stats().all_reduces


@pytest.mark.parametrize("mode", MODES)
def test_losses_equal_one_devices_when_nothing_divides_evenly(trio, mode):
    np.testing.assert_allclose(train(trio, mode)[2], one_devices_losses(), rtol=0, atol=1e-4)
    assert not trio.stats().gathered_ops


@pytest.mark.parametrize("mode", ["tensor", "sharded"])
@pytest.mark.parametrize("members", [2, 4])
def test_each_member_holds_its_share_of_weights_gradients_and_state(mode, members):
    group = Device.group([Device.flex()] * members)
    model, optimizer, _ = train(group, mode, steps=2)
    tokens = ingle.zeros((4, 8), dtype=ingle.int32, device=group)
    tokens = tokens.with_sharding(Sharding.split(0)) if mode == "sharded" else tokens
    grads = ingle.cross_entropy(model(tokens), tokens).backward()

    slots = [slot for slot in optimizer._slots[0] if slot.parameter.sharding.kind == "split"]
    weights = [slot.parameter for slot in slots]
    assert sum(x.size for x in weights) > 0.95 * sum(x.size for x in model.parameters())
    state = [x for slot in slots for x in slot.state.values()]
    for tensors in (weights, [x.grad(grads) for x in weights], state):
        share = sum(x.nbytes for x in tensors) / members
        np.testing.assert_allclose(bytes_by_member(tensors), share, rtol=0.02)


def test_a_shard_lets_go_of_the_whole_that_it_was_cut_from(pair):
    x = ingle.random.normal((8, 8), device=pair).with_sharding(Sharding.split(0))
    assert bytes_by_member([x]).tolist() == [128, 128]


def test_a_shard_on_a_cube_member_has_memory_of_its_own(cube):
    group = Device.group([cube] * 4)
    cube.sync()
    before = cube.memory_usage().bytes_in_use
    x = (ingle.arange(1 << 16, device=group) + 1).with_sharding(Sharding.split(0))
    x = x._handle.state.parts[0]
    cube.sync()
    assert cube.memory_usage().bytes_in_use - before <= (1 << 16) * 4 / 4


@pytest.mark.parametrize("mode", MODES)
def test_a_jitted_step_gives_the_same_losses_and_stays_split(pair, mode):
    model, _, losses = train(pair, mode, steps=5, wrap=ingle.jit)
    np.testing.assert_allclose(losses, one_devices_losses()[:5], rtol=0, atol=1e-4)
    assert model.wte.weight.sharding.axis == (None if mode == "data" else 0)
    eager = Device.group([Device.flex()] * 2)
    train(eager, mode, steps=5)
    assert pair.stats().collectives == eager.stats().collectives


def test_the_optimizer_keeps_a_replicated_parameter_replicated(pair):
    w = ingle.ones(4, device=pair.autodiff()).require_grad()
    x = ingle.arange(4.0, device=pair).with_sharding(Sharding.split(0))
    optim.SGD([w], lr=1.0).step((w * x).sum().backward())
    assert (w.sharding, w.tolist()) == (Sharding.replicated(), [1, 0, -1, -2])


def test_a_sharded_model_saves_to_an_ordinary_file_and_loads_from_it(trio, tmp_path):
    path = tmp_path / "model.safetensors"
    trained = train(trio, "tensor", steps=1)[0]
    trained.save(path)
    stored, fresh = load_file(path), new_model(trio, "sharded", SMALL)
    fresh.load(path)
    for (name, saved), loaded in zip(trained.named_parameters(), fresh.parameters(), strict=True):
        np.testing.assert_array_equal(stored[name], saved.numpy())
        np.testing.assert_array_equal(stored[name], loaded.numpy())
        assert loaded.sharding == Sharding.split(0)
