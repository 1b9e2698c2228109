import copy
import math
import pickle

import numpy as np
import pytest

import ingle
from ingle import Device, nn, store

FLEX = Device.flex()


class Tied(nn.Module):
    def __init__(self, device):
        self.embed = nn.Embedding(5, 4, device=device)
        self.blocks = [nn.Sequential(nn.Linear(4, 4, device=device), nn.Dropout()) for _ in "12"]
        self.extras = nn.ModuleDict({"norm": nn.BatchNorm1d(4, device=device)})
        self.head = nn.Linear(4, 5, bias=False, device=device)
        self.head.weight = self.embed.weight
        self.register_buffer("table", ingle.ones(4, device=device), persistent=False)

    def forward(self, tokens):
        x = self.embed(tokens) * self.table
        for block in self.blocks:
            x = block(x)
        return self.head(self.extras.norm(x))


def output(model):
    return model.eval()(ingle.asarray([1, 3], device=model.table.device))


def test_members_are_found_once_under_pytorchs_names():
    model = Tied(FLEX)
    model.head.parent = model
    assert [name for name, _ in model.named_parameters()] == [
        "embed.weight",
        *(f"blocks.{i}.0.{name}" for i in "01" for name in ("weight", "bias")),
        *("extras.norm.weight", "extras.norm.bias"),
    ]
    assert len(model.buffers()) == 4
    assert "head.weight" in model.state_dict() and "table" not in model.state_dict()
    assert "(blocks.0-blocks.1): 2 x Sequential(" in repr(model)
    assert model.summary().endswith("68 parameters, 0 tracked, 272 bytes")


def test_the_training_flag_reaches_every_module(device):
    model, x = nn.Sequential(nn.ReLU(), nn.Dropout(0.5)), ingle.ones(1000, device=device)
    assert set(model(x).tolist()) == {0, 2}
    assert set(model.eval()(x).tolist()) == {1}


def test_a_tied_weight_gets_both_gradients():
    tied = Tied(FLEX.autodiff())
    apart = copy.deepcopy(tied)
    apart.head.weight = nn.parameter(apart.embed.weight)
    grads = output(apart).sum().backward()
    expected = apart.embed.weight.grad(grads) + apart.head.weight.grad(grads)
    found = tied.embed.weight.grad(output(tied).sum().backward())
    np.testing.assert_allclose(found.numpy(), expected.numpy(), atol=1e-6)


def test_frozen_weights_get_no_gradient():
    model = Tied(FLEX.autodiff())
    model.blocks[0].freeze()
    assert len(output(model).sum().backward()) == 5
    assert not output(model.freeze()).requires_grad
    assert len(output(model.unfreeze()).sum().backward()) == 5
    assert len(output(model.unfreeze()).sum().backward()) == 7


def test_moving_and_converting_keep_ties_values_and_frozen_weights(device):
    model = Tied(Device.ndarray())
    expected = output(model).numpy()
    assert all(each.is_leaf for each in model.to_device(device.autodiff()).parameters())
    assert {each.device for each in model.parameters() + model.buffers()} == {device}
    np.testing.assert_allclose(output(model).numpy(), expected, atol=1e-5)
    model.extras.freeze()
    model.astype("bfloat16").to_device(FLEX.autodiff())
    assert model.head.weight is model.embed.weight
    assert [each.is_leaf for each in model.parameters()] == [True] * 5 + [False] * 2
    assert output(model).dtype is ingle.bfloat16


def test_a_state_dict_is_a_snapshot():
    model = Tied(FLEX.autodiff())
    state, expected = model.state_dict(), output(model).tolist()
    nn.init.zeros_(model.embed.weight)
    assert output(model).tolist() != expected
    model.load_state_dict(state)
    assert output(model).tolist() == expected
    assert model.embed.weight.is_leaf


def test_a_pickled_model_keeps_its_ties():
    model = Tied(FLEX.autodiff())
    again = pickle.loads(pickle.dumps(model))
    assert again.head.weight is again.embed.weight
    assert output(again).tolist() == output(model).tolist()


def test_one_error_lists_every_misfit_and_nothing_changes():
    model = Tied(FLEX)
    before, state = output(model).tolist(), Tied(FLEX).state_dict()
    del state["blocks.1.0.bias"]
    state["stray"] = np.ones(1)
    state["blocks.1.0.weight"] = np.ones((4, 3))
    state["extras.norm.bias"] = np.ones(4, int)
    state["head.weight"] = np.ones((5, 4))
    with pytest.raises(store.StateError) as caught:
        model.load_state_dict(state)
    assert caught.value.problems == [
        "missing: blocks.1.0.bias",
        "unexpected: stray",
        "tied, but with different values: embed.weight and head.weight",
        "wrong shape: blocks.1.0.weight is (4, 3), and must be (4, 4)",
        "wrong dtype: extras.norm.bias is int64, and must be like float32",
    ]
    assert output(model).tolist() == before


def test_a_partial_load_says_what_it_left():
    layer = nn.Linear(1, 1, device=FLEX)
    left = layer.load_state_dict({"bias": np.array([7.0]), "gain": np.ones(1)}, strict=False)
    assert left == ["missing: weight", "unexpected: gain"]
    assert layer.bias.tolist() == [7] and layer.bias.dtype is ingle.float32


def test_containers_index_like_lists_and_dicts():
    first, second = nn.ReLU(), nn.Tanh()
    stack = nn.Sequential({"a": first}).append(second)
    assert (len(stack), stack[-1], list(stack[:1])) == (2, second, [first])
    assert [name for name, _ in stack.named_children()] == ["a", "1"]
    assert dict(nn.ModuleDict({"keys": first}).items()) == {"keys": first}
    with pytest.raises(IndexError):
        nn.ModuleList([first])[1]


@pytest.mark.parametrize(
    ("initialise", "std"),
    [
        (nn.init.xavier_uniform_, math.sqrt(2 / 1200)),
        (lambda x: nn.init.xavier_normal_(x, 2), 2 * math.sqrt(2 / 1200)),
        (nn.init.kaiming_uniform_, math.sqrt(2 / 400)),
        (lambda x: nn.init.kaiming_normal_(x, 0, "fan_out", "tanh"), 5 / 3 / math.sqrt(800)),
        (lambda x: nn.init.trunc_normal_(x, 0, 1, -1, 1), 0.5396),
        (nn.init.orthogonal_, math.sqrt(1 / 400)),
    ],
)
def test_initialisers_have_their_spread(initialise, std):
    FLEX.seed(0)
    values = initialise(ingle.zeros((200, 100, 4), device=FLEX)).numpy()
    assert values.std() == pytest.approx(std, rel=0.01)
    assert abs(values.mean()) < std / 50


@pytest.mark.parametrize("shape", [(3, 5), (5, 3)])
def test_an_orthogonal_weight_has_singular_values_of_its_gain(shape):
    values = nn.init.orthogonal_(ingle.zeros(shape, device=FLEX), 2).numpy()
    np.testing.assert_allclose(np.linalg.svd(values)[1], 2, rtol=1e-5)


def test_an_attribute_may_hold_itself():
    model, items = nn.Module(), [nn.Linear(1, 1)]
    items += [items, {"again": items}]
    model.items = items
    assert list(model.state_dict()) == ["items.0.weight", "items.0.bias"]


def test_a_sequential_keeps_its_names_and_layers():
    model = nn.Sequential({"first": nn.ReLU(), "2": nn.Linear(1, 1, bias=False)}).append(nn.Tanh())
    assert [name for name, _ in model.named_children()] == ["first", "2", "3"]
    assert list(model[1:].state_dict()) == ["2.weight"]
    with pytest.raises(ingle.ArgumentTypeError, match="the index must be an integer"):
        model["first"]
